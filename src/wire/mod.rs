//! Codecs and client connections: all that one role knows of another.

pub mod ensemble;
pub mod frame;
pub mod health;
pub mod kafka;
pub mod metrics;
pub mod net;
pub mod spares;
pub mod steering;
pub mod tls;
pub mod zookeeper;
