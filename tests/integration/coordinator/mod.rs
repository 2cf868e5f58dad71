//! Coordinator members, through a stock ZooKeeper client.

mod ensemble;
mod failures;
mod membership;
mod protocol;
mod raw;
mod znodes;
