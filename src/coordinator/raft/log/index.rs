//! The log in memory: where each entry lies, and the latest entries themselves.

use std::collections::BTreeMap;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::segments::{Place, Record};
use crate::coordinator::raft::{Entry, LogId, Vote, weight};
use crate::wire::frame::invalid;

const CACHE_BYTES: usize = 4 * 1024 * 1024;

/// It has an entry, a place, or both.
#[derive(Clone)]
struct Slot {
    log_id: LogId,
    weight: usize,
    entry: Option<Box<Entry>>,
    place: Option<Arc<Place>>,
}

/// It runs ahead of the disk, by the records that are queued.
#[derive(Default)]
pub struct Index {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    slots: BTreeMap<u64, Slot>,
    cached_bytes: usize,
    /// No slot before this one has its entry.
    cached_from: u64,
}

impl Index {
    pub fn last(&self) -> Option<LogId> {
        self.slots.last_key_value().map(|(_, slot)| slot.log_id).or(self.purged)
    }

    pub fn apply(&mut self, record: &Record) {
        let dropped = match *record {
            Record::Entry(ref entry) => {
                let (log_id, weight) = (entry.log_id, weight(entry));
                self.cached_bytes += weight;
                self.cached_from = self.cached_from.min(log_id.index);
                let slot = Slot { log_id, weight, entry: Some(entry.clone().into()), place: None };
                self.slots.insert(log_id.index, slot).map(|old| (0, old)).into_iter().collect()
            }
            Record::Vote(vote) => return self.vote = Some(vote),
            Record::Truncate(from) => self.slots.split_off(&from),
            Record::Purge(up_to) => {
                self.purged = Some(up_to);
                let kept = self.slots.split_off(&(up_to.index + 1));
                std::mem::replace(&mut self.slots, kept)
            }
        };
        let cached = dropped.values().filter(|slot| slot.entry.is_some());
        self.cached_bytes -= cached.map(|slot| slot.weight).sum::<usize>();
    }

    pub fn note_synced(&mut self, records: &[Record], place: Place) {
        let place = Arc::new(place);
        for record in records {
            if let Record::Entry(Entry { log_id, .. }) = record
                && let Some(slot) = self.slots.get_mut(&log_id.index)
                && slot.log_id == *log_id
            {
                slot.place = Some(place.clone());
            }
        }
        for (&index, slot) in self.slots.range_mut(self.cached_from..) {
            if self.cached_bytes <= CACHE_BYTES || slot.place.is_none() {
                break;
            }
            self.cached_bytes -= slot.entry.take().map_or(0, |_| slot.weight);
            self.cached_from = index + 1;
        }
    }

    /// The segment of the first entry after `purged`, which must be on disk. `None` if a later
    /// purge is still queued: until that is synced, nothing may go.
    pub fn oldest_segment_needed(&self, purged: Option<LogId>) -> Option<u64> {
        let first = self.slots.values().next().and_then(|slot| slot.place.as_ref());
        first.filter(|_| purged == self.purged).map(|place| place.segment())
    }

    /// The slots in `range`, as far as they add up to `limit` bytes, but at least one.
    pub fn select(&self, range: (Bound<u64>, Bound<u64>), limit: usize) -> Selection {
        let mut bytes = 0;
        let wanted = self.slots.range((range.0, Bound::Unbounded)).take_while(|(index, slot)| {
            let has_room = bytes < limit;
            bytes += slot.weight;
            has_room && range.contains(*index)
        });
        Selection(wanted.map(|(_, slot)| slot.clone()).collect())
    }
}

pub struct Selection(Vec<Slot>);

impl Selection {
    pub fn is_in_memory(&self) -> bool {
        self.0.iter().all(|slot| slot.entry.is_some())
    }

    pub fn load(self) -> io::Result<Vec<Entry>> {
        // The rest of the group that was read last, which usually holds the next entry too.
        let mut group = Vec::new().into_iter();
        let load = |slot: Slot| {
            let wanted = |record| match record {
                Record::Entry(entry) if entry.log_id == slot.log_id => Some(entry),
                _ => None,
            };
            if let Some(entry) = slot.entry.map(|entry| *entry).or_else(|| group.find_map(wanted)) {
                return Ok(entry);
            }
            group = slot.place.expect("an entry stays in memory until synced").read()?.into_iter();
            group.find_map(wanted).ok_or_else(|| invalid("an entry is missing from the log"))
        };
        self.0.into_iter().map(load).collect()
    }
}
