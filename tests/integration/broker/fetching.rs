//! Reading from followers, and from logs that have lost records.

use anyhow::ensure;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::records::RecordBatchDecoder;
use klamm::broker::batch::BatchBuilder;

use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::records::*;

#[tokio::test]
async fn a_consumer_reads_in_its_own_rack_and_deleted_records_stay_deleted() {
    let mut cluster = Cluster::stopped(2, &[]);
    cluster.start_coordinator();
    cluster.start_broker_with(0, &["--rack", "east"]);
    cluster.start_broker_with(1, &["--rack", "west"]);
    cluster.await_running().await;
    cluster.create_topic("t", &[0, 1], &[]).await;
    for value in ["a", "b"] {
        cluster.produce(0, "t", -1, batch(&[value])).await.unwrap();
    }
    let from = |rack: &'static str, offset| fetch_request("t", offset).with_rack_id(rack.into());
    let redirected = cluster.fetch(0, &from("west", 0)).await.unwrap();
    assert_eq!((redirected.preferred_read_replica.0, values(&redirected).len()), (1, 0));
    assert_eq!(values(&cluster.fetch(0, &from("east", 0)).await.unwrap()), ["a", "b"]);
    let waiting = from("west", 1).with_max_wait_ms(20_000);
    assert_eq!(values(&cluster.fetch(1, &waiting).await.unwrap()), ["b"]);
    for request in [from("", 0), from("west", 9)] {
        assert_eq!(
            checked(cluster.fetch(1, &request).await.unwrap().error_code),
            Err(NotLeaderOrFollower)
        );
    }

    let partition = DeleteRecordsPartition::default().with_offset(1);
    let topic = DeleteRecordsTopic::default().with_name(name("t")).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]);
    let deleted = cluster.any().await.call(&request).await.unwrap();
    assert_eq!(deleted.topics[0].partitions[0].low_watermark, 1);
    cluster.kill(0);
    cluster.await_state(1, "t", 1, &[1]).await;
    assert_eq!(
        checked(cluster.fetch(1, &from("", 0)).await.unwrap().error_code),
        Err(OffsetOutOfRange)
    );
}

#[tokio::test]
async fn a_tombstone_waits_for_a_replica_that_is_away() {
    async fn await_keys(cluster: &Cluster, at: i32, expected: &[&str]) {
        eventually("compaction", async || {
            let (mut keys, mut from) = (Vec::new(), 0);
            while keys.last().is_none_or(|key| key != "last") {
                let fetched = cluster.fetch(at, &fetch_request("t", from)).await?;
                checked(fetched.error_code)?;
                let batches = RecordBatchDecoder::decode_all(&mut fetched.records.unwrap())?;
                let records = batches.into_iter().flat_map(|batch| batch.records);
                keys.extend(records.filter_map(|record| record.key));
                from += 1;
            }
            keys.dedup_by(|a, b| a == b && a != "gone");
            ensure!(keys == expected, "{keys:?}");
            Ok(())
        })
        .await;
    }

    let mut cluster = Cluster::start(2, &[]).await;
    let eager = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "1"),
        ("delete.retention.ms", "0"),
    ];
    cluster.create_topic("t", &[0, 1], &eager).await;
    let write = |records: &[(&str, Option<&[u8]>)]| {
        let mut builder = BatchBuilder::new(now());
        records.iter().for_each(|(key, value)| builder.push(Some(key.as_bytes()), *value));
        builder.finish().freeze()
    };
    assert_eq!(cluster.produce(0, "t", -1, batch(&["no key"])).await, Err(InvalidRecord));
    cluster.produce(0, "t", -1, write(&[("gone", Some(b"value"))])).await.unwrap();
    cluster.kill(1);
    cluster.produce(0, "t", -1, write(&[("gone", None), ("last", Some(b""))])).await.unwrap();
    await_keys(&cluster, 0, &["gone", "last"]).await;
    // Had the tombstone gone, the follower would now keep the value for ever.
    cluster.produce(0, "t", -1, write(&[("last", Some(b""))])).await.unwrap();
    cluster.start_broker(1);
    await_keys(&cluster, 0, &["last"]).await;
    cluster.await_state(1, "t", 0, &[0, 1]).await;
    cluster.kill(0);
    await_keys(&cluster, 1, &["last"]).await;
}
