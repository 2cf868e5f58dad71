//! JoinGroup.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::member::{Member, Protocols, Waiting, elect};
use super::{Group, Identity, Phase};
use crate::broker::group::record::{self, Profile};
use crate::broker::group::reply::Reply;
use crate::broker::group::turn::Turn;
use crate::broker::group::{Caller, GroupSettings, detached, limits};
use crate::broker::machine::{Outcome, Ticket};

/// A client that times out in its first join retries as another member. The first then goes.
const FIRST_JOIN_PATIENCE: Duration = Duration::from_mins(5);

/// A request that is within the limits.
#[derive(Debug)]
pub struct Join {
    member_id: StrBytes,
    profile: Profile,
    protocol_type: StrBytes,
    protocols: Protocols,
    /// Whether the client understands MEMBER_ID_REQUIRED.
    takes_invitation: bool,
    can_skip_assignment: bool,
}

impl Join {
    pub fn check(
        caller: &Caller,
        version: i16,
        request: &JoinGroupRequest,
        settings: &GroupSettings,
    ) -> Outcome<Self> {
        let timeout = |millis: i32| millis.try_into().ok().map(Duration::from_millis);
        let allowed = settings.min_session_timeout..=settings.max_session_timeout;
        let session_timeout = timeout(request.session_timeout_ms)
            .filter(|asked| allowed.contains(asked))
            .ok_or(ResponseError::InvalidSessionTimeout)?;
        if request.protocol_type.is_empty() || request.protocols.is_empty() {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let protocols = request.protocols.iter();
        let mut names = (protocols.clone().map(|protocol| &protocol.name))
            .chain(&request.group_instance_id)
            .chain([&request.protocol_type]);
        if protocols.len() > limits::MEMBER_PROTOCOLS
            || names.any(|name| name.len() > limits::NAME_BYTES)
        {
            return Err(ResponseError::InvalidRequest);
        }
        let metadata_bytes: usize = protocols.clone().map(|protocol| protocol.metadata.len()).sum();
        if metadata_bytes > limits::MEMBER_METADATA_BYTES {
            return Err(ResponseError::MessageTooLarge);
        }
        let (client_id, client_host) = caller.labels();
        Ok(Self {
            member_id: detached(&request.member_id),
            profile: Profile {
                instance_id: request.group_instance_id.as_deref().map(detached),
                client_id: detached(client_id),
                client_host: client_host.into(),
                rebalance_timeout: timeout(request.rebalance_timeout_ms).unwrap_or(session_timeout),
                session_timeout,
            },
            protocol_type: detached(&request.protocol_type),
            protocols: Protocols(
                protocols
                    .map(|it| (detached(&it.name), Bytes::copy_from_slice(&it.metadata)))
                    .collect(),
            ),
            takes_invitation: version >= 4,
            can_skip_assignment: version >= 9,
        })
    }

    pub fn is_first(&self) -> bool {
        self.member_id.is_empty()
    }
}

impl Group {
    /// Takes charge of the ticket unless it fails. The group may grow by `room` bytes.
    pub fn join(&mut self, ticket: Ticket, join: Join, room: usize, turn: &mut Turn) -> Outcome {
        let spoken_by_all =
            |name| self.members.values().all(|m| m.protocols.metadata(name).is_some());
        let same_type = self.is_empty() || self.protocol_type == join.protocol_type;
        if !same_type || !join.protocols.names().any(spoken_by_all) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }

        let who =
            Identity { member_id: join.member_id, instance_id: join.profile.instance_id.clone() };
        let is_invited = who.instance_id.is_none() && self.invited.contains_key(&who.member_id);
        let is_first = who.member_id.is_empty();
        let known_id = if is_first {
            who.instance_id.as_ref().and_then(|id| self.instances.get(id)).cloned()
        } else if is_invited {
            None
        } else {
            self.check_identity(&who)?;
            Some(who.member_id.clone())
        };

        let mut member = Member::new(join.profile, join.protocols, turn.now());
        let known = known_id.as_ref().map(|id| &self.members[id]);
        if let Some(known) = known {
            member.profile.instance_id = known.profile.instance_id.clone();
            member.assignment = known.assignment.clone();
            member.abandoned_at = known.abandoned_at;
        }
        let is_full = self.members.len() + self.invited.len() >= limits::GROUP_MEMBERS;
        let growth = member.bytes().saturating_sub(known.map_or(0, Member::bytes));
        if growth > room || (is_full && is_first && known.is_none()) {
            return Err(ResponseError::GroupMaxSizeReached);
        }

