//! Brokers, through the Kafka protocol.

mod admin;
mod damage;
mod data_path;
mod fetching;
mod moves;
mod replication;
mod restarts;
mod security;
mod transactions;
mod versions;
