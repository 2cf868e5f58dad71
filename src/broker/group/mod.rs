//! Consumer groups: membership, rebalancing and committed offsets.
//!
//! Each group belongs to one partition of `__consumer_offsets`, whose leader coordinates it.
//!
//! ```text
//! service   splits requests by group, and shapes replies for their version
//! shard     the decisions for one partition
//! kind      one group's membership, under the `classic` or the `consumer` protocol
//! store     what the records add up to; `record` is their layout
//! ```

mod classic;
mod consumer;
#[cfg(test)]
pub mod fixture;
mod kind;
mod limits;
mod record;
mod reply;
mod service;
mod shard;
mod store;
#[cfg(test)]
mod tests;
mod turn;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

pub use service::Groups;

use super::auth::Rights;
use super::ids::MetadataPosition;

/// The APIs that [`Groups`] serves, with their oldest and newest versions.
pub const APIS: &[(ApiKey, i16, i16)] = &[
    (ApiKey::OffsetCommit, 2, 10),
    (ApiKey::OffsetFetch, 1, 10),
    (ApiKey::JoinGroup, 0, 9),
    (ApiKey::Heartbeat, 0, 4),
    (ApiKey::LeaveGroup, 0, 5),
    (ApiKey::SyncGroup, 0, 5),
    (ApiKey::DescribeGroups, 0, 6),
    (ApiKey::ListGroups, 0, 5),
    (ApiKey::DeleteGroups, 0, 3),
    (ApiKey::OffsetDelete, 0, 0),
    (ApiKey::ConsumerGroupHeartbeat, 0, 1),
    (ApiKey::ConsumerGroupDescribe, 0, 1),
];

/// The cluster's metadata. It must be at least as new as the leadership given to
/// [`Groups::lead`], since a topic ID that it does not know counts as deleted.
pub trait Cluster: Send + Sync + 'static {
    /// `None` until the offsets topic exists.
    fn offsets_partitions(&self) -> Option<i32>;
    /// While it stays the same, so do the topics.
    fn position(&self) -> MetadataPosition;
    fn topic_names(&self) -> Vec<Arc<str>>;
    fn settings(&self) -> GroupSettings;
    /// The topic's ID and its number of partitions.
    fn topic_by_name(&self, name: &str) -> Option<(Uuid, i32)>;
    fn topic_name(&self, id: Uuid) -> Option<String>;
}

#[derive(Clone, Copy, Debug)]
pub struct GroupSettings {
    pub initial_rebalance_delay: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub consumer_session_timeout: Duration,
    pub consumer_heartbeat_interval: Duration,
    pub offsets_retention: Duration,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub client_id: StrBytes,
    pub host: IpAddr,
    pub(super) rights: Rights,
}

impl Caller {
    /// The client ID and the host, as a group keeps them.
    fn labels(&self) -> (&str, String) {
        let id = &self.client_id[..self.client_id.floor_char_boundary(limits::NAME_BYTES)];
        (id, format!("/{}", self.host.to_canonical()))
    }
}

/// Copies text that will be kept, since a slice would keep its whole request in memory.
fn detached(text: &str) -> StrBytes {
    text.to_owned().into()
}
