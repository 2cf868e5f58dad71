//! Reconciles BrokerClusters.

mod blueprint;
mod certificates;
mod disruption;
#[cfg(test)]
pub mod fixture;
mod listeners;
mod observe;
mod plan;
mod preview;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

pub use self::certificates::own_certificate;
use self::plan::Seen;
pub use self::plan::unsettled;
pub use self::preview::preview;
use super::admin::Admin;
use super::cache::is_deleting;
use super::context::Context;
use super::controller::{self, Report};
use super::members::{self, Engine, Fleet, Role, Step};
use super::outcome::{Outcome, Remark, State};
use super::pki::{self, Purpose};
use super::{names, user};
use crate::api::cluster::{ClusterStatus, INTERNAL_PORT};
use crate::api::{BrokerCluster, DeletionPolicy};
use crate::wire::steering::{self, Order};

/// Brokers do not tell us of their progress, so these are the times to the next look.
const AFTER_ORDER: Duration = Duration::from_millis(20);
const WHILE_RESTARTING: Duration = Duration::from_millis(250);
const WHILE_DRAINING: Duration = Duration::from_secs(1);
const DISMISSAL_INTERVAL: Duration = Duration::from_millis(500);

static ROLE: Role = Role {
    name: "broker",
    label: names::CLUSTER,
    default_size: "10Gi",
    default_cpu: "100m",
    default_memory: "256Mi",
};

pub fn authority_name(cluster: &str, purpose: Purpose) -> String {
    pki::authority_name(&format!("{cluster}-{}", ROLE.name), purpose)
}

pub async fn run(context: Arc<Context>) {
    let mut triggers = members::triggers(&context, &context.clusters, &ROLE);
    triggers.push(context.ensembles.triggers(&context.clusters, |ensemble, cluster| {
        cluster.ensemble() == ensemble.metadata.name.as_ref()
    }));
    triggers.push(
        context.nodes.triggers_anywhere(&context.clusters, |node, _| disruption::is_draining(node)),
    );
    triggers.push(context.secrets.triggers(&context.clusters, |secret, cluster| {
        cluster
            .ensemble()
            .is_some_and(|ensemble| secret.labels().get(names::ENSEMBLE) == Some(ensemble))
    }));
    let passes = controller::run(Arc::clone(&context), &context.clusters, triggers, pass);
    tokio::join!(passes, dismiss_abandoned_brokers(&context));
}

/// The brokers of a deleted cluster would wait for permits until their grace periods end.
async fn dismiss_abandoned_brokers(context: &Context) {
    loop {
        tokio::time::sleep(DISMISSAL_INTERVAL).await;
        let mut dismissals = Vec::new();
        for (pod, admin) in context.abandoned_brokers() {
            if let Some(ip) = pod.status.as_ref().and_then(|it| it.pod_ip.as_ref()?.parse().ok()) {
                let address = SocketAddr::new(ip, INTERNAL_PORT as u16).to_string();
                dismissals.push(async move { admin.tell(&address, &Order::Dismiss).await });
            }
        }
        join_all(dismissals).await;
    }
}

struct Brokers<'a> {
    admin: &'a Admin,
    fleet: &'a Fleet,
    seen: &'a Seen,
}

impl Engine for Brokers<'_> {
    type Order = Order;

    async fn order(&self, order: Order) -> anyhow::Result<()> {
        self.admin.steer(&order).await.map(drop)
    }

    async fn clear(&self, broker: i32) -> anyhow::Result<Option<Outcome>> {
        let registered = self.seen.report.iter().find_map(|report| report.brokers.get(&broker));
        let Some(epoch) = registered.filter(|it| it.alive).map(|it| it.epoch) else {
            return Ok(None);
        };
        let mut report = self.admin.report(&Order::Permit { broker, epoch }).await?;
        let refused = report.brokers.remove(&broker).filter(|it| !it.permit.is_granted());
        Ok(refused.map(|refused| plan::blocked(&self.fleet.pod_name(broker), &refused)))
    }
}

