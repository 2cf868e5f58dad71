//! SyncGroup: the leader hands in the assignment, and each member collects its part.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::member::Waiting;
use super::{Group, Identity, Phase};
use crate::broker::group::record::{self, Generation};
use crate::broker::group::reply::Reply;
use crate::broker::group::turn::Turn;
use crate::broker::machine::{Outcome, Ticket};

impl Group {
    /// Takes charge of the ticket unless it fails. The group may grow by `room` bytes.
    pub fn sync(
        &mut self,
        ticket: Ticket,
        request: SyncGroupRequest,
        room: usize,
        turn: &mut Turn,
    ) -> Outcome {
        let who = Identity { member_id: request.member_id, instance_id: request.group_instance_id };
        self.hear_from(&who, Generation(request.generation_id), turn.now())?;
        if request.protocol_type.is_some_and(|name| name != self.protocol_type)
            || request.protocol_name.is_some_and(|name| Some(name) != self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if matches!(self.phase, Phase::Preparing { .. }) {
            return Err(ResponseError::RebalanceInProgress);
        }
        let member = self.member(&who.member_id);
        member.refuse(ResponseError::RebalanceInProgress, turn);
        member.waiting = Some(Waiting::Sync(ticket));
        member.sync_due = None;

        if self.phase == Phase::Completing
            && self.is_led_by(&who.member_id)
            && let Err(error) = self.assign(&request.assignments, room, turn)
        {
            self.members.values_mut().for_each(|member| member.refuse(error, turn));
            self.rebalance(turn);
        }
        if self.is_stable() {
            for member in self.members.values_mut() {
                if let Some(Waiting::Sync(ticket)) = member.waiting.take() {
                    member.last_seen = turn.now();
                    let response = SyncGroupResponse::default()
                        .with_protocol_type(Some(self.protocol_type.clone()))
                        .with_protocol_name(self.protocol.clone())
                        .with_assignment(member.assignment.clone());
                    turn.reply(ticket, Ok(Reply::Synced(response)));
                }
            }
        }
        Ok(())
    }

    /// A member that the leader left out is assigned nothing.
    fn assign(
        &mut self,
        parts: &[SyncGroupRequestAssignment],
        room: usize,
        turn: &mut Turn,
    ) -> Outcome {
        let parts: BTreeMap<_, _> = (parts.iter())
            .filter(|part| self.members.contains_key(&part.member_id))
            .map(|part| (&part.member_id, &part.assignment[..]))
            .collect();
        let old_bytes: usize = self.members.values().map(|member| member.assignment.len()).sum();
        if parts.values().map(|part| part.len()).sum::<usize>() > old_bytes + room {
            return Err(ResponseError::MessageTooLarge);
        }
        let mut stored = self.record();
        stored.since = turn.now();
        for member in &mut stored.members {
            member.assignment =
                Bytes::copy_from_slice(parts.get(&member.id).copied().unwrap_or_default());
        }
        turn.write(&[record::group(&self.id, Some(&stored))])?;
        for member in stored.members {
            self.member(&member.id).assignment = member.assignment;
        }
        self.enter(Phase::Stable, stored.since);
        Ok(())
    }
}
