//! Replicas that move: for a restart, and as brokers come and go.

use anyhow::ensure;
use klamm::operator::admin::Admin;
use klamm::wire::steering::{Intent, Order, Permit, Report};
use rustix::process::Signal;

use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::records::*;

fn admin(cluster: &Cluster) -> Admin {
    Admin::new(cluster.running().into_iter().map(|id| cluster.internal_address(id)).collect())
}

async fn until(cluster: &Cluster, holds: impl Fn(&Report) -> bool) -> Report {
    let attempt = async || {
        let report = admin(cluster).report(&Order::Report).await?;
        ensure!(holds(&report), "{report:?}");
        Ok(report)
    };
    eventually("the controller's report", attempt).await
}

#[tokio::test]
async fn sigterm_borrows_a_replica_for_a_topic_that_has_only_one() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[1], &[]).await;
    cluster.produce(1, "t", -1, batch(&["before"])).await.unwrap();
    cluster.stop(1, Signal::TERM).await;
    cluster.await_state(0, "t", 0, &[0]).await;
    cluster.produce(0, "t", -1, batch(&["during"])).await.unwrap();

    cluster.start_broker(1);
    cluster.await_state(1, "t", 1, &[1]).await;
    cluster.await_values(1, "t", &["before", "during"]).await;
    until(&cluster, |report| (report.borrowing, report.outages) == (0, 0)).await;
}

#[tokio::test]
async fn a_broker_that_is_needed_keeps_serving_after_sigterm() {
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.create_topic("t", &[0, 1, 2], &[]).await;
    cluster.stop(2, Signal::TERM).await;
    cluster.broker(0).signal(Signal::TERM);
    until(&cluster, |report| report.brokers[&0].permit == Permit::Wanted).await;
    cluster.produce(0, "t", -1, batch(&["served"])).await.unwrap();

    cluster.start_broker(2);
    assert!(cluster.broker(0).exited().await.success());
    cluster.kill(0);
    cluster.await_values(1, "t", &["served"]).await;
    assert_eq!(until(&cluster, |_| true).await.outages, 0);
}

#[tokio::test]
async fn a_new_broker_takes_its_share_and_is_emptied_before_it_goes() {
    let mut cluster = Cluster::start(1, &[]).await;
    for topic in ["a", "b"] {
        cluster.create_topic(topic, &[0], &[]).await;
        cluster.produce(0, topic, -1, batch(&[topic])).await.unwrap();
    }
    cluster.start_broker(1);
    until(&cluster, |it| it.moving == 0 && it.brokers.values().all(|it| it.leaders == 1)).await;

    let intent = Intent { size: Some(1), ..Intent::default() };
    admin(&cluster).steer(&Order::Intend(intent)).await.unwrap();
    until(&cluster, |report| report.brokers[&1].replicas == 0).await;
    cluster.stop(1, Signal::TERM).await;
    assert_eq!(until(&cluster, |report| report.brokers.len() == 1).await.outages, 0);
    for topic in ["a", "b"] {
        cluster.await_values(0, topic, &[topic]).await;
    }
}
