//! The cluster and the topics of one seed.

use std::rc::Rc;

use uuid::Uuid;

use super::consumers::SESSION_MS;
use super::scheduler::{between, percent, pick, sleep, trace};
use super::world::World;
use crate::broker::controller::{Command, Layout, NewTopic};
use crate::broker::ids::{BrokerId, PartitionId, TopicId};
use crate::broker::metadata::{
    OFFSETS_TOPIC, Overrides, PartitionState, Record, TRANSACTIONS_TOPIC,
};

const fn partition(topic: u128, index: i32) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(topic)), index }
}

pub const PLAIN: [PartitionId; 2] = [partition(1, 0), partition(1, 1)];
pub const COMPACTED: PartitionId = partition(2, 0);
/// Retention drops its records within seconds.
pub const FLEETING: PartitionId = partition(3, 0);
pub const OFFSETS: PartitionId = partition(4, 0);
pub const TRANSACTIONS: PartitionId = partition(5, 0);
pub const USER_PARTITIONS: [PartitionId; 4] = [PLAIN[0], PLAIN[1], COMPACTED, FLEETING];
pub const PLAIN_TOPIC: &str = crate::broker::group::fixture::TOPIC;

/// Each keeps the faults within what its settings promise to survive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    /// Any replication factor, and any number of power losses.
    Synced,
    /// Three copies with two in sync, so also one lost or damaged disk at a time.
    Redundant,
    /// The same under `write.caching`, where a power loss counts as a lost disk.
    Cached,
}

#[derive(Debug)]
pub struct Scenario {
    pub promise: Promise,
    pub brokers: i32,
    pub journal_file_bytes: u64,
    pub settings: Overrides,
}

impl Scenario {
    pub fn draw() -> Self {
        let settings = [
            ("replica.lag.time.max.ms", pick(&[1000, 2000, 8000]).to_string()),
            ("replica.move.bytes.per.second", pick(&[20_000, 50_000_000]).to_string()),
            ("auto.leader.rebalance.enable", percent(80).to_string()),
            ("group.min.session.timeout.ms", SESSION_MS.to_string()),
            ("group.consumer.session.timeout.ms", SESSION_MS.to_string()),
            ("group.initial.rebalance.delay.ms", pick(&[0, 500]).to_string()),
            ("log.roll.ms", pick(&[700, 3000, 600_000]).to_string()),
        ];
        let scenario = Self {
            promise: pick(&[Promise::Synced, Promise::Redundant, Promise::Cached]),
            brokers: between(3..6) as i32,
            journal_file_bytes: pick(&[8 << 10, 60 << 10]),
            settings: settings.map(|(name, value)| (name.to_owned(), value)).into(),
        };
        trace!("{scenario:?}");
        scenario
    }

    pub async fn create_topics(&self, world: &Rc<World>) {
        while world.convergence().is_err() {
            sleep(100).await;
        }
        // Made by hand, so that they have one partition rather than fifty.
        for (id, name) in [(OFFSETS, OFFSETS_TOPIC), (TRANSACTIONS, TRANSACTIONS_TOPIC)] {
            let settings = [("retention.ms".to_owned(), "-1".to_owned())].into();
            let first = between(0..5) as i32;
            let replicas: Vec<_> = (0..3).map(|n| BrokerId((first + n) % self.brokers)).collect();
            let (leader, isr) = (Some(replicas[0]), replicas.clone());
            let state = PartitionState { replicas, leader, isr, ..PartitionState::default() };
            world.coordinator.inject(vec![
                Record::TopicCreated { id: id.topic, name: name.into(), settings },
                Record::PartitionChanged { id, state },
            ]);
        }
        let compaction = [("cleanup.policy", "compact"), ("delete.retention.ms", "2000")];
        for topic in [
            self.topic(PLAIN_TOPIC, &PLAIN, &[]),
            self.topic("compacted", &[COMPACTED], &compaction),
            self.topic("fleeting", &[FLEETING], &[("retention.bytes", "3000")]),
        ] {
            trace!("{topic:?}");
            while world.coordinator.image().topic(&topic.name).is_none() {
                let answer = world.administer(Command::CreateTopic(topic.clone())).await;
                answer.transpose().expect("the topic is valid");
            }
        }
    }

    fn topic(&self, name: &str, partitions: &[PartitionId], more: &[(&str, &str)]) -> NewTopic {
        let (factor, min_isr) = match self.promise {
            Promise::Synced => pick(&[(1, "1"), (2, "1"), (2, "2"), (3, "1"), (3, "2"), (3, "2")]),
            Promise::Redundant | Promise::Cached => (3, "2"),
        };
        let caching = if self.promise == Promise::Cached && percent(80) { "true" } else { "false" };
        let settings = [("min.insync.replicas", min_isr), ("write.caching", caching)];
        let settings =
            settings.iter().chain(more).map(|&(name, value)| (name.into(), Some(value.into())));
        let count = Some(partitions.len() as i32);
        NewTopic {
            id: partitions[0].topic,
            name: name.to_owned(),
            layout: Layout::Counts { partitions: count, replication_factor: Some(factor) },
            settings: settings.collect(),
        }
    }
}
