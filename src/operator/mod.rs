//! The Kubernetes operator.
//!
//! Each kind has a folder, whose pass observes, plans one explained step in a pure function, and
//! acts. [`controller`] runs the passes and publishes their outcomes.

pub mod admin;
pub mod cache;
pub mod cluster;
pub mod context;
pub mod controller;
mod ensemble;
pub mod group;
mod lease;
pub mod managed;
pub mod members;
mod metrics;
pub mod names;
pub mod outcome;
pub mod pki;
pub mod preview;
pub mod topic;
mod user;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use anyhow::Context as _;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use tokio_util::sync::CancellationToken;

use self::context::{Context, Installation};
use self::lease::Election;
use crate::wire::{health, net};

pub struct Config {
    pub namespace: String,
    pub pod: String,
    /// None stands for all.
    pub watched: BTreeSet<String>,
    pub health_listen: SocketAddr,
}

/// Waits for the Lease, and then reconciles until it is stopped or loses the Lease.
pub async fn run(client: Client, config: Config, stop: CancellationToken) -> anyhow::Result<()> {
    let installation = installation(&client, &config).await.context("cannot read its own pod")?;
    let leading = Arc::new(OnceLock::<Arc<Context>>::new());
    let (listener, seen) = (net::listen(config.health_listen).await?, leading.clone());
    tokio::spawn(health::serve(
        listener,
        || Ok(()),
        move |page| {
            metrics::measure(seen.get().map(Arc::as_ref), page);
        },
    ));
    let mut election = Election::new(client.clone(), &config.namespace, config.pod);
    let work = async {
        let context = Context::start(client, installation, &config.watched).await?;
        tokio::select! {
            ended = preview::port::serve(leading.get_or_init(|| context.clone()).clone()) => ended,
            () = reconcile(context) => Ok(()),
        }
    };
    let lead = async {
        let since = election.win().await;
        tracing::info!("this operator leads");
        tokio::select! {
            lost = election.hold(since) => Err(lost),
            ended = work => ended,
        }
    };
    stop.run_until_cancelled(lead).await.transpose()?;
    election.resign().await
}

/// The pod tells the image, so that whatever tool sets it there has set it for the members too.
async fn installation(client: &Client, config: &Config) -> anyhow::Result<Installation> {
    let pod = Api::<Pod>::namespaced(client.clone(), &config.namespace).get(&config.pod).await?;
    let own = pod.spec.into_iter().flat_map(|it| it.containers).find(|it| it.name == "klamm");
    let image = own.and_then(|it| it.image).context("it has no container named klamm")?;
    Ok(Installation { image, namespace: config.namespace.clone() })
}

async fn reconcile(context: Arc<Context>) {
    tokio::join!(
        ensemble::run(Arc::clone(&context)),
        cluster::run(Arc::clone(&context)),
        topic::run(Arc::clone(&context)),
        user::run(Arc::clone(&context)),
        group::run(context)
    );
}
