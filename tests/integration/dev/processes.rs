//! Starting, stopping and losing members.

use std::fs;
use std::time::{Duration, Instant};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};
use klamm::wire::ensemble;
use rustix::process::{Signal, kill_process, test_kill_process};
use zookeeper_client::{Acls, Client, CreateMode};

use super::client::{committed, end, now, produce};
use super::instance::{Instance, cluster, condition, ensemble, is_listening, topic};
use crate::support::eventually;

fn quick_start_pods() -> Vec<String> {
    (0..3).flat_map(|n| [format!("coord-coordinator-{n}"), format!("events-broker-{n}")]).collect()
}

async fn zookeeper(port: u16) -> Client {
    eventually("a session", async || Client::connect(&format!("127.0.0.1:{port}")).await).await
}

#[tokio::test]
async fn the_quick_start_runs_restarts_members_and_keeps_its_data() {
    let mut dev = Instance::new(None);
    let ready = dev.start().await;
    for port in (0..3).flat_map(|n| [dev.port + n, dev.coordinator_port + n]) {
        assert!(ready.contains(&format!("127.0.0.1:{port}")) && is_listening(port), "{port}");
    }
    assert!(ready.ends_with(&format!("kcat -P -b {} -t orders", dev.address())), "{ready}");
    for (kind, name) in [
        ("CoordinatorEnsemble", "coord"),
        ("BrokerCluster", "events"),
        ("Topic", "orders"),
        ("ConsumerGroup", "billing"),
    ] {
        assert_eq!(condition(&dev.status(kind, name), "Ready")["status"], "True", "{kind}");
    }
    assert_eq!(committed(&dev.admin(), "billing").await.len(), 6);
    produce(&dev.admin(), "orders", 0, &[now(); 3]).await;

    for pod in ["events-broker-1", "coord-coordinator-1"] {
        let killed = dev.pid(pod).unwrap();
        kill_process(killed, Signal::KILL).unwrap();
        eventually("a new process", async || dev.pid(pod).filter(|&pid| pid != killed).ok_or(pod))
            .await;
        assert!(dev.line(&format!("pod/{pod} stopped")).await.contains("SIGKILL"));
    }
    let healed = async || {
        let metadata = dev.admin().call(&MetadataRequest::default().with_topics(None)).await?;
        let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        anyhow::ensure!(is_listening(dev.port + 1));
        anyhow::ensure!(
            metadata.brokers.len() == 3 && partitions.all(|it| it.isr_nodes.len() == 3)
        );
        Ok(())
    };
    eventually("the broker's return", healed).await;

    let pids: Vec<_> = quick_start_pods().iter().map(|pod| dev.pid(pod).unwrap()).collect();
    let asked = Instant::now();
    assert!(dev.stop(Signal::TERM).await.success());
    assert!(asked.elapsed() < Duration::from_secs(10));
    assert!(pids.into_iter().all(|pid| test_kill_process(pid).is_err()));
    assert!(quick_start_pods().iter().all(|pod| dev.pid(pod).is_none() && dev.data(pod).is_dir()));

    // The brokers now take the ports that the coordinators had, and the other way round.
    std::mem::swap(&mut dev.port, &mut dev.coordinator_port);
    dev.start().await;
    assert_eq!(end(&dev.admin(), "orders").await, 3);
    assert_eq!(dev.status("ConsumerGroup", "billing")["lag"], 3);
}

#[tokio::test]
async fn killing_it_takes_the_members_along_and_a_rerun_finds_the_data() {
    let mut dev = Instance::running(&(cluster("replicas: 2") + &topic("orders", ""))).await;
    produce(&dev.admin(), "orders", 0, &[now(); 2]).await;
    dev.stop(Signal::KILL).await;
    dev.start().await;
    assert_eq!(end(&dev.admin(), "orders").await, 2);

    dev.stop(Signal::KILL).await;
    for port in [dev.port, dev.port + 1, dev.coordinator_port] {
        eventually("a free port", async || if is_listening(port) { Err(port) } else { Ok(()) })
            .await;
    }
}

#[tokio::test]
async fn two_instances_run_on_adjacent_ports_and_create_topics_on_first_use() {
    let first = Instance::running(&cluster("replicas: 1")).await;
    let mut second = Instance::new(Some(&cluster("replicas: 1")));
    (second.port, second.coordinator_port) = (first.port + 1, first.coordinator_port + 1);
    second.start().await;

    let named = MetadataRequestTopic::default().with_name(Some(TopicName("new".into())));
    second.admin().call(&MetadataRequest::default().with_topics(Some(vec![named]))).await.unwrap();
    produce(&second.admin(), "new", 0, &[now()]).await;
    assert!(first.admin().topics(&["new"]).await.unwrap().is_empty());
}

#[tokio::test]
async fn an_ensemble_runs_alone_and_takes_back_a_wiped_member() {
    let mut dev = Instance::new(Some(&ensemble(3)));
    assert!(!dev.start().await.contains("brokers") && !is_listening(dev.port));
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    zookeeper(dev.coordinator_port).await.create("/kept", b"data", &persistent).await.unwrap();
    assert!(dev.stop(Signal::INT).await.success());

    fs::remove_dir_all(dev.data("coord-coordinator-0")).unwrap();
    dev.start().await;
    let (data, _) = zookeeper(dev.coordinator_port).await.get_data("/kept").await.unwrap();
    assert_eq!(data, b"data");

    // The same while it runs.
    let (pod, peer) = ("coord-coordinator-2", format!("127.0.0.2:{}", dev.coordinator_port + 2));
    let (pid, before) =
        (dev.pid(pod).unwrap(), ensemble::status(&Default::default(), &peer).await.unwrap().member);
    kill_process(pid, Signal::STOP).unwrap();
    fs::remove_dir_all(dev.data(pod)).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    let votes_again = async || {
        let status = ensemble::status(&Default::default(), &peer).await?;
        let votes = status.member != before && status.membership.voters.contains(&status.member);
        anyhow::ensure!(votes, "{status:?}");
        Ok(())
    };
    eventually("a new identity with a vote", votes_again).await;
}

#[tokio::test]
async fn an_ensemble_grows_between_runs_but_is_not_cut_down() {
    let mut dev = Instance::running(&ensemble(1)).await;
    assert!(dev.try_save(&ensemble(3)).await.contains("restart klamm dev"));
    dev.stop(Signal::INT).await;
    dev.start().await;
    assert_eq!(dev.status("CoordinatorEnsemble", "coord")["readyReplicas"], 3);

    dev.stop(Signal::INT).await;
    dev.write(&ensemble(1));
    assert!(dev.refusal().await.contains("holds the data of coord-coordinator-1"));
}
