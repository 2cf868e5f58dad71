//! The rules for one partition's leader and in-sync replicas.

use std::collections::BTreeMap;

use super::IsrChange;
use super::outlook::Outlook;
use crate::broker::ids::*;
use crate::broker::metadata::{Image, Move, NoSpare, PartitionState, TopicSettings};
use crate::broker::refusal::{Refusal, refuse};

/// After a restore, past the epochs that clients may have seen since the backup.
const EPOCH_LEAP: i32 = 1 << 16;

pub type LogEnds = BTreeMap<BrokerEpoch, (Option<LeaderEpoch>, Offset)>;

/// A partition's state while it is being changed.
pub struct Draft<'a> {
    pub id: PartitionId,
    pub state: PartitionState,
    pub settings: &'a TopicSettings,
    image: &'a Image,
    outlook: &'a Outlook,
}

impl<'a> Draft<'a> {
    pub fn new(
        id: PartitionId,
        state: PartitionState,
        image: &'a Image,
        settings: &'a TopicSettings,
        outlook: &'a Outlook,
    ) -> Self {
        Self { id, state, settings, image, outlook }
    }

    /// Takes brokers out of the ISR. Their logs are as they were.
    pub fn drop_from_isr(&mut self, leaving: impl Fn(BrokerId) -> bool) {
        let state = &mut self.state;
        state.eligible.extend(state.isr.extract_if(.., |id| leaving(*id)));
        if state.leader.is_some_and(leaving) {
            self.set_leader(None);
        }
        self.forget_stand_ins_if_committing();
    }

    /// For a broker outside the ISR that may have lost the end of its log.
    pub fn distrust(&mut self, broker: BrokerId) {
        let state = &mut self.state;
        state.suspect.extend(state.eligible.extract_if(.., |id| *id == broker));
    }

    pub fn distrust_all(&mut self) {
        let state = &mut self.state;
        (state.leader, state.isr, state.eligible) = (None, Vec::new(), Vec::new());
        state.suspect = state.replicas.clone();
        state.leader_epoch.0 += EPOCH_LEAP;
    }

    /// For a broker outside the ISR that has lost its whole log.
    pub fn disown(&mut self, broker: BrokerId) {
        self.distrust(broker);
        // With no other copy anywhere, waiting could bring nothing back.
        if self.state.replication_factor() > 1 {
            self.state.suspect.retain(|&id| id != broker);
        }
    }

    /// Always moves the version on, so that the leader learns of a refusal too, and a delayed copy
    /// of the same change finds it stale.
    pub fn change_isr(&mut self, change: &IsrChange) {
        self.state.version.0 += 1;
        for &(id, epoch) in &change.add {
            let known = self.state.replicas.contains(&id) && !self.state.isr.contains(&id);
            if known && self.image.active_epoch(id) == Some(epoch) {
                self.admit(id);
            }
        }
        let leader = self.state.leader;
        self.drop_from_isr(|id| change.remove.contains(&id) && Some(id) != leader);
    }

    pub fn elect_preferred(&mut self) -> Result<(), Refusal> {
        let preferred = self.state.replicas[0];
        if self.state.leader == Some(preferred) {
            refuse!(ElectionNotNeeded, "the preferred replica already leads");
        }
        if !self.state.isr.contains(&preferred) {
            refuse!(PreferredLeaderNotAvailable, "broker {preferred} is not in sync");
        }
        self.set_leader(Some(preferred));
        Ok(())
    }

    pub fn elect_unclean(&mut self) -> Result<(), Refusal> {
        if self.state.leader.is_some() {
            refuse!(ElectionNotNeeded, "the partition has a leader");
        }
        let best =
            self.first_active(&self.state.suspect).or(self.first_active(&self.state.replicas));
        let Some(leader) = best else {
            refuse!(EligibleLeadersNotAvailable, "no replica is running")
        };
        // The others' logs now lack the new leader's history, whatever else they hold.
        self.state.eligible.clear();
        self.state.suspect.clear();
        self.elect_despite_loss(leader, "unclean election");
        Ok(())
    }

    /// Starts, redirects or reverses a move.
    pub fn move_to(&mut self, to: Vec<BrokerId>) {
        let state = &mut self.state;
        let from = state.moving.take().map_or_else(|| state.replicas.clone(), |old| old.from);
        let leaving = state.replicas.iter().filter(|id| !to.contains(id));
        state.replicas = to.iter().chain(leaving).copied().collect();
        state.moving = Some(Move { from, to });
    }

    /// Does whatever the new state allows: elects a leader, completes a move, borrows a replica.
    pub fn settle(mut self, log_ends: Option<&LogEnds>) -> PartitionState {
        if self.state.leader.is_none() {
            self.elect(log_ends);
        }
        self.complete_move();
        self.borrow_if_needed();
        if let Some(preferred) = self.outlook.returning_leader(&self.state)
            && !self.outlook.avoids(preferred)
        {
            self.set_leader(Some(preferred));
        }
        self.forget_stand_ins_if_committing();
        self.state
    }

