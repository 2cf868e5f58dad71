//! One replica: its log, its role and its high watermark.

mod following;
#[cfg(test)]
mod tests;
mod transactions;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::leader::Leader;
use super::protocol::{LeaderMarks, Mend, Position, Progress};
use crate::broker::batch::{self, Admitted, Enlistment, Header};
use crate::broker::controller::IsrChange;
use crate::broker::ids::*;
use crate::broker::log::{EpochEnd, Log, Pass, Placed, Thoroughness};
use crate::broker::metadata::{Image, TopicSettings};
use crate::broker::refusal::{Refusal, refuse};
use crate::stored::disk::DiskFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

/// An append that may not be acknowledged yet.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub epoch: LeaderEpoch,
    pub acks: Acks,
    pub placed: Placed,
    pub log_start: Offset,
}

enum Role {
    Leader(Leader),
    /// Of nobody, while the partition is offline.
    Follower(Option<BrokerId>),
}

struct Assignment {
    role: Role,
    epoch: LeaderEpoch,
    settings: Arc<TopicSettings>,
    is_in_sync: bool,
    deleted_before: Option<(LeaderEpoch, Offset)>,
}

/// `log.start() <= high_watermark <= log.end()`.
pub struct Replica {
    id: PartitionId,
    pub log: Log,
    /// `None` while no metadata speaks for the log. Nothing then changes it, not even retention.
    assignment: Option<Assignment>,
    high_watermark: Offset,
    /// The journal has synced the appends up to here.
    journaled: Offset,
    /// A mend for the leader of this epoch is about to cut the log here.
    cut_at: Option<(LeaderEpoch, Offset)>,
    /// The last term as leader, and the high watermark that it reached.
    past_term: Option<(LeaderEpoch, Offset)>,
    /// Segments below this can go, whatever retention says.
    obsolete_before: Offset,
    /// Every replica has compacted its log up to here. A new replica does not lower it, since it
    /// copies from a compacted one.
    cleaned_everywhere: Offset,
    /// Since the broker started.
    pub appended_bytes: usize,
    /// Appends that the journal must get, in this order, before the lock is released.
    pub for_journal: Vec<Bytes>,
}

