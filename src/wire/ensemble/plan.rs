//! The one next step from the members that exist towards the members that should.

use std::collections::BTreeMap;
use std::fmt;

use super::{Change, EnsembleId, Member, Ordinal, Status};

/// The members that should vote, with the `host:port` at which the caller reaches each.
pub type Expected = BTreeMap<Ordinal, String>;

#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// Where each member was asked.
    pub addresses: BTreeMap<Ordinal, String>,
    /// Each member's status, or why there is none.
    pub statuses: BTreeMap<Ordinal, Result<Status, String>>,
}

impl Observation {
    pub fn status(&self, ordinal: Ordinal) -> Option<&Status> {
        self.statuses.get(&ordinal)?.as_ref().ok()
    }

    pub fn leader(&self) -> Option<&Status> {
        self.answers().filter(|status| status.is_leader()).max_by_key(|status| status.term)
    }

    /// The ID to put on record. There is none until the ensemble has elected a leader.
    pub fn ensemble(&self) -> Option<EnsembleId> {
        self.leader()?.ensemble
    }

    /// Whether the leader counts this ordinal as a voter or a learner; `None` without a leader.
    /// A member that is no longer expected must keep running until this is `Some(false)`.
    pub fn is_member(&self, ordinal: Ordinal) -> Option<bool> {
        Some(self.leader()?.membership.all().any(|member| member.ordinal == ordinal))
    }

    /// Whether a majority of the voters is caught up without this member. Never so for a sole voter.
    pub fn has_majority_without(&self, ordinal: Ordinal) -> bool {
        self.leader().is_some_and(|leader| {
            let membership = &leader.membership;
            !membership.changing
                && self.caught_up_without(leader, ordinal) > membership.voters.len() / 2
        })
    }

    fn answers(&self) -> impl Iterator<Item = &Status> {
        self.statuses.values().flatten()
    }

    fn status_of(&self, member: &Member) -> Option<&Status> {
        self.status(member.ordinal).filter(|status| status.member.node == member.node)
    }

    fn caught_up_without(&self, leader: &Status, ordinal: Ordinal) -> usize {
        let others = leader.membership.voters.iter().filter(|voter| voter.ordinal != ordinal);
        others.filter_map(|voter| self.status_of(voter)).filter(|status| status.caught_up).count()
    }

    fn address(&self, status: &Status) -> String {
        self.addresses[&status.member.ordinal].clone()
    }

    fn first_unreachable(&self, expected: &Expected) -> Option<Wait> {
        let &ordinal = expected.keys().find(|&&ordinal| self.status(ordinal).is_none())?;
        let cause = self.statuses.get(&ordinal).and_then(|answer| answer.clone().err());
        Some(Wait::Unreachable {
            ordinal,
            cause: cause.unwrap_or_else(|| "it is not running".into()),
        })
    }
}

/// `at` is the address to call. The `Display` form is a sentence for a status or a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Exactly the expected members vote, and all are caught up.
    Done,
    Wait(Wait),
    Found {
        at: String,
        members: Vec<Member>,
    },
    Readdress {
        at: String,
        members: Vec<Member>,
    },
    Change {
        at: String,
        ensemble: EnsembleId,
        change: Change,
    },
    TransferLeader {
        at: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[error("member {ordinal} does not answer ({cause})")]
    Unreachable { ordinal: Ordinal, cause: String },
    #[error("the members are electing a leader")]
    NoLeader,
    #[error("member {0} is catching up")]
    CatchingUp(Ordinal),
    #[error("removing member {0} would leave no caught-up majority")]
    NoMajorityWithout(Ordinal),
    #[error(
        "most members of ensemble {0} have lost their data; restore their volumes, or delete \
         the ensemble and all its data to start afresh"
    )]
    DataLost(EnsembleId),
    #[error(
        "member {ordinal} holds the data of ensemble {found}, not {wanted}; give it its own \
         volume or an empty one"
    )]
    Foreign { ordinal: Ordinal, found: EnsembleId, wanted: EnsembleId },
}

impl Wait {
    /// Whether waiting is of no use without a person's help.
    pub fn is_stalled(&self) -> bool {
        matches!(self, Wait::DataLost(_) | Wait::Foreign { .. })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Step::Done => write!(f, "all members are caught up"),
            Step::Wait(wait) => wait.fmt(f),
            Step::Found { .. } => write!(f, "founding the ensemble"),
            Step::Readdress { at, .. } => write!(f, "telling {at} where other members have moved"),
            Step::TransferLeader { at } => write!(f, "moving leadership off {at}"),
            Step::Change { change, .. } => match change {
                Change::AddLearner(member) => write!(f, "adding member {}", member.ordinal),
                Change::Promote(member) => write!(f, "giving member {} a vote", member.ordinal),
                Change::Remove(member) => write!(f, "removing member {}", member.ordinal),
                Change::Finish => write!(f, "completing a change of members"),
            },
        }
    }
}

