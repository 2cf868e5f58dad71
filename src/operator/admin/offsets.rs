//! Looking up positions in partition logs, each at its leader.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Context;
use futures::future::try_join_all;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, TopicName};

use super::pool::BROKER_TIMEOUT_MS;
use super::{Admin, TopicLayout, accepted, topic_name};
use crate::api::group::Position;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: String,
    pub index: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(pub i64);

pub type Offsets = BTreeMap<TopicPartition, Offset>;

impl TopicPartition {
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.to_owned(), index }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

fn timestamp(position: Position) -> i64 {
    match position {
        Position::Earliest => -2,
        Position::Latest => -1,
        Position::At(time) => time.as_millisecond().max(0),
    }
}

impl Admin {
    /// Leaves out a partition that has no record as late as the time asked for.
    pub async fn list_offsets(
        &self,
        layouts: &BTreeMap<String, TopicLayout>,
        wanted: &BTreeMap<TopicPartition, Position>,
    ) -> anyhow::Result<Offsets> {
        let mut by_leader = BTreeMap::<BrokerId, Vec<_>>::new();
        for (partition, position) in wanted {
            let leader = layouts
                .get(&partition.topic)
                .and_then(|topic| topic.partitions.get(partition.index as usize)?.leader)
                .with_context(|| format!("partition {partition} has no leader"))?;
            let lookup = ListOffsetsPartition::default()
                .with_partition_index(partition.index)
                .with_timestamp(timestamp(*position));
            by_leader.entry(leader).or_default().push((partition, lookup));
        }
        let calls = by_leader.into_iter().map(|(leader, lookups)| {
            let topics = by_topic(lookups).map(|(name, partitions)| {
                ListOffsetsTopic::default().with_name(name).with_partitions(partitions)
            });
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_topics(topics.collect())
                .with_timeout_ms(BROKER_TIMEOUT_MS);
            async move { self.call_broker(leader, &request).await }
        });
        let calls: Vec<_> = calls.collect();

        let mut offsets = Offsets::new();
        for topic in try_join_all(calls).await?.into_iter().flat_map(|response| response.topics) {
            for found in topic.partitions {
                let partition = TopicPartition::new(&topic.name, found.partition_index);
                accepted(found.error_code, None)
                    .with_context(|| format!("cannot read the offsets of {partition}"))?;
                offsets.extend((found.offset >= 0).then_some((partition, Offset(found.offset))));
            }
        }
        Ok(offsets)
    }
}

/// Nests one item for each partition under its topic, as requests do.
pub(super) fn by_topic<T>(
    items: Vec<(&TopicPartition, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics = BTreeMap::<&str, Vec<T>>::new();
    for (partition, item) in items {
        topics.entry(&partition.topic).or_default().push(item);
    }
    topics.into_iter().map(|(name, items)| (topic_name(name), items))
}
