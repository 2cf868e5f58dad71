//! Leaders, followers and the ISR, while brokers die, freeze and return.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use klamm::broker::batch::BatchBuilder;
use klamm::broker::ids::ProducerId;
use rustix::process::Signal;

use crate::support::cluster::Cluster;
use crate::support::records::*;

const STAY_PUT: &str = "auto.leader.rebalance.enable=false";

fn numbered(sequence: i32, value: &str) -> Bytes {
    fill(BatchBuilder::new(now()).idempotent(ProducerId(7), 0, sequence), &[value])
}

#[tokio::test]
async fn a_dead_controller_and_leader_is_replaced_and_a_retry_keeps_its_offset() {
    let mut cluster = Cluster::start(3, &[]).await;
    let first = cluster.metadata_at(0).await.unwrap().controller_id.0;
    let (second, third) = ((first + 1) % 3, (first + 2) % 3);
    cluster.create_topic("t", &[first, second, third], &[]).await;
    assert_eq!(cluster.produce(first, "t", -1, numbered(0, "a")).await, Ok(0));
    assert_eq!(cluster.produce(first, "t", -1, numbered(1, "b")).await, Ok(1));
    assert_eq!(
        cluster.produce(second, "t", -1, batch(&["x"])).await,
        Err(ResponseError::NotLeaderOrFollower)
    );

    cluster.kill(first);
    cluster.await_state(second, "t", second, &cluster.running()).await;
    assert_ne!(cluster.metadata_at(second).await.unwrap().controller_id.0, first);
    assert_eq!(cluster.produce(second, "t", -1, numbered(0, "a")).await, Ok(0));
    assert_eq!(cluster.produce(second, "t", -1, numbered(2, "c")).await, Ok(2));
    for (believed, error) in
        [(0, ResponseError::FencedLeaderEpoch), (99, ResponseError::UnknownLeaderEpoch)]
    {
        let mut request = fetch_request("t", 0);
        request.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(checked(cluster.fetch(second, &request).await.unwrap().error_code), Err(error));
    }

    cluster.start_broker(first);
    cluster.await_state(first, "t", first, &[0, 1, 2]).await;
    cluster.await_values(first, "t", &["a", "b", "c"]).await;
}

#[tokio::test]
async fn nothing_commits_below_the_minimum_and_the_isr_regrows() {
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.create_topic("t", &[0, 1, 2], &[]).await;
    cluster.produce(0, "t", -1, batch(&["committed"])).await.unwrap();
    cluster.kill(1);
    cluster.kill(2);
    cluster.await_state(0, "t", 0, &[0]).await;
    assert_eq!(
        cluster.produce(0, "t", -1, batch(&["refused"])).await,
        Err(ResponseError::NotEnoughReplicas)
    );
    assert_eq!(cluster.produce(0, "t", 1, batch(&["hidden"])).await, Ok(1));
    cluster.await_values(0, "t", &["committed"]).await;

    cluster.start_broker(2);
    cluster.await_state(0, "t", 0, &[0, 2]).await;
    cluster.await_values(0, "t", &["committed", "hidden"]).await;
}

#[tokio::test]
async fn a_returning_leader_drops_what_only_it_had() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[("min.insync.replicas", "2")]).await;
    cluster.produce(0, "t", -1, batch(&["shared"])).await.unwrap();
    cluster.kill(1);
    cluster.await_state(0, "t", 0, &[0]).await;
    cluster.produce(0, "t", 1, batch(&["old", "old"])).await.unwrap();
    cluster.kill(0);

    // Broker 1 left the ISR as the high watermark stopped, so it may lead.
    cluster.start_broker(1);
    cluster.await_state(1, "t", 1, &[1]).await;
    assert_eq!(cluster.produce(1, "t", 1, batch(&["new"])).await, Ok(1));
    cluster.start_broker(0);
    cluster.await_state(0, "t", 0, &[0, 1]).await;
    cluster.await_values(0, "t", &["shared", "new"]).await;
}

#[tokio::test]
async fn a_stale_replica_leads_only_once_unclean_election_is_allowed() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[]).await;
    cluster.produce(0, "t", -1, batch(&["both"])).await.unwrap();
    cluster.kill(1);
    cluster.await_state(0, "t", 0, &[0]).await;
    cluster.produce(0, "t", -1, batch(&["only on 0"])).await.unwrap();
    cluster.kill(0);
    cluster.start_broker(1);
    cluster.await_running().await;
    cluster.await_state(1, "t", -1, &[]).await;

    cluster.configure(Some("t"), "unclean.leader.election.enable", "true").await;
    cluster.await_state(1, "t", 1, &[1]).await;
    cluster.produce(1, "t", -1, batch(&["after"])).await.unwrap();
    cluster.start_broker(0);
    cluster.await_state(0, "t", 0, &[0, 1]).await;
    cluster.await_values(0, "t", &["both", "after"]).await;
}

