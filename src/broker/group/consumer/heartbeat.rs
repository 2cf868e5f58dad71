//! The one request with which a member joins, stays and leaves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::member::Partitions;
use super::{Assignor, Group, Member, State, by_topic};
use crate::broker::auth::Rights;
use crate::broker::group::record::Generation;
use crate::broker::group::turn::Turn;
use crate::broker::group::{Caller, limits};
use crate::broker::ids::{PartitionId, TopicId};
use crate::broker::machine::Outcome;
use crate::broker::pattern;
use crate::broker::refusal::{Refusal, refuse};
use crate::wire::kafka::acl::Operation;

const JOINING: Generation = Generation(0);
const LEAVING: Generation = Generation(-1);
pub(super) const LEAVING_FOR_NOW: Generation = Generation(-2);
const UNSETTLED_INTERVAL: Duration = Duration::from_millis(500);

/// What is `None` has not changed.
#[derive(Debug)]
pub struct Heartbeat {
    member_id: String,
    epoch: Generation,
    instance_id: Option<String>,
    rack: Option<String>,
    client: (String, String),
    rebalance_timeout: Option<Duration>,
    topics: Option<BTreeSet<String>>,
    pattern: Option<String>,
    assignor: Option<Assignor>,
    owned: Option<Partitions>,
    rights: Rights,
}

impl Heartbeat {
    pub fn check(
        caller: &Caller,
        version: i16,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<Self, Refusal> {
        let epoch = Generation(request.member_epoch);
        let (topics, pattern) = (request.subscribed_topic_names, request.subscribed_topic_regex);
        let names =
            [Some(&request.group_id.0), request.instance_id.as_ref(), request.rack_id.as_ref()];
        let own_id = (version >= 1 || epoch != JOINING).then_some(&request.member_id);
        let is_unfit = |name: &str| name.trim().is_empty() || name.len() > limits::NAME_BYTES;
        if names.into_iter().chain([own_id]).flatten().any(|name| is_unfit(name))
            || request.member_id.len() > limits::NAME_BYTES
        {
            refuse!(InvalidRequest, "IDs and racks have 1 to {} bytes", limits::NAME_BYTES);
        }
        if epoch.0 < LEAVING_FOR_NOW.0
            || (epoch == LEAVING_FOR_NOW && request.instance_id.is_none())
        {
            refuse!(InvalidRequest, "{} is not an epoch that this member can have", epoch.0);
        }
        let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
        let subscribes = topics.is_some() || pattern.is_some();
        if epoch == JOINING && !(owns_nothing && subscribes && request.rebalance_timeout_ms >= 0) {
            refuse!(
                InvalidRequest,
                "joining takes a rebalance timeout, a subscription and no partitions"
            );
        }
        let assignor = request.server_assignor.map(|name| {
            let known = Assignor::ALL.into_iter().find(|known| name == *known.name());
            known.ok_or(Refusal::new(UnsupportedAssignor, "the assignors are uniform and range"))
        });
        for topic in topics.iter().flatten() {
            caller.rights.check_topic(Operation::Describe, topic)?;
        }
        if topics.iter().flatten().map(|name| name.len()).sum::<usize>()
            > limits::MEMBER_METADATA_BYTES
        {
            refuse!(
                MessageTooLarge,
                "a subscription may have {} bytes",
                limits::MEMBER_METADATA_BYTES
            );
        }
        pattern.as_deref().map(pattern::compile).transpose()?;
        let owned = request.topic_partitions.map(|topics| {
            let ids = topics.into_iter().flat_map(|it| {
                let topic = TopicId(it.topic_id);
                it.partitions.into_iter().map(move |index| PartitionId { topic, index })
            });
            ids.collect()
        });
        let (client_id, client_host) = caller.labels();
        Ok(Self {
            member_id: request.member_id.to_string(),
            epoch,
            instance_id: request.instance_id.map(|id| id.to_string()),
            rack: request.rack_id.map(|rack| rack.to_string()),
            client: (client_id.to_owned(), client_host),
            rebalance_timeout: request
                .rebalance_timeout_ms
                .try_into()
                .ok()
                .map(Duration::from_millis),
            topics: topics.map(|names| names.iter().map(|name| name.to_string()).collect()),
            pattern: pattern.map(|pattern| pattern.to_string()),
            assignor: assignor.transpose()?,
            owned,
            rights: caller.rights.clone(),
        })
    }

    pub fn is_joining(&self) -> bool {
        self.epoch == JOINING
    }

    /// A client says everything again after it may have missed a response.
    fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some() && self.owned.is_some()
    }

    fn updated(&self, member: &Member) -> Member {
        let mut member = member.clone();
        (member.client_id, member.client_host) = self.client.clone();
        member.rack = self.rack.clone().or(member.rack);
        member.rebalance_timeout = self.rebalance_timeout.unwrap_or(member.rebalance_timeout);
        let subscription = &mut member.subscription;
        subscription.assignor = self.assignor.or(subscription.assignor);
        self.topics.iter().for_each(|topics| subscription.topics.clone_from(topics));
        if let Some(pattern) = &self.pattern {
            subscription.pattern = (!pattern.is_empty()).then(|| pattern.clone());
        }
        member
    }
}

