//! What openraft needs around it: a log, a state machine with snapshots, and a network.

mod log;
mod machine;
pub mod network;
pub mod peer;
pub mod snapshot;

use std::io;

use openraft::{Config, SnapshotPolicy};

use super::state::Batch;
use crate::wire::ensemble::{Member, NodeId};
pub use log::LogStore;
pub use machine::{Machine, Snapshots};

openraft::declare_raft_types!(pub Types: D = Batch, R = (), NodeId = NodeId, Node = Member);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Vote = openraft::type_config::alias::VoteOf<Types>;
type Entry = openraft::type_config::alias::EntryOf<Types>;
type LogId = openraft::type_config::alias::LogIdOf<Types>;
pub type SnapshotMeta = openraft::type_config::alias::SnapshotMetaOf<Types>;
type Snapshot = openraft::type_config::alias::SnapshotOf<Types, std::fs::File>;

pub fn config() -> Config {
    Config {
        heartbeat_interval: 100,
        // A follower first waits out the leader's lease, which is the maximum. These timers are
        // only for a leader that falls silent: one that dies is noticed by its closed port.
        election_timeout_min: 400,
        election_timeout_max: 800,
        enable_pre_vote: Some(true),
        backoff: Some("50ms 50ms 50ms".into()),
        install_snapshot_timeout: 3_600_000,
        // Entries differ too much in size to be counted: see `Snapshots::is_due`.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u32::MAX.into(),
        ..Config::default()
    }
}

/// Roughly what an entry costs to keep.
fn weight(entry: &Entry) -> usize {
    const OVERHEAD: usize = 512;
    match &entry.payload {
        openraft::EntryPayload::Normal(batch) => OVERHEAD + batch.commands.len(),
        _ => OVERHEAD,
    }
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests;
