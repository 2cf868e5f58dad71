//! A ZooKeeper-protocol server: an in-memory tree, replicated by Raft.
//!
//! ```text
//! client -> server::Hub -> batch -> member (to the leader) -> raft -> state -> server::Hub -> client
//!              `-- reads are answered from the state at once
//! ```
//!
//! `tree`, `session` and `state` decide; they see no clock, socket or file.

pub mod backup;
mod identity;
mod member;
mod raft;
mod server;
mod session;
mod state;
mod tree;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::stored;
use crate::wire::ensemble::{Expected, Ordinal};
use crate::wire::net::Dialer;
use crate::wire::tls::{Acceptor, Clients, Connector};
use crate::wire::{health, net};
use member::Local;

pub struct Config {
    pub ordinal: Ordinal,
    pub data_dir: PathBuf,
    /// Each with the folder of its certificates, if it takes only certified clients.
    pub listen: Vec<(SocketAddr, Option<PathBuf>)>,
    pub sasl_users: Option<PathBuf>,
    pub peer_tls: Option<PathBuf>,
    pub peer_listen: SocketAddr,
    pub peer_advertise: String,
    pub health_listen: Option<SocketAddr>,
    /// The members to assemble without an operator.
    pub found: Option<Expected>,
}

/// Runs a member until `stop`.
pub async fn run(config: Config, stop: CancellationToken) -> anyhow::Result<()> {
    tokio::spawn(serve(config, stop)).await?
}

async fn serve(config: Config, stop: CancellationToken) -> anyhow::Result<()> {
    let lock = stored::lock_folder(&config.data_dir)?;
    // The disk's threads may outlive this task, so only the end of the process may unlock it.
    std::mem::forget(lock);
    let acceptor = |folder: &Option<PathBuf>, clients| {
        folder.as_ref().map(|folder| Acceptor::follow(folder, clients)).transpose()
    };
    let peer_tls = acceptor(&config.peer_tls, Clients::Peers)?;
    let dialer =
        Dialer(config.peer_tls.as_deref().map(Connector::follow).transpose()?.map(Arc::new));
    let local = Local::open(&config.data_dir, config.ordinal, config.peer_advertise, dialer);
    let local = Arc::new(local.await?);
    local.hub.lock().users = server::Users(config.sasl_users);
    let peers = net::listen(config.peer_listen).await?;
    for (address, tls) in &config.listen {
        let (listener, tls) = (net::listen(*address).await?, acceptor(tls, Clients::Certified)?);
        let (hub, local) = (local.hub.clone(), local.clone());
        tokio::spawn(server::serve(listener, tls, hub, move || local.mode()));
    }
    if let Some(address) = config.health_listen {
        let (listener, local, same) = (net::listen(address).await?, local.clone(), local.clone());
        tokio::spawn(health::serve(
            listener,
            move || local.readiness(),
            move |page| {
                let mode = same.mode();
                same.hub.lock().measure(mode, page);
            },
        ));
    }
    let status = local.status();
    let clients: Vec<_> = config.listen.iter().map(|(address, _)| address).collect();
    tracing::info!(node = %status.member.node, ?clients, "member {} started", config.ordinal);
    if status.is_empty() && config.found.is_none() {
        tracing::info!("this member is empty; without an operator, start it with --found");
    }
    tokio::spawn(local.clone().serve_peers(peers, peer_tls));
    tokio::spawn(local.clone().carry_batches());
    tokio::spawn(local.clone().keep_up());
    if let Some(expected) = config.found {
        tokio::spawn(local.clone().assemble(expected));
    }
    tokio::select! {
        error = local.failure() => return Err(error),
        () = stop.cancelled() => local.retire().await,
    }
    Ok(())
}
