//! A partition's log: segments on disk, and a tail in memory.
//!
//! An append only reaches the tail. It is durable once the journal has it, or once the segments
//! are written out and synced.

mod compaction;
mod damage;
mod epochs;
mod producers;
mod read;
mod recovery;
mod retention;
mod run;
mod segment;
mod startup;
mod summary;
mod sync;
mod tail;
#[cfg(test)]
mod tests;
mod transactions;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use compaction::{Compaction, Pass};
pub use epochs::{EpochEnd, Epochs};
pub use producers::{Placed, Producers};
pub use read::{Budget, Slice};
pub use run::Run;
pub use startup::{Recovered, recover};
pub use sync::Thoroughness;
pub use transactions::{Aborted, Transactions};

use self::compaction::Cleaned;
use self::damage::Damage;
use self::segment::Segment;
use self::tail::Tail;
use super::batch::{BadBatch, Header, Marker};
use super::ids::{Offset, Timestamp};
use crate::stored::disk::{Disk, DiskFile};

/// Small batches wait in the tail until this much can go out in one write.
const WRITE_BEHIND_BYTES: u64 = 64 << 10;
/// Smaller batches are copied, or each would keep a much larger network buffer in memory.
const SHARED_BATCH_BYTES: usize = 8 << 10;

/// When to start a new segment, and when to drop an old one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub retention_bytes: Option<u64>,
    pub retention_ms: Option<i64>,
}

impl Limits {
    /// For when the topic's own are not known: keeps everything.
    pub const LOOSE: Self = Self {
        segment_bytes: 1 << 30,
        segment_ms: i64::MAX,
        retention_bytes: None,
        retention_ms: None,
    };
}

/// What is derived from all the batches so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub epochs: Epochs,
    pub producers: Producers,
    pub transactions: Transactions,
}

impl History {
    fn observe(&mut self, batch: &[u8], now: Timestamp) {
        let (header, marker) = (Header::of(batch), Marker::read(batch));
        self.epochs.observe(header.leader_epoch(), header.base_offset());
        self.producers.observe(header, marker, now);
        self.transactions.observe(header, marker);
    }
}

/// `start <= synced <= written <= end`.
pub struct Log {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    /// Never empty, and without gaps.
    segments: VecDeque<Segment>,
    tail: Tail,
    history: History,
    cleaned: Cleaned,
    damage: Damage,
    /// Why a write failed, unless it was for lack of room.
    failure: Option<String>,
    /// Files without a name whose space is not yet freed, and since when.
    removed: Vec<(Arc<dyn DiskFile>, Option<Timestamp>)>,
    synced: Offset,
    /// Segments that start after this may be missing from the folder after a crash.
    named_through: Option<Offset>,
    /// Counts truncations, to tell a sync that began before one.
    cuts: u64,
}

impl Log {
    /// An empty log that has no files until it has records.
    pub fn new(disk: Arc<dyn Disk>, folder: PathBuf) -> Self {
        Self {
            segments: [Segment::new(&disk, &folder, Offset(0))].into(),
            disk,
            folder,
            tail: Tail::default(),
            history: History::default(),
            cleaned: Cleaned::default(),
            damage: Damage::default(),
            failure: None,
            removed: Vec::new(),
            synced: Offset(0),
            named_through: None,
            cuts: 0,
        }
    }

    pub fn start(&self) -> Offset {
        self.segments[0].base
    }

    pub fn synced(&self) -> Offset {
        self.synced
    }

    pub fn written(&self) -> Offset {
        self.active().written.offset
    }

    pub fn end(&self) -> Offset {
        self.active().extent.end.offset
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(Segment::bytes).sum()
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn expire_producers(&mut self, now: Timestamp, idle_ms: i64) {
        let History { producers, transactions, .. } = &mut self.history;
        producers.expire(now, idle_ms, |id| transactions.open_since(id).is_some());
    }

    /// Appends a whole, stamped batch, and returns the bytes as the log keeps them.
    /// After an error the log is unchanged.
    pub fn append(&mut self, batch: Bytes, limits: &Limits, now: Timestamp) -> io::Result<Bytes> {
        let header = self.active().extent.end.expect(Header::parse(&batch)?)?;
        if self.history.epochs.latest() > Some(header.leader_epoch()) {
            return Err(BadBatch("a batch is from an earlier leader than the one before it").into());
        }
        let active = self.active();
        let too_large = active.bytes() + batch.len() as u64 > limits.segment_bytes;
        if too_large || header.max_timestamp() - active.extent.first_time > limits.segment_ms {
            self.roll()?;
        } else if self.unwritten_bytes() >= WRITE_BEHIND_BYTES {
            self.write_out()?;
        }
        self.history.observe(&batch, now);
        self.active_mut().observe(header, now);
        let kept =
            if batch.len() < SHARED_BATCH_BYTES { Bytes::copy_from_slice(&batch) } else { batch };
        self.tail.push(kept.clone());
        Ok(kept)
    }

    /// Whether a write now would be worth its system call.
    pub fn wants_write_out(&self) -> bool {
        self.tail.largest_unwritten_bytes() >= SHARED_BATCH_BYTES
    }

    /// Hands the tail to the kernel, so that it survives the process.
    pub fn write_out(&mut self) -> io::Result<()> {
        if self.unwritten_bytes() > 0 {
            let active = self.segments.back_mut().expect("a log has a segment");
            active.write(self.tail.unwritten())?;
            self.tail.mark_written();
        }
        Ok(())
    }

    /// Lets go of written batches below `before`, until `keep_bytes` remain in memory.
    pub fn shrink_tail(&mut self, before: Offset, keep_bytes: usize) {
        self.tail.shrink(before, keep_bytes);
    }

    /// Starts a new segment, unless the current one is empty.
    pub fn roll(&mut self) -> io::Result<()> {
        self.guarded(Self::start_segment)
    }

    fn start_segment(&mut self) -> io::Result<()> {
        if self.active().bytes() == 0 {
            return Ok(());
        }
        self.write_out()?;
        // Were only the second segment to survive a crash, the log would seem to start there.
        if self.named_through.is_none() {
            self.folder.ancestors().take(2).try_for_each(|folder| self.disk.sync_folder(folder))?;
            self.named_through = Some(self.active().base);
        }
        let mut next = Segment::new(&self.disk, &self.folder, self.end());
        next.file()?;
        self.active_mut().summary_due = Some(Box::new(self.summary()));
        self.segments.push_back(next);
        Ok(())
    }

    fn summary(&self) -> summary::Summary {
        self.active().summary(self.history.clone())
    }

    fn unwritten_bytes(&self) -> u64 {
        self.active().extent.end.position - self.active().written.position
    }

    fn active(&self) -> &Segment {
        self.segments.back().expect("a log has a segment")
    }

    fn active_mut(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("a log has a segment")
    }

    fn segment_holding(&mut self, offset: Offset) -> &mut Segment {
        let begun = self.segments.partition_point(|segment| segment.base <= offset);
        &mut self.segments[begun.saturating_sub(1)]
    }
}