        if !is_first {
            if is_invited {
                self.invited.remove(&who.member_id);
                self.admit(ticket, who.member_id, member, join.protocol_type, turn);
            } else {
                self.rejoin(ticket, who.member_id, member, turn);
            }
            return Ok(());
        }
        let id = turn.new_member_id(who.instance_id.as_ref().unwrap_or(&member.profile.client_id));
        if let Some(old_id) = known_id {
            return self.replace(ticket, &old_id, id, member, join.can_skip_assignment, turn);
        }
        if join.takes_invitation && who.instance_id.is_none() {
            self.invited.insert(id.clone(), turn.now() + member.profile.session_timeout);
            let invitation = JoinGroupResponse::default()
                .with_error_code(ResponseError::MemberIdRequired.code())
                .with_protocol_name(None)
                .with_member_id(id);
            turn.reply(ticket, Ok(Reply::Joined(invitation)));
        } else {
            self.admit(ticket, id, member, join.protocol_type, turn);
        }
        Ok(())
    }

    fn admit(
        &mut self,
        ticket: Ticket,
        id: StrBytes,
        mut member: Member,
        protocol_type: StrBytes,
        turn: &mut Turn,
    ) {
        if let Phase::Preparing { initial: Some(delay), .. } = &mut self.phase {
            delay.newcomers = true;
        }
        self.protocol_type = protocol_type;
        self.leader.get_or_insert_with(|| id.clone());
        member.abandoned_at = Some(turn.now() + FIRST_JOIN_PATIENCE);
        self.await_generation(ticket, id, member, turn);
    }

    fn rejoin(&mut self, ticket: Ticket, id: StrBytes, member: Member, turn: &mut Turn) {
        // A member that lost our reply gets it again. A settled group's leader, though, rejoins
        // to have the assignment redone, as when a topic has grown.
        let repeats = self.members[&id].protocols == member.protocols
            && match self.phase {
                Phase::Completing => true,
                Phase::Stable => !self.is_led_by(&id),
                Phase::Empty | Phase::Preparing { .. } => false,
            };
        if repeats {
            self.member(&id).last_seen = turn.now();
            turn.reply(ticket, Ok(Reply::Joined(self.welcome(&id))));
        } else {
            self.member(&id).refuse(ResponseError::RebalanceInProgress, turn);
            self.await_generation(ticket, id, member, turn);
        }
    }

    /// A static member has restarted. In a settled group it takes over its assignment.
    fn replace(
        &mut self,
        ticket: Ticket,
        old_id: &StrBytes,
        id: StrBytes,
        member: Member,
        can_skip_assignment: bool,
        turn: &mut Turn,
    ) -> Outcome {
        let was_leader = self.is_led_by(old_id);
        let voters = (self.members.iter())
            .map(|(id, other)| if id == old_id { &member.protocols } else { &other.protocols });
        let is_seamless = self.is_stable() && elect(voters) == self.protocol.as_ref();
        let leader = if was_leader { Some(id.clone()) } else { self.leader.clone() };
        if is_seamless {
            let mut stored = self.record();
            stored.members.retain(|other| other.id != *old_id);
            stored.members.push(member.record(&id, self.protocol.as_ref()));
            stored.leader = leader.clone();
            turn.write(&[record::group(&self.id, Some(&stored))])?;
        }
        self.remove(old_id, ResponseError::FencedInstanceId, turn);
        self.leader = leader;
        if !is_seamless {
            self.await_generation(ticket, id, member, turn);
            return Ok(());
        }
        self.insert(id.clone(), member);
        let mut welcome = self.welcome(&id);
        if was_leader && can_skip_assignment {
            welcome.skip_assignment = true;
        } else if was_leader {
            // An older client would compute an assignment that nobody is going to fetch.
            welcome.leader = old_id.clone();
            welcome.members.clear();
        }
        turn.reply(ticket, Ok(Reply::Joined(welcome)));
        Ok(())
    }

    fn await_generation(&mut self, ticket: Ticket, id: StrBytes, member: Member, turn: &mut Turn) {
        self.insert(id, Member { waiting: Some(Waiting::Join(ticket)), ..member });
        self.rebalance(turn);
    }

    pub(super) fn is_led_by(&self, id: &StrBytes) -> bool {
        self.leader.as_ref() == Some(id)
    }

    /// Tells a member of the current generation, and the leader of everyone in it.
    pub(super) fn welcome(&self, id: &StrBytes) -> JoinGroupResponse {
        let introduce = |(id, member): (&StrBytes, &Member)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.profile.instance_id.clone())
                .with_metadata(member.subscription(self.protocol.as_ref()))
        };
        let members = self.is_led_by(id).then(|| self.members.iter().map(introduce).collect());
        JoinGroupResponse::default()
            .with_generation_id(self.generation.0)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
            .with_leader(self.leader.clone().unwrap_or_default())
            .with_member_id(id.clone())
            .with_members(members.unwrap_or_default())
    }
}
