//! Transactions, with messages that come late and coordinators that die.

use anyhow::ensure;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use klamm::broker::batch::BatchBuilder;
use klamm::broker::ids::Producer;

use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::records::*;

fn id() -> TransactionalId {
    TransactionalId("id".into())
}

async fn coordinator(cluster: &Cluster) -> anyhow::Result<i32> {
    let find = FindCoordinatorRequest::default().with_key(id().0).with_key_type(1);
    let found = cluster.any().await.call_at(3, &find).await?;
    Ok(checked(found.error_code).map(|()| found.node_id.0)?)
}

/// Repeats until it succeeds.
async fn ask<R: Request>(
    cluster: &Cluster,
    version: i16,
    request: R,
    code: impl Fn(&R::Response) -> i16,
) -> R::Response {
    eventually("the coordinator", async || {
        let mut connection = cluster.connect(coordinator(cluster).await?).await?;
        let response = connection.call_at(version, &request).await?;
        anyhow::Ok(checked(code(&response)).map(|()| response)?)
    })
    .await
}

async fn init(cluster: &Cluster, timeout_ms: i32) -> Producer {
    let request = InitProducerIdRequest::default().with_transactional_id(Some(id()));
    let answer =
        ask(cluster, 5, request.with_transaction_timeout_ms(timeout_ms), |it| it.error_code).await;
    Producer::new(answer.producer_id.0, answer.producer_epoch)
}

fn end_request(producer: Producer) -> EndTxnRequest {
    EndTxnRequest::default()
        .with_transactional_id(id())
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.0)
}

async fn end(cluster: &Cluster, version: i16, producer: Producer, commit: bool) {
    ask(cluster, version, end_request(producer).with_committed(commit), |it| it.error_code).await;
}

async fn write(
    cluster: &Cluster,
    at: i32,
    version: i16,
    producer: Producer,
    sequence: i32,
) -> Result<(), ResponseError> {
    let builder = BatchBuilder::new(now()).idempotent(producer.id, producer.epoch.0, sequence);
    let request = produce_request("t", -1, fill(builder.transactional(), &["x"]));
    let mut connection = cluster.connect(at).await.unwrap();
    let response = connection.call_at(version, &request.with_transactional_id(Some(id()))).await;
    checked(response.unwrap().responses[0].partition_responses[0].error_code)
}

/// Waits for a last stable offset, and returns where the aborted transactions start.
async fn await_stable(cluster: &Cluster, at: i32, offset: i64) -> Vec<i64> {
    eventually("the last stable offset", async || {
        let fetched = cluster.fetch(at, &fetch_request("t", 0).with_isolation_level(1)).await?;
        ensure!(fetched.last_stable_offset == offset, "{fetched:?}");
        Ok(fetched.aborted_transactions.iter().flatten().map(|it| it.first_offset).collect())
    })
    .await
}

#[tokio::test]
async fn a_write_after_its_abort_is_refused_and_a_silent_producer_times_out() {
    let cluster = &Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[]).await;
    let producer = init(cluster, 60_000).await;
    assert_eq!(write(cluster, 0, 9, producer, 0).await, Err(InvalidTxnState));
    let topic = AddPartitionsToTxnTopic::default().with_name(name("t")).with_partitions(vec![0]);
    let add = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(id())
        .with_v3_and_below_producer_id(producer.id.0.into())
        .with_v3_and_below_topics(vec![topic]);
    ask(cluster, 3, add, |it| {
        it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
    })
    .await;
    write(cluster, 0, 9, producer, 0).await.unwrap();
    assert_eq!(await_stable(cluster, 0, 0).await, [0; 0]);
    end(cluster, 3, producer, false).await;
    assert_eq!(await_stable(cluster, 0, 2).await, [0]);
    let late = async || {
        write(cluster, 0, 9, producer, 1).await.err().filter(|it| *it == InvalidTxnState).ok_or(())
    };
    eventually("a refusal", late).await;

    let silent = init(cluster, 500).await;
    write(cluster, 0, 12, silent, 0).await.unwrap();
    assert_eq!(await_stable(cluster, 0, 4).await, [0, 2]);
    assert_eq!(write(cluster, 0, 12, silent, 1).await, Err(InvalidProducerEpoch));
}

#[tokio::test]
async fn only_a_coordinator_that_is_sure_of_its_term_fences_a_producer() {
    let mut cluster = Cluster::start(1, &[]).await;
    let known = init(&cluster, 60_000).await;
    let request = end_request(Producer::new(known.id.0, known.epoch.0 + 1));
    let mut connection = cluster.any().await;
    let mut end = async || checked(connection.call_at(3, &request).await.unwrap().error_code);
    assert_eq!(end().await, Err(ProducerFenced));
    cluster.kill_coordinator();
    assert_eq!(end().await, Err(NotCoordinator));
}

#[tokio::test]
async fn an_open_transaction_outlives_its_coordinator_its_leader_and_a_restart() {
    let mut cluster = Cluster::start(3, &[]).await;
    let producer = init(&cluster, 60_000).await;
    let doomed = coordinator(&cluster).await.unwrap();
    let (heir, third) = ((doomed + 1) % 3, (doomed + 2) % 3);
    cluster.create_topic("t", &[doomed, heir, third], &[("min.insync.replicas", "2")]).await;
    cluster.configure(None, "auto.leader.rebalance.enable", "false").await;
    write(&cluster, doomed, 12, producer, 0).await.unwrap();
    cluster.kill(doomed);
    eventually("the new leader", async || write(&cluster, heir, 12, producer, 1).await).await;
    assert_eq!(await_stable(&cluster, heir, 0).await, [0; 0]);
    end(&cluster, 5, producer, false).await;
    assert_eq!(await_stable(&cluster, heir, 3).await, [0]);

    [heir, third].into_iter().for_each(|id| cluster.kill(id));
    (0..3).for_each(|id| cluster.start_broker(id));
    cluster.await_running().await;
    let aborted = eventually("a leader", async || {
        let leader = cluster.partition_at(0, "t").await?.leader_id.0;
        let fetched =
            cluster.fetch(leader.max(0), &fetch_request("t", 0).with_isolation_level(1)).await?;
        ensure!(fetched.last_stable_offset == 3);
        Ok(fetched.aborted_transactions.unwrap_or_default().len())
    });
    assert_eq!(aborted.await, 1);
}