impl Replica {
    pub fn new(id: PartitionId, log: Log, high_watermark: Offset) -> Self {
        Self {
            id,
            high_watermark: high_watermark.clamp(log.start(), log.end()),
            log,
            assignment: None,
            journaled: Offset(0),
            cut_at: None,
            past_term: None,
            obsolete_before: Offset(0),
            cleaned_everywhere: Offset(0),
            appended_bytes: 0,
            for_journal: Vec::new(),
        }
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Where the log starts for clients.
    pub fn first_visible(&self) -> Offset {
        let deleted = self.assignment.as_ref().and_then(|assignment| assignment.deleted_before);
        let deleted = deleted.map_or(Offset(0), |(epoch, offset)| {
            offset.min(self.log.history().epochs.end_of(epoch, self.log.end()).end)
        });
        deleted.max(self.log.start())
    }

    pub fn cleaned_everywhere(&self) -> Offset {
        self.cleaned_everywhere
    }

    pub fn is_in_sync(&self) -> bool {
        self.assignment.as_ref().is_some_and(|assignment| assignment.is_in_sync)
    }

    /// As leader: the in-sync followers that can serve a read from `offset`.
    pub fn followers_at(&self, offset: Offset) -> impl Iterator<Item = BrokerId> {
        self.leader().into_iter().flat_map(move |leader| leader.followers_at(offset))
    }

    /// How much of the log counts as safely stored, by the topic's standard.
    pub fn durable(&self) -> Offset {
        let cached = self.settings().is_some_and(|settings| settings.write_caching);
        self.journaled.max(if cached { self.log.written() } else { self.log.synced() })
    }

    /// What the next start may count on finding.
    pub fn settled(&self) -> EpochEnd {
        self.log.settled(self.cut_at.map_or(self.log.end(), |(_, kept)| kept))
    }

    pub fn relies_on_journal(&self) -> bool {
        self.journaled > self.log.synced()
    }

    pub fn epoch(&self) -> Option<LeaderEpoch> {
        self.assignment.as_ref().map(|assignment| assignment.epoch)
    }

    pub fn settings(&self) -> Option<&Arc<TopicSettings>> {
        self.assignment.as_ref().map(|assignment| &assignment.settings)
    }

    pub fn proposal(&self) -> Option<&IsrChange> {
        self.leader()?.proposal()
    }

    pub fn followed_leader(&self) -> Option<BrokerId> {
        match self.assignment.as_ref()?.role {
            Role::Follower(leader) => leader,
            Role::Leader(_) => None,
        }
    }

    pub(super) fn leader(&self) -> Option<&Leader> {
        match &self.assignment.as_ref()?.role {
            Role::Leader(leader) => Some(leader),
            Role::Follower(_) => None,
        }
    }

    fn leader_mut(&mut self) -> Option<&mut Leader> {
        match &mut self.assignment.as_mut()?.role {
            Role::Leader(leader) => Some(leader),
            Role::Follower(_) => None,
        }
    }

    /// Takes up the role that `image` gives broker `me`.
    pub fn assign(
        &mut self,
        me: BrokerId,
        image: &Image,
        settings: &Arc<TopicSettings>,
        now: Instant,
    ) -> io::Result<()> {
        let state = image.partition(self.id).expect("only known partitions are assigned");
        // The journal can only restore appends that follow on from synced segments.
        if self.settings().is_some_and(|old| old.write_caching != settings.write_caching) {
            self.log.sync(Thoroughness::Routine)?;
        }
        if self.epoch() != Some(state.leader_epoch) {
            self.unassign();
        }
        let role = match self.assignment.take().map(|assignment| assignment.role) {
            Some(role) => role,
            None if state.leader == Some(me) => {
                Role::Leader(Leader::new(self.id, self.log.end(), now))
            }
            None => Role::Follower(state.leader),
        };
        self.assignment = Some(Assignment {
            role,
            epoch: state.leader_epoch,
            settings: settings.clone(),
            is_in_sync: state.isr.contains(&me),
            deleted_before: state.deleted_before,
        });
        if let Some(leader) = self.leader_mut() {
            leader.handle_metadata(state, image, settings.min_isr(state.replication_factor()), now);
        }
        self.advance();
        Ok(())
    }

    pub fn unassign(&mut self) {
        if let Some(Assignment { role: Role::Leader(_), epoch, .. }) = self.assignment.take() {
            self.past_term = Some((epoch, self.high_watermark));
        }
    }

    /// Checks that this replica leads, in the epoch that the client believes in, if any.
    pub fn check_leader(
        &self,
        believed: Option<LeaderEpoch>,
    ) -> Result<LeaderEpoch, ResponseError> {
        let epoch = self.epoch().ok_or(ResponseError::NotLeaderOrFollower)?;
        match believed {
            Some(believed) if believed < epoch => Err(ResponseError::FencedLeaderEpoch),
            Some(believed) if believed > epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ => self.leader().map(|_| epoch).ok_or(ResponseError::NotLeaderOrFollower),
        }
    }

    /// When it became the leader, if another may have been before it.
    pub fn took_over_at(&self) -> Option<Instant> {
        self.leader().filter(|_| self.epoch() > Some(LeaderEpoch(0))).map(|leader| leader.since)
    }

    /// Until then a new leader's high watermark may be behind one that clients have seen.
    pub fn has_committed_inheritance(&self) -> bool {
        self.leader().is_some_and(|leader| self.high_watermark >= leader.epoch_start)
    }

    pub fn append(
        &mut self,
        batch: Admitted,
        acks: Acks,
        enlistment: Option<Enlistment>,
        now: Timestamp,
    ) -> Result<Ticket, Refusal> {
        let epoch = self.check_leader(None)?;
        if acks == Acks::All && !self.leader().is_some_and(Leader::can_commit) {
            refuse!(NotEnoughReplicas, "fewer replicas are in sync than min.insync.replicas");
        }
        let mut batch = batch.into_bytes();
        let log_start = self.first_visible();
        if let Some(sequence) = Header::of(&batch).sequence() {
            let whole_from = log_start.max(self.log.cleaned_before());
            if let Some(placed) = self.log.history().producers.check(sequence, whole_from)? {
                return Ok(Ticket { epoch, acks, placed, log_start });
            }
            let is_transactional = Header::of(&batch).is_transactional();
            self.check_transaction(sequence.producer, is_transactional, enlistment)?;
        }
        batch::stamp(&mut batch, self.log.end(), epoch);
        let placed = Header::of(&batch).into();
        self.store([Ok(batch.freeze())], now)
            .map_err(|error| Refusal::new(ResponseError::KafkaStorageError, error))?;
        Ok(Ticket { epoch, acks, placed, log_start })
    }

    /// `None` while the outcome is open.
    pub fn outcome(&self, ticket: &Ticket) -> Option<Result<(), ResponseError>> {
        let end = ticket.placed.end;
        let Some(leader) = self.leader().filter(|_| self.epoch() == Some(ticket.epoch)) else {
            let committed = self
                .past_term
                .is_some_and(|(epoch, reached)| epoch == ticket.epoch && reached >= end);
            return Some(if committed { Ok(()) } else { Err(ResponseError::NotLeaderOrFollower) });
        };
        match ticket.acks {
            Acks::Leader => (self.durable() >= end).then_some(Ok(())),
            Acks::All if self.high_watermark >= end => Some(Ok(())),
            Acks::All => {
                (!leader.can_commit()).then_some(Err(ResponseError::NotEnoughReplicasAfterAppend))
            }
        }
    }

    fn store(
        &mut self,
        batches: impl IntoIterator<Item = io::Result<Bytes>>,
        now: Timestamp,
    ) -> io::Result<()> {
        let settings = &self.assignment.as_ref().expect("only assigned replicas append").settings;
        let appended = batches.into_iter().try_for_each(|batch| {
            let kept =
                self.log.append(batch::clip(batch?, self.log.end()), &settings.limits, now)?;
            self.appended_bytes += kept.len();
            if !settings.write_caching {
                self.for_journal.push(kept);
            }
            Ok(())
        });
        if settings.write_caching || self.log.wants_write_out() {
            // The batches stay in the tail. A later append reports the failure, if it lasts.
            let _ = self.log.write_out();
        }
        self.advance();
        appended
    }

    pub fn handle_journaled(&mut self, end: Offset) {
        self.journaled = self.journaled.max(end.min(self.log.end()));
        self.advance();
    }

    /// Moves a leader's high watermark as far as the replicas allow.
    pub fn advance(&mut self) {
        let (durable, reached) = (self.durable(), self.high_watermark);
        let cleaned = self.leader().map(|it| it.cleaned_everywhere(self.log.cleaned_before()));
        self.cleaned_everywhere = self.cleaned_everywhere.max(cleaned.unwrap_or_default());
        if let Some(leader) = self.leader_mut() {
            leader.propose_caught_up(reached);
            self.high_watermark = leader.committable(durable).map_or(reached, |to| reached.max(to));
        }
    }

    pub fn check_lag(&mut self, max_lag: Duration, now: Instant) {
        let end = self.log.end();
        if let Some(leader) = self.leader_mut() {
            leader.propose_lagging(end, max_lag, now);
        }
    }

    /// Only committed records are dropped.
    pub fn apply_retention(&mut self, now: Timestamp) -> io::Result<Vec<Arc<dyn DiskFile>>> {
        let Some(settings) = self.settings().cloned() else { return Ok(Vec::new()) };
        let wanted = self.log.retained_from(&settings.limits, now).max(self.obsolete_before);
        self.log.drop_before(wanted.max(self.first_visible()).min(self.high_watermark))?;
        Ok(self.log.take_removed(settings.file_delete_delay_ms, now))
    }

    pub fn begin_cleaning(&mut self, now: Timestamp) -> io::Result<Option<Pass>> {
        let rules = self.settings().and_then(|settings| settings.compaction.clone());
        let Some(rules) = rules else { return Ok(None) };
        self.log.begin_cleaning(&rules, self.last_stable(), self.cleaned_everywhere, now)
    }

    pub fn mark_obsolete(&mut self, before: Offset) {
        self.obsolete_before = self.obsolete_before.max(before);
    }

    /// As leader: where the records of `epoch` and those before it end.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<EpochEnd> {
        let (current, end) = (self.epoch()?, self.log.end());
        match epoch.cmp(&current) {
            std::cmp::Ordering::Less => Some(self.log.history().epochs.end_of(epoch, end)),
            std::cmp::Ordering::Equal => Some(EpochEnd { epoch, end }),
            std::cmp::Ordering::Greater => None,
        }
    }

