//! One group under the classic protocol, in which a member computes the assignment.
//!
//! ```text
//! Empty --join--> Preparing --all joined, or time is up--> Completing --leader's sync--> Stable
//!   ^-- nobody left --'  ^------------- a member joins, changes or goes ------'------------'
//! ```
//!
//! Only `Stable` and `Empty` are recorded. A failover in between returns to the last of those, and
//! the members, whose generation or ID is then refused, join again.

mod join;
mod member;
mod rebalance;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;

pub use self::join::Join;
use self::member::{Member, Protocols};
use super::kind::Interest;
use super::record::{self, Generation, GroupRecord};
use crate::broker::ids::Timestamp;
use crate::broker::machine::Outcome;

/// Who a request claims to be from.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub member_id: StrBytes,
    pub instance_id: Option<StrBytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Empty,
    Preparing { deadline: Timestamp, initial: Option<InitialDelay> },
    Completing,
    Stable,
}

/// A group that was empty sits out a delay, and another for as long as members keep arriving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct InitialDelay {
    remaining: Duration,
    newcomers: bool,
}

pub struct Group {
    id: StrBytes,
    phase: Phase,
    /// When the phase began.
    since: Timestamp,
    generation: Generation,
    /// Empty if the group has only ever stored offsets.
    protocol_type: StrBytes,
    protocol: Option<StrBytes>,
    leader: Option<StrBytes>,
    /// They always have a protocol in common.
    members: BTreeMap<StrBytes, Member>,
    /// The member ID of each static member's instance ID.
    instances: BTreeMap<StrBytes, StrBytes>,
    /// Member IDs that were handed out, with the time by which they must join.
    invited: BTreeMap<StrBytes, Timestamp>,
}

impl Group {
    pub fn new(id: StrBytes, now: Timestamp) -> Self {
        Self {
            id,
            phase: Phase::Empty,
            since: now,
            generation: Generation::default(),
            protocol_type: StrBytes::new(),
            protocol: None,
            leader: None,
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            invited: BTreeMap::new(),
        }
    }

    /// Every member gets a full session to find the new coordinator.
    pub fn restore(id: StrBytes, stored: &GroupRecord, now: Timestamp) -> Self {
        let mut group = Self {
            phase: if stored.members.is_empty() { Phase::Empty } else { Phase::Stable },
            generation: stored.generation,
            protocol_type: stored.protocol_type.clone(),
            protocol: stored.protocol.clone(),
            leader: stored.leader.clone(),
            ..Self::new(id, stored.since)
        };
        for member in stored.members.iter().cloned() {
            let protocol = (stored.protocol.clone().unwrap_or_default(), member.subscription);
            let restored = Member::new(member.profile, Protocols(vec![protocol]), now);
            group.insert(member.id, Member { assignment: member.assignment, ..restored });
        }
        group
    }

    fn record(&self) -> GroupRecord {
        let protocol = self.protocol.as_ref();
        GroupRecord {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: protocol.cloned(),
            leader: self.leader.clone(),
            since: self.since,
            members: self.members.iter().map(|(id, member)| member.record(id, protocol)).collect(),
        }
    }

    fn insert(&mut self, id: StrBytes, member: Member) {
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        self.members.insert(id, member);
    }

    fn enter(&mut self, phase: Phase, now: Timestamp) {
        self.phase = phase;
        self.since = now;
    }

    fn check_identity(&self, who: &Identity) -> Outcome {
        match who.instance_id.as_ref().map(|instance_id| self.instances.get(instance_id)) {
            Some(Some(id)) if *id != who.member_id => Err(ResponseError::FencedInstanceId),
            Some(None) => Err(ResponseError::UnknownMemberId),
            _ if self.members.contains_key(&who.member_id) => Ok(()),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    /// Checks that a request is from a member of this generation, and renews its session.
    fn hear_from(&mut self, who: &Identity, generation: Generation, now: Timestamp) -> Outcome {
        self.check_identity(who)?;
        if generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        self.member(&who.member_id).last_seen = now;
        Ok(())
    }

    fn member(&mut self, id: &StrBytes) -> &mut Member {
        self.members.get_mut(id).expect("the member ID was checked")
    }

    /// Never brings [`Group::deadline`] forward.
    pub fn heartbeat(&mut self, who: &Identity, generation: Generation, now: Timestamp) -> Outcome {
        self.hear_from(who, generation, now)?;
        match self.phase {
            Phase::Preparing { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Members may commit until the next generation starts, and others while there are no members.
    /// Never brings [`Group::deadline`] forward.
    pub fn allow_commit(
        &mut self,
        who: &Identity,
        generation: Generation,
        now: Timestamp,
    ) -> Outcome {
        if generation.0 < 0 && self.is_empty() {
            return Ok(());
        }
        self.hear_from(who, generation, now)?;
        match self.phase {
            Phase::Completing => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// A producer need not say which consumer it works for.
    pub fn allow_transactional_commit(&self, who: &Identity, generation: Generation) -> Outcome {
        if generation.0 < 0 && who.member_id.is_empty() && who.instance_id.is_none() {
            return Ok(());
        }
        self.check_identity(who)?;
        (generation == self.generation).then_some(()).ok_or(ResponseError::IllegalGeneration)
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn expects_members(&self) -> bool {
        !self.invited.is_empty()
    }

    /// Roughly the size of its members.
    pub fn bytes(&self) -> usize {
        let invited = self.invited.keys().map(|id| size_of::<(StrBytes, Timestamp)>() + id.len());
        self.members.values().map(Member::bytes).chain(invited).sum()
    }

    pub fn interest(&self) -> Interest {
        if self.is_empty() {
            return Interest::Nothing((!self.protocol_type.is_empty()).then_some(self.since));
        }
        if self.protocol_type != *"consumer" {
            return Interest::NotConsumers;
        }
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            match record::subscribed_topics(&member.subscription(self.protocol.as_ref())) {
                Ok(subscribed) => topics.extend(subscribed),
                Err(_) => return Interest::Unknown,
            }
        }
        Interest::Topics(topics)
    }

    pub fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    fn state(&self) -> StrBytes {
        StrBytes::from_static_str(match self.phase {
            Phase::Empty => "Empty",
            Phase::Preparing { .. } => "PreparingRebalance",
            Phase::Completing => "CompletingRebalance",
            Phase::Stable => "Stable",
        })
    }

    pub fn listing(&self) -> ListedGroup {
        ListedGroup::default()
            .with_group_id(self.id.clone().into())
            .with_protocol_type(self.protocol_type.clone())
            .with_group_state(self.state())
            .with_group_type("classic".into())
    }

    /// Shows the protocol and the subscriptions only while they are settled.
    pub fn description(&self) -> DescribedGroup {
        let protocol = self.protocol.as_ref().filter(|_| self.is_stable());
        let describe = |(id, member): (&StrBytes, &Member)| {
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.profile.instance_id.clone())
                .with_client_id(member.profile.client_id.clone())
                .with_client_host(member.profile.client_host.clone())
                .with_member_metadata(member.subscription(protocol))
                .with_member_assignment(member.assignment.clone())
        };
        DescribedGroup::default()
            .with_group_state(self.state())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(protocol.cloned().unwrap_or_default())
            .with_members(self.members.iter().map(describe).collect())
    }
}
