//! From one generation to the next: departures, timeouts and the end of the join phase.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::member::{Member, Waiting, elect};
use super::{Group, Identity, InitialDelay, Phase};
use crate::broker::group::record::{self, Generation};
use crate::broker::group::reply::Reply;
use crate::broker::group::turn::Turn;
use crate::broker::ids::Timestamp;
use crate::broker::machine::Outcome;

/// Keeps a rebalance timeout of zero from making a busy loop.
const SHORTEST_RETRY: Duration = Duration::from_secs(1);

impl Member {
    /// Fails the request that it is blocked in, if any.
    pub(super) fn refuse(&mut self, error: ResponseError, turn: &mut Turn) {
        if let Some(Waiting::Join(ticket) | Waiting::Sync(ticket)) = self.waiting.take() {
            self.last_seen = turn.now();
            turn.reply(ticket, Err(error));
        }
    }
}

impl Group {
    pub fn leave(&mut self, leavers: &[Identity], turn: &mut Turn) -> Vec<Outcome> {
        let members_before = self.members.len();
        let outcomes = leavers.iter().map(|who| self.dismiss(who, turn)).collect();
        self.after_departures(members_before, turn);
        outcomes
    }

    fn dismiss(&mut self, who: &Identity, turn: &mut Turn) -> Outcome {
        if self.invited.remove(&who.member_id).is_some() {
            return Ok(());
        }
        // An administrator names a static member by its instance ID alone.
        let id = match &who.instance_id {
            Some(instance_id) if who.member_id.is_empty() => {
                self.instances.get(instance_id).ok_or(ResponseError::UnknownMemberId)?.clone()
            }
            _ => self.check_identity(who).map(|()| who.member_id.clone())?,
        };
        self.remove(&id, ResponseError::UnknownMemberId, turn);
        Ok(())
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let phase = match self.phase {
            Phase::Preparing { deadline, .. } => Some(deadline),
            _ => None,
        };
        let members = self.members.values().filter_map(Member::deadline);
        members.chain(self.invited.values().copied()).chain(phase).min()
    }

    pub fn handle_timeout(&mut self, turn: &mut Turn) {
        let now = turn.now();
        let members_before = self.members.len();
        self.invited.retain(|_, deadline| *deadline > now);
        self.evict(|member| member.deadline().is_some_and(|deadline| deadline <= now), turn);
        self.after_departures(members_before, turn);

        match self.phase {
            Phase::Preparing { deadline, .. } if deadline > now => {}
            Phase::Preparing {
                initial: Some(InitialDelay { remaining, newcomers: true }), ..
            } => {
                self.phase = initial_delay(remaining, turn);
            }
            Phase::Preparing { .. } => self.next_generation(turn),
            _ => {}
        }
    }

    fn after_departures(&mut self, members_before: usize, turn: &mut Turn) {
        if self.members.len() < members_before || matches!(self.phase, Phase::Preparing { .. }) {
            self.rebalance(turn);
        }
    }

    fn evict(&mut self, is_late: impl Fn(&Member) -> bool, turn: &mut Turn) {
        let late = self.members.iter().filter(|(_, member)| is_late(member));
        for id in late.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::info!(group = ?self.id, member = ?id, "removing a member that timed out");
            self.remove(&id, ResponseError::UnknownMemberId, turn);
        }
    }

    pub(super) fn remove(&mut self, id: &StrBytes, error: ResponseError, turn: &mut Turn) {
        let mut member = self.members.remove(id).expect("the member ID was checked");
        member.refuse(error, turn);
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.remove(instance_id);
        }
        self.leader.take_if(|leader| leader == id);
    }

    /// Starts a rebalance unless one is under way, and ends its join phase if nobody is missing.
    pub(super) fn rebalance(&mut self, turn: &mut Turn) {
        let now = turn.now();
        match self.phase {
            Phase::Empty => self.enter(initial_delay(self.rebalance_timeout(), turn), now),
            Phase::Preparing { .. } => {}
            Phase::Completing | Phase::Stable => {
                for member in self.members.values_mut() {
                    member.sync_due = None;
                    if !member.has_joined() {
                        member.refuse(ResponseError::RebalanceInProgress, turn);
                    }
                }
                let deadline = now + self.rebalance_timeout();
                self.enter(Phase::Preparing { deadline, initial: None }, now);
            }
        }
        let is_delayed = matches!(self.phase, Phase::Preparing { initial: Some(_), .. });
        if !is_delayed && self.invited.is_empty() && self.members.values().all(Member::has_joined) {
            self.next_generation(turn);
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.values().map(|member| member.profile.rebalance_timeout);
        timeouts.max().unwrap_or_default()
    }

    fn next_generation(&mut self, turn: &mut Turn) {
        let now = turn.now();
        // A static member keeps its place until its session ends.
        self.evict(|member| !member.has_joined() && member.profile.instance_id.is_none(), turn);
        if !self.leader.as_ref().is_some_and(|id| self.members[id].has_joined()) {
            let joined = self.members.iter().find(|(_, member)| member.has_joined());
            self.leader = joined.map(|(id, _)| id.clone());
        }
        let timeout = self.rebalance_timeout();
        if self.leader.is_none() && !self.members.is_empty() {
            self.phase =
                Phase::Preparing { deadline: now + timeout.max(SHORTEST_RETRY), initial: None };
            return;
        }

        self.generation = Generation(self.generation.0.checked_add(1).unwrap_or(1));
        self.protocol = elect(self.members.values().map(|member| &member.protocols)).cloned();
        let (generation, members) = (self.generation.0, self.members.len());
        tracing::info!(group = ?self.id, generation, members, "a group has a new generation");
        if self.members.is_empty() {
            self.enter(Phase::Empty, now);
            // Without the record, a later coordinator waits for the old members' sessions to end.
            if let Err(error) = turn.write(&[record::group(&self.id, Some(&self.record()))]) {
                tracing::warn!(group = ?self.id, %error, "cannot record that a group is empty");
            }
            return;
        }

        self.enter(Phase::Completing, now);
        let mut joined = Vec::new();
        for (id, member) in &mut self.members {
            member.abandoned_at = None;
            if let Some(Waiting::Join(ticket)) = member.waiting.take() {
                member.last_seen = now;
                joined.push((ticket, id.clone()));
            }
            member.sync_due = Some(now + timeout);
        }
        for (ticket, id) in joined {
            turn.reply(ticket, Ok(Reply::Joined(self.welcome(&id))));
        }
    }
}

fn initial_delay(remaining: Duration, turn: &Turn) -> Phase {
    let delay = turn.world.cluster.settings().initial_rebalance_delay.min(remaining);
    let initial = InitialDelay { remaining: remaining - delay, newcomers: false };
    Phase::Preparing { deadline: turn.now() + delay, initial: Some(initial) }
}
