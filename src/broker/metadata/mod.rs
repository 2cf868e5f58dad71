//! The cluster's metadata: an image that changes only by applying records.

mod holdings;
mod image;
mod record;
mod security;
mod settings;

pub use holdings::{Difference, Holdings};
pub use image::{Broker, Endpoint, Image, LastRun, Member, Move, PartitionState, Topic};
pub use record::Record;
pub use security::{AclFilter, Credential, Direction, Entity, Security, SecurityChange, Whom};
pub use settings::{ClusterSettings, NoSpare, Overrides, Source, TopicSettings};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
pub const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];
