//! Everything that the brokers agree on. Cloning it is cheap.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Context;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{INTERNAL_TOPICS, Overrides, Security};
use crate::broker::ids::*;
use crate::wire::steering::{Intent, Permit};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub position: MetadataPosition,
    pub controller: Option<BrokerId>,
    pub brokers: Arc<BTreeMap<BrokerId, Broker>>,
    pub topics: OrdMap<TopicId, Arc<Topic>>,
    pub topic_ids: OrdMap<Arc<str>, TopicId>,
    /// Deleted topics, with the brokers that have yet to confirm that their data is gone.
    pub deleted: OrdMap<TopicId, BTreeSet<BrokerId>>,
    /// From the controller's command line, so that all brokers go by the same values.
    pub startup_settings: Arc<Overrides>,
    /// From the admin API.
    pub live_settings: Arc<Overrides>,
    pub next_producer_id: ProducerId,
    pub security: Security,
    pub intent: Arc<Intent>,
    /// The brokers that replicas were last evened out over.
    pub balanced_for: Arc<BTreeSet<BrokerId>>,
    /// What the operator keeps here.
    pub notes: OrdMap<String, String>,
    /// When the coordinator was last restored from a backup.
    pub restored_at: Option<Timestamp>,
    /// How often a partition has stopped taking writes.
    pub outages: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

/// What a running broker announces about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: BrokerId,
    pub incarnation: Incarnation,
    pub directory: DirectoryId,
    pub rack: Option<String>,
    /// By name; the internal one included.
    pub listeners: BTreeMap<String, Endpoint>,
    /// The internal port, with nothing in between that could answer or refuse in its place.
    pub direct: Endpoint,
    /// How many brokers the cluster is meant to have.
    pub cluster_size: usize,
    pub last_run: LastRun,
}

/// What a broker found in its folder as it started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRun {
    /// It may have lost writes that were only cached.
    pub crashed: bool,
    /// Logs that had records, and were found missing.
    pub lost: BTreeSet<PartitionId>,
    pub damaged: BTreeSet<PartitionId>,
    /// The journal or the checkpoint is damaged, so any log may lack its end.
    pub all_damaged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub member: Member,
    pub epoch: BrokerEpoch,
    pub alive: bool,
    /// With one granted it may stop, and so is kept out of every ISR.
    pub permit: Permit,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub settings: Overrides,
    pub partitions: Vec<PartitionState>,
    /// The last change of settings that found it with `write.caching` on.
    pub cached_until: MetadataPosition,
}

/// The leader is in `isr`. `isr`, `eligible` and `suspect` are disjoint parts of `replicas`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    /// The first is the preferred leader.
    pub replicas: Vec<BrokerId>,
    pub leader: Option<BrokerId>,
    pub isr: Vec<BrokerId>,
    /// Left the ISR only as the high watermark stopped, so they have every committed record.
    pub eligible: Vec<BrokerId>,
    /// Were in sync or eligible, but then may have lost cached writes.
    pub suspect: Vec<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub version: PartitionVersion,
    /// While it lasts, `replicas` holds both sides, and any that are borrowed.
    pub moving: Option<Move>,
    /// The records below this offset are deleted, as far as they are from this epoch or before.
    /// So after an unclean election, new records at those offsets are not.
    pub deleted_before: Option<(LeaderEpoch, Offset)>,
}

/// One that leads back to where it began is a loan: it lasts while a spare replica is needed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub from: Vec<BrokerId>,
    pub to: Vec<BrokerId>,
}

impl Image {
    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topics.get(&id.topic)?.partition(id.index)
    }

    pub fn live_broker(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.get(&id).filter(|broker| broker.alive)
    }

    /// The broker's epoch, if it may lead and be in sync.
    pub fn active_epoch(&self, id: BrokerId) -> Option<BrokerEpoch> {
        self.live_broker(id).filter(|it| !it.permit.is_granted()).map(|broker| broker.epoch)
    }

    /// Whether the cluster is to keep the broker, which can then be given replicas.
    pub fn is_staying(&self, id: BrokerId) -> bool {
        self.intent.size.is_none_or(|size| (id.0 as usize) < size)
    }

    pub fn staying_brokers(&self) -> impl Iterator<Item = BrokerId> + Clone {
        self.brokers.keys().copied().filter(|&id| self.is_staying(id))
    }

    pub fn states(&self) -> impl Iterator<Item = &PartitionState> {
        self.topics.values().flat_map(|topic| &topic.partitions)
    }

    #[cfg(test)]
    pub fn assert_sound(&self) {
        for state in self.states() {
            let trusted = [&state.isr[..], &state.eligible, &state.suspect].concat();
            let is_sound = state.leader.is_none_or(|leader| state.isr.contains(&leader))
                && BTreeSet::from_iter(&trusted).len() == trusted.len()
                && trusted.iter().all(|id| state.replicas.contains(id))
                && state.isr.iter().all(|&id| self.active_epoch(id).is_some());
            assert!(is_sound, "{state:?}");
        }
    }
}

impl Topic {
    pub fn new(id: TopicId, name: Arc<str>, settings: Overrides) -> Self {
        Self { id, name, settings, partitions: Vec::new(), cached_until: MetadataPosition(0) }
    }

    pub fn is_internal(&self) -> bool {
        INTERNAL_TOPICS.contains(&&*self.name)
    }

    pub fn partition(&self, index: i32) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn states(&self) -> impl Iterator<Item = (PartitionId, &PartitionState)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, PartitionState::replication_factor)
    }
}

impl PartitionState {
    /// Replicas that are being filled or borrowed do not count.
    pub fn is_behind(&self, id: &BrokerId) -> bool {
        self.origin().contains(id) && !self.isr.contains(id)
    }

    pub fn is_under_replicated(&self) -> bool {
        self.replicas.iter().any(|id| self.is_behind(id))
    }

    /// A move changes it only on completion, so that replicas being filled raise no minimum.
    pub fn replication_factor(&self) -> usize {
        self.origin().len()
    }

    /// The replicas before any move began.
    pub fn origin(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.from)
    }

    /// The replicas once any move is complete.
    pub fn destination(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.to)
    }

    /// Whether the broker is being filled for a move or a loan, which is throttled.
    pub fn is_filling(&self, id: BrokerId) -> bool {
        !self.origin().contains(&id) && !self.isr.contains(&id)
    }

    /// Whether it counts on the broker's copy.
    pub fn relies_on(&self, id: BrokerId) -> bool {
        [&self.isr, &self.eligible, &self.suspect].iter().any(|set| set.contains(&id))
    }

    /// Whether a broker besides this one has every committed record.
    pub fn has_other_copy(&self, id: BrokerId) -> bool {
        self.isr.iter().chain(&self.eligible).any(|&other| other != id)
    }

    /// Only comparing the suspects' logs can give it a leader again.
    pub fn awaits_longest_log(&self) -> bool {
        self.leader.is_none() && self.eligible.is_empty() && !self.suspect.is_empty()
    }
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parts = text.rsplit_once(':').filter(|(host, _)| (1..256).contains(&host.len()));
        let (host, port) = parts.with_context(|| format!("{text:?} is not HOST:PORT"))?;
        let port = port.parse().with_context(|| format!("{port:?} is not a port"))?;
        Ok(Self { host: host.trim_matches(['[', ']']).to_owned(), port })
    }
}

impl From<std::net::SocketAddr> for Endpoint {
    fn from(address: std::net::SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
