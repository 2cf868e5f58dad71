//! Gathers what a cluster's plan needs to know, beside its objects.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Node, Pod};

use super::disruption::{is_draining, is_registered};
use super::plan::Seen;
use crate::api::cluster::INTERNAL_PORT;
use crate::api::{BrokerCluster, CoordinatorEnsemble};
use crate::operator::admin::Admin;
use crate::operator::context::Context;
use crate::operator::ensemble::BROKER_PORT;
use crate::operator::members::Fleet;
use crate::operator::names;
use crate::operator::outcome::Outcome;
use crate::wire::steering::{Order, Permit, Report};

pub async fn observe(
    context: &Context,
    cluster: &BrokerCluster,
    fleet: &Fleet,
    admin: &Admin,
) -> anyhow::Result<Seen> {
    let report = report(context, cluster, fleet, admin).await.map_err(|error| format!("{error:#}"));
    let reachable = match &report {
        Ok(report) => reachable(fleet, report, admin).await,
        Err(_) => BTreeSet::new(),
    };
    let draining = fleet
        .pods
        .iter()
        .filter(|(_, pod)| node_of(context, pod).is_some_and(|it| is_draining(&it)));
    let draining = draining.map(|(&broker, _)| broker).collect();
    let coordinators = match coordinators(context, cluster) {
        Ok(hosts) => super::certificates::gather(context, cluster, fleet).await?.map(|()| hosts),
        waiting => waiting,
    };
    Ok(Seen { coordinators, report, draining, reachable })
}

pub fn node_of(context: &Context, pod: &Pod) -> Option<Arc<Node>> {
    context.nodes.named(pod.spec.as_ref()?.node_name.as_ref()?)
}

/// The `host:port` list for the brokers. An ensemble counts once its members' names resolve.
pub fn coordinators(context: &Context, cluster: &BrokerCluster) -> Result<String, Outcome> {
    let Some(name) = cluster.ensemble() else {
        let external = cluster.spec.external_coordinator.as_ref();
        return Ok(external.map(|external| external.split().0.to_owned()).unwrap_or_default());
    };
    let namespace = names::namespace(cluster);
    let waiting = |why| {
        let message = format!("spec.coordinatorRef: CoordinatorEnsemble {name} {why}");
        Outcome::reconciling("WaitingForEnsemble", message)
    };
    let ensemble =
        context.ensembles.get(&namespace, name).ok_or_else(|| waiting("does not exist"))?;
    let exists = |n| context.services.get(&namespace, &ensemble.pod_name(n)).is_some();
    match dialled_members(&ensemble).all(exists) {
        true => Ok(dialled(&ensemble)),
        false => Err(waiting("is being created")),
    }
}

pub fn dialled(ensemble: &CoordinatorEnsemble) -> String {
    let host = |n| names::host(&ensemble.pod_name(n), &names::namespace(ensemble));
    let addresses = dialled_members(ensemble).map(|n| format!("{}:{BROKER_PORT}", host(n)));
    Vec::from_iter(addresses).join(",")
}

/// Of any three in five one is up, so the usual resize changes no broker's pod.
fn dialled_members(ensemble: &CoordinatorEnsemble) -> Range<i32> {
    match ensemble.spec.replicas {
        many @ 5.. => 0..many - 2,
        all => 0..all,
    }
}

/// Also brings the settings into line, so that nothing is decided under old ones.
async fn report(
    context: &Context,
    cluster: &BrokerCluster,
    fleet: &Fleet,
    admin: &Admin,
) -> anyhow::Result<Report> {
    anyhow::ensure!(fleet.has_running_pod(), "no broker is running");
    let report = admin.report(&Order::Report).await?;
    let Some(settings) = cluster.spec.settings().ok().filter(|_| !fleet.spec.paused) else {
        return Ok(report);
    };
    let changes = admin.sync_cluster_config(&settings).await?;
    if changes.is_empty() {
        return Ok(report);
    }
    let changed = changes.into_keys().collect::<Vec<_>>().join(", ");
    context
        .announce(cluster, &Outcome::reconciling("SettingsChanged", format!("changed {changed}")))
        .await;
    admin.report(&Order::Report).await
}

async fn reachable(fleet: &Fleet, report: &Report, admin: &Admin) -> BTreeSet<i32> {
    let mut probes = Vec::new();
    for &n in &report.intent.expected_down {
        if is_registered(fleet, report, n) && report.brokers[&n].permit == Permit::None {
            let address = format!("{}:{INTERNAL_PORT}", fleet.host(n));
            probes.push(async move { admin.tell(&address, &Order::Ping).await.then_some(n) });
        }
    }
    join_all(probes).await.into_iter().flatten().collect()
}
