//! `klamm broker`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::broker::ids::BrokerId;
use crate::broker::{self, Authentication, Config, Endpoint, INTERNAL_LISTENER, Listener, Stop};
use crate::wire::kafka::settings::Scope;

const NO_RACK: &str = "-";
/// In an advertised host: what `--host-file` holds.
const HOST_FROM_FILE: &str = "{host}";

#[derive(clap::Args)]
pub struct Args {
    /// This broker's ID, unique in its cluster
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(i32).range(0..))]
    id: i32,
    /// Where the logs are kept
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The coordinator or ZooKeeper ensemble; the path defaults to /klamm
    #[arg(long, value_name = "HOST:PORT,...[/PATH]", default_value = "127.0.0.1:2181")]
    coordinator: String,
    /// A folder of tls.crt, tls.key and ca.crt, for mutual TLS with the coordinator. The cluster's
    /// znodes are then closed to other subjects
    #[arg(long, value_name = "DIR")]
    coordinator_tls: Option<PathBuf>,
    /// A port for clients, by default plaintext and open to all; repeatable
    #[arg(long, value_name = "NAME=IP:PORT[=ADVERTISED_HOST:PORT]", default_value = "client=127.0.0.1:9092", value_parser = parse_listener)]
    listener: Vec<(String, Listener)>,
    /// A folder of tls.crt and tls.key for that listener, with ca.crt for MutualTLS; repeatable
    #[arg(long, value_name = "NAME=DIR", value_parser = parse_named::<PathBuf>)]
    listener_tls: Vec<(String, PathBuf)>,
    /// Makes that listener's clients authenticate, and binds them to the ACLs; repeatable
    #[arg(long, value_name = "NAME=Scram|MutualTLS", value_parser = parse_named::<Authentication>)]
    listener_auth: Vec<(String, Authentication)>,
    /// Waits for a host to appear in this file, to stand for {host} in advertised addresses
    #[arg(long, value_name = "PATH")]
    host_file: Option<PathBuf>,
    /// A folder of tls.crt, tls.key and ca.crt, for mutual TLS on the internal port among
    /// certificates that name peer.klamm.internal
    #[arg(long, value_name = "DIR")]
    internal_tls: Option<PathBuf>,
    /// The port for other brokers and the operator; never open it to clients
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9091")]
    internal_listen: SocketAddr,
    /// The internal port's stable name [default: --internal-listen]
    #[arg(long, value_name = "HOST:PORT")]
    internal_advertise: Option<Endpoint>,
    /// The internal port with no proxy in between, which other brokers dial; when it refuses them,
    /// they take this broker for dead [default: --internal-advertise]
    #[arg(long, value_name = "HOST:PORT")]
    probe_address: Option<Endpoint>,
    /// Serves GET /metrics, and GET /ready, which succeeds once the broker has caught up
    #[arg(long, value_name = "IP:PORT")]
    health_listen: Option<SocketAddr>,
    /// Replicas are spread over racks
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    /// Waits for the rack to appear in this file; "-" there means none
    #[arg(long, value_name = "PATH", conflicts_with = "rack")]
    rack_file: Option<PathBuf>,
    /// How many brokers to expect, so that no topic starts with too few replicas
    #[arg(long, value_name = "N", default_value_t = 1)]
    cluster_size: usize,
    /// A default for the whole cluster, in force while this broker is the controller; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
    /// On SIGTERM, how long to keep serving while waiting for a restart permit. SIGINT does not wait
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = humantime::parse_duration)]
    stop_patience: Duration,
    /// With the permit, how long to go on telling clients where leadership went
    #[arg(long, value_name = "DURATION", default_value = "250ms", value_parser = humantime::parse_duration)]
    farewell: Duration,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Each partition in use has a file open.
    let limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })?;

    let internal = listener(args.internal_listen, args.internal_advertise)
        .context("--internal-advertise is needed")?;
    let direct = args.probe_address.unwrap_or_else(|| internal.advertised.clone());
    let mut listeners = BTreeMap::new();
    for (name, listener) in args.listener {
        let is_free =
            name != INTERNAL_LISTENER && listeners.insert(name.clone(), listener).is_none();
        ensure!(is_free, "the listener name {name:?} is taken");
    }
    let unknown = |name: &str| format!("there is no --listener named {name:?}");
    for (name, folder) in args.listener_tls {
        listeners.get_mut(&name).with_context(|| unknown(&name))?.tls = Some(folder);
    }
    for (name, authentication) in args.listener_auth {
        listeners.get_mut(&name).with_context(|| unknown(&name))?.authentication = authentication;
    }
    listeners.insert(INTERNAL_LISTENER.to_owned(), Listener { tls: args.internal_tls, ..internal });

    let files = async {
        anyhow::Ok((await_text(args.rack_file).await?, await_text(args.host_file).await?))
    };
    let Some(files) = stop.run_until_cancelled(files).await else { return Ok(()) };
    let (rack, host) = files?;
    for listener in listeners.values_mut().filter(|it| it.advertised.host == HOST_FROM_FILE) {
        listener.advertised.host = host.clone().context("--host-file is needed for {host}")?;
    }
    let config = Config {
        id: BrokerId(args.id),
        data_dir: args.data_dir,
        coordinator: args.coordinator,
        coordinator_tls: args.coordinator_tls,
        listeners,
        direct,
        health: args.health_listen,
        rack: rack.or(args.rack).filter(|rack| rack != NO_RACK),
        cluster_size: args.cluster_size,
        settings: args.set.into_iter().collect(),
    };
    broker::run(
        config,
        Stop {
            gracefully: stop.cancelled(),
            patience: args.stop_patience,
            farewell: args.farewell,
            now: interrupt.recv(),
        },
    )
    .await
}

async fn await_text(path: Option<PathBuf>) -> anyhow::Result<Option<String>> {
    let Some(path) = &path else { return Ok(None) };
    loop {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        if !text.trim().is_empty() {
            return Ok(Some(text.trim().to_owned()));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn listener(bind: SocketAddr, advertised: Option<Endpoint>) -> anyhow::Result<Listener> {
    ensure!(
        advertised.is_some() || !bind.ip().is_unspecified(),
        "nobody can connect to {bind}, so give an address to advertise"
    );
    let advertised = advertised.unwrap_or(bind.into());
    Ok(Listener { bind, advertised, tls: None, authentication: Authentication::None })
}

fn parse_listener(text: &str) -> anyhow::Result<(String, Listener)> {
    let mut parts = text.splitn(3, '=');
    let (name, bind) = parts.next().zip(parts.next()).context("it has no name")?;
    Ok((name.to_owned(), listener(bind.parse()?, parts.next().map(str::parse).transpose()?)?))
}

fn parse_named<T: FromStr<Err: Into<anyhow::Error>>>(text: &str) -> anyhow::Result<(String, T)> {
    let (name, value) = text.split_once('=').context("it has no value")?;
    Ok((name.to_owned(), value.parse().map_err(Into::into)?))
}

fn parse_setting(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = parse_named::<String>(text)?;
    Scope::Broker.check(&name, &value).map(|value| (name, value)).map_err(Into::into)
}
