//! One group under the consumer protocol (KIP-848), in which the broker assigns.
//!
//! Each change of members, subscriptions or topics starts an epoch with new targets. Members then
//! move to theirs one by one, in their heartbeats. Every step is recorded, so a failover disturbs
//! nothing.

mod assignors;
mod describe;
mod heartbeat;
mod member;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use kafka_protocol::ResponseError::*;
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

use self::assignors::{Assignor, Demand};
pub use self::heartbeat::Heartbeat;
pub use self::member::Member;
use super::Cluster;
use super::kind::Interest;
use super::record::{self, Generation};
use super::store::StoredGroup;
use super::turn::Turn;
use crate::broker::auth::Rights;
use crate::broker::ids::{MetadataPosition, PartitionId, Timestamp, TopicId};
use crate::broker::machine::Outcome;
use crate::broker::pattern;
use crate::wire::kafka::acl::{Kind, Operation};

const RETRY: Duration = Duration::from_secs(1);

/// What the targets were worked out from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    number: Generation,
    since: Timestamp,
    /// The subscribed topics that exist, with their numbers of partitions.
    topics: BTreeMap<String, (TopicId, i32)>,
    /// The topics that each pattern matches.
    matches: BTreeMap<String, BTreeSet<String>>,
}

/// Cheap to clone: a change is made to a copy, which takes over once it is written.
#[derive(Clone)]
struct State {
    epoch: Arc<Epoch>,
    members: OrdMap<String, Arc<Member>>,
}

struct Session {
    expires: Timestamp,
    revoke_by: Option<Timestamp>,
    /// Of the metadata in which the member's topics were last looked up.
    looked_at: Option<MetadataPosition>,
}

impl Session {
    fn deadline(&self) -> Timestamp {
        self.revoke_by.map_or(self.expires, |due| due.min(self.expires))
    }
}

pub struct Group {
    id: StrBytes,
    state: State,
    sessions: BTreeMap<String, Session>,
    bytes: usize,
    /// Timeouts wait for this: after loading, and after the log has refused one.
    wake_at: Option<Timestamp>,
}

impl Epoch {
    fn names_of<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a String> {
        let matched = member.subscription.pattern.as_ref().and_then(|it| self.matches.get(it));
        member.subscription.topics.iter().chain(matched.into_iter().flatten())
    }
}

impl State {
    fn put(&mut self, id: &str, member: Member) {
        if self.members.get(id).is_none_or(|old| **old != member) {
            self.members.insert(id.to_owned(), member.into());
        }
    }

    /// Brings a member's topics up to date, and tells whether anything changed.
    fn look_up(&mut self, member: &Member, rights: &Rights, cluster: &dyn Cluster) -> bool {
        let mut epoch = Epoch::clone(&self.epoch);
        if let Some(text) = &member.subscription.pattern
            && let Ok(pattern) = pattern::compile(text)
        {
            let names = cluster.topic_names().into_iter().filter(|name| pattern.is_match(name));
            let visible = names.filter(|name| rights.may(Operation::Describe, Kind::Topic, name));
            epoch.matches.insert(text.clone(), visible.map(|name| name.to_string()).collect());
        }
        let names: Vec<_> =
            self.epoch.names_of(member).chain(epoch.names_of(member)).cloned().collect();
        for name in names {
            match cluster.topic_by_name(&name) {
                Some((id, partitions)) => epoch.topics.insert(name, (TopicId(id), partitions)),
                None => epoch.topics.remove(&name),
            };
        }
        let changed = epoch != *self.epoch;
        if changed {
            self.epoch = epoch.into();
        }
        changed
    }

    /// The one that most members ask for.
    fn assignor(&self) -> Assignor {
        let votes =
            |it| self.members.values().filter(|m| m.subscription.assignor == Some(it)).count();
        if votes(Assignor::Range) > votes(Assignor::Uniform) {
            Assignor::Range
        } else {
            Assignor::Uniform
        }
    }

    fn rebalance(&mut self, now: Timestamp) {
        let before = self.clone();
        let mut members: Vec<_> = before.members.iter().collect();
        members.sort_by_key(|&(id, member)| member.instance_id.as_ref().unwrap_or(id));
        let mut subscribers = BTreeMap::<_, BTreeSet<_>>::new();
        for (at, (_, member)) in members.iter().enumerate() {
            before
                .epoch
                .names_of(member)
                .for_each(|name| _ = subscribers.entry(name).or_default().insert(at));
        }
        let epoch = Arc::make_mut(&mut self.epoch);
        (epoch.number, epoch.since) = (Generation(epoch.number.0.checked_add(1).unwrap_or(1)), now);
        epoch.topics.retain(|name, _| subscribers.contains_key(name));
        let patterns: BTreeSet<_> =
            members.iter().flat_map(|(_, it)| &it.subscription.pattern).collect();
        epoch.matches.retain(|pattern, _| patterns.contains(pattern));
        let demands = epoch.topics.iter().map(|(name, &(topic, partitions))| Demand {
            topic,
            partitions,
            subscribers: subscribers[name].iter().copied().collect(),
        });
        let targets: Vec<_> = members.iter().map(|(_, member)| &member.target).collect();
        let targets = before.assignor().assign(demands.collect(), &targets);
        for ((id, member), target) in members.into_iter().zip(targets) {
            if member.target != target {
                self.put(id, Member { target, ..Member::clone(member) });
            }
        }
    }
}

