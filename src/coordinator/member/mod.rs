//! One running member: the tasks that join its Raft node, its hub and its peers.

mod admin;
mod backup;
mod forward;
mod founding;
mod repair;
mod upkeep;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics, ServerState};
use parking_lot::Mutex;

use super::identity::Identity;
use super::raft::network::Network;
use super::raft::{self, LogStore, Machine, Raft, Snapshots, Types};
use super::server::{Hub, Mode, Outbox, SharedHub};
use super::session::{ConnectionId, Expiry};
use super::state::Run;
use crate::wire::ensemble::{Member, Membership, NodeId, Ordinal, Status};
use crate::wire::frame::invalid;
use crate::wire::net::Dialer;

/// A leader and its followers are in touch while they have heard from each other within this time.
const CONTACT: Duration = Duration::from_secs(1);
const DAMAGE_ADVICE: &str = "this member's data is unusable, and is left as it is; it can catch up \
                             with an empty folder once most other members are running";

pub struct Local {
    identity: Arc<Identity>,
    network: Network,
    raft: Raft,
    log: LogStore,
    pub hub: SharedHub,
    snapshots: Arc<Snapshots>,
    /// Only a leader uses it.
    expiry: Mutex<Expiry>,
}

struct Stores {
    identity: Arc<Identity>,
    log: LogStore,
    hub: SharedHub,
    machine: Machine,
}

impl Stores {
    fn open(folder: &Path, ordinal: Ordinal, address: &str) -> anyhow::Result<Self> {
        // With half of its files, a member could vote twice or forget what it had acknowledged.
        let (name, was_used) = (folder.display(), Identity::exists(folder));
        ensure!(!was_used || LogStore::exists(folder)?, invalid(format!("{name} has no log")));
        let log = LogStore::open(folder)?;
        ensure!(was_used || log.is_blank(), invalid(format!("{name} has no identity file")));
        let identity = Arc::new(Identity::open(folder, ordinal, address.to_owned())?);
        let run = Run { process: identity.starts, attempt: 0 };
        let hub = Hub::new(Outbox::new(identity.member.node, run), ConnectionId(rand::random()));
        let hub = Arc::new(Mutex::new(hub));
        Ok(Self { machine: Machine::open(folder, hub.clone())?, identity, log, hub })
    }
}

impl Local {
    pub async fn open(
        folder: &Path,
        ordinal: Ordinal,
        address: String,
        dialer: Dialer,
    ) -> anyhow::Result<Self> {
        repair::finish_discarding(folder)?;
        let open = || Stores::open(folder, ordinal, &address);
        let Stores { identity, log, hub, machine } = match open() {
            Err(error) if repair::is_damage(&error) => {
                let identity = Identity::exists(folder)
                    .then(|| Identity::open(folder, ordinal, address.clone()));
                let Some(Ok(identity)) = identity else { return Err(error.context(DAMAGE_ADVICE)) };
                if !repair::is_dispensable(&identity, &dialer).await {
                    return Err(error.context(DAMAGE_ADVICE));
                }
                tracing::warn!("{error:#}; starting empty, to catch up from the other members");
                repair::discard(folder)?;
                open()?
            }
            opened => opened?,
        };
        let node = identity.member.node;
        let snapshots = machine.snapshots.clone();
        let config = Arc::new(raft::config().validate()?);
        let network = Network { identity: identity.clone(), dialer, snapshots: snapshots.clone() };
        let raft = Raft::new(node, config, network.clone(), log.clone(), machine).await;
        let raft = raft.context(DAMAGE_ADVICE)?;
        let local = Self { identity, network, raft, log, hub, snapshots, expiry: Mutex::default() };
        local.complete_founding().await?;
        Ok(local)
    }

    fn node(&self) -> NodeId {
        self.identity.member.node
    }

    fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// If this member leads, when a majority last confirmed it; `None` if that was too long ago.
    fn confirmed_as_leader(&self) -> Option<Instant> {
        Instant::now().checked_sub(self.metrics(|metrics| self.confirmation_age(metrics))?)
    }

    fn confirmation_age(&self, metrics: &RaftMetrics<Types>) -> Option<Duration> {
        let age = match metrics.state {
            ServerState::Leader if self.is_sole_voter(metrics) => Duration::ZERO,
            ServerState::Leader => metrics.last_quorum_acked?.into_inner().elapsed(),
            _ => return None,
        };
        (age < CONTACT).then_some(age)
    }

    fn is_sole_voter(&self, metrics: &RaftMetrics<Types>) -> bool {
        metrics.membership_config.voter_ids().eq([self.node()])
    }

    pub fn status(&self) -> Status {
        let leads = self.confirmed_as_leader().is_some();
        let is_serving = self.hub.lock().is_serving();
        self.metrics(|metrics| {
            let follows =
                metrics.last_leader_contact.is_some_and(|at| at.into_inner().elapsed() < CONTACT);
            let leader = metrics.current_leader.filter(|_| leads || follows);
            let config = metrics.membership_config.membership();
            let goal = config.get_joint_config().last();
            let (voters, learners) = (config
                .nodes()
                .map(|(_, member)| self.identity.locate(member)))
            .partition(|member: &Member| goal.is_some_and(|goal| goal.contains(&member.node)));
            Status {
                member: self.identity.member.clone(),
                ensemble: self.identity.ensemble(),
                term: metrics.current_term,
                leader,
                caught_up: is_serving && leader.is_some(),
                membership: Membership {
                    voters,
                    learners,
                    changing: config.get_joint_config().len() > 1,
                },
            }
        })
    }

    pub fn mode(&self) -> Mode {
        self.metrics(|metrics| match metrics.state {
            ServerState::Leader if self.is_sole_voter(metrics) => Mode::Standalone,
            ServerState::Leader => Mode::Leader,
            ServerState::Learner => Mode::Observer,
            _ => Mode::Follower,
        })
    }

    pub fn readiness(&self) -> Result<(), String> {
        match self.hub.lock().is_serving() {
            true => Ok(()),
            false if self.identity.ensemble().is_none() => {
                Err("waiting to join an ensemble".into())
            }
            false => Err("waiting for a leader, or catching up with it".into()),
        }
    }

    /// Returns only if Raft has stopped, as it does when the disk fails.
    pub async fn failure(&self) -> anyhow::Error {
        // Cheaper than watching the metrics, which change with every write.
        loop {
            tokio::time::sleep(upkeep::TICK).await;
            if let Err(fatal) = self.metrics(|metrics| metrics.running_state.clone()) {
                return anyhow::Error::new(fatal).context("this member cannot go on");
            }
        }
    }
}
