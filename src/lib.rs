//! A Kubernetes operator with its own Kafka-compatible broker and ZooKeeper-compatible coordinator.
//!
//! Imports point one way: `cli` -> `operator` -> `api` -> `wire`, and `cli` -> `broker`,
//! `coordinator` -> `wire`, `stored`.

pub mod api;
pub mod broker;
pub mod cli;
pub mod coordinator;
pub mod operator;
pub mod stored;
pub mod wire;
