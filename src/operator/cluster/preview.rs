//! What a cluster would go through under another spec.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::blueprint::blueprint;
use super::plan::{self, Seen};
use super::{ROLE, observe};
use crate::api::{BrokerCluster, CoordinatorEnsemble};
use crate::operator::admin::{Admin, config_changes};
use crate::operator::context::Context;
use crate::operator::members::Fleet;
use crate::operator::outcome::{Outcome, State};
use crate::operator::preview::{Effect, Notes};
use crate::operator::topic::shortened_retention;
use crate::wire::steering::{Edit, Intent};

/// `ensembles` stand in for those of their names. `factors` are new replication factors, by topic.
pub async fn preview(
    context: &Context,
    cluster: &BrokerCluster,
    ensembles: &[CoordinatorEnsemble],
    factors: Vec<(String, usize)>,
    notes: &mut Notes<'_>,
) -> anyhow::Result<()> {
    cluster.check().map_err(Outcome::from)?;
    let fleet = Fleet::new(&ROLE, cluster, cluster.spec.replicas, &cluster.spec.members);
    let fleet = fleet.observe(context);
    let proposed = ensembles.iter().find(|it| {
        it.namespace() == cluster.namespace() && cluster.ensemble() == Some(&it.name_any())
    });
    let coordinators = match proposed {
        Some(ensemble) => observe::dialled(ensemble),
        None => observe::coordinators(context, cluster)?,
    };
    let (draining, reachable) = Default::default();
    let seen =
        Seen { coordinators: Ok(String::new()), report: Err(String::new()), draining, reachable };
    let blueprint = blueprint(cluster, &context.installation, &fleet, &seen);
    let members = plan::members(cluster, &blueprint, &coordinators).map_err(Outcome::from)?;
    let controller = cluster.status.as_ref().and_then(|status| status.controller);
    let expected_down = BTreeSet::from_iter(members.preview(controller, notes));
    match context.connect(&fleet.namespace, &fleet.owner.name) {
        Ok(admin) => {
            let intent = Intent { size: Some(fleet.replicas as usize), expected_down };
            let edit = Edit { intent, factors, ..Edit::default() };
            forecast(cluster, &fleet, &admin, edit, notes).await
        }
        Err(_) if fleet.volumes.is_empty() => Ok(()),
        Err(waiting) => Err(waiting.into()),
    }
}

async fn forecast(
    cluster: &BrokerCluster,
    fleet: &Fleet,
    admin: &Admin,
    mut edit: Edit,
    notes: &mut Notes<'_>,
) -> anyhow::Result<()> {
    let (before, after) = (admin.cluster_config().await?, cluster.spec.settings()?);
    edit.settings = config_changes(&before, &after);
    let none = &Default::default();
    for name in shortened_retention([none, &before], [none, &after]) {
        notes.add(Effect::Delete, format!("records outside the new default for {name}"));
    }
    let forecast = admin.forecast(edit).await?;
    let sizes = admin.partition_sizes().await?;
    let (mut copies, mut bytes) = (0, 0);
    for (topic, partitions) in forecast.copies {
        for (index, count) in partitions {
            copies += count;
            bytes += count as i64 * sizes.get(&(topic.clone(), index)).unwrap_or(&0);
        }
    }
    if copies > 0 {
        notes.add(Effect::Move, format!("{copies} replicas are copied")).bytes = Some(bytes);
    }
    let report = &forecast.report;
    let stopping = report.brokers.iter().filter(|(n, _)| report.intent.expected_down.contains(n));
    let blocked = stopping.map(|(&n, broker)| plan::blocked(&fleet.pod_name(n), broker));
    let mut obstacles = plan::misfit(fleet, report).into_iter().chain(blocked);
    obstacles.find(|it| it.state == State::Stalled).map_or(Ok(()), |it| Err(it.into()))
}
