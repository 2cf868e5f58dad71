//! A replica behind its lock, with everyone who waits for it to change.

use std::io;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::leader::Leader;
use super::protocol::{LeaderMarks, Mend, Position, Progress};
use super::worklist::{Link, Urgency, Worklist};
use super::{Acks, Replica, Ticket};
use crate::broker::ids::*;
use crate::broker::journal::{Entry, Journal, SyncListener};
use crate::broker::log::{Budget, Slice};

/// Committed batches stay in memory up to this, while consumers are reading at the end.
const TAIL_FOR_CONSUMERS_BYTES: usize = 1 << 20;
/// Followers that are further behind are served from the files.
const TAIL_FOR_FOLLOWERS_BYTES: usize = 4 << 20;

pub struct Partition {
    pub id: PartitionId,
    journal: Arc<Journal>,
    isr_changes: Arc<Worklist>,
    inner: Mutex<Inner>,
}

struct Inner {
    replica: Replica,
    producers: Vec<(Offset, Acks, Waker)>,
    consumers: Vec<Weak<Notify>>,
    recently_consumed: bool,
    feeds: Vec<Feed>,
    /// To the task that pulls from the leader.
    upstream: Option<Link>,
}

/// One follower's subscription.
struct Feed {
    follower: BrokerId,
    link: Link,
    next: Offset,
    /// A throttled follower gets the bytes appended past this for free, so that a move ends
    /// however fast producers write.
    credited: usize,
    has_consumers: bool,
}

/// What a subscription gets next.
pub enum Fed {
    Batches {
        epoch: LeaderEpoch,
        slice: Slice,
        marks: LeaderMarks,
        throttled: usize,
    },
    /// It stays listed, so the caller must come back to it.
    HeldBack,
    Unsubscribed,
}

/// All that anyone waits on.
#[derive(PartialEq)]
struct Glance {
    epoch: Option<LeaderEpoch>,
    can_commit: bool,
    proposal: Option<PartitionVersion>,
    start: Offset,
    cleaned: Offset,
    cleaned_everywhere: Offset,
    high_watermark: Offset,
    durable: Offset,
    end: Offset,
}

impl Glance {
    fn at(replica: &Replica) -> Self {
        Self {
            epoch: replica.epoch(),
            can_commit: replica.leader().is_some_and(Leader::can_commit),
            proposal: replica.proposal().map(|proposal| proposal.version),
            start: replica.log.start(),
            cleaned: replica.log.cleaned_before(),
            cleaned_everywhere: replica.cleaned_everywhere(),
            high_watermark: replica.high_watermark(),
            durable: replica.durable(),
            end: replica.log.end(),
        }
    }
}

pub enum Subscription {
    Accepted,
    Mismatch(Mend),
    /// The follower knows of metadata that has not arrived here.
    Early,
    Outdated,
}