async fn pass(
    cluster: Arc<BrokerCluster>,
    context: Arc<Context>,
) -> anyhow::Result<Report<BrokerCluster>> {
    let (cluster, spec) = (&*cluster, &cluster.spec);
    let fleet = Fleet::new(&ROLE, cluster, spec.replicas, &spec.members).observe(&context);
    if is_deleting(cluster) {
        let outcome = members::release(&context, cluster, &fleet, false).await?;
        return Ok(Report::keeping_status(outcome, cluster));
    }
    context.set_finalizer(cluster, spec.members.deletion_policy == DeletionPolicy::Delete).await?;
    cluster.check_pods().map_err(Outcome::from)?;

    let node_address = |pod: &Pod| listeners::node_address(&*observe::node_of(&context, pod)?);
    let nodes = fleet.pods.iter().filter_map(|(&n, pod)| Some((n, node_address(pod)?))).collect();
    // First, so that a broker's certificate names its node by the time that it learns of that.
    let [internal, client] = certificates::keep(&context, cluster, &fleet, &nodes).await?;
    members::annotate_pods(&context, &fleet, |pod| describe_node(&context, pod, &spec.rack_label))
        .await?;

    let admin = context.admin(cluster, &internal)?;
    let seen = observe::observe(&context, cluster, &fleet, &admin).await?;
    let plan = plan::plan(cluster, &context.installation, &fleet, &seen);
    let orders = matches!(plan.step, Some(Step::Order(_)));
    let brokers = Brokers { admin: &admin, fleet: &fleet, seen: &seen };
    let outcome = members::carry_out(&context, &fleet, &brokers, plan).await?;

    let mut report = Report::new(outcome, status(cluster, &fleet, &seen, &nodes));
    let is_working = report.outcome.state == State::Reconciling && !spec.members.paused;
    let expects_stops = seen.report.as_ref().is_ok_and(|it| !it.intent.expected_down.is_empty());
    report.again_in = match (is_working, orders, expects_stops) {
        (true, true, _) => AFTER_ORDER,
        (true, false, true) => WHILE_RESTARTING,
        (false, _, true) => WHILE_DRAINING,
        _ => report.again_in,
    };
    // Hashing the password is too costly for the quick passes of a roll.
    let tells_brokers = seen.report.is_ok() && report.again_in >= WHILE_DRAINING;
    user::keep_admin(
        &context,
        cluster,
        &fleet,
        &report.status,
        &client,
        tells_brokers.then_some(&admin),
    )
    .await?;
    let remarks = vec![evictable(&fleet, &seen), pki::rotation(&context, [&internal, &client])];
    Ok(Report { remarks, ..report })
}

fn evictable(fleet: &Fleet, seen: &Seen) -> Remark {
    let (holds, reason, message) = match disruption::eviction_obstacle(fleet, seen) {
        None => (true, "CanSpareBroker", "one broker can be evicted".to_owned()),
        Some(obstacle) => (false, "NeedsEveryBroker", obstacle),
    };
    Remark { kind: "Evictable", holds, reason, message }
}

/// A pod cannot read its node, so a broker waits for these annotations. They are set once.
fn describe_node(context: &Context, pod: &Pod, rack_label: &str) -> Vec<(&'static str, String)> {
    let Some(node) = observe::node_of(context, pod) else { return Vec::new() };
    let rack = node.labels().get(rack_label).filter(|rack| !rack.is_empty());
    let mut annotations = vec![(names::RACK, rack.map_or("-", String::as_str).to_owned())];
    annotations
        .extend(listeners::node_address(&node).map(|address| (names::NODE_ADDRESS, address)));
    annotations.retain(|(key, _)| !pod.annotations().contains_key(*key));
    annotations
}

fn status(
    cluster: &BrokerCluster,
    fleet: &Fleet,
    seen: &Seen,
    nodes: &BTreeMap<i32, String>,
) -> ClusterStatus {
    let (replicas, ready_replicas) = fleet.counts();
    let listeners: Vec<_> =
        cluster.spec.listeners.iter().map(|it| listeners::status(it, fleet, nodes)).collect();
    ClusterStatus {
        bootstrap_servers: listeners
            .first()
            .cloned()
            .flatten()
            .map(|first| first.bootstrap_servers),
        listeners: listeners.into_iter().flatten().collect(),
        replicas,
        ready_replicas,
        chroot: Some(blueprint::chroot(cluster, fleet)),
        ..seen.report.as_ref().map(status_of).unwrap_or_default()
    }
}

/// The part of the status that the controller knows.
pub fn status_of(report: &steering::Report) -> ClusterStatus {
    ClusterStatus {
        // Topics wait for this, and their defaults depend on the size.
        controller: report.controller.filter(|_| report.intent.size.is_some()),
        under_replicated_partitions: report.under_replicated.try_into().ok(),
        offline_partitions: report.offline.try_into().ok(),
        moving_partitions: report.moving.try_into().ok(),
        partition_outages: report.outages.try_into().ok(),
        ..ClusterStatus::default()
    }
}
