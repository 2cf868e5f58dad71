//! The Kafka wire format, beyond what the `kafka-protocol` crate covers.

pub mod acl;
pub mod client;
pub mod fields;
pub mod scram;
pub mod settings;
