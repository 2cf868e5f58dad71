//! Compaction: keeping only the latest record of each key.
//!
//! A [`Pass`] reads and writes closed segments without the log's lock. The steps here need it.

mod pass;
mod progress;
mod sieve;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

pub use self::pass::Pass;
use self::pass::{Reader, Rewritten, Source};
pub use self::progress::Cleaned;
use self::sieve::Sieve;
use super::Log;
use crate::broker::ids::{Offset, Timestamp};
use crate::stored::disk::DiskFile;

const DRAFT: &str = "cleaning";

#[derive(Clone, Debug, PartialEq)]
pub struct Compaction {
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub tombstone_retention_ms: i64,
    /// Segments are merged up to this size.
    pub segment_bytes: u64,
}

impl Log {
    pub fn cleaned_before(&self) -> Offset {
        self.cleaned.before.max(self.start())
    }

    /// `None` while a pass is not worth it. Nothing from `stable` on is touched. Tombstones and
    /// markers go only below `cleaned_everywhere`, since a replica that has not compacted that far
    /// holds what they void, and could hand it on.
    pub fn begin_cleaning(
        &mut self,
        rules: &Compaction,
        stable: Offset,
        cleaned_everywhere: Offset,
        now: Timestamp,
    ) -> io::Result<Option<Pass>> {
        let is_overdue = |first_time| now - first_time > rules.max_lag_ms;
        if is_overdue(self.active().extent.first_time) {
            self.roll()?;
        }
        let ripe = self.segments.range(..self.segments.len() - 1).take_while(|segment| {
            segment.written.offset <= stable.min(self.synced)
                && segment.summary_due.is_none()
                && (rules.min_lag_ms == 0 || now - segment.extent.newest_time >= rules.min_lag_ms)
        });
        let Some(end) = ripe.clone().last().map(|last| last.written.offset) else {
            return Ok(None);
        };
        let mut dirty = ripe.clone().filter(|it| it.written.offset > self.cleaned.before);
        let dirty_bytes: u64 = dirty.clone().map(|segment| segment.bytes()).sum();
        let bytes: u64 = ripe.clone().map(|segment| segment.bytes()).sum();
        let is_dirty = dirty.next().is_some_and(|oldest| {
            dirty_bytes as f64 >= rules.min_dirty_ratio * bytes as f64
                || is_overdue(oldest.extent.first_time)
        });
        let expired = self.cleaned.expired_before(rules.tombstone_retention_ms, now);
        let purge_before = expired.min(cleaned_everywhere).min(end);
        if !is_dirty && purge_before <= self.cleaned.purged_before.max(self.start()) {
            return Ok(None);
        }
        let sieve = Sieve::new(
            self.cleaned_before(),
            purge_before,
            self.history.transactions.aborted_in(self.start(), end),
            self.history.producers.anchors(),
        );
        Ok(Some(Pass {
            reader: Reader {
                disk: self.disk.clone(),
                epochs: self.history.epochs.clone(),
                damage: self.damage.clone(),
            },
            folder: self.folder.clone(),
            cuts: self.cuts,
            sources: ripe.map(Source::of).collect(),
            segment_bytes: rules.segment_bytes,
            sieve,
        }))
    }

    /// Fails with `Interrupted` if the log has lost records from `base` on since the pass began.
    fn check_pass(&self, pass: &Pass, base: Offset) -> io::Result<()> {
        match pass.cuts == self.cuts && self.start() <= base {
            true => Ok(()),
            false => Err(io::ErrorKind::Interrupted.into()),
        }
    }

    fn create_draft(&self) -> io::Result<Arc<dyn DiskFile>> {
        self.disk.remove(&self.folder.join(DRAFT))?;
        self.disk.create(&self.folder.join(DRAFT))
    }

    /// The draft takes the first segment's name. If a crash leaves the others, recovery sees that
    /// the first covers them.
    fn swap(&mut self, Rewritten { mut segment, history }: Rewritten) -> io::Result<()> {
        let index_of = |offset| self.segments.partition_point(|old| old.base < offset);
        let (first, end) = (index_of(segment.base), index_of(segment.written.offset));
        let replaced = self.segments[first].file()?;
        self.segments[first].remove_summary()?;
        self.disk.rename(&self.folder.join(DRAFT), segment.path())?;
        self.disk.sync_folder(&self.folder)?;
        self.tail.shrink(segment.written.offset, 0);
        if let Some(history) = history {
            segment.save_summary(&segment.summary(history));
        }
        self.segments[first] = segment;
        self.removed.push((replaced, None));
        for mut merged in self.segments.drain(first + 1..end) {
            self.removed.extend(merged.remove()?.map(|file| (file, None)));
        }
        Ok(())
    }

    fn finish_cleaning(&mut self, sieve: &Sieve, now: Timestamp) -> io::Result<()> {
        let mut cleaned = self.cleaned.clone();
        cleaned.note_pass(sieve.end, sieve.purge_before, sieve.left_tombstones.then_some(now));
        cleaned.save(&*self.disk, &self.folder)?;
        self.cleaned = cleaned;
        self.trim_history();
        Ok(())
    }

    /// For a log that has just been opened or cut.
    pub(super) fn settle_cleaned(&mut self) -> io::Result<()> {
        if self.cleaned.before > self.end() {
            self.cleaned.cut_to(self.end());
            self.cleaned.save(&*self.disk, &self.folder)?;
        }
        self.disk.remove(&self.folder.join(DRAFT))
    }
}
