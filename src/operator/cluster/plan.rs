//! What a cluster needs next.

use std::collections::BTreeSet;

use super::blueprint::{blueprint, workload};
use super::disruption::{intent, is_in_sync, is_registered};
use super::listeners::advertised;
use crate::api::{BrokerCluster, Problem};
use crate::operator::context::Installation;
use crate::operator::members::{Blueprint, Fleet, Members, Next, Plan, Step};
use crate::operator::outcome::{Outcome, State};
use crate::wire::steering::{BrokerReport, Cause, Order, Permit, Report};

pub struct Seen {
    /// The coordinators' addresses, or what the pods must wait for.
    pub coordinators: Result<String, Outcome>,
    pub report: Result<Report, String>,
    /// The brokers whose nodes are being drained.
    pub draining: BTreeSet<i32>,
    /// Of the brokers that are expected down, those that answer through their Services.
    pub reachable: BTreeSet<i32>,
}

pub fn plan(
    cluster: &BrokerCluster,
    installation: &Installation,
    fleet: &Fleet,
    seen: &Seen,
) -> Plan<Order> {
    if let Err(problem) = cluster.check_pods() {
        return Plan::report(problem);
    }
    let blueprint = blueprint(cluster, installation, fleet, seen);
    let mut plan = match &seen.coordinators {
        Err(waiting) => Plan { upkeep: blueprint.upkeep(None), ..Plan::report(waiting.clone()) },
        Ok(coordinators) => {
            let members = match members(cluster, &blueprint, coordinators) {
                Ok(members) => members,
                Err(problem) => return Plan::report(problem),
            };
            let (step, outcome) = next_step(&members, seen);
            Plan { upkeep: blueprint.upkeep(Some(&members)), step, outcome }
        }
    };
    let brokers = seen.report.iter().flat_map(|report| &report.brokers);
    let idle = brokers.filter(|(_, broker)| broker.permit.is_granted() || !broker.alive);
    plan.upkeep.extend(idle.filter_map(|(&n, _)| fleet.withdraw(n)));

    let pending = |(index, listener): (usize, &_)| {
        let broker =
            blueprint.members.iter().find(|&&n| advertised(listener, fleet, n).is_none())?;
        let message = format!(
            "spec.listeners[{index}]: the Service of {} has no address yet",
            fleet.pod_name(*broker)
        );
        Some(Outcome::reconciling("WaitingForAddress", message))
    };
    let pending = cluster.spec.listeners.iter().enumerate().find_map(pending);
    plan.outcome = match (cluster.check(), pending) {
        (Err(problem), _) => problem.into(),
        (Ok(()), Some(pending)) if plan.outcome.state == State::Ready => pending,
        _ => plan.outcome,
    };
    plan
}

pub fn members<'a>(
    cluster: &BrokerCluster,
    blueprint: &Blueprint<'a>,
    coordinators: &str,
) -> Result<Members<'a>, Problem> {
    blueprint.pods(|n| workload(cluster, blueprint.fleet, coordinators, n))
}

pub(super) fn next_step(members: &Members, seen: &Seen) -> Next<Order> {
    let fleet = members.fleet;
    let report = match (&seen.report, &members.to_restart(None)[..]) {
        (Ok(report), _) => report,
        // A sole broker has nobody to wait for.
        (Err(_), sole @ [_]) if members.wanted.len() == 1 => return members.restart(sole),
        (Err(why), _) => {
            let waiting = || Outcome::reconciling("WaitingForBrokers", why);
            return (None, members.trouble().unwrap_or_else(waiting));
        }
    };
    let intent = intent(members, seen, report);
    if intent != report.intent {
        let outcome = Outcome::reconciling("Preparing", "telling the controller what is to come");
        return (Some(Step::Order(Order::Intend(intent))), outcome);
    }
    // Left by a pass that was cut short. The roll asks again.
    let mut held = report.brokers.iter().filter(|(_, broker)| broker.permit == Permit::Held);
    if let Some((&broker, _)) = held.find(|(n, _)| is_registered(fleet, report, **n)) {
        let message = format!("giving back the permit of {}", fleet.pod_name(broker));
        return (
            Some(Step::Order(Order::Release { broker })),
            Outcome::reconciling("Preparing", message),
        );
    }
    let is_empty = |n: &i32| report.brokers.get(n).is_none_or(|broker| broker.replicas == 0);
    if let Some((&broker, _)) = members.wanted.range(fleet.replicas..).rfind(|(n, _)| is_empty(n)) {
        return members.retire(broker);
    }
    roll(members, seen, report).unwrap_or_else(|| (None, summary(members, seen, report)))
}

