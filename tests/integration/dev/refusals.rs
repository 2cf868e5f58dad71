//! Runs that cannot start say why in one line.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;

use super::instance::{Instance, cluster, ensemble, is_listening, topic};

#[tokio::test]
async fn a_port_in_use() {
    let dev = Instance::new(None);
    let _taken = TcpListener::bind(dev.ports.address(1)).unwrap();
    let refusal = dev.refusal().await;
    assert!(refusal.contains(&dev.ports.address(1)) && refusal.contains("in use"), "{refusal}");
    assert!(refusal.contains("another --port"), "{refusal}");
}

#[tokio::test]
async fn ports_that_overlap_or_run_out() {
    let mut dev = Instance::new(None);
    dev.coordinator_port = dev.port + 2;
    assert!(dev.refusal().await.contains("further apart"));
    dev.port = u16::MAX;
    assert!(dev.refusal().await.contains("--port 65535 leaves no room for 3 brokers"));
}

#[tokio::test]
async fn a_data_folder_in_use() {
    let mut dev = Instance::running(&ensemble(1)).await;
    let (pid, port) = (dev.pid("coord-coordinator-0"), dev.coordinator_port);
    dev.coordinator_port += 1;
    assert!(dev.refusal().await.contains("another process is using the data folder"));
    assert!(is_listening(port) && dev.pid("coord-coordinator-0") == pid);
    assert_eq!(dev.status("CoordinatorEnsemble", "coord")["readyReplicas"], 1);
}

#[tokio::test]
async fn a_misspelt_field() {
    let dev = Instance::new(Some(&(cluster("") + &topic("orders", "partitons: 2"))));
    let expected =
        "klamm.yaml: topic/orders: spec.partitons: no such field; the nearest is partitions";
    assert!(dev.refusal().await.contains(expected));
    assert!(!dev.data("").exists());
}

#[tokio::test]
async fn a_member_that_gives_up() {
    let mut dev = Instance::running(&cluster("replicas: 1")).await;
    dev.stop(Signal::INT).await;
    // The broker's data now belongs to no cluster that the coordinator knows.
    fs::remove_dir_all(dev.data("coord-coordinator-0")).unwrap();
    let refusal = dev.refusal().await;
    assert!(refusal.contains("events-broker-0 cannot start"), "{refusal}");
    assert!(!is_listening(dev.coordinator_port));
}
