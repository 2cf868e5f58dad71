//! Writing and reading on one broker.

use anyhow::ensure;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use klamm::broker::batch::BatchBuilder;
use klamm::broker::ids::Timestamp;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::records::*;

async fn offset_at(cluster: &Cluster, topic: &str, time: i64) -> i64 {
    let partition = ListOffsetsPartition::default().with_timestamp(time);
    let topic = ListOffsetsTopic::default().with_name(name(topic)).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_topics(vec![topic]);
    let found = &cluster.any().await.call(&request).await.unwrap().topics[0].partitions[0];
    assert_eq!(found.error_code, 0);
    found.offset
}

#[tokio::test]
async fn every_kind_of_ack_is_stored_in_order_and_a_waiting_fetch_wakes() {
    let cluster = Cluster::start(1, &[]).await;
    cluster.create_topic("t", &[0], &[]).await;
    let mut connection = cluster.any().await;
    connection.send(BY_NAME, &produce_request("t", 0, batch(&["none"]))).await.unwrap();
    connection.call_at(BY_NAME, &produce_request("t", 1, batch(&["leader"]))).await.unwrap();
    assert_eq!(cluster.produce(0, "t", -1, batch(&["all"])).await, Ok(2));
    assert_eq!(
        cluster.produce(0, "t", 2, batch(&["x"])).await,
        Err(ResponseError::InvalidRequiredAcks)
    );
    cluster.await_values(0, "t", &["none", "leader", "all"]).await;

    // Its wait is longer than the connection's timeout, so only the write can end it.
    let waiting = fetch_request("t", 3).with_max_wait_ms(120_000);
    let (fetched, _) =
        tokio::join!(cluster.fetch(0, &waiting), cluster.produce(0, "t", -1, batch(&["late"])));
    assert_eq!(values(&fetched.unwrap()), ["late"]);

    let empty = cluster.fetch(0, &fetch_request("t", 4).with_max_wait_ms(10)).await.unwrap();
    assert_eq!((empty.error_code, empty.records.as_deref()), (0, Some(&[][..])));
    let beyond = cluster.fetch(0, &fetch_request("t", 5)).await.unwrap();
    assert_eq!(checked(beyond.error_code), Err(ResponseError::OffsetOutOfRange));
    assert_eq!(beyond.records.as_deref(), Some(&[][..]));
}

#[tokio::test]
async fn offsets_are_found_by_time() {
    let cluster = Cluster::start(1, &[]).await;
    cluster.create_topic("t", &[0], &[("retention.ms", "-1")]).await;
    for time in [1000, 3000, 2000] {
        cluster
            .produce(0, "t", -1, fill(BatchBuilder::new(Timestamp(time)), &["a", "b"]))
            .await
            .unwrap();
    }
    for (time, offset) in [(-2, 0), (-1, 6), (-3, 2), (0, 0), (1001, 2), (3000, 2), (3001, -1)] {
        assert_eq!(offset_at(&cluster, "t", time).await, offset, "at {time}");
    }
}

#[tokio::test]
async fn retention_drops_old_records_by_size_and_then_by_age() {
    let cluster = Cluster::start(1, &[]).await;
    cluster
        .create_topic("t", &[0], &[("segment.bytes", "1048576"), ("retention.bytes", "1048576")])
        .await;
    let large = "x".repeat(600_000);
    for _ in 0..5 {
        cluster.produce(0, "t", -1, batch(&[&large])).await.unwrap();
    }
    let starts_at = async |expected| {
        let start = offset_at(&cluster, "t", -2).await;
        ensure!(start == expected, "it starts at {start}");
        Ok(())
    };
    eventually("retention by size", async || starts_at(3).await).await;
    assert_eq!(values(&cluster.fetch(0, &fetch_request("t", 3)).await.unwrap()), [large]);
    cluster.configure(Some("t"), "retention.ms", "1").await;
    eventually("retention by age", async || starts_at(5).await).await;
    assert_eq!(cluster.produce(0, "t", -1, batch(&["next"])).await, Ok(5));
}

#[tokio::test]
async fn malformed_requests_end_only_their_own_connection() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.create_topic("t", &[0], &[]).await;
    let mut oversized = TcpStream::connect(cluster.address(0)).await.unwrap();
    oversized.write_u32(101 << 20).await.unwrap();
    assert_eq!(oversized.read(&mut [0]).await.unwrap(), 0);

    let rng = &mut StdRng::seed_from_u64(1);
    for _ in 0..3000 {
        let mut frame = [rng.random_range(0..76i16), rng.random_range(0..14), 0, 0, 0]
            .map(i16::to_be_bytes)
            .concat();
        let likely = [0, 0, 0, 0, 0, 1, 1, 2, 0xff, b't'];
        frame
            .extend((0..rng.random_range(0..60)).map(|_| likely[rng.random_range(..likely.len())]));
        let mut stream = TcpStream::connect(cluster.address(0)).await.unwrap();
        stream
            .write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat())
            .await
            .unwrap();
    }
    assert_eq!(cluster.produce(0, "t", -1, batch(&["fine"])).await, Ok(0));
    let output = cluster.broker(0).output();
    assert!(output.contains("a frame of 105906176 bytes is over the limit"));
    assert!(!output.contains("cannot encode"));
}