/// `None` if no running broker is outdated.
fn roll(members: &Members, seen: &Seen, report: &Report) -> Option<Next<Order>> {
    let (fleet, outdated) = (members.fleet, members.to_restart(report.controller));
    let first = *outdated.first()?;
    // It is in no ISR, so it needs no permit.
    if let Some(&broker) =
        outdated.iter().find(|n| report.brokers.get(n).is_none_or(|it| !it.alive))
    {
        return Some(members.restart(&[broker]));
    }
    let is_back = |n: &i32| {
        let is_settled = outdated.contains(n)
            || seen.reachable.contains(n)
            || !report.intent.expected_down.contains(n);
        members.is_ready(*n)
            && is_registered(fleet, report, *n)
            && is_in_sync(&report.brokers[n])
            && is_settled
    };
    let away: Vec<_> = members.wanted.keys().copied().filter(|n| !is_back(n)).collect();
    let mut due = match away[..] {
        [] => outdated.clone(),
        [broker] if outdated.contains(&broker) => vec![broker],
        [broker, ..] => {
            let blockers = report.brokers[&first].describe_blockers().map(|it| format!(": {it}"));
            let (name, blockers) = (fleet.pod_name(broker), blockers.unwrap_or_default());
            let message = format!("the roll waits for {name} to be back in sync{blockers}");
            let waiting = || Outcome::reconciling("CatchingUp", message);
            return Some((None, members.trouble().unwrap_or_else(waiting)));
        }
    };
    if due.len() > 1 {
        due.retain(|&n| Some(n) != report.controller);
    }
    let next = due[0];
    due.retain(|n| report.brokers[n].blocked_by == 0);
    let Some(rack) = due.first().map(|n| &report.brokers[n].rack) else {
        return Some((None, blocked(&fleet.pod_name(next), &report.brokers[&next])));
    };
    // Replicas are spread over racks, so a rack is what a cluster of several can do without.
    let is_one_of_several = rack.is_some() && report.brokers.values().any(|it| it.rack != *rack);
    due.retain(|n| report.brokers[n].rack == *rack);
    Some(members.restart(if is_one_of_several { &due } else { &due[..1] }))
}

pub fn blocked(pod: &str, broker: &BrokerReport) -> Outcome {
    let blockers =
        broker.describe_blockers().unwrap_or_else(|| "it is stopping already".to_owned());
    let has = |causes: &[Cause]| broker.blockers.iter().any(|it| causes.contains(&it.cause));
    if has(&[Cause::NoSpare, Cause::NoLender]) {
        let message = format!(
            "spec.rollout.noSpareReplica: {pod} cannot restart: {blockers}. Give the topic more \
             replicas than its min.insync.replicas, let it Borrow one from another broker, or \
             accept the outage with Restart"
        );
        return Outcome::stalled("NoSpareReplica", message);
    }
    let reason = if has(&[Cause::Borrowing]) { "Borrowing" } else { "CatchingUp" };
    Outcome::reconciling(reason, format!("{pod} cannot restart yet: {blockers}"))
}

pub fn misfit(fleet: &Fleet, report: &Report) -> Option<Outcome> {
    report.misfit.as_ref().map(|(topic, factor)| {
        let message = format!(
            "spec.replicas: topic {topic} has {factor} replicas, which do not fit on {} brokers; \
             lower its replicationFactor, or keep {factor} brokers",
            fleet.replicas
        );
        Outcome::stalled("ReplicasDoNotFit", message)
    })
}

fn summary(members: &Members, seen: &Seen, report: &Report) -> Outcome {
    let fleet = members.fleet;
    let waiting = |n: &i32, what| {
        Outcome::reconciling("WaitingForBrokers", format!("{} {what}", fleet.pod_name(*n)))
    };
    let absent = members.wanted.keys().find(|&&n| !is_registered(fleet, report, n));
    let unreachable = report.intent.expected_down.difference(&seen.draining).next();
    (misfit(fleet, report).or(members.trouble()))
        .or(absent.map(|n| waiting(n, "has not registered with the controller")))
        .or(unreachable.map(|n| waiting(n, "does not answer through its Service")))
        .or(unsettled(report))
        .unwrap_or_else(|| Outcome::ready("all brokers are up and in sync"))
}

/// What the brokers still have to do by themselves.
pub fn unsettled(report: &Report) -> Option<Outcome> {
    let Report { offline, under_replicated: lagging, moving, borrowing, returning_leaders, .. } =
        *report;
    let leaving = report.intent.size.and_then(|size| report.brokers.range(size as i32..).next());
    let (reason, message) = if offline + lagging > 0 {
        ("CatchingUp", format!("{offline} partitions are offline and {lagging} under-replicated"))
    } else if moving > 0 || report.rebalance_pending {
        ("MovingReplicas", format!("moving the replicas of {moving} partitions"))
    } else if let Some((broker, _)) = leaving {
        ("Removing", format!("broker {broker} is still registered"))
    } else if returning_leaders > 0 || (borrowing > 0 && report.intent.expected_down.is_empty()) {
        ("ReturningLeaders", "leadership is returning to the preferred replicas".to_owned())
    } else {
        return None;
    };
    Some(Outcome::reconciling(reason, message))
}

#[cfg(test)]
mod tests;
