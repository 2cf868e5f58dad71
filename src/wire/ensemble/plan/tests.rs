use super::super::{Membership, NodeId};
use super::*;

const ENSEMBLE: EnsembleId = EnsembleId::from_u128(7);

fn member(ordinal: Ordinal) -> Member {
    Member { ordinal, node: NodeId(ordinal.into()), address: format!("m{ordinal}") }
}

fn expect(count: Ordinal) -> Expected {
    (0..count).map(|ordinal| (ordinal, member(ordinal).address)).collect()
}

/// A member with a new disk.
fn empty(ordinal: Ordinal) -> Status {
    Status {
        member: Member { node: NodeId(100 + u64::from(ordinal)), ..member(ordinal) },
        ensemble: None,
        term: 0,
        leader: None,
        caught_up: false,
        membership: Membership::default(),
    }
}

fn healthy(count: Ordinal, leader: Ordinal) -> Vec<Status> {
    let status = |ordinal| Status {
        member: member(ordinal),
        ensemble: Some(ENSEMBLE),
        term: 1,
        leader: Some(member(leader).node),
        caught_up: true,
        membership: Membership { voters: (0..count).map(member).collect(), ..Default::default() },
    };
    (0..count).map(status).collect()
}

fn seen(statuses: &[Status]) -> Observation {
    let statuses = statuses.iter().map(|status| (status.member.ordinal, Ok(status.clone())));
    Observation { addresses: expect(7), statuses: statuses.collect() }
}

fn step(count: Ordinal, statuses: &[Status]) -> Step {
    next_step(&expect(count), &seen(statuses), None)
}

fn order(at: &str, change: Change) -> Step {
    Step::Change { at: at.into(), ensemble: ENSEMBLE, change }
}

#[test]
fn founds_only_when_all_are_reachable_and_empty_and_nothing_is_on_record() {
    let all = [empty(0), empty(1), empty(2)];
    let members = all.iter().map(|status| status.member.clone()).collect();
    assert_eq!(step(3, &all), Step::Found { at: "m0".into(), members });
    assert!(matches!(step(3, &all[..2]), Step::Wait(Wait::Unreachable { ordinal: 2, .. })));
    let on_record = next_step(&expect(3), &seen(&all), Some(ENSEMBLE));
    assert_eq!(on_record, Step::Wait(Wait::DataLost(ENSEMBLE)));
}

#[test]
fn a_wiped_first_member_learns_and_then_replaces_its_old_identity() {
    let mut all = healthy(3, 1);
    all[0] = empty(0);
    let new = all[0].member.clone();
    assert_eq!(step(3, &all), order("m1", Change::AddLearner(new.clone())));
    all[1].membership.learners.push(new.clone());
    assert_eq!(step(3, &all), Step::Wait(Wait::CatchingUp(0)));
    all[0].caught_up = true;
    assert_eq!(step(3, &all), order("m1", Change::Promote(new.clone())));
    all[0].member.node = NodeId(200);
    assert_eq!(step(3, &all), order("m1", Change::Remove(new)));
}

#[test]
fn a_lost_majority_is_told_from_an_election() {
    let mut all = healthy(3, 1);
    all.iter_mut().for_each(|status| status.leader = None);
    all[0] = empty(0);
    assert_eq!(step(3, &all), Step::Wait(Wait::NoLeader));
    all[1] = empty(1);
    assert_eq!(step(3, &all), Step::Wait(Wait::DataLost(ENSEMBLE)));
}

#[test]
fn shrinking_takes_the_dead_first_and_the_leader_last_and_keeps_a_majority() {
    assert_eq!(step(3, &healthy(5, 3)), order("m3", Change::Remove(member(4))));
    assert_eq!(step(3, &healthy(5, 0)[..4]), order("m0", Change::Remove(member(4))));
    assert_eq!(step(3, &healthy(4, 3)), Step::TransferLeader { at: "m3".into() });
    assert_eq!(step(3, &healthy(3, 0)), Step::Done);
    assert_eq!(step(1, &healthy(3, 1)[1..]), Step::Wait(Wait::NoMajorityWithout(2)));
}

#[test]
fn an_interrupted_change_is_completed_before_anything_else() {
    let mut all = healthy(3, 0);
    all[0].membership.changing = true;
    assert_eq!(step(1, &all), order("m0", Change::Finish));
    assert!(!seen(&all).has_majority_without(2));
}

#[test]
fn a_foreign_disk_stalls() {
    let mut all = healthy(3, 1);
    all[0].ensemble = Some(EnsembleId::from_u128(8));
    assert!(matches!(step(3, &all), Step::Wait(Wait::Foreign { ordinal: 0, .. })));
}

#[test]
fn a_move_is_announced_even_without_a_leader() {
    let mut all = healthy(3, 9);
    all[2].member.address = "elsewhere".into();
    let members = vec![all[2].member.clone()];
    assert_eq!(step(3, &all), Step::Readdress { at: "m0".into(), members });
}

#[test]
fn a_restart_needs_a_caught_up_majority_of_the_others() {
    let mut all = healthy(3, 0);
    assert!(seen(&all).has_majority_without(1));
    all[2].caught_up = false;
    assert!(!seen(&all).has_majority_without(1));
    assert!(seen(&all).has_majority_without(2));
}
