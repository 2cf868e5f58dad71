//! Joining, staying in and leaving a group, under either protocol.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;

use super::{Groups, Reply, code, narrow};
use crate::broker::group::Caller;
use crate::broker::group::classic::{Identity, Join};
use crate::broker::group::consumer::Heartbeat;
use crate::broker::group::record::Generation;
use crate::broker::group::shard::Action;
use crate::broker::refusal::{Outcome as _, Refusal};
use crate::wire::kafka::acl::{Kind, Operation};

impl Groups {
    pub async fn consumer_heartbeat(
        &self,
        caller: &Caller,
        version: i16,
        request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        let group = request.group_id.clone();
        let answer = async {
            caller.rights.check(Operation::Read, Kind::Group, &group)?;
            let action = Action::ConsumerHeartbeat(Heartbeat::check(caller, version, request)?);
            narrow!(Reconciled, self.ask(caller, &group, action).await).map_err(|error| match error
            {
                ResponseError::GroupIdNotFound => Refusal::new(
                    error,
                    "the group is gone, or has members with group.protocol=classic",
                ),
                _ => error.into(),
            })
        };
        let answer = answer.await;
        let refused = ConsumerGroupHeartbeatResponse::default()
            .with_error_code(answer.error_code())
            .with_error_message(answer.error_message());
        answer.unwrap_or(refused)
    }

    pub async fn join_group(
        &self,
        caller: &Caller,
        version: i16,
        request: JoinGroupRequest,
    ) -> JoinGroupResponse {
        let joined = match Join::check(caller, version, &request, &self.cluster.settings()) {
            Ok(join) => {
                narrow!(Joined, self.ask(caller, &request.group_id, Action::Join(join)).await)
            }
            Err(error) => Err(error),
        };
        let mut response = joined.unwrap_or_else(|error| {
            JoinGroupResponse::default()
                .with_error_code(error.code())
                .with_protocol_name(None)
                .with_member_id(request.member_id)
        });
        if version < 7 {
            response.protocol_name.get_or_insert_default();
        }
        response
    }

    pub async fn sync_group(
        &self,
        caller: &Caller,
        _version: i16,
        request: SyncGroupRequest,
    ) -> SyncGroupResponse {
        let group = request.group_id.clone();
        narrow!(Synced, self.ask(caller, &group, Action::Sync(request)).await).unwrap_or_else(
            |error| {
                // Clients do not expect to hear of loading here.
                let error = match error {
                    ResponseError::CoordinatorLoadInProgress => ResponseError::RebalanceInProgress,
                    other => other,
                };
                SyncGroupResponse::default().with_error_code(error.code())
            },
        )
    }

    pub async fn heartbeat(
        &self,
        caller: &Caller,
        _version: i16,
        request: HeartbeatRequest,
    ) -> HeartbeatResponse {
        let who = Identity { member_id: request.member_id, instance_id: request.group_instance_id };
        let action = Action::Heartbeat(who, Generation(request.generation_id));
        match self.ask(caller, &request.group_id, action).await {
            // Every session starts afresh once the groups are loaded.
            Ok(_) | Err(ResponseError::CoordinatorLoadInProgress) => HeartbeatResponse::default(),
            Err(error) => HeartbeatResponse::default().with_error_code(error.code()),
        }
    }

    pub async fn leave_group(
        &self,
        caller: &Caller,
        version: i16,
        request: LeaveGroupRequest,
    ) -> LeaveGroupResponse {
        let is_batch = version >= 3;
        let leavers: Vec<_> = if is_batch {
            (request.members.into_iter())
                .map(|it| Identity { member_id: it.member_id, instance_id: it.group_instance_id })
                .collect()
        } else {
            vec![Identity { member_id: request.member_id, instance_id: None }]
        };
        let report = |(who, outcome): (Identity, _)| {
            MemberResponse::default()
                .with_member_id(who.member_id)
                .with_group_instance_id(who.instance_id)
                .with_error_code(code(&outcome))
        };
        let response = LeaveGroupResponse::default();
        match narrow!(
            Each,
            self.ask(caller, &request.group_id, Action::Leave(leavers.clone())).await
        ) {
            Ok(each) if is_batch => {
                response.with_members(leavers.into_iter().zip(each).map(report).collect())
            }
            Ok(each) => response.with_error_code(code(&each[0])),
            Err(error) => response.with_error_code(error.code()),
        }
    }
}
