//! Creating, growing, configuring and deleting topics.

use anyhow::ensure;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use rustix::process::Signal;

use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::records::*;

fn topic(topic: &str, partitions: i32, factor: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(factor)
}

#[tokio::test]
async fn bad_topics_are_refused_each_with_its_reason() {
    let cluster = Cluster::start(1, &[]).await;
    cluster.create_topic("taken", &[0], &[]).await;
    let misspelt = CreatableTopicConfig::default()
        .with_name("retension.ms".into())
        .with_value(Some("1".into()));
    let cases = [
        (topic("taken", 1, 1), ResponseError::TopicAlreadyExists, "already exists"),
        (topic("../up", 1, 1), ResponseError::InvalidTopicException, "letters, digits"),
        (topic("empty", 0, 1), ResponseError::InvalidPartitions, "at least one partition"),
        (topic("huge", i32::MAX, 1), ResponseError::PolicyViolation, "at most 200000"),
        (topic("wide", 1, 2), ResponseError::InvalidReplicationFactor, "number of brokers, 1"),
        (
            topic("typo", 1, 1).with_configs(vec![misspelt]),
            ResponseError::InvalidConfig,
            "nearest is retention.ms",
        ),
    ];
    let mut request = CreateTopicsRequest::default()
        .with_topics(cases.iter().map(|case| case.0.clone()).collect());
    request.topics.push(topic("only-checked", 1, 1));
    let results = cluster.any().await.call(&request.with_validate_only(true)).await.unwrap().topics;
    for ((_, error, words), result) in cases.iter().zip(&results) {
        assert_eq!(checked(result.error_code), Err(*error));
        assert!(result.error_message.as_ref().unwrap().contains(words), "{result:?}");
    }
    assert_eq!(results.last().unwrap().error_code, 0);
    assert_eq!(cluster.metadata_at(0).await.unwrap().topics.len(), 1);
}

#[tokio::test]
async fn settings_report_their_source() {
    let cluster = Cluster::start(1, &["log.roll.hours=2"]).await;
    cluster.create_topic("t", &[0], &[("max.message.bytes", "100")]).await;
    cluster.configure(None, "log.retention.hours", "72").await;
    let resource =
        DescribeConfigsResource::default().with_resource_type(2).with_resource_name("t".into());
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource.with_configuration_keys(None)]);
    let configs = cluster.any().await.call(&request).await.unwrap().results.remove(0).configs;
    let expected = [
        ("max.message.bytes", "100", 1),
        ("retention.ms", "259200000", 3),
        ("segment.ms", "7200000", 4),
        ("write.caching", "false", 5),
    ];
    for (key, value, source) in expected {
        let config = configs.iter().find(|config| &*config.name == key).unwrap();
        assert_eq!((config.value.as_deref(), config.config_source), (Some(value), source));
    }
    assert_eq!(
        cluster.produce(0, "t", -1, batch(&[&"x".repeat(100)])).await,
        Err(ResponseError::MessageTooLarge)
    );
}

#[tokio::test]
async fn a_deleted_topic_leaves_every_disk_even_one_that_was_away() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[]).await;
    cluster.produce(0, "t", -1, batch(&["old"])).await.unwrap();
    cluster.stop(1, Signal::INT).await;
    let request = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
    assert_eq!(cluster.any().await.call_at(5, &request).await.unwrap().responses[0].error_code, 0);
    cluster.create_topic("t", &[0, 1], &[]).await;
    cluster.start_broker(1);
    for id in [0, 1] {
        eventually("the files to go", async || {
            // The folder appears only once some log has been written out.
            let logs = cluster.data_dir(id).join("logs");
            ensure!(!logs.exists() || std::fs::read_dir(logs)?.count() == 0);
            Ok(())
        })
        .await;
    }
    assert_eq!(cluster.produce(0, "t", -1, batch(&["new"])).await, Ok(0));
}

#[tokio::test]
async fn a_large_topic_grows_and_outlives_the_trimming_of_the_metadata_log() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.stop(1, Signal::INT).await;
    let mut admin = cluster.any().await;
    // One batch of records that needs several znodes, and makes a snapshot due.
    let request = CreateTopicsRequest::default().with_topics(vec![topic("t", 20_000, 1)]);
    assert_eq!(admin.call(&request).await.unwrap().topics[0].error_code, 0);
    for (count, expected) in [(20_001, Ok(())), (5, Err(ResponseError::InvalidPartitions))] {
        let grown = CreatePartitionsTopic::default()
            .with_name(name("t"))
            .with_count(count)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![grown]);
        assert_eq!(checked(admin.call(&request).await.unwrap().results[0].error_code), expected);
    }
    cluster.start_broker(1);
    cluster.await_running().await;
    assert_eq!(cluster.metadata_at(1).await.unwrap().topics[0].partitions.len(), 20_001);
}
