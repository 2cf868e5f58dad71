//! The transaction coordinator's decisions.
//!
//! Each transactional ID belongs to one partition of `__transaction_state`. Its leader stores a
//! verdict before any marker is written, so whoever leads next finishes the same way.

mod shard;
mod state;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::shard::{Action, Decision, Reply, Request, Shard};
pub use self::state::{End, Phase};

pub const MAX_ID_BYTES: usize = 1024;

pub trait Cluster: Send + Sync + 'static {
    /// How long an idle transactional ID is remembered.
    fn id_retention(&self) -> Duration;
}
