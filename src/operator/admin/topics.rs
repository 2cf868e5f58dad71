//! Describing, creating, growing and deleting topics.

use std::collections::BTreeMap;

use anyhow::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
};
use uuid::Uuid;

use super::pool::BROKER_TIMEOUT_MS;
use super::{Admin, Config, accepted, only, text, topic_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicLayout {
    pub id: Uuid,
    /// In the order of their indexes, from 0.
    pub partitions: Vec<PartitionLayout>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionLayout {
    pub leader: Option<BrokerId>,
    pub replicas: Vec<BrokerId>,
    /// Parts of `replicas`, known after [`Admin::add_moves`]. A borrowed replica is in both.
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
}

impl Admin {
    /// Those of the named topics that exist.
    pub async fn topics(&self, names: &[&str]) -> anyhow::Result<BTreeMap<String, TopicLayout>> {
        let mut layouts = BTreeMap::new();
        for mut topic in self.metadata(Some(names)).await?.topics {
            if topic.error_code == ResponseError::UnknownTopicOrPartition.code() {
                continue;
            }
            let name = topic.name.unwrap_or_default().to_string();
            accepted(topic.error_code, None).with_context(|| format!("cannot describe {name}"))?;
            topic.partitions.sort_by_key(|partition| partition.partition_index);
            let partitions = topic.partitions.into_iter().map(|partition| PartitionLayout {
                leader: Some(partition.leader_id).filter(|leader| leader.0 >= 0),
                replicas: partition.replica_nodes,
                ..PartitionLayout::default()
            });
            let partitions = partitions.collect();
            layouts.insert(name, TopicLayout { id: topic.topic_id, partitions });
        }
        Ok(layouts)
    }

    /// A count that is `None` takes the cluster's default.
    pub async fn create_topic(
        &self,
        name: &str,
        partitions: Option<i32>,
        replication_factor: Option<i16>,
        config: &Config,
    ) -> anyhow::Result<()> {
        let configs = config.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions.unwrap_or(-1))
            .with_replication_factor(replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        let result = only(self.call(&request).await?.topics)?;
        accepted(result.error_code, result.error_message).context("cannot create the topic")
    }

    pub async fn grow_topic(&self, name: &str, partitions: i32) -> anyhow::Result<()> {
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(name))
            .with_count(partitions)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        let result = only(self.call(&request).await?.results)?;
        accepted(result.error_code, result.error_message).context("cannot add partitions")
    }

    /// Takes an ID, so that it never hits a later topic of the same name. One that is gone is fine.
    pub async fn delete_topic(&self, id: Uuid) -> anyhow::Result<()> {
        let topic = DeleteTopicState::default().with_name(None).with_topic_id(id);
        let request = DeleteTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        let result = only(self.call(&request).await?.responses)?;
        if result.error_code == ResponseError::UnknownTopicId.code() {
            return Ok(());
        }
        accepted(result.error_code, result.error_message).context("cannot delete the topic")
    }
}