impl Partition {
    pub fn new(
        id: PartitionId,
        replica: Replica,
        journal: &Arc<Journal>,
        isr_changes: &Arc<Worklist>,
    ) -> Arc<Self> {
        let inner = Inner {
            replica,
            producers: Vec::new(),
            consumers: Vec::new(),
            recently_consumed: false,
            feeds: Vec::new(),
            upstream: None,
        };
        Arc::new(Self {
            id,
            journal: journal.clone(),
            isr_changes: isr_changes.clone(),
            inner: Mutex::new(inner),
        })
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Replica) -> T) -> T {
        look(&self.inner.lock().replica)
    }

    /// Changes the replica, and tells all whom the change concerns. After appending, call
    /// [`Journal::commit`].
    pub fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Replica) -> T) -> T {
        self.update_inner(|inner| change(&mut inner.replica))
    }

    fn update_inner<T>(self: &Arc<Self>, change: impl FnOnce(&mut Inner) -> T) -> T {
        let inner = &mut *self.inner.lock();
        let before = Glance::at(&inner.replica);
        let result = change(inner);
        for batch in inner.replica.for_journal.drain(..) {
            self.journal.submit(Entry::Append(self.id, batch), self.clone());
        }
        let after = Glance::at(&inner.replica);
        if after != before {
            self.announce(inner, &before, &after);
        }
        result
    }

    fn announce(self: &Arc<Self>, inner: &mut Inner, before: &Glance, after: &Glance) {
        let new_term = after.epoch != before.epoch;
        let committed = after.high_watermark != before.high_watermark;
        let settled = |end, acks| match acks {
            _ if new_term || after.can_commit != before.can_commit => true,
            Acks::Leader => after.durable >= end,
            Acks::All => after.high_watermark >= end,
        };
        inner
            .producers
            .extract_if(.., |(end, acks, _)| settled(*end, *acks))
            .for_each(|(.., waker)| waker.wake());
        if new_term || committed {
            inner
                .consumers
                .drain(..)
                .filter_map(|consumer| consumer.upgrade())
                .for_each(|wake| wake.notify_one());
        }
        if new_term {
            inner.feeds.clear();
        }
        for feed in &mut inner.feeds {
            if after.end != before.end || (committed && feed.has_consumers) {
                feed.link.raise(self, Urgency::Now);
            } else if committed
                || (after.start, after.cleaned_everywhere)
                    != (before.start, before.cleaned_everywhere)
            {
                feed.link.raise(self, Urgency::Whenever);
            }
        }
        let progressed = (after.durable, after.cleaned) != (before.durable, before.cleaned);
        if let Some(link) = inner.upstream.as_mut().filter(|_| progressed) {
            link.raise(self, Urgency::Now);
        }
        if after.proposal.is_some() && after.proposal != before.proposal {
            self.isr_changes.push(Some(self), Urgency::Now);
        }

        let log = &mut inner.replica.log;
        let has_readers = inner.recently_consumed || !inner.feeds.is_empty();
        log.shrink_tail(after.end, if has_readers { TAIL_FOR_FOLLOWERS_BYTES } else { 0 });
        let committed_bytes = if inner.recently_consumed { TAIL_FOR_CONSUMERS_BYTES } else { 0 };
        log.shrink_tail(after.high_watermark, committed_bytes);
    }

    /// Lets go of what has been in memory long enough, and prompts followers that the leader must
    /// hear from again.
    pub fn tidy(self: &Arc<Self>) {
        let inner = &mut *self.inner.lock();
        inner.consumers.retain(|consumer| consumer.strong_count() > 0);
        inner.recently_consumed = !inner.consumers.is_empty();
        let replica = &mut inner.replica;
        replica.log.shrink_tail(replica.log.end(), 0);
        for feed in &mut inner.feeds {
            if !replica.leader().is_some_and(|leader| leader.has_heard_from(feed.follower)) {
                feed.link.raise(self, Urgency::Whenever);
            }
        }
    }

    /// `waits_out_shortage` keeps waiting while too few replicas are in sync.
    pub fn poll_ack(
        &self,
        cx: &mut Context,
        ticket: &Ticket,
        waits_out_shortage: bool,
    ) -> Poll<Result<(), ResponseError>> {
        let inner = &mut *self.inner.lock();
        match inner.replica.outcome(ticket) {
            Some(Err(ResponseError::NotEnoughReplicasAfterAppend)) if waits_out_shortage => {}
            Some(outcome) => return Poll::Ready(outcome),
            None => {}
        }
        let (end, acks) = (ticket.placed.end, ticket.acks);
        let mut waiting = inner.producers.iter().rev();
        if !waiting
            .any(|(at, kind, waker)| (*at, *kind) == (end, acks) && waker.will_wake(cx.waker()))
        {
            inner.producers.push((end, acks, cx.waker().clone()));
        }
        Poll::Pending
    }

    /// Reads, and has `wake` notified when there is more to read or the leader changes.
    pub fn consume<T>(&self, wake: &Arc<Notify>, read: impl FnOnce(&mut Replica) -> T) -> T {
        let inner = &mut *self.inner.lock();
        if !inner.consumers.iter().any(|known| std::ptr::eq(known.as_ptr(), Arc::as_ptr(wake))) {
            inner.consumers.push(Arc::downgrade(wake));
        }
        inner.recently_consumed = true;
        read(&mut inner.replica)
    }

    /// As leader: starts to feed a follower through `list`, if their logs agree.
    pub fn subscribe(
        self: &Arc<Self>,
        (follower, epoch): (BrokerId, BrokerEpoch),
        position: &Position,
        list: &Arc<Worklist>,
    ) -> io::Result<Subscription> {
        self.update_inner(|Inner { replica, feeds, .. }| {
            if replica.epoch() > Some(position.leader_epoch) {
                return Ok(Subscription::Outdated);
            }
            let known = replica.leader().is_some_and(|leader| leader.has_follower(follower));
            if !known || replica.epoch() != Some(position.leader_epoch) {
                return Ok(Subscription::Early);
            }
            // Either connection may be the follower's latest. If it is the one that loses, its end
            // makes the follower subscribe again.
            let rivals = feeds.extract_if(.., |feed| feed.follower == follower);
            rivals
                .filter(|rival| !rival.link.is_to(list))
                .for_each(|rival| rival.link.close_list());
            if let Some(mend) = replica.compare(position)? {
                return Ok(Subscription::Mismatch(mend));
            }
            let mut link = Link::new(list);
            let behind = position.end < replica.log.end();
            link.raise(self, if behind { Urgency::Now } else { Urgency::Whenever });
            feeds.push(Feed {
                follower,
                link,
                next: position.end,
                credited: replica.appended_bytes,
                has_consumers: position.progress.has_consumers,
            });
            replica.handle_progress(follower, epoch, position.progress);
            Ok(Subscription::Accepted)
        })
    }

    /// As leader: takes a follower's word, if it concerns the subscription through `list`.
    pub fn note_progress(
        self: &Arc<Self>,
        list: &Arc<Worklist>,
        broker_epoch: BrokerEpoch,
        epoch: LeaderEpoch,
        progress: Progress,
    ) {
        self.update_inner(|Inner { replica, feeds, .. }| {
            let feed = feeds.iter_mut().find(|feed| feed.link.is_to(list));
            if let Some(feed) = feed.filter(|_| replica.epoch() == Some(epoch)) {
                feed.has_consumers = progress.has_consumers;
                let progress = Progress { durable: progress.durable.min(feed.next), ..progress };
                replica.handle_progress(feed.follower, broker_epoch, progress);
            }
        });
    }

    /// As leader: the next batches for the subscription through `list`. An error ends it.
    pub fn next_for(
        self: &Arc<Self>,
        list: &Arc<Worklist>,
        max_bytes: usize,
        allowance: usize,
    ) -> io::Result<Fed> {
        let Inner { replica, feeds, .. } = &mut *self.inner.lock();
        let Some((feed, epoch)) =
            feeds.iter_mut().find(|feed| feed.link.is_to(list)).zip(replica.epoch())
        else {
            return Ok(Fed::Unsubscribed);
        };
        if feed.next < replica.log.start() {
            return Err(io::Error::other("retention overtook the follower"));
        }
        let throttles = replica.leader().is_some_and(|leader| leader.throttles(feed.follower));
        let free = if throttles { replica.appended_bytes - feed.credited } else { usize::MAX };
        let bytes = max_bytes.min(allowance.saturating_add(free));
        let budget = Budget { bytes, at_least_one: max_bytes > 0 && (!throttles || allowance > 0) };
        let slice = replica.log.read(feed.next, replica.log.end(), budget)?;
        if slice.bytes == 0 && !budget.at_least_one && feed.next < replica.log.end() {
            return Ok(Fed::HeldBack);
        }
        feed.link.lower();
        feed.next = slice.next;
        feed.credited = replica.appended_bytes.min(feed.credited + slice.bytes);
        if feed.next < replica.log.end() {
            feed.link.raise(self, Urgency::Now);
        }
        let throttled = slice.bytes.saturating_sub(free);
        Ok(Fed::Batches { epoch, slice, marks: replica.marks(), throttled })
    }

    /// Names the list of the task that should pull this partition. The last one is told too.
    pub fn pull_through(self: &Arc<Self>, list: Option<&Arc<Worklist>>) {
        let upstream = &mut self.inner.lock().upstream;
        let previous = std::mem::replace(upstream, list.map(Link::new));
        previous.into_iter().for_each(|mut link| link.raise(self, Urgency::Whenever));
        upstream.iter_mut().for_each(|link| link.raise(self, Urgency::Now));
    }

    /// As follower: what to tell `leader`, for the task that reads `list`.
    pub fn position_for(&self, leader: BrokerId, list: &Arc<Worklist>) -> Option<Position> {
        let inner = &mut *self.inner.lock();
        inner.upstream.iter_mut().filter(|link| link.is_to(list)).for_each(Link::lower);
        inner.replica.position_under(leader, inner.recently_consumed)
    }
}

impl SyncListener for Partition {
    fn on_synced(self: Arc<Self>, end: Offset) {
        self.update(|replica| replica.handle_journaled(end));
    }
}
