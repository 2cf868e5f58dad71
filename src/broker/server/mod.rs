//! The Kafka protocol: connections, and a handler for each API.

/// Several responses describe a broker in the same four fields, each under a type of its own.
macro_rules! node_as {
    ($message:ty, $id:ident, $node:expr) => {{
        let mut message = <$message>::default();
        $crate::broker::server::Node {
            id: message.$id,
            host: message.host,
            port: message.port,
            rack: message.rack,
        } = $node;
        message
    }};
}

/// Starts a message with the error code and the error message of a `Result<_, Refusal>`.
macro_rules! outcome_as {
    ($message:ty, $outcome:expr) => {
        <$message>::default()
            .with_error_code($outcome.error_code())
            .with_error_message($outcome.error_message())
    };
}

mod acls;
mod apis;
mod configs;
mod connection;
mod coordination;
mod credentials;
mod delete_records;
mod describe;
mod fetch;
mod forward;
mod listener;
mod login;
mod metrics;
mod offsets;
mod placement;
mod produce;
mod producer_ids;
mod quotas;
mod setbacks;
mod steering;
mod topics;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

pub use listener::{Authentication, Port, listen};

use super::auth::{Meters, Rights};
use super::cluster::{ControllerLink, Inbox};
use super::group::Groups;
use super::ids::{BrokerId, LeaderEpoch, PartitionId, TopicId};
use super::internal::{Asker, Purpose};
use super::machine::Terms;
use super::metadata::{Endpoint, Member, Topic};
use super::replica::{Partition, Store, View};
use super::transaction;
use crate::wire::kafka::acl::Operation;

/// The name of the listener for other brokers and the operator.
pub const INTERNAL_LISTENER: &str = "internal";
const READ_COMMITTED: i8 = 1;

/// All that the handlers work with.
pub struct Server {
    store: Arc<Store>,
    controller: Arc<ControllerLink>,
    inbox: Arc<Inbox>,
    groups: Groups,
    transactions: Terms<transaction::Shard>,
    errands: Asker,
    meters: parking_lot::Mutex<Meters>,
    producer_ids: producer_ids::ProducerIds,
    traffic: metrics::Traffic,
    /// Ends the wait for a restart permit.
    pub dismissed: tokio::sync::Notify,
}

impl Server {
    pub fn new(store: Arc<Store>, controller: Arc<ControllerLink>, inbox: Arc<Inbox>) -> Self {
        let groups = Groups::new(store.clone());
        Self {
            store,
            controller,
            inbox,
            groups,
            transactions: Terms::default(),
            errands: Asker::new(Purpose::Transact),
            meters: Default::default(),
            producer_ids: Default::default(),
            traffic: Default::default(),
            dismissed: Default::default(),
        }
    }

    /// For keeping across a wait.
    fn lasting_view(&self) -> Arc<View> {
        Arc::clone(&self.store.view())
    }
}

/// Newer versions of an API name topics by ID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TopicKey<'a> {
    Name(&'a str),
    Id(uuid::Uuid),
}

impl View {
    /// A client without the right does not learn whether a name exists.
    fn find_topic(
        &self,
        rights: &Rights,
        operation: Operation,
        key: TopicKey,
    ) -> Result<&Arc<Topic>, ResponseError> {
        match key {
            TopicKey::Name(name) => {
                rights.check_topic(operation, name)?;
                self.image.topic(name).ok_or(ResponseError::UnknownTopicOrPartition)
            }
            TopicKey::Id(id) => {
                let topic =
                    self.image.topics.get(&TopicId(id)).ok_or(ResponseError::UnknownTopicId)?;
                rights.check_topic(operation, &topic.name).map(|()| topic)
            }
        }
    }

    fn find_replica(&self, topic: &Topic, index: i32) -> Result<&Arc<Partition>, ResponseError> {
        topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        self.partitions
            .get(&PartitionId { topic: topic.id, index })
            .ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// Where a client of `listener` reaches a running broker.
    fn reach(&self, id: BrokerId, listener: &str) -> Option<Node> {
        Node::of(&self.image.live_broker(id)?.member, listener)
    }

    /// Saves a client that came to the wrong broker from asking for metadata.
    fn redirect(
        &self,
        error: ResponseError,
        id: PartitionId,
        listener: &str,
    ) -> Option<(Node, LeaderEpoch)> {
        let misdirected =
            matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch);
        let state = self.image.partition(id).filter(|_| misdirected)?;
        Some((self.reach(state.leader?, listener)?, state.leader_epoch))
    }
}

/// A broker, as responses describe it.
struct Node {
    id: kafka_protocol::messages::BrokerId,
    host: StrBytes,
    port: i32,
    rack: Option<StrBytes>,
}

impl Node {
    fn of(member: &Member, listener: &str) -> Option<Self> {
        let Endpoint { host, port } = member.listeners.get(listener)?;
        let rack = member.rack.as_deref().map(text);
        Some(Self { id: member.id.0.into(), host: text(host), port: (*port).into(), rack })
    }
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

fn wire_ids(ids: &[BrokerId]) -> Vec<kafka_protocol::messages::BrokerId> {
    ids.iter().map(|id| id.0.into()).collect()
}

fn broker_ids(ids: &[kafka_protocol::messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}

fn unreadable(error: std::io::Error) -> ResponseError {
    tracing::error!(%error, "cannot read a log");
    ResponseError::KafkaStorageError
}

/// Kafka writes "none" as -1.
fn believed_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}

/// How long to wait for the controller. Clients that ask for no wait still want the outcome.
fn patience(timeout_ms: i32) -> Duration {
    Duration::from_millis(if timeout_ms > 0 { timeout_ms.min(300_000) as u64 } else { 30_000 })
}
