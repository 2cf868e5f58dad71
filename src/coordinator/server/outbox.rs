//! This member's commands on their way through the log.

use std::collections::VecDeque;

use bytes::BytesMut;

use crate::coordinator::state::{Batch, Command, Run};
use crate::wire::ensemble::NodeId;
use crate::wire::frame::put_message;

/// One is being synced while the next travels. Whatever arrives meanwhile shares a third.
const BATCHES_IN_FLIGHT: usize = 2;
const BATCH_BYTES: usize = 256 * 1024;
/// Past this many waiting batches, each client may have only one request waiting.
const MAX_BATCHES: usize = 32;

pub struct Outbox {
    node: NodeId,
    run: Run,
    next_sequence: u64,
    collecting: BytesMut,
    /// Oldest first, of which the first `sent` are in flight.
    unapplied: VecDeque<Batch>,
    sent: usize,
}

impl Outbox {
    /// A run starts with an empty batch: once that is applied, so is everything committed before.
    pub fn new(node: NodeId, run: Run) -> Self {
        let (collecting, unapplied) = Default::default();
        let mut outbox = Self { node, run, next_sequence: 0, collecting, unapplied, sent: 0 };
        outbox.seal();
        outbox
    }

    pub fn start_new_run(&mut self) {
        *self = Self::new(self.node, Run { attempt: self.run.attempt + 1, ..self.run });
    }

    pub fn push(&mut self, command: &Command) {
        put_message(&mut self.collecting, command);
        if self.collecting.len() >= BATCH_BYTES {
            self.seal();
        }
    }

    fn seal(&mut self) {
        let (commands, sequence) = (self.collecting.split().freeze(), self.next_sequence);
        self.unapplied.push_back(Batch {
            node: self.node,
            run: self.run,
            sequence,
            time: 0,
            commands,
        });
        self.next_sequence += 1;
    }

    pub fn can_send(&self) -> bool {
        self.sent < BATCHES_IN_FLIGHT
            && (self.sent < self.unapplied.len() || !self.collecting.is_empty())
    }

    pub fn next_to_send(&mut self) -> Option<Batch> {
        if !self.can_send() {
            return None;
        }
        if self.sent == self.unapplied.len() {
            self.seal();
        }
        self.sent += 1;
        Some(self.unapplied[self.sent - 1].clone())
    }

    /// For when the batches in flight may have been lost.
    pub fn send_again(&mut self) {
        self.sent = 0;
    }

    /// Notes that the state has admitted `batch`, and says whether it came from this run.
    pub fn settle(&mut self, batch: &Batch) -> bool {
        let is_ours = (batch.node, batch.run) == (self.node, self.run);
        if is_ours {
            self.unapplied.pop_front();
            self.sent = self.sent.saturating_sub(1);
        }
        is_ours
    }

    /// Names the oldest batch that is not applied yet.
    pub fn oldest(&self) -> Option<(Run, u64)> {
        self.unapplied.front().map(|batch| (batch.run, batch.sequence))
    }

    pub fn is_empty(&self) -> bool {
        self.unapplied.is_empty() && self.collecting.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.unapplied.len() >= MAX_BATCHES
    }
}
