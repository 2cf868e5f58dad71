//! The custom resources. `crds/` is generated from here, and doc comments on fields become their
//! descriptions.
//!
//! Each type reads whatever its schema admits, so one bad resource cannot break a watch. The rest
//! is found by its `check`, which also repeats the schema's limits for use without an API server.

pub mod bundle;
pub mod cluster;
pub mod common;
pub mod config;
pub mod crds;
pub mod ensemble;
pub mod group;
pub mod members;
pub mod quantity;
pub mod topic;
pub mod user;

pub use bundle::Bundle;
pub use cluster::BrokerCluster;
pub use common::{ClusterRef, DeletionPolicy, Problem, Progress, Reported};
pub use ensemble::CoordinatorEnsemble;
pub use group::ConsumerGroup;
pub use topic::Topic;
pub use user::BrokerUser;
