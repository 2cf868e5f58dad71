//! Where leaders and replicas are: elections, reassignments and disk usage.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::*;

use super::{Server, broker_ids, topic_name, wire_ids};
use crate::broker::auth::Rights;
use crate::broker::controller::{Command, Election};
use crate::broker::ids::{self, PartitionId};
use crate::broker::metadata::{Image, PartitionState};
use crate::broker::refusal::{Outcome, refuse};
use crate::wire::kafka::acl::Operation;

/// The partitions that a request names, or all if it names none; by topic.
fn select<'a, T>(
    image: &Image,
    named: Option<impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>>,
    mut describe: impl FnMut(PartitionId, &PartitionState) -> Option<T>,
) -> Vec<(TopicName, Vec<T>)> {
    let named = named.map(|named| {
        let mut indexes = BTreeMap::<&str, BTreeSet<i32>>::new();
        named.for_each(|(name, wanted)| indexes.entry(name).or_default().extend(wanted));
        indexes
    });
    let topics: Vec<_> = match &named {
        Some(named) => {
            named.iter().filter_map(|(name, set)| Some((image.topic(name)?, Some(set)))).collect()
        }
        None => image.topics.values().map(|topic| (topic, None)).collect(),
    };
    let topics = topics.into_iter().filter_map(|(topic, indexes)| {
        let wanted =
            topic.states().filter(|(id, _)| indexes.is_none_or(|set| set.contains(&id.index)));
        let described: Vec<_> = wanted.filter_map(|(id, state)| describe(id, state)).collect();
        (!described.is_empty()).then(|| (topic_name(&topic.name), described))
    });
    topics.collect()
}

impl Server {
    pub(super) async fn elect_leaders(
        &self,
        rights: &Rights,
        version: i16,
        request: ElectLeadersRequest,
    ) -> ElectLeadersResponse {
        let (everything, permitted) =
            (request.topic_partitions.is_none(), rights.check_cluster(Operation::Alter));
        let wanted: Vec<_> = match request.topic_partitions {
            Some(topics) => {
                topics.into_iter().map(|topic| (topic.topic, topic.partitions)).collect()
            }
            None if permitted.is_err() => Vec::new(),
            None => select(&self.store.view().image, None::<std::iter::Empty<_>>, |id, _| {
                Some(id.index)
            }),
        };
        let election = || match request.election_type {
            _ if let Err(error) = permitted => Err(error.into()),
            0 => Ok(Election::Preferred),
            1 => Ok(Election::Unclean),
            kind => refuse!(InvalidRequest, "there is no election of type {kind}"),
        };
        let partitions = wanted
            .iter()
            .flat_map(|(name, indexes)| indexes.iter().map(move |&index| (name, index)));
        let commands = partitions.map(|(name, index)| {
            (
                (name, index),
                election().map(|election| Command::Elect {
                    topic: name.to_string(),
                    index,
                    election,
                }),
            )
        });
        let mut answers =
            self.forward(commands.collect(), false, request.timeout_ms).await.into_iter();
        let results = wanted.into_iter().map(|(name, indexes)| {
            let answered = indexes.into_iter().zip(&mut answers);
            let reported = answered.filter(|(_, answer)| {
                !everything || answer.error_code() != ResponseError::ElectionNotNeeded.code()
            });
            let partitions = reported.map(|(index, answer)| {
                outcome_as!(PartitionResult, answer).with_partition_id(index)
            });
            ReplicaElectionResult::default()
                .with_partition_result(partitions.collect())
                .with_topic(name)
        });
        ElectLeadersResponse::default()
            .with_error_code(permitted.err().filter(|_| version >= 1).map_or(0, |it| it.code()))
            .with_replica_election_results(results.collect())
    }

    pub(super) async fn alter_reassignments(
        &self,
        rights: &Rights,
        request: AlterPartitionReassignmentsRequest,
    ) -> AlterPartitionReassignmentsResponse {
        if let Err(error) = rights.check_cluster(Operation::Alter) {
            return AlterPartitionReassignmentsResponse::default().with_error_code(error.code());
        }
        let may_resize = request.allow_replication_factor_change;
        let partitions = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(move |partition| (&topic.name, partition))
        });
        let commands = partitions.map(|(name, partition)| {
            let (index, to) =
                (partition.partition_index, partition.replicas.as_deref().map(broker_ids));
            (
                (name, index),
                Ok(Command::Reassign { topic: name.to_string(), index, to, may_resize }),
            )
        });
        let mut answers =
            self.forward(commands.collect(), false, request.timeout_ms).await.into_iter();
        let results = request.topics.into_iter().map(|topic| {
            let partitions =
                topic.partitions.iter().zip(&mut answers).map(|(partition, answer)| {
                    outcome_as!(ReassignablePartitionResponse, answer)
                        .with_partition_index(partition.partition_index)
                });
            ReassignableTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(may_resize)
            .with_error_message(None)
            .with_responses(results.collect())
    }

    pub(super) fn list_reassignments(
        &self,
        rights: &Rights,
        request: ListPartitionReassignmentsRequest,
    ) -> ListPartitionReassignmentsResponse {
        if let Err(error) = rights.check_cluster(Operation::Describe) {
            return ListPartitionReassignmentsResponse::default().with_error_code(error.code());
        }
        let named = request
            .topics
            .as_ref()
            .map(|topics| topics.iter().map(|topic| (&topic.name, &topic.partition_indexes)));
        let moves = select(&self.store.view().image, named, |id, state| {
            let moving = state.moving.as_ref()?;
            let outside = |side: &[ids::BrokerId]| {
                Vec::from_iter(state.replicas.iter().filter(|id| !side.contains(id)).copied())
            };
            let described = OngoingPartitionReassignment::default()
                .with_partition_index(id.index)
                .with_replicas(wire_ids(&state.replicas))
                .with_adding_replicas(wire_ids(&outside(&moving.from)))
                .with_removing_replicas(wire_ids(&outside(&moving.to)));
            Some(described)
        });
        let topics = moves.into_iter().map(|(name, partitions)| {
            OngoingTopicReassignment::default().with_name(name).with_partitions(partitions)
        });
        ListPartitionReassignmentsResponse::default()
            .with_error_message(None)
            .with_topics(topics.collect())
    }

    pub(super) fn describe_log_dirs(
        &self,
        rights: &Rights,
        request: DescribeLogDirsRequest,
    ) -> DescribeLogDirsResponse {
        if let Err(error) = rights.check_cluster(Operation::Describe) {
            return DescribeLogDirsResponse::default().with_error_code(error.code());
        }
        let (view, folder) = (self.store.view(), self.store.folder.path());
        let named = request
            .topics
            .as_ref()
            .map(|topics| topics.iter().map(|topic| (&topic.topic, &topic.partitions)));
        let logs = select(&view.image, named, |id, _| {
            let bytes = view.partitions.get(&id)?.inspect(|replica| replica.log.bytes());
            Some(
                DescribeLogDirsPartition::default()
                    .with_partition_index(id.index)
                    .with_partition_size(bytes as i64),
            )
        });
        let topics = logs.into_iter().map(|(name, partitions)| {
            DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions)
        });
        let mut result = DescribeLogDirsResult::default()
            .with_log_dir(folder.display().to_string().into())
            .with_topics(topics.collect());
        if let Ok(volume) = rustix::fs::statvfs(folder) {
            result.total_bytes = (volume.f_blocks * volume.f_frsize) as i64;
            result.usable_bytes = (volume.f_bavail * volume.f_frsize) as i64;
        }
        DescribeLogDirsResponse::default().with_results(vec![result])
    }
}