    /// As leader: how a follower must mend its log before it can go on, if at all.
    pub fn compare(&mut self, follower: &Position) -> io::Result<Option<Mend>> {
        let restart = Some(Mend::RestartAt(self.log.start()));
        let epochs = &self.log.history().epochs;
        if let Some(last) = follower.last_epoch {
            let shared = epochs.end_of(last, self.log.end());
            if epochs.at(shared.end + -1).is_none() {
                // This log has no record that old to compare with.
                return Ok(restart);
            }
            if shared.epoch < last || shared.end < follower.end {
                return Ok(Some(Mend::Truncate(shared)));
            }
        }
        let within = (self.log.start()..=self.log.end()).contains(&follower.end);
        let joins = within
            && (follower.last_epoch.is_some()
                || self.log.boundary_before(follower.end)? == follower.end);
        Ok(if joins { None } else { restart })
    }

    pub fn handle_progress(&mut self, follower: BrokerId, epoch: BrokerEpoch, progress: Progress) {
        if let Some(leader) = self.leader_mut() {
            leader.handle_progress(follower, epoch, progress);
        }
        self.advance();
    }

    pub fn marks(&self) -> LeaderMarks {
        LeaderMarks {
            log_start: self.log.start(),
            high_watermark: self.high_watermark,
            cleaned_everywhere: self.cleaned_everywhere,
        }
    }
}
