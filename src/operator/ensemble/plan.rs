//! What an ensemble needs next.

use std::collections::BTreeMap;

use serde_json::json;

use super::{BROKER_PORT, CLIENT_PORT, PEER_PORT};
use crate::api::cluster::ZONE_LABEL;
use crate::api::ensemble::ClientAccess;
use crate::api::{CoordinatorEnsemble, Problem};
use crate::operator::context::Installation;
use crate::operator::members::{
    Blueprint, Fleet, Members, Next, Plan, Port, Step, Workload, pods_labelled, tls_folder,
};
use crate::operator::names;
use crate::operator::outcome::Outcome;
use crate::wire::ensemble::{self, EnsembleId, Expected, Observation};

pub fn expected(fleet: &Fleet) -> Expected {
    (0..fleet.replicas).map(|n| (n.cast_unsigned(), peer_address(fleet, n))).collect()
}

fn peer_address(fleet: &Fleet, member: i32) -> String {
    format!("{}:{PEER_PORT}", fleet.host(member))
}

/// The status remembers it when every volume is lost, and the volumes when the resource is.
pub fn ensemble_id(
    resource: &CoordinatorEnsemble,
    fleet: &Fleet,
    seen: &Observation,
) -> Option<EnsembleId> {
    let in_status = resource.status.as_ref().and_then(|status| status.ensemble_id.as_ref());
    let on_record = in_status.or(fleet.recorded(names::ENSEMBLE_ID));
    on_record.and_then(|id| id.parse().ok()).or(seen.ensemble())
}

pub fn plan(
    resource: &CoordinatorEnsemble,
    installation: &Installation,
    fleet: &Fleet,
    seen: &Observation,
) -> Plan<ensemble::Step> {
    let id = ensemble_id(resource, fleet, seen);
    let blueprint = blueprint(installation, fleet, id);
    let members = match members(resource, &blueprint) {
        Ok(members) => members,
        Err(problem) => return Plan::report(problem),
    };
    let (step, outcome) = next_step(&members, seen, id);
    Plan { upkeep: blueprint.upkeep(Some(&members)), step, outcome }
}

pub fn members<'a>(
    resource: &CoordinatorEnsemble,
    blueprint: &Blueprint<'a>,
) -> Result<Members<'a>, Problem> {
    resource.check()?;
    blueprint.pods(|n| workload(resource, blueprint.fleet, n))
}

fn next_step(
    members: &Members,
    seen: &Observation,
    id: Option<EnsembleId>,
) -> Next<ensemble::Step> {
    let fleet = members.fleet;
    let wait = match ensemble::next_step(&expected(fleet), seen, id) {
        ensemble::Step::Done => None,
        ensemble::Step::Wait(wait) if wait.is_stalled() => {
            return (None, Outcome::stalled("DataLost", wait));
        }
        ensemble::Step::Wait(wait) => Some(Outcome::reconciling("WaitingForMembers", wait)),
        order => {
            let outcome = Outcome::reconciling("ChangingMembers", &order);
            return (Some(Step::Order(order)), outcome);
        }
    };
    let has_left =
        |n: &i32| *n >= fleet.replicas && seen.is_member(n.cast_unsigned()) == Some(false);
    if let Some(member) = members.wanted.keys().copied().find(has_left) {
        return members.retire(member);
    }

    let leader = seen.leader().map(|leader| leader.member.ordinal.cast_signed());
    let is_sound = |n: i32| {
        members.is_ready(n) && seen.status(n.cast_unsigned()).is_some_and(|status| status.caught_up)
    };
    let can_spare = |n: i32| {
        members.wanted.len() == 1
            || (members.others(n).all(is_sound) && seen.has_majority_without(n.cast_unsigned()))
    };
    match members.to_restart(leader).first().copied() {
        Some(member) if can_spare(member) => members.restart(&[member]),
        outdated => {
            let rolling = outdated.map(|n| {
                let message = format!("{} waits for a majority without it", fleet.pod_name(n));
                Outcome::reconciling("WaitingForMembers", message)
            });
            let ready = || Outcome::ready("all members are caught up");
            (None, members.trouble().or(wait).or(rolling).unwrap_or_else(ready))
        }
    }
}

pub fn blueprint<'a>(
    installation: &'a Installation,
    fleet: &'a Fleet,
    id: Option<EnsembleId>,
) -> Blueprint<'a> {
    let name = &fleet.owner.name;
    let client = Port::open("client", CLIENT_PORT);
    let peers = vec![pods_labelled(names::ENSEMBLE, name), installation.peer()];
    let ports = vec![
        Port::internal("peer", PEER_PORT, peers),
        Port::internal("brokers", BROKER_PORT, vec![pods_labelled(names::COORDINATOR, name)]),
        client.clone(),
        Port::health(),
    ];
    let members = fleet.staying();
    Blueprint {
        fleet,
        installation,
        // A sole member has no majority to keep, and would block every drain.
        min_available: if members.len() == 1 { 0 } else { members.len() / 2 + 1 },
        members,
        labels: BTreeMap::new(),
        ports,
        front: ("client", vec![client]),
        record: id.map(|id| (names::ENSEMBLE_ID, id.to_string())),
    }
}

fn workload(resource: &CoordinatorEnsemble, fleet: &Fleet, member: i32) -> Workload<'static> {
    let (internal, client) = (tls_folder("internal"), tls_folder("client"));
    let mut args = vec![
        format!("--peer-listen=0.0.0.0:{PEER_PORT}"),
        format!("--peer-advertise={}", peer_address(fleet, member)),
        format!("--peer-tls={internal}"),
        format!("--listen=0.0.0.0:{BROKER_PORT}={internal}"),
        match resource.spec.client_access {
            ClientAccess::MutualTls => format!("--listen=0.0.0.0:{CLIENT_PORT}={client}"),
            ClientAccess::Plaintext => format!("--listen=0.0.0.0:{CLIENT_PORT}"),
        },
    ];
    let mut certificates = Vec::from(["internal", "client"].map(|it| fleet.certificate_mount(it)));
    if let Some(secret) = &resource.spec.sasl_users_secret {
        args.push(format!("--sasl-users={}", tls_folder("users")));
        certificates.push(("users".to_owned(), json!([{"secret": {"name": secret}}])));
    }
    Workload { args, zone_label: ZONE_LABEL, certificates, spec: json!({}) }
}

#[cfg(test)]
mod tests;
