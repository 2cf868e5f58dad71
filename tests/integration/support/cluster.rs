//! Brokers on a one-member ensemble, each a real process.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use klamm::wire::kafka::client::Connection;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Ports, Process, eventually};

const CLIENT_PORTS: u16 = 10;
const INTERNAL_PORTS: u16 = 20;

pub struct Cluster {
    brokers: Vec<Option<Process>>,
    coordinator: Option<Process>,
    size: i32,
    settings: Vec<String>,
    pub coordinator_address: String,
    pub ports: Ports,
    folder: TempDir,
}

impl Cluster {
    /// `settings` are `NAME=VALUE`. It returns once every broker knows of all the others.
    pub async fn start(size: i32, settings: &[&str]) -> Self {
        let mut cluster = Self::stopped(size, settings);
        cluster.start_coordinator();
        (0..size).for_each(|id| cluster.start_broker(id));
        cluster.await_running().await;
        cluster
    }

    pub fn stopped(size: i32, settings: &[&str]) -> Self {
        let ports = Ports::claim();
        Self {
            brokers: (0..CLIENT_PORTS).map(|_| None).collect(),
            coordinator: None,
            size,
            settings: settings.iter().map(ToString::to_string).collect(),
            coordinator_address: ports.address(0),
            ports,
            folder: TempDir::new().unwrap(),
        }
    }

    pub async fn await_running(&self) {
        let running = self.running();
        for &id in &running {
            eventually("the brokers to meet", async || {
                let known = self.metadata_at(id).await?.brokers;
                let known: Vec<_> = known.iter().map(|broker| broker.node_id.0).collect();
                ensure!(known == running, "broker {id} knows {known:?}");
                Ok(())
            })
            .await;
        }
    }

    pub fn start_coordinator(&mut self) {
        self.start_coordinator_with(&[]);
    }

    pub fn start_coordinator_with(&mut self, extra: &[&str]) {
        let (data, peer) = (self.path("coordinator"), self.ports.address(1));
        let line = format!(
            "coordinator --id 0 --listen {} --peer-listen {peer} --found 0={peer}",
            self.ports.address(0)
        );
        let mut args: Vec<_> =
            line.split(' ').chain(["--data-dir", data.to_str().unwrap()]).collect();
        args.extend(extra);
        self.coordinator = Some(Process::start(&self.path("coordinator.log"), &args));
    }

    pub fn kill_coordinator(&mut self) {
        self.coordinator = None;
    }

    pub fn start_broker(&mut self, id: i32) {
        self.start_broker_with(id, &[]);
    }

    pub fn start_broker_with(&mut self, id: i32, extra: &[&str]) {
        let line = format!(
            "broker --id {id} --coordinator {} --listener client={} --internal-listen {} --cluster-size {}",
            self.coordinator_address,
            self.address(id),
            self.internal_address(id),
            self.size,
        );
        let data = self.data_dir(id);
        let mut args: Vec<_> =
            line.split(' ').chain(["--data-dir", data.to_str().unwrap()]).collect();
        args.extend(self.settings.iter().flat_map(|setting| ["--set", setting]));
        args.extend(extra);
        self.brokers[id as usize] =
            Some(Process::start(&self.path(&format!("broker-{id}.log")), &args));
    }

    /// With SIGKILL.
    pub fn kill(&mut self, id: i32) {
        self.brokers[id as usize].take().expect("the broker runs");
    }

    /// Waits for a clean exit.
    pub async fn stop(&mut self, id: i32, signal: Signal) {
        self.broker(id).signal(signal);
        assert!(self.broker(id).exited().await.success());
        self.kill(id);
    }

    pub fn broker(&mut self, id: i32) -> &mut Process {
        self.brokers[id as usize].as_mut().expect("the broker runs")
    }

    pub fn running(&self) -> Vec<i32> {
        (0..).zip(&self.brokers).filter(|(_, broker)| broker.is_some()).map(|(id, _)| id).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn data_dir(&self, id: i32) -> PathBuf {
        self.path(&format!("broker-{id}"))
    }

    pub fn address(&self, id: i32) -> String {
        self.ports.address(CLIENT_PORTS + id as u16)
    }

    pub fn internal_address(&self, id: i32) -> String {
        self.ports.address(INTERNAL_PORTS + id as u16)
    }

    pub async fn connect(&self, id: i32) -> anyhow::Result<Connection> {
        Connection::open(&Default::default(), &self.address(id), Duration::from_secs(30)).await
    }

    /// Of every topic, as broker `id` sees it.
    pub async fn metadata_at(&self, id: i32) -> anyhow::Result<MetadataResponse> {
        self.connect(id).await?.call(&MetadataRequest::default().with_topics(None)).await
    }
}
