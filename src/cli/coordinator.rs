//! `klamm coordinator`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use tokio_util::sync::CancellationToken;

use crate::coordinator::{self, Config};
use crate::wire::ensemble::{Expected, Ordinal};

#[derive(clap::Args)]
pub struct Args {
    /// This member's number in the ensemble
    #[arg(long, value_name = "N")]
    id: Ordinal,
    /// Where it keeps its log and snapshot
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// For ZooKeeper clients; repeatable. With a folder of tls.crt, tls.key and ca.crt, the port
    /// needs mutual TLS
    #[arg(long, value_name = "IP:PORT[=DIR]", default_value = "127.0.0.1:2181", value_parser = client_port)]
    listen: Vec<(SocketAddr, Option<PathBuf>)>,
    /// Who may log in with SASL DIGEST-MD5: a folder with a file for each user, which holds the
    /// password
    #[arg(long, value_name = "DIR")]
    sasl_users: Option<PathBuf>,
    /// For other members and the operator
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:2888")]
    peer_listen: SocketAddr,
    /// A folder of tls.crt, tls.key and ca.crt, for mutual TLS among certificates that name
    /// peer.klamm.internal
    #[arg(long, value_name = "DIR")]
    peer_tls: Option<PathBuf>,
    /// How other members reach it [default: --peer-listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    peer_advertise: Option<String>,
    /// For GET /ready and GET /metrics
    #[arg(long, value_name = "IP:PORT")]
    health_listen: Option<SocketAddr>,
    /// Without an operator: found an ensemble of these members once all are reachable and empty,
    /// or join it if it exists
    #[arg(long, value_name = "ID=HOST:PORT,...", value_parser = members)]
    found: Option<Expected>,
}

fn client_port(text: &str) -> anyhow::Result<(SocketAddr, Option<PathBuf>)> {
    let mut parts = text.splitn(2, '=');
    Ok((parts.next().unwrap_or_default().parse()?, parts.next().map(PathBuf::from)))
}

fn host_and_port(text: &str) -> anyhow::Result<String> {
    let is_port = |port: &str| port.parse::<std::num::NonZeroU16>().is_ok();
    let is_valid =
        text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && is_port(port));
    ensure!(is_valid, "{text:?} is not HOST:PORT");
    Ok(text.to_owned())
}

fn members(text: &str) -> anyhow::Result<Expected> {
    let mut members = Expected::new();
    for item in text.split(',').map(str::trim) {
        let parts =
            item.split_once('=').and_then(|(id, address)| Some((id.parse().ok()?, address)));
        let (id, address) = parts.with_context(|| format!("{item:?} is not ID=HOST:PORT"))?;
        ensure!(members.insert(id, host_and_port(address)?).is_none(), "ID {id} is there twice");
    }
    let count = members.len();
    ensure!([1, 3, 5, 7].contains(&count), "an ensemble has 1, 3, 5 or 7 members, not {count}");
    Ok(members)
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let Args { id, peer_listen, peer_advertise, found, .. } = args;
    ensure!(found.iter().all(|found| found.contains_key(&id)), "--found does not list --id {id}");
    if let Some(folder) = &args.sasl_users {
        ensure!(folder.is_dir(), "--sasl-users: {} is not a folder", folder.display());
    }
    ensure!(
        peer_advertise.is_some() || !(peer_listen.ip().is_unspecified() || peer_listen.port() == 0),
        "other members cannot reach {peer_listen}; give --peer-advertise"
    );
    let peer_advertise = peer_advertise.unwrap_or_else(|| peer_listen.to_string());
    let config = Config {
        ordinal: id,
        data_dir: args.data_dir,
        listen: args.listen,
        sasl_users: args.sasl_users,
        peer_listen,
        peer_tls: args.peer_tls,
        peer_advertise,
        health_listen: args.health_listen,
        found,
    };
    coordinator::run(config, stop).await
}
