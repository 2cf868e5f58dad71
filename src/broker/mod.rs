//! A Kafka-protocol server with leader/follower replication.
//!
//! ```text
//! server      the Kafka protocol
//! auth        who a client is, and what it may do
//! group       consumer groups; like `transaction`, a `machine` on top of an internal topic
//! replica     this broker's replicas, and replication
//! log         one partition's files; `journal` makes them all durable with one sync
//! controller  the decisions that change the `metadata`
//! cluster     the coordinator session that carries both
//! ```

mod auth;
pub mod batch;
mod clock;
mod cluster;
mod controller;
mod data_folder;
mod gather;
mod group;
pub mod ids;
mod internal;
mod journal;
mod lifecycle;
mod log;
mod machine;
mod metadata;
mod pattern;
mod refusal;
mod replica;
mod server;
#[cfg(test)]
mod simulation;
mod socket;
mod state_log;
mod throttle;
mod transaction;

pub use lifecycle::{Config, Listener, Stop, run};
pub use metadata::Endpoint;
pub use server::{Authentication, INTERNAL_LISTENER};
