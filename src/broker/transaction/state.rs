//! One transactional ID.
//!
//! ```text
//! Empty --enlist--> Ongoing --end, timeout or a new producer--> Ending --marked--> Ended
//!   ^                  ^------------------------- enlist ----------------------------'
//!   '--------------------------------------------- init ----------------------------'
//! ```

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use serde::{Deserialize, Serialize};

use crate::broker::batch::{Enlistment, Verdict};
use crate::broker::ids::{PartitionId, Producer, ProducerEpoch, ProducerId, Timestamp};
use crate::broker::machine::Outcome;

/// Kept back to fence the epoch before it. No client is given it.
const LAST_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Empty,
    Ongoing,
    /// With the producer that the markers name.
    Ending(Verdict, Producer),
    Ended(Verdict),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    pub producer: Producer,
    /// What the same client was before the last bump, which it may not have heard of.
    previous: Option<Producer>,
    pub timeout: Duration,
    pub phase: Phase,
    pub partitions: BTreeSet<PartitionId>,
    pub started: Timestamp,
    /// Of the latest verdict. Each is later than the one before.
    pub decided: Timestamp,
    pub updated: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub producer: Producer,
    pub verdict: Verdict,
    /// Version 2 of the protocol gives every transaction an epoch of its own.
    pub bumps: bool,
    /// An unused ID, for a producer that has run out of epochs.
    pub spare: Option<ProducerId>,
}

impl End {
    pub fn needs_spare(&self) -> bool {
        self.bumps && bumped(self.producer).epoch == LAST_EPOCH
    }
}

fn bumped(Producer { id, epoch }: Producer) -> Producer {
    Producer { id, epoch: ProducerEpoch(epoch.0.saturating_add(1)) }
}

fn successor(producer: Producer, spare: Option<ProducerId>) -> Outcome<Producer> {
    match bumped(producer) {
        next if next.epoch < LAST_EPOCH => Ok(next),
        _ => Ok(Producer::new(spare.ok_or(CoordinatorNotAvailable)?.0, 0)),
    }
}

impl Phase {
    pub const NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareAbort",
        "PrepareCommit",
        "CompleteAbort",
        "CompleteCommit",
        "Dead",
        "PrepareEpochFence",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[match self {
            Self::Empty => 0,
            Self::Ongoing => 1,
            Self::Ending(verdict, _) => 2 + verdict as usize,
            Self::Ended(verdict) => 4 + verdict as usize,
        }]
    }
}

impl Transaction {
    pub fn new(id: ProducerId, timeout: Duration, now: Timestamp) -> Self {
        Self {
            producer: Producer::new(id.0, 0),
            previous: None,
            timeout,
            phase: Phase::Empty,
            partitions: BTreeSet::new(),
            started: Timestamp::NONE,
            decided: Timestamp::NONE,
            updated: now,
        }
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        (self.phase == Phase::Ongoing).then(|| self.started + self.timeout)
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Empty | Phase::Ended(_))
    }

    fn check(&self, producer: Producer) -> Outcome {
        if producer.id != self.producer.id {
            Err(InvalidProducerIdMapping)
        } else if producer != self.producer || producer.epoch == LAST_EPOCH {
            Err(ProducerFenced)
        } else {
            Ok(())
        }
    }

    /// A client that names no `current` identity is a new one, and fences all before it. An open
    /// transaction is aborted first, and the client is told to ask again.
    pub fn init(
        &mut self,
        current: Option<Producer>,
        timeout: Duration,
        spare: ProducerId,
        now: Timestamp,
    ) -> Outcome<Producer> {
        let is_retry = current.is_some() && current == self.previous;
        if !is_retry && current.is_some_and(|current| current != self.producer) {
            return Err(ProducerFenced);
        }
        match self.phase {
            Phase::Ending(..) => return Err(ConcurrentTransactions),
            Phase::Ongoing => {
                self.fence(current, now);
                return Err(ConcurrentTransactions);
            }
            Phase::Empty if is_retry => return Ok(self.producer),
            Phase::Empty | Phase::Ended(_) => {}
        }
        self.producer = successor(self.producer, Some(spare))?;
        (self.previous, self.timeout) = (current, timeout);
        (self.phase, self.started) = (Phase::Empty, Timestamp::NONE);
        Ok(self.producer)
    }

    /// Unless `may_add`, it only checks that the partitions are in the open transaction.
    pub fn enlist(
        &mut self,
        producer: Producer,
        partitions: &[PartitionId],
        may_add: bool,
        now: Timestamp,
    ) -> Outcome<Enlistment> {
        self.check(producer)?;
        if matches!(self.phase, Phase::Ending(..)) {
            return Err(ConcurrentTransactions);
        }
        if may_add {
            if self.phase != Phase::Ongoing {
                (self.phase, self.started, self.previous) = (Phase::Ongoing, now, None);
            }
            self.partitions.extend(partitions);
        } else if !partitions.iter().all(|partition| self.partitions.contains(partition)) {
            return Err(TransactionAbortable);
        }
        Ok(Enlistment { after: self.decided })
    }

    /// Returns the identity with which the client goes on.
    pub fn end(&mut self, end: End, now: Timestamp) -> Outcome<Producer> {
        let End { producer, verdict, bumps, spare } = end;
        let is_retry = bumps && self.previous == Some(producer) && self.phase != Phase::Empty;
        if !is_retry {
            self.check(producer)?;
        }
        let begins_anew = bumps && !is_retry;
        match self.phase {
            Phase::Ongoing if !bumps => self.decide(verdict, producer, now),
            Phase::Ending(decided, _) if begins_anew || decided == verdict => {
                return Err(ConcurrentTransactions);
            }
            Phase::Ended(decided) if !begins_anew && decided == verdict => {}
            // Its first write may still be on its way, so even an empty one is fenced.
            phase if begins_anew && (phase == Phase::Ongoing || verdict == Verdict::Abort) => {
                (self.producer, self.previous) = (successor(producer, spare)?, Some(producer));
                self.decide(verdict, bumped(producer), now);
            }
            _ => return Err(InvalidTxnState),
        }
        self.check(self.producer).map(|()| self.producer)
    }

    /// The client is only slow, so it may come back for a new epoch.
    pub fn time_out(&mut self, now: Timestamp) {
        self.fence(Some(self.producer), now);
    }

    pub fn finish(&mut self) {
        if let Phase::Ending(verdict, _) = self.phase {
            self.phase = Phase::Ended(verdict);
            self.partitions.clear();
        }
    }

    fn fence(&mut self, may_return: Option<Producer>, now: Timestamp) {
        (self.producer, self.previous) = (bumped(self.producer), may_return);
        self.decide(Verdict::Abort, self.producer, now);
    }

    fn decide(&mut self, verdict: Verdict, marked: Producer, now: Timestamp) {
        self.decided = now.max(self.decided + Duration::from_millis(1));
        self.phase = Phase::Ending(verdict, marked);
        if self.partitions.is_empty() {
            self.finish();
        }
    }
}
