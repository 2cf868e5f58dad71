//! OffsetFetch and OffsetDelete.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetDeleteRequest, OffsetDeleteResponse, OffsetFetchRequest, OffsetFetchResponse,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Groups, Reply, code, for_each_group, narrow};
use crate::broker::group::record::{Committed, Generation, Partition};
use crate::broker::group::shard::{Action, Fetch};
use crate::broker::group::{Caller, Cluster};
use crate::broker::machine::Outcome;
use crate::wire::kafka::acl::{Kind, Operation};

/// The first version of OffsetCommit and OffsetFetch that names topics by ID.
pub(super) const TOPIC_IDS: i16 = 10;

pub(super) struct Topic {
    name: StrBytes,
    id: Uuid,
    partitions: i32,
}

/// A partition that exists, with its topic's ID.
pub(super) fn locate(topic: &Outcome<Topic>, index: i32) -> Outcome<(Partition, Uuid)> {
    let topic = topic.as_ref().map_err(|error| *error)?;
    if !(0..topic.partitions).contains(&index) {
        return Err(ResponseError::UnknownTopicOrPartition);
    }
    Ok((Partition { topic: topic.name.clone(), index }, topic.id))
}

impl Groups {
    pub(super) fn topic_named(
        &self,
        caller: &Caller,
        operation: Operation,
        name: &StrBytes,
    ) -> Outcome<Topic> {
        caller.rights.check_topic(operation, name)?;
        let (id, partitions) =
            self.cluster.topic_by_name(name).ok_or(ResponseError::UnknownTopicOrPartition)?;
        Ok(Topic { name: name.clone(), id, partitions })
    }

    pub(super) fn topic_with_id(
        &self,
        caller: &Caller,
        operation: Operation,
        id: Uuid,
    ) -> Outcome<Topic> {
        let name = self.cluster.topic_name(id).ok_or(ResponseError::UnknownTopicId)?;
        match self.topic_named(caller, operation, &name.into()) {
            Ok(topic) if topic.id == id => Ok(topic),
            Err(error @ ResponseError::TopicAuthorizationFailed) => Err(error),
            _ => Err(ResponseError::UnknownTopicId),
        }
    }

