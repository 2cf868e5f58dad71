//! The plan for a cluster's next step, over pods that the simulation describes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::ROLE;
use super::plan::{Seen, next_step};
use crate::api::BrokerCluster;
pub use crate::operator::members::Step;
use crate::operator::members::fixture::resource;
use crate::operator::members::{Fleet, Members};
use crate::operator::names;
use crate::operator::outcome::State;
use crate::wire::steering::{Order, Report};

#[derive(Clone, Default, PartialEq)]
pub struct PodState {
    pub revision: u32,
    pub address: String,
    pub is_running: bool,
    pub is_ready: bool,
    pub is_deleting: bool,
}

pub struct Planner {
    fleet: Fleet,
    shown: BTreeMap<i32, PodState>,
}

fn manifest(revision: u32) -> Value {
    json!({"metadata": {"annotations": {names::DIGEST: revision.to_string()}}})
}

impl PodState {
    fn to_json(&self) -> Value {
        let mut pod = manifest(self.revision);
        pod["metadata"]["deletionTimestamp"] =
            json!(self.is_deleting.then_some("2030-01-01T00:00:00Z"));
        pod["status"] = json!({
            "podIP": self.address,
            "conditions": [{"type": "Ready", "status": if self.is_ready { "True" } else { "False" }}],
            "containerStatuses": [{"name": "klamm", "state": {"running": self.is_running.then(|| json!({}))}}],
        });
        pod
    }
}

impl Default for Planner {
    fn default() -> Self {
        let cluster: BrokerCluster = resource("events", json!({}));
        Self {
            fleet: Fleet::new(&ROLE, &cluster, 0, &cluster.spec.members),
            shown: BTreeMap::new(),
        }
    }
}

impl Planner {
    /// With the reason why the cluster is not Ready.
    pub fn next_step(
        &mut self,
        replicas: i32,
        revision: u32,
        members: &BTreeSet<i32>,
        pods: &BTreeMap<i32, PodState>,
        report: Option<Report>,
    ) -> (Option<Step<Order>>, Result<(), String>) {
        self.fleet.replicas = replicas;
        if *pods != self.shown {
            let parse = |pod: &PodState| Arc::new(serde_json::from_value(pod.to_json()).unwrap());
            self.fleet.pods = pods.iter().map(|(&n, pod)| (n, parse(pod))).collect();
            self.shown = pods.clone();
        }
        let seen = Seen {
            coordinators: Ok(String::new()),
            report: report.ok_or("no answer".to_owned()),
            draining: BTreeSet::new(),
            reachable: pods.iter().filter(|(_, pod)| pod.is_ready).map(|(&n, _)| n).collect(),
        };
        let wanted = members.iter().map(|&n| (n, manifest(revision))).collect();
        let (step, outcome) = next_step(&Members { fleet: &self.fleet, wanted }, &seen);
        (step, if outcome.state == State::Ready { Ok(()) } else { Err(outcome.message) })
    }
}