impl State {
    fn holder_of(&self, instance_id: Option<&String>) -> Option<(&String, &Arc<Member>)> {
        instance_id?;
        self.members.iter().find(|(_, member)| member.instance_id.as_ref() == instance_id)
    }

    /// Checks who is asking, and lets a newcomer in.
    fn identify(&mut self, beat: &Heartbeat) -> Outcome<Member> {
        let holder = self.holder_of(beat.instance_id.as_ref());
        match holder.map(|(id, member)| (id.clone(), member.clone())) {
            Some((id, member)) if beat.is_joining() && member.is_away => {
                self.members.remove(&id);
                return Ok(Member { is_away: false, ..Arc::unwrap_or_clone(member) });
            }
            Some((id, _)) if id == beat.member_id => {}
            Some(_) if beat.is_joining() => return Err(UnreleasedInstanceId),
            Some(_) => return Err(FencedInstanceId),
            None if beat.instance_id.is_some() && !beat.is_joining() => {
                return Err(UnknownMemberId);
            }
            None => {}
        }
        let Some(member) = self.members.get(&beat.member_id) else {
            return match beat.is_joining() {
                false => Err(UnknownMemberId),
                true if self.members.len() >= limits::GROUP_MEMBERS => Err(GroupMaxSizeReached),
                true => Ok(Member { instance_id: beat.instance_id.clone(), ..Member::default() }),
            };
        };
        let missed_response = beat.epoch == member.previous_epoch
            && beat
                .owned
                .as_ref()
                .is_some_and(|it| it.iter().all(|id| member.assigned.contains_key(id)));
        match beat.epoch.0 <= 0
            || (!member.is_away && (beat.epoch == member.epoch || missed_response))
        {
            true => Ok(Member { is_away: false, ..Member::clone(member) }),
            false => Err(FencedMemberEpoch),
        }
    }
}

impl Group {
    /// It may add `room` bytes.
    pub fn heartbeat(
        &mut self,
        mut beat: Heartbeat,
        room: usize,
        turn: &mut Turn,
    ) -> Outcome<ConsumerGroupHeartbeatResponse> {
        if beat.member_id.is_empty() {
            beat.member_id = turn.new_member_id("consumer").to_string();
        }
        let (id, mut next) = (&beat.member_id, self.state.clone());
        let before = next.identify(&beat)?;
        let interval = turn.world.cluster.settings().consumer_heartbeat_interval;
        let mut response = ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(id.clone().into()))
            .with_member_epoch(beat.epoch.0);
        if beat.epoch == LEAVING {
            next.members.remove(id);
            next.rebalance(turn.now());
            return self.store(next, turn).map(|()| response);
        }
        if beat.epoch == LEAVING_FOR_NOW {
            next.put(id, Member { is_away: true, revoking: Default::default(), ..before });
            return self.store(next, turn).map(|()| response);
        }

        let mut member = beat.updated(&before);
        let is_new = before.epoch == JOINING;
        if member.bytes().saturating_sub(if is_new { 0 } else { before.bytes() }) > room {
            return Err(GroupMaxSizeReached);
        }
        let resubscribed = is_new || member.subscription != before.subscription;
        next.put(id, member.clone());
        let position = Some(turn.world.cluster.position());
        let looks = resubscribed || self.sessions.get(id).is_none_or(|it| it.looked_at != position);
        let found_news = looks && next.look_up(&member, &beat.rights, turn.world.cluster);
        if resubscribed || found_news {
            next.rebalance(turn.now());
            member = Member::clone(&next.members[id]);
        }
        if !member.is_settled(next.epoch.number) {
            let others = next.members.iter().filter(|(other, _)| *other != id);
            let taken =
                others.flat_map(|(_, other)| other.held()).filter(|id| member.target.contains(id));
            let taken = taken.copied().collect();
            member.reconcile(next.epoch.number, beat.owned.as_ref(), &taken);
            next.put(id, member.clone());
        }
        self.store(next, turn)?;
        // Each revocation gets the whole rebalance timeout.
        if member.revoking != before.revoking {
            self.sessions.remove(id);
        }
        self.hear_from(id, position, turn);

        let assigned = || member.assigned.keys();
        let misunderstands = beat.owned.as_ref().is_some_and(|owned| !assigned().eq(owned));
        if beat.is_full() || misunderstands || !assigned().eq(before.assigned.keys()) {
            let topics = by_topic(assigned()).map(|(topic, indexes)| {
                TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
            });
            response.assignment =
                Some(Assignment::default().with_topic_partitions(topics.collect()));
        }
        // One that waits for partitions, or that others wait for, comes back soon.
        let is_settled = member.is_settled(self.state.epoch.number);
        let interval = if is_settled { interval } else { interval.min(UNSETTLED_INTERVAL) };
        Ok(response
            .with_member_epoch(member.epoch.0)
            .with_heartbeat_interval_ms(interval.as_millis() as i32))
    }
}
