//! Decides which records one pass of compaction keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::broker::batch::{BadBatch, Header, emptied, retain_records, visit_records};
use crate::broker::ids::{Offset, ProducerId};
use crate::broker::log::Aborted;

/// They take about 25 MiB. A log with more new keys than this needs several passes.
const MAX_KEYS: usize = if cfg!(test) { 40 } else { 900_000 };

pub struct Sieve {
    /// The records from `start` up to `end` have been surveyed.
    pub start: Offset,
    pub end: Offset,
    pub purge_before: Offset,
    /// Whether tombstones or markers from `start` on were kept.
    pub left_tombstones: bool,
    /// By a keyed 128-bit hash, so that nobody can choose keys that collide.
    latest: FxHashMap<[u64; 2], Offset>,
    hashers: [RandomState; 2],
    /// From a producer and a first offset to the marker's offset.
    aborted: BTreeMap<(ProducerId, Offset), Offset>,
    anchors: BTreeSet<Offset>,
}

impl Sieve {
    pub fn new(
        start: Offset,
        purge_before: Offset,
        aborted: Vec<Aborted>,
        anchors: impl Iterator<Item = Offset>,
    ) -> Self {
        Self {
            start,
            end: start,
            purge_before,
            left_tombstones: false,
            latest: FxHashMap::default(),
            hashers: Default::default(),
            aborted: aborted.iter().map(|it| ((it.producer, it.first), it.marker)).collect(),
            anchors: anchors.collect(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.latest.len() >= MAX_KEYS
    }

    fn digest(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    fn is_aborted(&self, header: Header) -> bool {
        let at = header.base_offset();
        header.producer().filter(|_| header.is_transactional()).is_some_and(|producer| {
            let mut begun = self.aborted.range((producer.id, Offset(0))..=(producer.id, at));
            begun.next_back().is_some_and(|(_, &marker)| at < marker)
        })
    }

    /// Takes batches in order.
    pub fn survey(&mut self, batch: &[u8]) -> Result<(), BadBatch> {
        let header = Header::of(batch);
        if header.end_offset() <= self.end {
            return Ok(());
        }
        self.end = header.end_offset();
        if header.is_control() || self.is_aborted(header) {
            return Ok(());
        }
        visit_records(batch, |record| {
            let offset = header.base_offset() + record.offset_delta.into();
            self.latest.extend(record.key.map(|key| (self.digest(key), offset)));
        })
    }

    /// What remains of a batch, if anything.
    pub fn sift(&mut self, batch: Bytes) -> Result<Option<Bytes>, BadBatch> {
        let header = Header::of(&batch);
        let base = header.base_offset();
        if base >= self.end {
            return Ok(Some(batch));
        }
        let is_anchor = self.anchors.contains(&base);
        if header.is_control() {
            self.left_tombstones |= base >= self.start;
            return Ok((is_anchor || base >= self.purge_before).then_some(batch));
        }
        let kept = match self.is_aborted(header) {
            true => None,
            // Records without a key are from before the topic was compacted, and they stay.
            false => retain_records(&batch, |record| {
                let (Some(key), offset) = (record.key, base + record.offset_delta.into()) else {
                    return true;
                };
                let is_latest = self.latest.get(&self.digest(key)).is_none_or(|&at| at <= offset);
                let is_tombstone = record.value.is_none();
                self.left_tombstones |= is_latest && is_tombstone && offset >= self.start;
                is_latest && !(is_tombstone && offset < self.purge_before)
            })?,
        };
        Ok(kept.or_else(|| is_anchor.then(|| emptied(header))))
    }
}