/// `on_record` is the ID that [`Observation::ensemble`] gave earlier, if the caller kept it.
pub fn next_step(expected: &Expected, seen: &Observation, on_record: Option<EnsembleId>) -> Step {
    let held = || seen.answers().find_map(|status| status.ensemble);
    let Some(ensemble) = on_record.or(seen.ensemble()).or_else(held) else {
        return found(expected, seen);
    };
    for status in expected.keys().filter_map(|&ordinal| seen.status(ordinal)) {
        if let Some(found) = status.ensemble.filter(|&found| found != ensemble) {
            let ordinal = status.member.ordinal;
            return Step::Wait(Wait::Foreign { ordinal, found, wanted: ensemble });
        }
    }
    if let Some(step) = readdress(seen) {
        return step;
    }
    match seen.leader().filter(|leader| leader.ensemble == Some(ensemble)) {
        Some(leader) => change_members(expected, seen, leader, ensemble),
        None => Step::Wait(why_no_leader(expected, seen, ensemble)),
    }
}

/// Only the lowest member ever founds, so callers that race each other still make one ensemble.
fn found(expected: &Expected, seen: &Observation) -> Step {
    match (seen.first_unreachable(expected), seen.answers().next()) {
        (None, Some(founder)) => Step::Found {
            at: seen.address(founder),
            members: seen.answers().map(|status| status.member.clone()).collect(),
        },
        (wait, _) => Step::Wait(wait.unwrap_or(Wait::NoLeader)),
    }
}

fn readdress(seen: &Observation) -> Option<Step> {
    seen.answers().find_map(|status| {
        let moved = |known: &Member| {
            Some(&seen.status_of(known)?.member).filter(|&actual| actual != known).cloned()
        };
        let members: Vec<_> = status.membership.all().filter_map(moved).collect();
        (!members.is_empty()).then(|| Step::Readdress { at: seen.address(status), members })
    })
}

fn why_no_leader(expected: &Expected, seen: &Observation, ensemble: EnsembleId) -> Wait {
    let is_replaced = |voter: &&Member| {
        seen.status(voter.ordinal).is_some_and(|status| status.member.node != voter.node)
    };
    let can_elect = |status: &Status| match &status.membership.voters[..] {
        // It has only just founded or joined.
        [] => !status.is_empty(),
        voters => voters.len() - voters.iter().filter(is_replaced).count() > voters.len() / 2,
    };
    match seen.first_unreachable(expected) {
        Some(wait) => wait,
        None if seen.answers().any(can_elect) => Wait::NoLeader,
        None => Wait::DataLost(ensemble),
    }
}

fn change_members(
    expected: &Expected,
    seen: &Observation,
    leader: &Status,
    ensemble: EnsembleId,
) -> Step {
    let order = |change| Step::Change { at: seen.address(leader), ensemble, change };
    let membership = &leader.membership;
    if membership.changing {
        return order(Change::Finish);
    }
    let is_unwanted = |member: &&Member| !expected.contains_key(&member.ordinal);
    let is_wiped = |member: &&Member| {
        seen.status(member.ordinal).is_some() && seen.status_of(member).is_none()
    };
    if let Some(learner) = membership.learners.iter().find(|m| is_unwanted(m) || is_wiped(m)) {
        return order(Change::Remove(learner.clone()));
    }
    let present = || expected.keys().filter_map(|&ordinal| seen.status(ordinal));
    for status in present() {
        let is_it = |member: &Member| member.node == status.member.node;
        if !membership.all().any(is_it) {
            return order(Change::AddLearner(status.member.clone()));
        }
        if status.caught_up && membership.learners.iter().any(is_it) {
            return order(Change::Promote(status.member.clone()));
        }
    }
    // A dead member goes first, since that makes the majority easier to keep; the leader goes last.
    let leaving = membership.voters.iter().filter(is_unwanted).min_by_key(|voter| {
        seen.status_of(voter).map(|status| (status.caught_up, status.is_leader()))
    });
    if let Some(voter) = leaving {
        let remaining = membership.voters.len() - 1;
        return if seen.caught_up_without(leader, voter.ordinal) <= remaining / 2 {
            Step::Wait(Wait::NoMajorityWithout(voter.ordinal))
        } else if voter.node == leader.member.node {
            Step::TransferLeader { at: seen.address(leader) }
        } else {
            order(Change::Remove(voter.clone()))
        };
    }
    let behind = present().find(|status| !status.caught_up);
    (seen.first_unreachable(expected))
        .or(behind.map(|status| Wait::CatchingUp(status.member.ordinal)))
        .map_or(Step::Done, Step::Wait)
}

#[cfg(test)]
mod tests;
