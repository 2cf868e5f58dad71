//! This broker's replicas, and the replication between brokers.
//!
//! `leader` and `state` decide. `partition` adds the lock and wakes whoever waits, `store` applies
//! metadata, and `feeder` and `puller` are the two ends of replication. `feed`, `pull` and `upkeep`
//! are the tasks and threads that drive them.

mod aftermath;
mod cleaner;
mod feed;
mod feeder;
mod freshness;
mod internal_log;
mod leader;
mod partition;
mod protocol;
mod pull;
mod puller;
mod reports;
mod space;
mod state;
mod store;
mod upkeep;
mod worklist;

pub use feed::feed;
pub use internal_log::InternalLog;
pub use partition::Partition;
pub use pull::pull_from_leaders;
pub use reports::{report_isr_changes, report_logs};
pub use state::{Acks, Replica, Ticket};
pub use store::{Store, View};
#[cfg(test)]
pub use {
    feeder::Feeder,
    protocol::{HEARTBEAT, Pull, SILENCE},
    puller::Puller,
};
