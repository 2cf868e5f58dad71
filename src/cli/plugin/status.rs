//! `klamm status`.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use super::{Connection, Output, cell, readiness};
use crate::api::{BrokerCluster, ConsumerGroup, CoordinatorEnsemble, Reported, Topic};
use crate::operator::members::is_ready;
use crate::operator::names;

const REFRESH: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Only this BrokerCluster, and what belongs to it
    cluster: Option<String>,
    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Overview {
    ensembles: Vec<CoordinatorEnsemble>,
    clusters: Vec<BrokerCluster>,
    members: Vec<Member>,
    topics: Vec<Topic>,
    groups: Vec<ConsumerGroup>,
}

#[derive(Serialize)]
struct Member {
    pod: String,
    ready: bool,
    node: Option<String>,
    zone: Option<String>,
    role: Option<&'static str>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, mut last) = (args.connection.open().await?, None);
    loop {
        let overview = Overview::read(&client, args.cluster.as_ref()).await?;
        let text = overview.to_text();
        if last.replace(text.clone()).as_ref() != Some(&text) {
            // Apart from the text, where it would count towards the first column's width.
            if args.watch && matches!(args.output, Output::Text) && stdout().is_terminal() {
                write!(stdout(), "{CLEAR_SCREEN}")?;
            }
            args.output.print(&overview, &text)?;
        }
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(REFRESH).await;
    }
}

async fn list<K: Reported>(client: &Client, keep: impl Fn(&K) -> bool) -> anyhow::Result<Vec<K>> {
    let listed = Api::<K>::default_namespaced(client.clone()).list(&ListParams::default()).await;
    let mut all = listed.with_context(|| format!("cannot list {}", K::plural(&())))?.items;
    all.retain(keep);
    all.iter_mut().for_each(|it| it.meta_mut().managed_fields = None);
    Ok(all)
}

impl Overview {
    async fn read(client: &Client, only: Option<&String>) -> anyhow::Result<Self> {
        let is_wanted = |name: &String| only.is_none_or(|only| only == name);
        let clusters = list(client, |it: &BrokerCluster| is_wanted(&it.name_any())).await?;
        let is_used =
            |name: String| only.is_none() || clusters.iter().any(|it| it.ensemble() == Some(&name));
        let ensembles = list(client, |it: &CoordinatorEnsemble| is_used(it.name_any())).await?;
        let topics = list(client, |it: &Topic| is_wanted(&it.spec.cluster_ref.name)).await?;
        let groups =
            list(client, |it: &ConsumerGroup| is_wanted(&it.spec.cluster_ref.name)).await?;
        let found = clusters.len() + ensembles.len() + topics.len() + groups.len();
        ensure!(found > 0, "nothing to show in namespace {}", client.default_namespace());

        let ours =
            ListParams::default().labels(&format!("{}={}", names::MANAGED_BY, names::MANAGER));
        let pods = Api::<Pod>::default_namespaced(client.clone()).list(&ours).await?;
        // Only a broker's pod knows its zone, so a coordinator shows that of one on its node.
        let rack_of = |pod: &Pod| pod.annotations().get(names::RACK).cloned();
        let racks: BTreeMap<_, _> =
            pods.iter().filter_map(|pod| node_of(pod).zip(rack_of(pod))).collect();
        let describe = |pod: &Pod| {
            let owns = |label, name: String| pod.labels().get(label) == Some(&name);
            let ensemble = ensembles.iter().find(|it| owns(names::ENSEMBLE, it.name_any()));
            let cluster = clusters.iter().find(|it| owns(names::CLUSTER, it.name_any()));
            let leader = ensemble.map(|it| ("leader", it.status.as_ref().and_then(|it| it.leader)));
            let controller =
                cluster.map(|it| ("controller", it.status.as_ref().and_then(|it| it.controller)));
            let (role, holder) = leader.or(controller)?;
            let node = node_of(pod);
            let zone = rack_of(pod).or_else(|| racks.get(node.as_ref()?).cloned());
            Some(Member {
                pod: pod.name_any(),
                ready: is_ready(pod),
                zone: zone.filter(|zone| zone != "-"),
                role: holder.filter(|n| owns(names::MEMBER, n.to_string())).map(|_| role),
                node,
            })
        };
        let members = pods.iter().filter_map(describe).collect();
        Ok(Self { ensembles, clusters, members, topics, groups })
    }

    fn to_text(&self) -> String {
        let ensembles = self.ensembles.iter().map(|it| format!("{}\t{}", it.name_any(), state(it)));
        let clusters = self.clusters.iter().map(|cluster| {
            let it = cluster.status.clone().unwrap_or_default();
            let counts =
                [it.offline_partitions, it.under_replicated_partitions, it.moving_partitions];
            let spare = it.progress.condition("Evictable").filter(|it| it.status == "False");
            let risk = spare.map(|it| format!("; no broker can stop: {}", cell(&it.message)));
            let (counts, risk) = (counts.map(shown).join("\t"), risk.unwrap_or_default());
            format!("{}\t{counts}\t{}{risk}", cluster.name_any(), state(cluster))
        });
        let members = self.members.iter().map(|Member { pod, ready, node, zone, role }| {
            let place = [node, zone].map(|it| shown(it.as_ref())).join("\t");
            format!("{pod}\t{ready}\t{place}\t{}", shown(*role))
        });
        let unready = self.topics.iter().filter(|it| state(*it) != "Ready");
        let topics = unready.clone().map(|it| {
            let bytes = it.status.as_ref().and_then(|status| status.bytes_remaining);
            let bytes = shown(bytes.map(|it| HumanBytes(it as u64)));
            format!("{}\t{bytes}\t{}", it.name_any(), state(it))
        });
        let groups = self.groups.iter().map(|group| {
            let it = group.status.clone().unwrap_or_default();
            let figures = [shown(it.state), shown(it.members), shown(it.lag)].join("\t");
            format!("{}\t{figures}\t{}", group.name_any(), state(group))
        });
        let total = self.topics.len();
        [
            table("ENSEMBLE\tSTATE", ensembles),
            table("CLUSTER\tOFFLINE\tUNDER-REPLICATED\tMOVING\tSTATE", clusters),
            table("MEMBER\tREADY\tNODE\tZONE\tROLE", members),
            table("GROUP\tACTIVITY\tMEMBERS\tLAG\tSTATE", groups),
            table("TOPIC\tLEFT TO MOVE\tSTATE", topics),
            format!("{} of {total} Topics are Ready.\n", total - unready.count()),
        ]
        .concat()
    }
}

fn node_of(pod: &Pod) -> Option<String> {
    pod.spec.as_ref()?.node_name.clone()
}

fn shown(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |it| cell(&it.to_string()))
}

fn state(resource: &impl Reported) -> String {
    match readiness(resource) {
        None => "Reconciling: the operator has yet to see it".to_owned(),
        Some(("Ready", _)) => "Ready".to_owned(),
        Some((state, ready)) => format!("{state}: {}", cell(&ready.message)),
    }
}

fn table(header: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|row| row + "\n").collect();
    if rows.is_empty() { rows } else { format!("{header}\n{rows}\n") }
}
