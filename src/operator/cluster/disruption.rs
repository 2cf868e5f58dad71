//! Which brokers are about to stop, and whether Kubernetes may evict one.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;

use super::plan::Seen;
use crate::operator::cache::is_deleting;
use crate::operator::members::{Fleet, Members};
use crate::wire::steering::{BrokerReport, Intent, Permit, Report};

/// What node autoscalers put on a node before they evict its pods.
const DRAIN_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

pub fn is_draining(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| {
        spec.unschedulable == Some(true)
            || spec.taints.iter().flatten().any(|taint| DRAIN_TAINTS.contains(&taint.key.as_str()))
    })
}

pub fn is_in_sync(broker: &BrokerReport) -> bool {
    broker.alive && broker.permit == Permit::None && broker.behind == 0
}

/// Whether the broker that is registered is the one in the current pod.
pub fn is_registered(fleet: &Fleet, report: &Report, member: i32) -> bool {
    let address = fleet.pods.get(&member).and_then(|pod| pod.status.as_ref()?.pod_ip.as_ref());
    let broker = report.brokers.get(&member).filter(|broker| broker.alive);
    fleet.is_running(member) && broker.is_some_and(|broker| Some(&broker.host) == address)
}

/// A broker stays expected down until its Service works, or leadership would return too early.
pub fn intent(members: &Members, seen: &Seen, report: &Report) -> Intent {
    let (fleet, outdated) = (members.fleet, members.to_restart(None));
    let is_expected_down = |n: &i32| {
        outdated.contains(n)
            || seen.draining.contains(n)
            || fleet.pods.get(n).is_some_and(|pod| is_deleting(&**pod))
            || (report.intent.expected_down.contains(n) && !seen.reachable.contains(n))
    };
    let expected_down = members.wanted.keys().copied().filter(is_expected_down).collect();
    Intent { size: Some(fleet.replicas as usize), expected_down }
}

/// Why the PodDisruptionBudget must refuse evictions. It cannot tell brokers apart, so it goes by
/// those on draining nodes, or else by all.
pub fn eviction_obstacle(fleet: &Fleet, seen: &Seen) -> Option<String> {
    if fleet.staying().len() == 1 {
        return None;
    }
    let Ok(report) = &seen.report else { return Some("the controller does not answer".to_owned()) };
    if let Some(&n) = report.intent.expected_down.difference(&seen.draining).next() {
        return Some(format!("{} is being restarted", fleet.pod_name(n)));
    }
    let all: BTreeSet<_> = report.brokers.keys().copied().collect();
    let candidates = if seen.draining.is_empty() { &all } else { &seen.draining };
    let mut behind = report.brokers.iter().filter(|(_, broker)| !is_in_sync(broker));
    if let Some((&n, _)) = behind.find(|(n, _)| candidates.iter().any(|other| other != *n)) {
        return Some(format!("{} is not in sync", fleet.pod_name(n)));
    }
    candidates.iter().find_map(|n| {
        let blockers = report.brokers.get(n)?.describe_blockers()?;
        Some(format!("{} is needed: {blockers}", fleet.pod_name(*n)))
    })
}
