//! What a broker makes of its data folder when it starts.

use std::fs;

use rustix::process::Signal;

use crate::support::cluster::Cluster;
use crate::support::records::*;

#[tokio::test]
async fn killing_every_process_loses_nothing_synced_or_cached() {
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.create_topic("synced", &[0, 1, 2], &[]).await;
    cluster.create_topic("cached", &[0, 1, 2], &[("write.caching", "true")]).await;
    let written: Vec<_> = (0..40).map(|n| format!("{n:0width$}", width = n * 500)).collect();
    for value in &written {
        cluster.produce(0, "synced", -1, batch(&[value])).await.unwrap();
        cluster.produce(0, "cached", -1, batch(&[value])).await.unwrap();
    }
    cluster.kill_coordinator();
    (0..3).for_each(|id| cluster.kill(id));
    cluster.start_coordinator();
    (0..3).for_each(|id| cluster.start_broker(id));
    cluster.await_values(0, "synced", &written).await;
    cluster.await_values(0, "cached", &written).await;
}

#[tokio::test]
async fn the_last_in_sync_replica_does_not_lead_with_an_empty_disk() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[("min.insync.replicas", "2")]).await;
    cluster.produce(0, "t", -1, batch(&["kept"])).await.unwrap();
    cluster.kill(1);
    cluster.await_state(0, "t", 0, &[0]).await;
    cluster.kill(0);
    fs::remove_dir_all(cluster.data_dir(0)).unwrap();
    cluster.start_broker(0);
    cluster.await_state(0, "t", -1, &[]).await;

    cluster.start_broker(1);
    cluster.await_state(0, "t", 0, &[0, 1]).await;
    cluster.await_values(0, "t", &["kept"]).await;
}

#[tokio::test]
async fn a_broker_touches_nothing_when_its_metadata_is_gone() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.create_topic("t", &[0], &[]).await;
    cluster.produce(0, "t", -1, batch(&["kept"])).await.unwrap();
    cluster.stop(0, Signal::INT).await;
    cluster.kill_coordinator();
    fs::rename(cluster.path("coordinator"), cluster.path("aside")).unwrap();
    cluster.start_coordinator();
    cluster.start_broker(0);
    assert!(!cluster.broker(0).exited().await.success());
    assert!(cluster.broker(0).output().contains("has no cluster. Nothing was changed"));

    cluster.kill_coordinator();
    fs::remove_dir_all(cluster.path("coordinator")).unwrap();
    fs::rename(cluster.path("aside"), cluster.path("coordinator")).unwrap();
    cluster.start_coordinator();
    cluster.start_broker(0);
    cluster.await_values(0, "t", &["kept"]).await;
}
