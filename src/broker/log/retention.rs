//! Dropping a log's oldest segments.

use std::io;
use std::sync::Arc;

use super::{Limits, Log};
use crate::broker::ids::{Offset, Timestamp};
use crate::stored::disk::DiskFile;

/// Records that arrive with old timestamps stay this long, so that consumers can read them.
const GRACE_MS: i64 = 5 * 60_000;
const MAX_REMOVED_FILES: usize = 64;

impl Log {
    /// The offset below which retention no longer keeps records.
    pub fn retained_from(&self, limits: &Limits, now: Timestamp) -> Offset {
        let mut excess =
            limits.retention_bytes.map_or(0, |limit| self.bytes().saturating_sub(limit));
        let dropped = self.segments.iter().take_while(|segment| {
            let expired = limits.retention_ms.is_some_and(|ms| {
                now - segment.extent.newest_time > ms
                    && now - segment.appended_at > ms.min(GRACE_MS)
            });
            let surplus = segment.bytes() <= excess;
            excess = excess.saturating_sub(segment.bytes());
            expired || surplus
        });
        dropped.last().map_or(self.start(), |segment| segment.extent.end.offset)
    }

    /// Drops the segments that lie wholly below `offset`.
    pub fn drop_before(&mut self, offset: Offset) -> io::Result<()> {
        if offset >= self.end() {
            self.roll()?;
        }
        while self.segments.get(1).is_some_and(|next| next.base <= offset) {
            // This syncs the folder first, and the next segment's name may be all that tells
            // the offset.
            self.removed.extend(self.segments[0].remove()?.map(|file| (file, None)));
            self.segments.pop_front();
            self.synced = self.synced.max(self.start());
            self.tail.shrink(self.start(), 0);
            self.trim_history();
        }
        Ok(())
    }

    /// The files of dropped segments that have waited `delay_ms`. Dropping them frees their space,
    /// which is slow, so do that without a lock held.
    pub fn take_removed(&mut self, delay_ms: i64, now: Timestamp) -> Vec<Arc<dyn DiskFile>> {
        let is_crowded = self.removed.len() > MAX_REMOVED_FILES;
        let is_due = |(_, since): &mut (_, Option<_>)| {
            is_crowded || now - *since.get_or_insert(now) >= delay_ms
        };
        self.removed.extract_if(.., is_due).map(|(file, _)| file).collect()
    }

    /// Forgets what concerns only records that are gone.
    pub(super) fn trim_history(&mut self) {
        self.history.epochs.drop_before(self.start());
        self.history.transactions.forget_aborted_before(self.cleaned_before());
    }
}
