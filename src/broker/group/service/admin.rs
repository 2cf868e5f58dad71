//! Describing, listing and deleting groups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Groups, Outcome, Reply, code, for_each_group, narrow};
use crate::broker::group::Caller;
use crate::broker::group::shard::{Action, Request};
use crate::wire::kafka::acl::{Kind, Operation};

impl Groups {
    pub async fn describe_groups(
        &self,
        caller: &Caller,
        version: i16,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let with_operations = request.include_authorized_operations;
        let describe = |id: GroupId| async move {
            let dead = || DescribedGroup::default().with_group_state("Dead".into());
            let mut group = match narrow!(Described, self.ask(caller, &id, Action::Describe).await)
            {
                Ok(group) => group,
                Err(ResponseError::GroupIdNotFound) if version < 6 => dead(),
                Err(error @ ResponseError::GroupIdNotFound) => dead()
                    .with_error_code(error.code())
                    .with_error_message(Some(format!("Group {} not found.", id.0).into())),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            if with_operations && group.error_code == 0 {
                group.authorized_operations = caller.rights.operations(Kind::Group, &id);
            }
            group.with_group_id(id)
        };
        DescribeGroupsResponse::default()
            .with_groups(for_each_group(request.groups, GroupId::clone, describe).await)
    }

    pub async fn describe_consumers(
        &self,
        caller: &Caller,
        _version: i16,
        request: ConsumerGroupDescribeRequest,
    ) -> ConsumerGroupDescribeResponse {
        let with_operations = request.include_authorized_operations;
        let describe = |id: GroupId| async move {
            let described = self.ask(caller, &id, Action::DescribeConsumers).await;
            let described = narrow!(DescribedConsumers, described).and_then(|group| {
                for member in &group.members {
                    let shares = [&member.assignment, &member.target_assignment];
                    for topic in shares.iter().flat_map(|share| &share.topic_partitions) {
                        caller.rights.check_topic(Operation::Describe, &topic.topic_name)?;
                    }
                }
                Ok(group)
            });
            let mut group = described.unwrap_or_else(|error| {
                let is_missing = error == ResponseError::GroupIdNotFound;
                consumer_group_describe_response::DescribedGroup::default()
                    .with_error_code(error.code())
                    .with_error_message(
                        is_missing.then(|| format!("Group {} not found.", id.0).into()),
                    )
            });
            if with_operations && group.error_code == 0 {
                group.authorized_operations = caller.rights.operations(Kind::Group, &id);
            }
            group.with_group_id(id)
        };
        ConsumerGroupDescribeResponse::default()
            .with_groups(for_each_group(request.group_ids, GroupId::clone, describe).await)
    }

    pub async fn list_groups(
        &self,
        caller: &Caller,
        _version: i16,
        request: ListGroupsRequest,
    ) -> ListGroupsResponse {
        let listed = self.terms.call_all(|| Request::List).await;
        let error_code = code(&listed);
        let listed = listed.into_iter().flatten().flat_map(|it| narrow!(Listed, Outcome::Ok(it)));
        let mut groups: Vec<_> = listed.flatten().collect();
        let (states, types) = (filter(&request.states_filter), filter(&request.types_filter));
        groups.retain(|group| states(&group.group_state) && types(&group.group_type));
        if caller.rights.check_cluster(Operation::Describe).is_err() {
            groups.retain(|group| {
                caller.rights.may(Operation::Describe, Kind::Group, &group.group_id)
            });
        }
        ListGroupsResponse::default().with_error_code(error_code).with_groups(groups)
    }

    pub async fn delete_groups(
        &self,
        caller: &Caller,
        _version: i16,
        request: DeleteGroupsRequest,
    ) -> DeleteGroupsResponse {
        let delete = |id: GroupId| async move {
            let outcome = self.ask(caller, &id, Action::Delete).await;
            DeletableGroupResult::default().with_group_id(id).with_error_code(code(&outcome))
        };
        DeleteGroupsResponse::default()
            .with_results(for_each_group(request.groups_names, GroupId::clone, delete).await)
    }
}

/// An empty filter passes everything.
fn filter(wanted: &[StrBytes]) -> impl Fn(&str) -> bool {
    let wanted: BTreeSet<_> = wanted.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| wanted.is_empty() || wanted.contains(&name.to_ascii_lowercase())
}
