//! Topics, writes and reads, one request at a time so that tests see every error code.

use anyhow::{Context, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::records::RecordBatchDecoder;
use klamm::broker::batch::BatchBuilder;
use klamm::broker::ids::Timestamp;
use klamm::wire::kafka::client::Connection;

use super::cluster::Cluster;
use super::eventually;

/// The newest that names topics rather than giving their IDs.
pub const BY_NAME: i16 = 12;

pub fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

pub fn checked(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

pub fn now() -> Timestamp {
    Timestamp(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64)
}

pub fn fill(mut builder: BatchBuilder, values: &[&str]) -> Bytes {
    values.iter().for_each(|value| builder.push(None, Some(value.as_bytes())));
    builder.finish().freeze()
}

pub fn batch(values: &[&str]) -> Bytes {
    fill(BatchBuilder::new(now()), values)
}

pub fn produce_request(topic: &str, acks: i16, batch: Bytes) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(batch));
    let topic =
        TopicProduceData::default().with_name(name(topic)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(20_000).with_topic_data(vec![topic])
}

pub async fn produce_on(
    connection: &mut Connection,
    topic: &str,
    acks: i16,
    batch: Bytes,
) -> Result<i64, ResponseError> {
    let response = connection.call_at(BY_NAME, &produce_request(topic, acks, batch)).await.unwrap();
    let answer = &response.responses[0].partition_responses[0];
    checked(answer.error_code).map(|()| answer.base_offset)
}

pub fn fetch_request(topic: &str, offset: i64) -> FetchRequest {
    let partition =
        FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(name(topic)).with_partitions(vec![partition]);
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

/// Decoded by `kafka-protocol`, not by the broker's own code.
pub fn values(fetched: &PartitionData) -> Vec<String> {
    let batches = RecordBatchDecoder::decode_all(&mut fetched.records.clone().unwrap()).unwrap();
    let records = batches.into_iter().flat_map(|batch| batch.records);
    records.map(|record| String::from_utf8(record.value.unwrap().to_vec()).unwrap()).collect()
}

/// These act on partition 0.
impl Cluster {
    pub async fn any(&self) -> Connection {
        self.connect(self.running()[0]).await.unwrap()
    }

    /// Returns once every running broker knows the topic.
    pub async fn create_topic(
        &self,
        topic: &str,
        replicas: &[i32],
        settings: &[(&'static str, &'static str)],
    ) {
        let replicas = replicas.iter().map(|&id| BrokerId(id)).collect();
        let configs = settings.iter().map(|&(key, value)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        });
        let wanted = CreatableTopic::default()
            .with_name(name(topic))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(vec![CreatableReplicaAssignment::default().with_broker_ids(replicas)])
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![wanted]);
        let created = self.any().await.call(&request).await.unwrap().topics.remove(0);
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
        for id in self.running() {
            eventually("the topic", async || self.partition_at(id, topic).await).await;
        }
    }

    /// Without a topic it configures the cluster.
    pub async fn configure(&self, topic: Option<&str>, key: &'static str, value: &'static str) {
        let change =
            AlterableConfig::default().with_name(key.into()).with_value(Some(value.into()));
        let resource = AlterConfigsResource::default()
            .with_resource_type(if topic.is_some() { 2 } else { 4 })
            .with_resource_name(topic.unwrap_or_default().to_owned().into())
            .with_configs(vec![change]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let altered = self.any().await.call(&request).await.unwrap().responses.remove(0);
        assert_eq!(altered.error_code, 0, "{:?}", altered.error_message);
    }

    pub async fn partition_at(
        &self,
        id: i32,
        topic: &str,
    ) -> anyhow::Result<MetadataResponsePartition> {
        let mut topics = self.metadata_at(id).await?.topics.into_iter();
        Ok(topics
            .find(|found| found.name == Some(name(topic)))
            .context("no such topic")?
            .partitions
            .remove(0))
    }

    /// Waits until broker `at` shows this leader (-1 for none) and ISR.
    pub async fn await_state(&self, at: i32, topic: &str, leader: i32, isr: &[i32]) {
        eventually("a leader and ISR", async || {
            let partition = self.partition_at(at, topic).await?;
            let mut found: Vec<_> = partition.isr_nodes.iter().map(|id| id.0).collect();
            found.sort();
            ensure!(
                (partition.leader_id.0, &found[..]) == (leader, isr),
                "wanted {leader} and {isr:?}: {partition:?}"
            );
            Ok(())
        })
        .await;
    }

    /// Returns the base offset.
    pub async fn produce(
        &self,
        at: i32,
        topic: &str,
        acks: i16,
        batch: Bytes,
    ) -> Result<i64, ResponseError> {
        produce_on(&mut self.connect(at).await.unwrap(), topic, acks, batch).await
    }

    pub async fn fetch(&self, at: i32, request: &FetchRequest) -> anyhow::Result<PartitionData> {
        let mut response = self.connect(at).await?.call_at(BY_NAME, request).await?;
        Ok(response.responses.remove(0).partitions.remove(0))
    }

    /// Waits until the partition holds exactly these committed values.
    pub async fn await_values(&self, at: i32, topic: &str, expected: &[impl AsRef<str>]) {
        eventually("the records", async || {
            let mut found = Vec::new();
            loop {
                let fetched = self.fetch(at, &fetch_request(topic, found.len() as i64)).await?;
                checked(fetched.error_code)?;
                found.extend(values(&fetched));
                if found.len() as i64 >= fetched.high_watermark {
                    break;
                }
            }
            ensure!(
                found.iter().eq(expected.iter().map(AsRef::as_ref)),
                "found {:.500}",
                format!("{found:?}")
            );
            Ok(())
        })
        .await;
    }
}