    fn elect(&mut self, log_ends: Option<&LogEnds>) {
        let state = &self.state;
        if let Some(leader) = self.first_active(&state.isr).or(self.first_active(&state.eligible)) {
            self.admit(leader);
            self.set_leader(Some(leader));
        } else if let Some(leader) = log_ends.and_then(|ends| self.longest_log(ends)) {
            let newest = log_ends.into_iter().flat_map(|ends| ends.values()).flat_map(|end| end.0);
            if let Some(newest) = newest.max().filter(|&it| it > self.state.leader_epoch) {
                self.state.leader_epoch.0 = newest.0 + EPOCH_LEAP;
            }
            // The others stay suspects, in case this one has lost its disk since it reported.
            self.elect_despite_loss(leader, "every electable replica may have lost writes");
        } else if self.settings.unclean_election && !self.expects_log_ends() {
            let _ = self.elect_unclean();
        }
    }

    fn expects_log_ends(&self) -> bool {
        let running = |&id: &BrokerId| self.image.active_epoch(id).is_some();
        self.state.awaits_longest_log() && self.state.suspect.iter().all(running)
    }

    /// Once every suspect has reported.
    fn longest_log(&self, ends: &LogEnds) -> Option<BrokerId> {
        let suspects = self.state.awaits_longest_log().then_some(&self.state.suspect)?;
        let report = |&id| Some((*ends.get(&self.image.active_epoch(id)?)?, id));
        let reports: Vec<_> = suspects.iter().map(report).collect::<Option<_>>()?;
        reports.into_iter().max().map(|(_, id)| id)
    }

    fn elect_despite_loss(&mut self, leader: BrokerId, reason: &str) {
        let topic = &self.image.topics[&self.id.topic].name;
        tracing::warn!(%topic, partition = self.id.index, %leader, "records may be lost: {reason}");
        self.admit(leader);
        self.set_leader(Some(leader));
    }

    /// Replicas leave only when their successors are in sync, and enough of them.
    fn complete_move(&mut self) {
        let Some(Move { from, to }) = &self.state.moving else { return };
        let in_sync = |id: &&BrokerId| self.state.isr.contains(id);
        let filled = to.iter().filter(|id| !from.contains(id)).all(|id| in_sync(&id));
        // With too few in sync, those that stand by hold the only other copies.
        let drops_copy =
            self.state.replicas.iter().any(|&id| !to.contains(&id) && self.state.relies_on(id));
        let staying = to.iter().filter(in_sync).count();
        let harmless = !drops_copy && staying > 0 && to.len() <= from.len();
        if !filled || (staying < self.settings.min_isr(to.len()) && !harmless) {
            return;
        }
        let to = to.clone();
        let has_extra = self.state.replicas.len() > to.len();
        if has_extra && self.borrows() && to.iter().any(|&id| self.outlook.avoids(id)) {
            self.state.moving = Some(Move { from: to.clone(), to });
            return;
        }
        let state = &mut self.state;
        for set in [&mut state.isr, &mut state.eligible, &mut state.suspect] {
            set.retain(|id| to.contains(id));
        }
        (state.replicas, state.moving) = (to, None);
        // A replica that leaves deletes its log, and may be back before the leader has heard.
        // A new epoch voids all that it has reported.
        if has_extra {
            let staying = state.leader.filter(|leader| state.replicas.contains(leader));
            self.set_leader(staying.or(self.first_active(&self.state.isr)));
        }
    }

    fn borrows(&self) -> bool {
        self.outlook.settings.no_spare == NoSpare::Borrow
            && !self.settings.has_spare(self.state.destination().len())
    }

    /// Adds a replica to a partition that cannot spare a broker which is about to stop.
    fn borrow_if_needed(&mut self) {
        let (state, image) = (&self.state, self.image);
        let is_departing = |id: &BrokerId| self.outlook.departing.contains(id);
        if !self.borrows() || !state.isr.iter().any(is_departing) {
            return;
        }
        // A lender that is only being restarted is worth waiting for.
        let will_serve = |id: &&BrokerId| {
            state.destination().contains(id)
                || image.brokers.get(id).is_some_and(|it| it.alive || it.permit.is_granted())
        };
        if state.replicas.iter().filter(will_serve).count() > state.destination().len() {
            return;
        }
        let is_free =
            |id: &BrokerId| !state.replicas.contains(id) && image.active_epoch(*id).is_some();
        let mut free: Vec<_> = image.staying_brokers().filter(is_free).collect();
        // Starting somewhere else for each partition spreads the loans.
        let turn = (self.id.topic.0.as_u128() as usize).wrapping_add(self.id.index as usize);
        let turn = turn % free.len().max(1);
        free.rotate_left(turn);
        if let Some(lender) = free.into_iter().min_by_key(is_departing) {
            self.move_to(state.destination().to_vec());
            self.state.replicas.push(lender);
        }
    }

    /// With enough replicas in sync the high watermark moves on, past those outside.
    fn forget_stand_ins_if_committing(&mut self) {
        if self.state.isr.len() >= self.settings.min_isr(self.state.replication_factor()) {
            self.state.eligible.clear();
            self.state.suspect.clear();
        }
    }

    fn admit(&mut self, broker: BrokerId) {
        let state = &mut self.state;
        state.eligible.retain(|&id| id != broker);
        state.suspect.retain(|&id| id != broker);
        if !state.isr.contains(&broker) {
            state.isr.push(broker);
        }
    }

    fn first_active(&self, among: &[BrokerId]) -> Option<BrokerId> {
        let replicas = self.state.replicas.iter().copied();
        replicas
            .filter(|&id| among.contains(&id) && self.image.active_epoch(id).is_some())
            .min_by_key(|&id| self.outlook.avoids(id))
    }

    fn set_leader(&mut self, leader: Option<BrokerId>) {
        self.state.leader = leader;
        self.state.leader_epoch.0 += 1;
    }
}
