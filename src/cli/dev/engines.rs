//! One pass over the ensemble, and one over the broker cluster.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::layout::{Member, Members};
use crate::api::cluster::ClusterStatus;
use crate::api::ensemble::EnsembleStatus;
use crate::api::{BrokerCluster, CoordinatorEnsemble};
use crate::operator::admin::Admin;
use crate::operator::cluster::{status_of, unsettled};
use crate::operator::controller::Report;
use crate::operator::outcome::Outcome;
use crate::wire::ensemble::{self, EnsembleId, Expected, Step};
use crate::wire::net::Dialer;
use crate::wire::steering::{Intent, Order};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Founds the ensemble, or brings back a member that moved or lost its data.
pub async fn tend_ensemble(
    members: &Members,
    on_record: &mut Option<EnsembleId>,
) -> Report<CoordinatorEnsemble> {
    let addresses = members.all.iter().map(|member| member.internal().to_string());
    let expected: Expected = (0..).zip(addresses).collect();
    let seen = ensemble::observe(&Dialer::default(), &expected).await;
    let step = ensemble::next_step(&expected, &seen, *on_record);
    *on_record = on_record.or(seen.ensemble());
    let outcome = match (&step, step.carry_out(&Dialer::default()).await) {
        (Step::Done, _) => Outcome::ready(&step),
        (Step::Wait(wait), _) if wait.is_stalled() => Outcome::stalled("DataLost", &step),
        (_, Ok(())) => Outcome::reconciling("Forming", &step),
        (_, Err(error)) => Outcome::reconciling("Forming", format!("{step}: {error}")),
    };
    let caught_up = seen.statuses.values().flatten().filter(|status| status.caught_up);
    let status = EnsembleStatus {
        replicas: Some(members.all.len() as i32),
        ready_replicas: Some(caught_up.count() as i32),
        leader: seen.leader().map(|leader| leader.member.ordinal as i32),
        connect: Some(members.addresses()),
        ..EnsembleStatus::default()
    };
    Report::new(outcome, status)
}

/// Applies the cluster's settings, and reports its health.
pub async fn tend_cluster(
    cluster: &BrokerCluster,
    members: &Members,
    admin: &Admin,
) -> Report<BrokerCluster> {
    let probes = join_all(members.all.iter().map(probe)).await;
    let report = async {
        admin.sync_cluster_config(&cluster.spec.settings()?).await?;
        let intent = Intent { size: Some(members.all.len()), ..Intent::default() };
        admin.report(&Order::Intend(intent)).await
    };
    let report = report.await;
    let status = ClusterStatus {
        bootstrap_servers: Some(members.addresses()),
        replicas: Some(members.all.len() as i32),
        ready_replicas: Some(probes.iter().flatten().count() as i32),
        ..report.as_ref().map(status_of).unwrap_or_default()
    };
    let outcome = match probes.into_iter().collect::<anyhow::Result<()>>().and(report) {
        Err(why) => Outcome::reconciling("WaitingForBrokers", why),
        Ok(report) if report.brokers.values().filter(|it| it.alive).count() < members.all.len() => {
            Outcome::reconciling("WaitingForBrokers", "some brokers are not registered")
        }
        Ok(report) => {
            unsettled(&report).unwrap_or_else(|| Outcome::ready("all brokers are in sync"))
        }
    };
    Report::new(outcome, status)
}

/// Asks what a pod's readiness probe asks.
async fn probe(member: &Member) -> anyhow::Result<()> {
    let ask = async {
        let mut stream = TcpStream::connect(member.health()).await?;
        stream.write_all(b"GET /ready HTTP/1.0\r\n\r\n").await?;
        let mut response = String::new();
        stream.take(4096).read_to_string(&mut response).await?;
        let (head, reason) = response.split_once("\r\n\r\n").unwrap_or_default();
        ensure!(head.split(' ').nth(1) == Some("200"), "{reason}");
        Ok(())
    };
    let answer = timeout(PROBE_TIMEOUT, ask).await.context("it does not answer").flatten();
    answer.with_context(|| format!("{} is not ready", member.name))
}
