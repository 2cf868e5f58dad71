//! A coordinator, with producers that the test controls.

use std::sync::Arc;

use kafka_protocol::ResponseError::*;

use super::*;
use crate::broker::batch::Verdict::{self, *};
use crate::broker::ids::{PartitionId, Producer, ProducerId, Timestamp, TopicId};
use crate::broker::machine::{self, Outcome, narrow};

const TIMEOUT: Duration = Duration::from_secs(60);
const RETENTION: Duration = Duration::from_hours(1);
const PARTITION: PartitionId = PartitionId { topic: TopicId(uuid::Uuid::nil()), index: 0 };

struct Settings;

impl Cluster for Settings {
    fn id_retention(&self) -> Duration {
        RETENTION
    }
}

type Rig = machine::rig::Rig<Shard>;

impl Rig {
    fn new() -> Self {
        Self::on(Arc::new(Settings))
    }

    /// Markers arrive as soon as the reply waits for them.
    fn call(&mut self, action: Action) -> Outcome<Reply> {
        let ticket = self.submit(Request::For("id".into(), action));
        if self.is_waiting(ticket) {
            self.mark();
        }
        self.reply(ticket)
    }

    fn mark(&mut self) -> Decision {
        let ticket = self.submit(Request::Decisions(0));
        let decision = narrow!(Decisions, self.reply(ticket)).unwrap().remove(0);
        self.call(Action::Marked(decision.decided)).unwrap();
        decision
    }

    fn init(&mut self, current: Option<Producer>) -> Outcome<Producer> {
        let spare = ProducerId(self.tickets as i64);
        narrow!(Producer, self.call(Action::Init { current, timeout: TIMEOUT, spare }))
    }

    fn enlist(&mut self, producer: Producer, may_add: bool) -> Outcome<Timestamp> {
        let action = Action::Enlist { producer, partitions: vec![PARTITION], may_add };
        narrow!(Enlisted, self.call(action)).map(|enlistment| enlistment.after)
    }

    fn end(&mut self, producer: Producer, verdict: Verdict, bumps: bool) -> Outcome<Producer> {
        let spare = Some(ProducerId(self.tickets as i64));
        narrow!(Producer, self.call(Action::End(End { producer, verdict, bumps, spare })))
    }
}

#[test]
fn a_delayed_ending_leaves_the_next_transaction_alone() {
    let rig = &mut Rig::new();
    let first = rig.init(None).unwrap();
    let after = rig.enlist(first, true).unwrap();
    let second = rig.end(first, Commit, true).unwrap();
    assert_eq!(rig.end(first, Commit, true), Ok(second));
    assert_eq!(rig.end(first, Abort, true), Err(InvalidTxnState));
    assert!(rig.enlist(second, true).unwrap() > after, "though no time has passed");
    assert_eq!(rig.end(first, Abort, true), Err(ProducerFenced));
    assert_eq!(rig.enlist(first, true), Err(ProducerFenced));
    assert!(rig.enlist(second, false).is_ok());
}

#[test]
fn a_timeout_aborts_through_a_failover_and_only_its_owner_may_return() {
    let rig = &mut Rig::new();
    let slow = rig.init(None).unwrap();
    assert_eq!(rig.enlist(slow, false), Err(TransactionAbortable));
    rig.enlist(slow, true).unwrap();
    rig.fail_over();
    rig.wait(TIMEOUT);
    rig.fail_over();
    assert_eq!(rig.init(Some(slow)), Err(ConcurrentTransactions));
    let decision = rig.mark();
    assert!(decision.verdict == Abort && decision.producer.epoch > slow.epoch);
    assert_eq!(rig.end(slow, Commit, false), Err(ProducerFenced));
    let returned = rig.init(Some(slow)).unwrap();
    assert_eq!(rig.init(Some(slow)), Ok(returned));
    rig.init(None).unwrap();
    assert_eq!(rig.init(Some(returned)), Err(ProducerFenced));
    rig.wait(RETENTION * 2);
    rig.fail_over();
    assert_eq!(rig.call(Action::Describe), Err(TransactionalIdNotFound));
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id() {
    let rig = &mut Rig::new();
    let mut producer = rig.init(None).unwrap();
    while producer.epoch.0 < i16::MAX - 1 {
        producer = rig.end(producer, Abort, true).unwrap();
    }
    rig.enlist(producer, true).unwrap();
    let next = rig.end(producer, Commit, true).unwrap();
    assert!(next.id != producer.id && next.epoch.0 == 0);
    assert_eq!(rig.end(producer, Commit, true), Ok(next));
}

#[test]
fn a_shard_is_limited_in_ids_and_in_partitions() {
    let mut rig = Rig::new();
    let producer = rig.init(None).unwrap();
    let partitions = |indexes: std::ops::Range<i32>| {
        let partitions = indexes.map(|index| PartitionId { index, ..PARTITION }).collect();
        Action::Enlist { producer, partitions, may_add: true }
    };
    assert!(rig.call(partitions(0..500_000)).is_ok());
    assert_eq!(rig.call(partitions(-1..0)), Err(PolicyViolation));
    for n in 1..=100_000 {
        let init = Action::Init { current: None, timeout: TIMEOUT, spare: ProducerId(n) };
        let ticket = rig.submit(Request::For(n.to_string(), init));
        assert_eq!(rig.reply(ticket).is_ok(), n < 100_000);
    }
}
