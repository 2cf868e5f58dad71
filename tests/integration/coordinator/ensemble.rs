//! An ensemble of real processes, which the test looks after as the operator would.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use klamm::wire::ensemble::{EnsembleId, Expected, Observation, Ordinal, Step, next_step, observe};
use klamm::wire::net::Dialer;
use tempfile::TempDir;
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions};

use crate::support::{Ports, Process, eventually};

pub const PERSISTENT: &CreateOptions = &CreateMode::Persistent.with_acls(Acls::anyone_all());
pub const EPHEMERAL: &CreateOptions = &CreateMode::Ephemeral.with_acls(Acls::anyone_all());
pub const SEQUENTIAL: &CreateOptions =
    &CreateMode::PersistentSequential.with_acls(Acls::anyone_all());

pub struct Ensemble {
    pub running: BTreeMap<Ordinal, Process>,
    pub size: Ordinal,
    pub on_record: Option<EnsembleId>,
    /// The place of member 0's peer port in the block.
    pub first_peer_port: u16,
    pub dialer: Dialer,
    ports: Ports,
    folder: TempDir,
}

impl Ensemble {
    pub fn stopped(size: Ordinal) -> Self {
        let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
        Self {
            running: BTreeMap::new(),
            size,
            on_record: None,
            first_peer_port: 10,
            dialer: Dialer::default(),
            ports,
            folder,
        }
    }

    pub async fn of(size: Ordinal) -> Self {
        let mut ensemble = Self::stopped(size);
        ensemble.start_all();
        ensemble.converge().await;
        ensemble
    }

    pub fn address(&self, n: Ordinal) -> String {
        self.ports.address(n as u16)
    }

    pub fn peer_address(&self, n: Ordinal) -> String {
        self.ports.address(self.first_peer_port + n as u16)
    }

    pub fn health_address(&self, n: Ordinal) -> String {
        self.ports.address(30 + n as u16)
    }

    pub fn data_dir(&self, n: Ordinal) -> PathBuf {
        self.folder.path().join(n.to_string())
    }

    pub fn start_with(&mut self, n: Ordinal, more: &[String]) {
        let mut args = vec![
            "coordinator".to_owned(),
            format!("--id={n}"),
            format!("--data-dir={}", self.data_dir(n).display()),
            format!("--listen={}", self.address(n)),
            format!("--peer-listen={}", self.peer_address(n)),
            format!("--health-listen={}", self.health_address(n)),
        ];
        args.extend_from_slice(more);
        self.running.insert(n, Process::start(&self.data_dir(n).with_extension("log"), &args));
    }

    pub fn start(&mut self, n: Ordinal) {
        self.start_with(n, &[]);
    }

    /// Starts the members that are not running.
    pub fn start_all(&mut self) {
        for n in 0..self.size {
            if !self.running.contains_key(&n) {
                self.start(n);
            }
        }
    }

    pub fn kill(&mut self, n: Ordinal) {
        self.running.remove(&n).unwrap();
    }

    pub fn wipe(&mut self, n: Ordinal) {
        self.kill(n);
        fs::remove_dir_all(self.data_dir(n)).unwrap();
    }

    pub fn expected(&self) -> Expected {
        (0..self.size).map(|n| (n, self.peer_address(n))).collect()
    }

    pub async fn plan(&self) -> (Observation, Step) {
        let seen = observe(&self.dialer, &self.expected()).await;
        let step = next_step(&self.expected(), &seen, self.on_record);
        (seen, step)
    }

    pub async fn converge(&mut self) {
        eventually("the ensemble to converge", async || {
            let (seen, step) = self.plan().await;
            self.on_record = self.on_record.or(seen.ensemble());
            let outcome = step.carry_out(&self.dialer).await;
            if step == Step::Done { Ok(()) } else { Err(format!("{step}: {outcome:?}")) }
        })
        .await;
    }

    pub async fn leader(&self) -> Ordinal {
        eventually("a leader", async || {
            let (seen, step) = self.plan().await;
            seen.leader().map(|leader| leader.member.ordinal).ok_or(step)
        })
        .await
    }

    pub async fn follower(&self) -> Ordinal {
        (self.leader().await + 1) % self.size
    }

    /// A client that may use any of these members.
    pub async fn client_of(&self, members: impl IntoIterator<Item = Ordinal>) -> Client {
        let addresses: Vec<_> = members.into_iter().map(|n| self.address(n)).collect();
        let connector = Client::connector().with_session_timeout(Duration::from_secs(20));
        eventually("a session", async || connector.clone().connect(&addresses.join(",")).await)
            .await
    }

    pub async fn client(&self) -> Client {
        self.client_of(0..self.size).await
    }
}

/// The children of `path` as of now, whatever becomes of connections meanwhile.
pub async fn children(client: &Client, path: &str) -> Vec<String> {
    let mut names = eventually("a list of children", async || {
        client.sync(path).await?;
        client.list_children(path).await
    })
    .await;
    names.sort();
    names
}
