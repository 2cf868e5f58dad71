//! A log's newest batches, kept in the buffers that they arrived in.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::broker::batch::Header;
use crate::broker::ids::Offset;

/// Ends where the log ends, and holds at least the batches that are not yet in a file.
#[derive(Default)]
pub struct Tail {
    batches: VecDeque<Bytes>,
    bytes: usize,
    unwritten: usize,
    largest_unwritten_bytes: usize,
}

impl Tail {
    pub fn push(&mut self, batch: Bytes) {
        self.bytes += batch.len();
        self.unwritten += 1;
        self.largest_unwritten_bytes = self.largest_unwritten_bytes.max(batch.len());
        self.batches.push_back(batch);
    }

    pub fn unwritten(&self) -> impl Iterator<Item = &Bytes> {
        self.batches.range(self.batches.len() - self.unwritten..)
    }

    pub fn largest_unwritten_bytes(&self) -> usize {
        self.largest_unwritten_bytes
    }

    pub fn mark_written(&mut self) {
        (self.unwritten, self.largest_unwritten_bytes) = (0, 0);
    }

    /// The batches from the one that holds `offset`, unless that is older than the tail.
    pub fn from(&self, offset: Offset) -> Option<impl Iterator<Item = &Bytes>> {
        (Header::of(self.batches.front()?).base_offset() <= offset).then(|| {
            let first =
                self.batches.partition_point(|batch| Header::of(batch).end_offset() <= offset);
            self.batches.range(first..)
        })
    }

    /// Drops written batches below `before`, oldest first, until `keep_bytes` remain.
    pub fn shrink(&mut self, before: Offset, keep_bytes: usize) {
        while self.bytes > keep_bytes
            && self.batches.len() > self.unwritten
            && let Some(batch) =
                self.batches.pop_front_if(|old| Header::of(old).end_offset() <= before)
        {
            self.bytes -= batch.len();
        }
    }
}
