//! Just enough of a producer and a consumer to give the operator something to see.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    GroupId, JoinGroupRequest, LeaveGroupRequest, ProduceRequest, SyncGroupRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use klamm::api::group::Position;
use klamm::operator::admin::{Admin, TopicPartition};
use klamm::wire::kafka::client::Connection;

use crate::support::eventually;

/// Writes one record for each timestamp.
pub async fn produce(admin: &Admin, topic: &'static str, partition: i32, timestamps: &[i64]) {
    let record = |(&timestamp, offset): (&i64, i32)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: offset.into(),
        sequence: offset - 1,
        timestamp,
        key: None,
        value: Some(Bytes::from_static(b"hello")),
        headers: Default::default(),
    };
    let records: Vec<_> = timestamps.iter().zip(0..).map(record).collect();
    let mut batch = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, &records, &options).unwrap();
    let data =
        PartitionProduceData::default().with_index(partition).with_records(Some(batch.freeze()));

    let attempt = async || {
        let layout = admin.topics(&[topic]).await?.remove(topic).context("no topic")?;
        let leader = layout.partitions.get(partition as usize).and_then(|it| it.leader);
        let topic = TopicProduceData::default()
            .with_name(TopicName(topic.into()))
            .with_topic_id(layout.id)
            .with_partition_data(vec![data.clone()]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(4000)
            .with_topic_data(vec![topic]);
        let response = admin.call_broker(leader.context("no leader")?, &request).await?;
        ensure!(response.responses[0].partition_responses[0].error_code == 0, "{response:?}");
        Ok(())
    };
    eventually("an acknowledgement", attempt).await
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// The end offset of partition 0.
pub async fn end(admin: &Admin, topic: &str) -> i64 {
    let partition = TopicPartition::new(topic, 0);
    let attempt = async || {
        let wanted = [(partition.clone(), Position::Latest)].into();
        anyhow::Ok(admin.list_offsets(&admin.topics(&[topic]).await?, &wanted).await?[&partition].0)
    };
    eventually("the end offset", attempt).await
}

/// The group's offsets, as `topic-partition@offset`.
pub async fn committed(admin: &Admin, group: &str) -> Vec<String> {
    let offsets = eventually("offsets", async || admin.group(group).await?.committed().await).await;
    offsets.iter().map(|(partition, offset)| format!("{partition}@{}", offset.0)).collect()
}

/// The only member of a group, which assigns itself nothing and never commits.
pub struct IdleConsumer {
    connection: Connection,
    group: GroupId,
    member: StrBytes,
}

impl IdleConsumer {
    /// `address` is the group's coordinator.
    pub async fn join(address: &str, group: &'static str) -> Self {
        let mut connection =
            Connection::open(&Default::default(), address, Duration::from_secs(30)).await.unwrap();
        let group = GroupId(group.into());
        let join = JoinGroupRequest::default()
            .with_group_id(group.clone())
            .with_session_timeout_ms(600_000)
            .with_rebalance_timeout_ms(600_000)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())]);
        let joined = connection.call_at(3, &join).await.unwrap();
        assert_eq!(joined.error_code, 0);
        let sync = SyncGroupRequest::default()
            .with_group_id(group.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id.clone());
        assert_eq!(connection.call_at(2, &sync).await.unwrap().error_code, 0);
        Self { connection, group, member: joined.member_id }
    }

    pub async fn leave(mut self) {
        let leave =
            LeaveGroupRequest::default().with_group_id(self.group).with_member_id(self.member);
        assert_eq!(self.connection.call_at(2, &leave).await.unwrap().error_code, 0);
    }
}
