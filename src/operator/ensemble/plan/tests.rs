use serde_json::json;

use super::*;
use crate::operator::ensemble::ROLE;
use crate::operator::members::fixture::{installation, resource};
use crate::operator::outcome::State;
use crate::wire::ensemble::{Member, Membership, NodeId, Status};

const ID: EnsembleId = EnsembleId::from_u128(7);

/// Three members, led by `leader`; without one they are empty.
fn observation(leader: Option<u64>) -> Observation {
    let member = |n: u32| Member { ordinal: n, node: NodeId(n.into()), address: n.to_string() };
    let voters = (0..3).map(member).filter(|_| leader.is_some()).collect();
    let membership = Membership { voters, ..Membership::default() };
    let status = |n| Status {
        member: member(n),
        ensemble: leader.map(|_| ID),
        term: 1,
        leader: leader.map(NodeId),
        caught_up: leader.is_some(),
        membership: membership.clone(),
    };
    Observation {
        addresses: (0..3).map(|n| (n, n.to_string())).collect(),
        statuses: (0..3).map(|n| (n, Ok(status(n)))).collect(),
    }
}

fn settle(
    ensemble: &CoordinatorEnsemble,
    fleet: &mut Fleet,
    seen: &Observation,
) -> Plan<ensemble::Step> {
    fleet.settle(|fleet| plan(ensemble, &installation(), fleet, seen))
}

fn started(spec: serde_json::Value) -> (CoordinatorEnsemble, Fleet) {
    let ensemble: CoordinatorEnsemble = resource("coord", spec);
    let mut fleet = Fleet::new(&ROLE, &ensemble, 3, &ensemble.spec.members);
    settle(&ensemble, &mut fleet, &Observation::default());
    (ensemble, fleet)
}

#[test]
fn empty_members_are_founded_only_while_no_id_is_on_record() {
    let (mut ensemble, mut fleet) = started(json!({}));
    let first = settle(&ensemble, &mut fleet, &observation(None));
    assert!(matches!(first.step, Some(Step::Order(ensemble::Step::Found { .. }))));
    assert_eq!(settle(&ensemble, &mut fleet, &observation(Some(0))).outcome.state, State::Ready);

    let on_volumes = settle(&ensemble, &mut fleet, &observation(None));
    assert_eq!((on_volumes.step, on_volumes.outcome.state), (None, State::Stalled));

    fleet.volumes.clear();
    ensemble.status.get_or_insert_default().ensemble_id = Some(ID.to_string());
    let in_status = settle(&ensemble, &mut fleet, &observation(None));
    assert_eq!((in_status.step, in_status.outcome.state), (None, State::Stalled));
}

#[test]
fn a_roll_keeps_a_majority_and_takes_the_leader_last() {
    let (ensemble, mut fleet) = started(json!({}));
    fleet.spec.restarted_at = Some("now".to_owned());
    let mut seen = observation(Some(2));
    seen.statuses.insert(0, Err("no answer".to_owned()));
    assert_eq!(settle(&ensemble, &mut fleet, &seen).step, None);

    for member in [1, 0, 2] {
        assert_eq!(settle(&ensemble, &mut fleet, &observation(Some(2))).restarts(), [member]);
        fleet.pods.remove(&member);
    }
    assert_eq!(settle(&ensemble, &mut fleet, &observation(Some(2))).outcome.state, State::Ready);
}

#[test]
fn a_member_keeps_its_pod_until_it_has_left() {
    let (ensemble, mut fleet) = started(json!({}));
    fleet.replicas = 1;
    fleet.pods.clear();
    settle(&ensemble, &mut fleet, &Observation::default());
    let mut seen = observation(Some(0));
    assert!(matches!(settle(&ensemble, &mut fleet, &seen).step, Some(Step::Order(_))));
    assert_eq!(fleet.pods.len(), 3);

    seen.statuses.retain(|&member, _| member == 0);
    seen.statuses.values_mut().flatten().for_each(|status| status.membership.voters.truncate(1));
    assert_eq!(settle(&ensemble, &mut fleet, &seen).outcome.state, State::Ready);
    assert_eq!((fleet.pods.len(), fleet.volumes.len()), (1, 3));
}

#[test]
fn only_plaintext_opens_a_port_without_tls() {
    for (spec, open) in [(json!({}), false), (json!({"clientAccess": "Plaintext"}), true)] {
        let pods = json!(started(spec).1.pods).to_string();
        assert_eq!(
            (pods.contains(":2181=/tls/client"), pods.contains(":2182=/tls/internal")),
            (!open, true)
        );
    }
}
