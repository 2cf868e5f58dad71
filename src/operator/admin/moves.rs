//! Replicas on the move, and how far they have come.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::{DescribeLogDirsRequest, ListPartitionReassignmentsRequest};

use super::pool::BROKER_TIMEOUT_MS;
use super::{Admin, TopicLayout, accepted, topic_name};
use crate::wire::steering::Order;

fn indexes(layout: &TopicLayout) -> Vec<i32> {
    (0..).take(layout.partitions.len()).collect()
}

impl Admin {
    /// Fills in which replicas are being added and removed.
    pub async fn add_moves(&self, name: &str, layout: &mut TopicLayout) -> anyhow::Result<()> {
        let topic = ListPartitionReassignmentsTopics::default()
            .with_name(topic_name(name))
            .with_partition_indexes(indexes(layout));
        let request = ListPartitionReassignmentsRequest::default()
            .with_topics(Some(vec![topic]))
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        let response = self.call(&request).await?;
        accepted(response.error_code, response.error_message).context("cannot list the moves")?;
        for moving in response.topics.into_iter().flat_map(|topic| topic.partitions) {
            if let Some(partition) = layout.partitions.get_mut(moving.partition_index as usize) {
                partition.replicas = moving.replicas;
                (partition.adding, partition.removing) =
                    (moving.adding_replicas, moving.removing_replicas);
            }
        }
        Ok(())
    }

    pub async fn replicate(&self, name: &str, factor: usize) -> anyhow::Result<()> {
        self.steer(&Order::Replicate { topic: name.to_owned(), factor }).await.map(drop)
    }

    /// The size of each partition's largest replica, on the brokers that are up.
    pub async fn partition_sizes(&self) -> anyhow::Result<BTreeMap<(String, i32), i64>> {
        let request = DescribeLogDirsRequest::default().with_topics(None);
        let mut sizes = BTreeMap::new();
        for broker in self.metadata(Some(&[])).await?.brokers {
            let folders = self.call_broker(broker.node_id, &request).await?.results;
            for topic in folders.into_iter().flat_map(|folder| folder.topics) {
                for log in topic.partitions {
                    let size = sizes.entry((topic.name.to_string(), log.partition_index));
                    let size = size.or_default();
                    *size = log.partition_size.max(*size);
                }
            }
        }
        Ok(sizes)
    }

    /// How much the replicas that are being added lack. A broker that is down counts as empty.
    pub async fn bytes_remaining(&self, name: &str, layout: &TopicLayout) -> i64 {
        let topic = DescribableLogDirTopic::default()
            .with_topic(topic_name(name))
            .with_partitions(indexes(layout));
        let request = DescribeLogDirsRequest::default().with_topics(Some(vec![topic]));
        let brokers: BTreeSet<_> =
            layout.partitions.iter().flat_map(|it| it.replicas.clone()).collect();
        let mut sizes = BTreeMap::new();
        for broker in brokers {
            let folders = self.call_broker(broker, &request).await.map(|it| it.results);
            let topics = folders.into_iter().flatten().flat_map(|folder| folder.topics);
            for log in topics.flat_map(|topic| topic.partitions) {
                sizes.insert((log.partition_index, broker), log.partition_size);
            }
        }
        let mut remaining = 0;
        for (index, partition) in (0..).zip(&layout.partitions) {
            let size = |&broker| sizes.get(&(index, broker)).copied().unwrap_or(0);
            let full = partition.replicas.iter().map(size).max().unwrap_or(0);
            let staying = partition.adding.iter().filter(|id| !partition.removing.contains(id));
            remaining += staying.map(|broker| full - size(broker)).sum::<i64>();
        }
        remaining
    }
}
