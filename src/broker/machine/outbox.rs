//! Replies on their way out.
//!
//! Records are applied as soon as they are appended, so a reply may show state that a failover
//! would undo. It therefore waits for every append made before it.

use std::collections::VecDeque;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::Outcome;
use crate::broker::ids::Timestamp;

/// Appends that have not committed, and likewise the replies that wait for them.
pub const MAX_BACKLOG: usize = 10_000;
/// How long a reply waits for its records before the client is told to try again.
pub const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

/// Stands for a caller. Each gets exactly one reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

struct Held<Reply> {
    ticket: Ticket,
    reply: Outcome<Reply>,
    appends_before: u64,
    deadline: Timestamp,
}

pub struct Outbox<Reply> {
    appended: u64,
    committed: u64,
    held: VecDeque<Held<Reply>>,
    ready: VecDeque<(Ticket, Outcome<Reply>)>,
}

impl<Reply> Default for Outbox<Reply> {
    fn default() -> Self {
        Self { appended: 0, committed: 0, held: VecDeque::new(), ready: VecDeque::new() }
    }
}

impl<Reply> Outbox<Reply> {
    pub fn is_backlogged(&self) -> bool {
        self.held.len().max((self.appended - self.committed) as usize) >= MAX_BACKLOG
    }

    pub fn send_now(&mut self, ticket: Ticket, reply: Outcome<Reply>) {
        self.ready.push_back((ticket, reply));
    }

    pub fn send(&mut self, ticket: Ticket, reply: Outcome<Reply>, now: Timestamp) {
        if self.committed == self.appended {
            return self.send_now(ticket, reply);
        }
        let deadline = now + COMMIT_PATIENCE;
        self.held.push_back(Held { ticket, reply, appends_before: self.appended, deadline });
    }

    pub fn note_append(&mut self) {
        self.appended += 1;
    }

    pub fn note_commit(&mut self) {
        assert!(self.committed < self.appended);
        self.committed += 1;
        while let Some(held) = self.held.pop_front_if(|held| held.appends_before <= self.committed)
        {
            self.send_now(held.ticket, held.reply);
        }
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.held.front().map(|held| held.deadline)
    }

    pub fn give_up_overdue(&mut self, now: Timestamp) {
        while let Some(held) = self.held.pop_front_if(|held| held.deadline <= now) {
            self.send_now(held.ticket, Err(ResponseError::CoordinatorNotAvailable));
        }
    }

    pub fn poll(&mut self) -> Option<(Ticket, Outcome<Reply>)> {
        self.ready.pop_front()
    }
}
