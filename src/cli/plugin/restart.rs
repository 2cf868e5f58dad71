//! `klamm restart`.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::{Connection, cell, readiness};
use crate::api::bundle::title;
use crate::api::{BrokerCluster, CoordinatorEnsemble, Reported};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// A BrokerCluster, or ensemble/NAME
    #[arg(value_name = "[KIND/]NAME")]
    resource: String,
    /// How long to show the progress. The restart goes on without this command
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.connection.open().await?;
    let (kind, name) = args.resource.split_once('/').unwrap_or(("brokercluster", &args.resource));
    match kind.to_lowercase().trim_end_matches('s') {
        "brokercluster" => restart::<BrokerCluster>(client, name, args.timeout).await,
        "ensemble" | "coordinatorensemble" => {
            restart::<CoordinatorEnsemble>(client, name, args.timeout).await
        }
        _ => bail!("only a brokercluster or an ensemble can be restarted, not {kind:?}"),
    }
}

async fn restart<K: Reported>(
    client: Client,
    name: &str,
    patience: Duration,
) -> anyhow::Result<()> {
    let (api, started) = (Api::<K>::default_namespaced(client), Instant::now());
    let found = api.get_opt(name).await?;
    let found = found.with_context(|| format!("there is no {} {name:?} here", K::kind(&())))?;
    ensure!(json!(found)["spec"]["paused"] != true, "{} is paused", title(&found));
    let patch = Patch::Merge(json!({"spec": {"restartedAt": jiff::Timestamp::now()}}));
    let (mut resource, mut last) = (api.patch(name, &PatchParams::default(), &patch).await?, None);
    loop {
        if let Some((state, ready)) = readiness(&resource) {
            let line = format!("{}: {}", ready.reason, cell(&ready.message));
            if last.replace(line.clone()).as_ref() != Some(&line) {
                writeln!(std::io::stdout(), "{:>4} s  {line}", started.elapsed().as_secs())?;
            }
            match state {
                "Ready" => return Ok(()),
                "Stalled" => {
                    bail!("{} is stalled, and goes on once that is put right", title(&resource))
                }
                _ => {}
            }
        }
        ensure!(started.elapsed() < patience, "{} is still restarting", title(&resource));
        tokio::time::sleep(POLL).await;
        resource = api.get(name).await?;
    }
}
