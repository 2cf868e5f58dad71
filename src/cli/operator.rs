//! `klamm operator`.

use std::net::SocketAddr;

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use crate::operator::{self, Config};

#[derive(clap::Args)]
pub struct Args {
    /// The namespace that the operator runs in, which holds its Lease
    #[arg(long)]
    namespace: String,
    /// The name of its pod, whose image is for the members of resources that name none
    #[arg(long)]
    identity: String,
    /// Acts only in this namespace; repeatable [default: in all]
    #[arg(long, value_name = "NAMESPACE")]
    watch: Vec<String>,
    /// Where to answer GET /ready and GET /metrics
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9089")]
    health_listen: SocketAddr,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    // Never a kubeconfig: members are reachable only from inside the cluster.
    let config = kube::Config::incluster().context("the operator must run in a pod")?;
    let Args { namespace, identity, watch, health_listen } = args;
    let own =
        Config { namespace, pod: identity, watched: watch.into_iter().collect(), health_listen };
    operator::run(kube::Client::try_from(config)?, own, stop).await
}
