//! What a leader knows of its followers, and what it concludes.

use std::time::{Duration, Instant};

use super::protocol::Progress;
use crate::broker::controller::IsrChange;
use crate::broker::ids::*;
use crate::broker::metadata::{Image, PartitionState};

struct Follower {
    id: BrokerId,
    in_sync: bool,
    /// For a move or a loan.
    filling: bool,
    /// The epoch in which the controller would admit it.
    active_epoch: Option<BrokerEpoch>,
    /// How much of this leader's log it holds durably, and the epoch in which it said so.
    progress: Option<(Offset, BrokerEpoch)>,
    /// How far it has compacted its log.
    cleaned: Offset,
    /// Where the log ended at some moment. It lags if it takes too long to get there.
    goal: (Offset, Instant),
}

pub struct Leader {
    id: PartitionId,
    /// Where this leader's own records begin.
    pub epoch_start: Offset,
    pub since: Instant,
    version: PartitionVersion,
    min_isr: usize,
    followers: Vec<Follower>,
    /// Stands until the metadata moves past its version, whatever became of the request.
    proposal: Option<IsrChange>,
}

impl Leader {
    pub fn new(id: PartitionId, epoch_start: Offset, since: Instant) -> Self {
        Self {
            id,
            epoch_start,
            since,
            version: PartitionVersion(0),
            min_isr: 1,
            followers: vec![],
            proposal: None,
        }
    }

    pub fn handle_metadata(
        &mut self,
        state: &PartitionState,
        image: &Image,
        min_isr: usize,
        now: Instant,
    ) {
        self.proposal.take_if(|proposal| proposal.version != state.version);
        (self.version, self.min_isr) = (state.version, min_isr);
        self.followers.retain(|follower| state.replicas.contains(&follower.id));
        for &id in state.replicas.iter().filter(|&&id| Some(id) != state.leader) {
            let (in_sync, active_epoch) = (state.isr.contains(&id), image.active_epoch(id));
            let (goal, filling) = ((self.epoch_start, now), state.is_filling(id));
            match self.followers.iter_mut().find(|follower| follower.id == id) {
                Some(follower) => {
                    if in_sync && !follower.in_sync {
                        follower.goal = goal;
                    } else if follower.in_sync && !in_sync {
                        // It must be heard from again, or a silent follower would be let back in.
                        follower.progress = None;
                    }
                    (follower.in_sync, follower.active_epoch) = (in_sync, active_epoch);
                    follower.filling = filling;
                }
                None => self.followers.push(Follower {
                    id,
                    in_sync,
                    filling,
                    active_epoch,
                    progress: None,
                    cleaned: Offset(0),
                    goal,
                }),
            }
        }
    }

    pub fn has_follower(&self, id: BrokerId) -> bool {
        self.followers.iter().any(|follower| follower.id == id)
    }

    /// One that the high watermark already waits for is not held back.
    pub fn throttles(&self, id: BrokerId) -> bool {
        self.followers.iter().any(|follower| follower.id == id && follower.filling)
            && !self.is_joining(id)
    }

    fn is_joining(&self, id: BrokerId) -> bool {
        self.proposal.iter().flat_map(|proposal| &proposal.add).any(|&(added, _)| added == id)
    }

    pub fn handle_progress(&mut self, id: BrokerId, epoch: BrokerEpoch, progress: Progress) {
        // An earlier run of the follower may have had more than this one has.
        let is_sender = |it: &&mut Follower| it.id == id && it.active_epoch <= Some(epoch);
        if let Some(follower) = self.followers.iter_mut().find(is_sender) {
            follower.progress = Some((progress.durable, epoch));
            follower.cleaned = progress.cleaned;
        }
    }

    /// It counts those outside the ISR too.
    pub fn cleaned_everywhere(&self, own: Offset) -> Offset {
        self.followers.iter().fold(own, |least, follower| least.min(follower.cleaned))
    }

    /// The in-sync followers that hold everything below `offset`.
    pub fn followers_at(&self, offset: Offset) -> impl Iterator<Item = BrokerId> {
        let holds = move |it: &&Follower| it.progress.is_some_and(|(durable, _)| durable >= offset);
        self.followers.iter().filter(|it| it.in_sync).filter(holds).map(|follower| follower.id)
    }

    pub fn can_commit(&self) -> bool {
        1 + self.followers.iter().filter(|follower| follower.in_sync).count() >= self.min_isr
    }

    /// What the ISR holds durably, counting those that the controller may be admitting.
    pub fn committable(&self, own_durable: Offset) -> Option<Offset> {
        let mut counted = self
            .followers
            .iter()
            .filter(|follower| follower.in_sync || self.is_joining(follower.id));
        let least =
            counted.try_fold(own_durable, |least, follower| Some(least.min(follower.progress?.0)));
        least.filter(|_| self.can_commit())
    }

    pub fn proposal(&self) -> Option<&IsrChange> {
        self.proposal.as_ref()
    }

    /// Below `epoch_start` there may be committed records past this leader's high watermark.
    pub fn propose_caught_up(&mut self, high_watermark: Offset) {
        let needed = high_watermark.max(self.epoch_start);
        let add =
            self.followers.iter().filter(|follower| !follower.in_sync).filter_map(|follower| {
                let (durable, epoch) = follower.progress?;
                (durable >= needed && follower.active_epoch == Some(epoch))
                    .then_some((follower.id, epoch))
            });
        self.propose(add.collect(), Vec::new());
    }

    pub fn propose_lagging(&mut self, log_end: Offset, max_lag: Duration, now: Instant) {
        let mut remove = Vec::new();
        for follower in self.followers.iter_mut().filter(|follower| follower.in_sync) {
            let (offset, since) = follower.goal;
            if follower.progress.is_some_and(|(durable, _)| durable >= offset) {
                follower.goal = (log_end, now);
            } else if now.saturating_duration_since(since) > max_lag {
                remove.push(follower.id);
            }
        }
        self.propose(Vec::new(), remove);
    }

    fn propose(&mut self, add: Vec<(BrokerId, BrokerEpoch)>, remove: Vec<BrokerId>) {
        if self.proposal.is_none() && add.len() + remove.len() > 0 {
            self.proposal = Some(IsrChange { id: self.id, version: self.version, add, remove });
        }
    }

    /// Others have to speak up before they can be considered for the ISR.
    pub fn has_heard_from(&self, id: BrokerId) -> bool {
        self.followers.iter().any(|follower| follower.id == id && follower.progress.is_some())
    }
}
