//! A machine on a clock and a log that the test controls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::{Machine, Outcome, Ticket, World};
use crate::broker::ids::Timestamp;
use crate::broker::state_log::StateRecord;

pub struct Rig<M: Machine> {
    pub shard: M,
    pub cluster: Arc<M::Cluster>,
    now: Timestamp,
    pub log: Vec<Vec<StateRecord>>,
    pub committed: usize,
    /// Whether appends wait for [`Rig::commit_next`].
    pub is_stalled: bool,
    pub refusal: Option<ResponseError>,
    pub tickets: u64,
    pub replies: BTreeMap<Ticket, Outcome<M::Reply>>,
}

impl<M: Machine> Rig<M> {
    pub fn on(cluster: Arc<M::Cluster>) -> Self {
        let now = Timestamp(1_800_000_000_000);
        Self {
            shard: M::new(Self::replay(&[]), 0, now),
            cluster,
            now,
            log: Vec::new(),
            committed: 0,
            is_stalled: false,
            refusal: None,
            tickets: 0,
            replies: BTreeMap::new(),
        }
    }

    pub fn replay(batches: &[Vec<StateRecord>]) -> M::Store {
        let mut store = M::Store::default();
        batches.iter().flatten().for_each(|record| M::replay(&mut store, record).unwrap());
        store
    }

    pub fn step(&mut self, input: impl FnOnce(&mut M, &mut World<M::Cluster>)) {
        let append = &mut |records: &[StateRecord]| match self.refusal {
            Some(error) => Err(error),
            None => {
                self.log.push(records.to_vec());
                Ok(())
            }
        };
        input(&mut self.shard, &mut World { now: self.now, cluster: &*self.cluster, append });
        while !self.is_stalled && self.commit_next() {}
        self.collect_replies();
    }

    pub fn commit_next(&mut self) -> bool {
        let is_behind = self.committed < self.log.len();
        if is_behind {
            self.committed += 1;
            self.shard.handle_commit();
            self.collect_replies();
        }
        is_behind
    }

    fn collect_replies(&mut self) {
        while let Some((ticket, reply)) = self.shard.poll_reply() {
            assert!(self.replies.insert(ticket, reply).is_none(), "two replies to {ticket:?}");
        }
    }

    pub fn wait(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(deadline) = self.shard.deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            self.step(M::handle_timeout);
        }
        self.now = end;
    }

    /// Another broker takes over with what was committed.
    pub fn fail_over(&mut self) {
        self.log.truncate(self.committed);
        self.shard = M::new(Self::replay(&self.log), self.tickets, self.now);
    }

    pub fn submit(&mut self, request: M::Request) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.step(|shard, world| shard.handle_request(ticket, request, world));
        ticket
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        !self.replies.contains_key(&ticket)
    }

    #[track_caller]
    pub fn reply(&mut self, ticket: Ticket) -> Outcome<M::Reply> {
        self.replies.remove(&ticket).expect("a reply")
    }
}
