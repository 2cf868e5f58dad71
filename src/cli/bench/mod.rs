//! `klamm bench`: load that costs its sender little, for any server of either protocol.

mod consume;
mod meter;
mod produce;
mod session;
mod topic;
mod znodes;

use std::time::Duration;

/// For connecting, and for an answer.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Workload {
    /// Write records to a topic
    Produce(produce::Args),
    /// Read a topic from its start to its end
    Consume(consume::Args),
    /// Write, read or watch znodes
    Znodes(znodes::Args),
}

pub async fn run(workload: Workload) -> anyhow::Result<()> {
    match workload {
        Workload::Produce(args) => produce::run(args).await,
        Workload::Consume(args) => consume::run(args).await,
        Workload::Znodes(args) => znodes::run(args).await,
    }
}