    pub async fn offset_fetch(
        &self,
        caller: &Caller,
        version: i16,
        request: OffsetFetchRequest,
    ) -> OffsetFetchResponse {
        let stable = request.require_stable;
        if version >= 8 {
            let fetch = |group| self.fetch_group(caller, version, stable, group);
            let groups = for_each_group(request.groups, |it| it.group_id.clone(), fetch).await;
            return OffsetFetchResponse::default().with_groups(groups);
        }
        let upgrade = |topic: OffsetFetchRequestTopic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        };
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(request.group_id)
            .with_topics(request.topics.map(|topics| topics.into_iter().map(upgrade).collect()));
        let group = self.fetch_group(caller, version, stable, group).await;
        let downgrade = |topic: OffsetFetchResponseTopics| {
            let partitions = topic.partitions.into_iter().map(|partition| {
                OffsetFetchResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_committed_offset(partition.committed_offset)
                    .with_committed_leader_epoch(partition.committed_leader_epoch)
                    .with_metadata(partition.metadata)
                    .with_error_code(partition.error_code)
            });
            OffsetFetchResponseTopic::default()
                .with_name(topic.name)
                .with_partitions(partitions.collect())
        };
        OffsetFetchResponse::default()
            .with_error_code(group.error_code)
            .with_topics(group.topics.into_iter().map(downgrade).collect())
    }

    async fn fetch_group(
        &self,
        caller: &Caller,
        version: i16,
        must_be_stable: bool,
        request: OffsetFetchRequestGroup,
    ) -> OffsetFetchResponseGroup {
        let mut wanted = BTreeSet::new();
        let asked = request.topics.map(|topics| {
            let resolve = |mut topic: OffsetFetchRequestTopics| {
                let name = match version {
                    TOPIC_IDS.. => self
                        .topic_with_id(caller, Operation::Describe, topic.topic_id)
                        .map(|topic| topic.name),
                    _ => caller
                        .rights
                        .check_topic(Operation::Describe, &topic.name)
                        .map(|()| topic.name.0.clone()),
                };
                if let Ok(name) = &name {
                    (topic.partition_indexes)
                        .retain(|&index| wanted.insert(Partition { topic: name.clone(), index }));
                }
                (name, topic)
            };
            topics.into_iter().map(resolve).collect::<Vec<_>>()
        });
        let member = request.member_id.filter(|id| !id.is_empty() || request.member_epoch >= 0);
        let action = Action::Fetch(Fetch {
            partitions: asked.is_some().then_some(wanted),
            member: member.map(|id| (id, Generation(request.member_epoch))),
            must_be_stable,
        });
        let found = narrow!(Offsets, self.ask(caller, &request.group_id, action).await);

        let report = |(name, topic): (Outcome<StrBytes>, OffsetFetchRequestTopics)| {
            let partitions = topic.partition_indexes.into_iter().map(|index| {
                let lookup = || {
                    let found = found.as_ref().map_err(|error| *error)?;
                    found.get(&Partition { topic: name.clone()?, index }).map(borrowed).transpose()
                };
                fetched(index, lookup())
            });
            OffsetFetchResponseTopics::default()
                .with_name(topic.name)
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect())
        };
        let topics = match (asked, &found) {
            // Version 1 can only report an error on each partition.
            (Some(asked), _) if found.is_ok() || version < 2 => {
                asked.into_iter().map(report).collect()
            }
            (None, Ok(all)) => by_topic(all, &*self.cluster)
                .into_iter()
                .filter(|it| caller.rights.may(Operation::Describe, Kind::Topic, &it.name))
                .collect(),
            _ => Vec::new(),
        };
        OffsetFetchResponseGroup::default()
            .with_group_id(request.group_id)
            .with_error_code(code(&found))
            .with_topics(topics)
    }

    pub async fn offset_delete(
        &self,
        caller: &Caller,
        _version: i16,
        request: OffsetDeleteRequest,
    ) -> OffsetDeleteResponse {
        let mut doomed = Vec::new();
        let mut topics = Vec::new();
        for asked in request.topics {
            let topic = self.topic_named(caller, Operation::Read, &asked.name);
            let partitions = asked.partitions.iter().map(|asked| {
                let accepted = locate(&topic, asked.partition_index).map(|(at, _)| doomed.push(at));
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code(&accepted))
            });
            topics.push(
                OffsetDeleteResponseTopic::default()
                    .with_partitions(partitions.collect())
                    .with_name(asked.name),
            );
        }
        match narrow!(
            Each,
            self.ask(caller, &request.group_id, Action::DeleteOffsets(doomed)).await
        ) {
            Ok(outcomes) => {
                let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
                for (accepted, outcome) in partitions.filter(|it| it.error_code == 0).zip(outcomes)
                {
                    accepted.error_code = code(&outcome);
                }
                OffsetDeleteResponse::default().with_topics(topics)
            }
            Err(error) => OffsetDeleteResponse::default().with_error_code(error.code()),
        }
    }
}

fn fetched(index: i32, outcome: Outcome<Option<&Committed>>) -> OffsetFetchResponsePartitions {
    let partition = OffsetFetchResponsePartitions::default().with_partition_index(index);
    match outcome {
        Ok(Some(committed)) => partition
            .with_committed_offset(committed.offset)
            .with_committed_leader_epoch(committed.leader_epoch)
            .with_metadata(Some(committed.metadata.clone())),
        _ => partition.with_committed_offset(-1).with_error_code(code(&outcome)),
    }
}

fn borrowed(offset: &Outcome<Committed>) -> Outcome<&Committed> {
    offset.as_ref().map_err(|error| *error)
}

fn by_topic(
    offsets: &BTreeMap<Partition, Outcome<Committed>>,
    cluster: &dyn Cluster,
) -> Vec<OffsetFetchResponseTopics> {
    let offsets = Vec::from_iter(offsets);
    let report = |offsets: &[(&Partition, &Outcome<Committed>)]| {
        let (first, _) = offsets[0];
        OffsetFetchResponseTopics::default()
            .with_name(first.topic.clone().into())
            .with_topic_id(cluster.topic_by_name(&first.topic).unwrap_or_default().0)
            .with_partitions(
                offsets.iter().map(|(at, it)| fetched(at.index, borrowed(it).map(Some))).collect(),
            )
    };
    offsets.chunk_by(|a, b| a.0.topic == b.0.topic).map(report).collect()
}