#[tokio::test]
async fn a_frozen_controller_is_replaced_and_wakes_as_a_follower() {
    let mut cluster = Cluster::start(3, &[STAY_PUT]).await;
    let frozen = cluster.metadata_at(0).await.unwrap().controller_id.0;
    let mut others = [(frozen + 1) % 3, (frozen + 2) % 3];
    others.sort();
    cluster.create_topic("t", &[frozen, others[0], others[1]], &[]).await;
    cluster.produce(frozen, "t", -1, batch(&["before"])).await.unwrap();

    cluster.broker(frozen).signal(Signal::STOP);
    cluster.await_state(others[0], "t", others[0], &others).await;
    cluster.produce(others[0], "t", -1, batch(&["during"])).await.unwrap();
    cluster.broker(frozen).signal(Signal::CONT);
    assert_eq!(
        cluster.produce(frozen, "t", -1, batch(&["zombie"])).await,
        Err(ResponseError::NotLeaderOrFollower)
    );

    cluster.await_state(frozen, "t", others[0], &[0, 1, 2]).await;
    others.into_iter().for_each(|id| cluster.kill(id));
    cluster.await_state(frozen, "t", frozen, &[frozen]).await;
    cluster.configure(Some("t"), "min.insync.replicas", "1").await;
    cluster.await_values(frozen, "t", &["before", "during"]).await;
}

#[tokio::test]
async fn only_a_leader_that_is_sure_of_its_term_tells_a_client_that_it_is_wrong() {
    use ResponseError::*;
    let mut cluster = Cluster::start(3, &[STAY_PUT]).await;
    cluster.create_topic("t", &[0, 1, 2], &[]).await;
    let go_on_from = async |cluster: &Cluster, at, next: i32| {
        let request = fetch_request("t", next.into());
        let (written, read) = tokio::join!(
            cluster.produce(at, "t", -1, numbered(next, "x")),
            cluster.fetch(at, &request)
        );
        (written, checked(read.unwrap().error_code))
    };
    assert_eq!(cluster.produce(0, "t", -1, numbered(0, "x")).await, Ok(0));
    let refused = (Err(OutOfOrderSequenceNumber), Err(OffsetOutOfRange));
    assert_eq!(go_on_from(&cluster, 0, 2).await, refused);

    cluster.broker(0).signal(Signal::STOP);
    cluster.await_state(1, "t", 1, &[1, 2]).await;
    assert_eq!(cluster.produce(1, "t", -1, numbered(1, "x")).await, Ok(1));
    // Now broker 0 cannot find out that it was replaced.
    cluster.kill_coordinator();
    cluster.broker(0).signal(Signal::CONT);
    let sent_on = (Err(NotLeaderOrFollower), Err(NotLeaderOrFollower));
    assert_eq!(go_on_from(&cluster, 0, 2).await, sent_on);
    assert_eq!(go_on_from(&cluster, 1, 2).await, (Ok(2), Ok(())));
}

#[tokio::test]
async fn a_batch_behind_one_that_must_be_sent_again_is_not_called_out_of_order() {
    use ResponseError::*;
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[("min.insync.replicas", "2")]).await;
    let mut connection = cluster.connect(0).await.unwrap();
    let mut send =
        async |sequence| produce_on(&mut connection, "t", -1, numbered(sequence, "x")).await;
    cluster.kill(1);
    cluster.await_state(0, "t", 0, &[0]).await;
    assert_eq!(send(0).await, Err(NotEnoughReplicas));
    assert_eq!(send(1).await, Err(NotEnoughReplicas));
    cluster.start_broker(1);
    cluster.await_state(0, "t", 0, &[0, 1]).await;
    assert_eq!(send(2).await, Err(NotEnoughReplicas));
    assert_eq!(send(0).await, Ok(0));
    assert_eq!(send(2).await, Err(OutOfOrderSequenceNumber));
}

#[tokio::test]
async fn a_new_leader_lets_a_batch_that_overtook_another_try_again_for_a_while() {
    use ResponseError::*;
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[]).await;
    cluster.kill(0);
    cluster.await_state(1, "t", 1, &[1]).await;
    let mut connection = cluster.connect(1).await.unwrap();
    let mut send = async || produce_on(&mut connection, "t", -1, numbered(1, "x")).await;
    assert_eq!(send().await, Err(NotLeaderOrFollower));
    let is_refused =
        async || (send().await == Err(OutOfOrderSequenceNumber)).then_some(()).ok_or(());
    crate::support::eventually("the gap to count", is_refused).await;
}

#[tokio::test]
async fn a_live_follower_that_cannot_fetch_leaves_the_isr() {
    let mut cluster = Cluster::start(1, &["replica.lag.time.max.ms=1000"]).await;
    // Broker 1 leads, at an address where nobody can reach it.
    cluster.start_broker_with(1, &["--probe-address", &cluster.internal_address(9)]);
    cluster.await_running().await;
    cluster.create_topic("t", &[1, 0], &[]).await;
    assert_eq!(cluster.produce(1, "t", -1, batch(&["waits for the shrink"])).await, Ok(0));
    cluster.await_state(0, "t", 1, &[1]).await;
}

#[tokio::test]
async fn leaders_keep_serving_without_a_coordinator_and_resume_with_it() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[]).await;
    cluster.kill_coordinator();
    for id in [0, 1] {
        let expired = async || {
            cluster.broker(id).output().contains("session has ended").then_some(()).ok_or("not yet")
        };
        crate::support::eventually("the session to end", expired).await;
    }
    cluster.produce(0, "t", -1, batch(&["meanwhile"])).await.unwrap();
    cluster.start_coordinator();
    cluster.create_topic("later", &[1, 0], &[]).await;
    cluster.await_state(0, "t", 0, &[0, 1]).await;
    cluster.await_values(0, "t", &["meanwhile"]).await;
}