impl Group {
    pub fn new(id: StrBytes, now: Timestamp) -> Self {
        let (topics, matches) = Default::default();
        let epoch = Epoch { number: Generation(1), since: now, topics, matches };
        let state = State { epoch: epoch.into(), members: OrdMap::new() };
        Self { id, state, sessions: BTreeMap::new(), bytes: 0, wake_at: None }
    }

    pub fn restore(id: StrBytes, epoch: &Epoch, stored: &StoredGroup, now: Timestamp) -> Self {
        let members =
            stored.consumers.iter().map(|(id, member)| (id.clone(), Arc::new(member.clone())));
        Self {
            state: State { epoch: epoch.clone().into(), members: members.collect() },
            bytes: stored.consumers.values().map(Member::bytes).sum(),
            wake_at: Some(now),
            ..Self::new(id, now)
        }
    }

    /// Writes what differs. After an error nothing has changed.
    fn store(&mut self, next: State, turn: &mut Turn) -> Outcome {
        let (mut records, mut gone, mut bytes) = (Vec::new(), Vec::new(), self.bytes);
        if !Arc::ptr_eq(&next.epoch, &self.state.epoch) {
            records.push(record::consumers(&self.id, Some(&next.epoch)));
        }
        for change in self.state.members.diff(&next.members) {
            let (id, old, new) = match change {
                DiffItem::Add(id, new) => (id, None, Some(&**new)),
                DiffItem::Update { old: (id, old), new: (_, new) } => {
                    (id, Some(&**old), Some(&**new))
                }
                DiffItem::Remove(id, old) => (id, Some(&**old), None),
            };
            bytes = bytes + new.map_or(0, Member::bytes) - old.map_or(0, Member::bytes);
            records.push(record::consumer(&self.id, id, new));
            gone.extend(new.is_none().then(|| id.clone()));
        }
        turn.write(&records)?;
        gone.iter().for_each(|id| _ = self.sessions.remove(id));
        (self.state, self.bytes) = (next, bytes);
        Ok(())
    }

    fn hear_from(&mut self, id: &str, looked_at: Option<MetadataPosition>, turn: &Turn) {
        let (member, now) = (&self.state.members[id], turn.now());
        let expires = now + turn.world.cluster.settings().consumer_session_timeout;
        let running = self.sessions.get(id).and_then(|session| session.revoke_by);
        let revoke_by = (!member.revoking.is_empty())
            .then(|| running.unwrap_or(now + member.rebalance_timeout));
        self.sessions.insert(id.to_owned(), Session { expires, revoke_by, looked_at });
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.wake_at.or_else(|| self.sessions.values().map(Session::deadline).min())
    }

    pub fn handle_timeout(&mut self, turn: &mut Turn) {
        let mut next = self.state.clone();
        self.wake_at = None;
        for (id, member) in &self.state.members.clone() {
            match self.sessions.get(id) {
                // Every member gets a full session to find the new coordinator.
                None => self.hear_from(id, None, turn),
                Some(session) if session.expires <= turn.now() => _ = next.members.remove(id),
                Some(session) if session.deadline() > turn.now() => {}
                Some(_) if member.is_away => self.hear_from(id, None, turn),
                Some(_) => _ = next.members.remove(id),
            }
        }
        if next.members.len() < self.state.members.len() {
            tracing::info!(group = ?self.id.as_str(), "removing members that timed out");
            next.rebalance(turn.now());
            self.wake_at = self.store(next, turn).is_err().then(|| turn.now() + RETRY);
        }
    }

    /// Checks a member's epoch, for reading or committing the offsets of these partitions.
    pub fn check_member(
        &self,
        id: &str,
        epoch: Generation,
        partitions: Option<Vec<PartitionId>>,
    ) -> Outcome {
        let member = self.state.members.get(id).ok_or(UnknownMemberId)?;
        let still_holds = |ids: Vec<_>| ids.into_iter().all(|id| member.has_held_since(id, epoch));
        let is_sound = epoch == member.epoch
            || (epoch.0 < member.epoch.0 && partitions.is_some_and(still_holds));
        (is_sound && !member.is_away).then_some(()).ok_or(StaleMemberEpoch)
    }

    pub fn is_empty(&self) -> bool {
        self.state.members.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn interest(&self) -> Interest {
        let State { epoch, members } = &self.state;
        let names = members.values().flat_map(|member| epoch.names_of(member));
        match self.is_empty() {
            true => Interest::Nothing(Some(epoch.since)),
            false => Interest::Topics(names.map(|name| name.clone().into()).collect()),
        }
    }
}

fn by_topic<'a>(
    ids: impl Iterator<Item = &'a PartitionId>,
) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    ids.for_each(|id| topics.entry(id.topic).or_default().push(id.index));
    topics.into_iter()
}
