//! OffsetCommit and TxnOffsetCommit.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_commit_response::*;
use kafka_protocol::messages::txn_offset_commit_request::*;
use kafka_protocol::messages::txn_offset_commit_response::*;

use super::offsets::{TOPIC_IDS, locate};
use super::{Groups, Reply, code};
use crate::broker::batch::Enlistment;
use crate::broker::group::classic::Identity;
use crate::broker::group::record::Generation;
use crate::broker::group::shard::{Action, Commit, NewOffset, Request};
use crate::broker::group::{Caller, limits};
use crate::broker::ids::ProducerId;
use crate::broker::machine::Outcome;
use crate::wire::kafka::acl::{Kind, Operation};

impl Groups {
    pub async fn offset_commit(
        &self,
        caller: &Caller,
        version: i16,
        request: OffsetCommitRequest,
    ) -> OffsetCommitResponse {
        let group = request.group_id.clone();
        let submit = |commit| self.ask(caller, &group, Action::Commit(commit));
        self.commit_with(caller, Ok(()), version, request, submit).await
    }

    /// `enlist` asks the transaction's coordinator. It runs only if the caller has the rights.
    pub async fn txn_offset_commit(
        &self,
        caller: &Caller,
        version: i16,
        request: TxnOffsetCommitRequest,
        enlist: impl Future<Output = Outcome<Enlistment>>,
    ) -> TxnOffsetCommitResponse {
        let permitted =
            caller.rights.check(Operation::Write, Kind::TransactionalId, &request.transactional_id);
        let (group, producer) = (request.group_id.0.clone(), ProducerId(request.producer_id.0));
        let submit = |commit| async move {
            let line = self.line(&group)?;
            let action = Action::CommitInTransaction(commit, producer, enlist.await?);
            line.call(Request::Group(group, action.into())).await
        };
        let alike = if version >= 6 { TOPIC_IDS } else { TOPIC_IDS - 1 };
        let response = self.commit_with(caller, permitted, alike, as_plain(request), submit).await;
        let topics = response.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().map(|partition| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(partition.error_code)
            });
            TxnOffsetCommitResponseTopic::default()
                .with_name(topic.name)
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect())
        });
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }

    /// Checks each partition, and hands those that pass to `submit`.
    async fn commit_with<F: Future<Output = Outcome<Reply>>>(
        &self,
        caller: &Caller,
        permitted: Outcome,
        version: i16,
        request: OffsetCommitRequest,
        submit: impl FnOnce(Commit) -> F,
    ) -> OffsetCommitResponse {
        let permitted =
            permitted.and(caller.rights.check(Operation::Read, Kind::Group, &request.group_id));
        let mut offsets = BTreeMap::new();
        let mut topics = Vec::new();
        for asked in request.topics {
            let topic = match version {
                _ if let Err(error) = permitted => Err(error),
                TOPIC_IDS.. => self.topic_with_id(caller, Operation::Read, asked.topic_id),
                _ => self.topic_named(caller, Operation::Read, &asked.name),
            };
            let partitions = asked.partitions.into_iter().map(|asked| {
                let accepted =
                    locate(&topic, asked.partition_index).and_then(|(partition, topic_id)| {
                        let metadata = asked.committed_metadata.unwrap_or_default();
                        if metadata.len() > limits::OFFSET_METADATA_BYTES {
                            return Err(ResponseError::OffsetMetadataTooLarge);
                        }
                        let (offset, leader_epoch) =
                            (asked.committed_offset, asked.committed_leader_epoch);
                        Ok(offsets.insert(
                            partition,
                            NewOffset { topic_id, offset, leader_epoch, metadata },
                        ))
                    });
                OffsetCommitResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code(&accepted))
            });
            topics.push(
                OffsetCommitResponseTopic::default()
                    .with_name(asked.name)
                    .with_topic_id(asked.topic_id)
                    .with_partitions(partitions.collect()),
            );
        }
        // The group's refusal outranks a complaint about metadata, but not an unknown partition.
        let known: Vec<_> = (topics.iter_mut().flat_map(|topic| &mut topic.partitions))
            .filter(|it| {
                matches!(it.error_code.err(), None | Some(ResponseError::OffsetMetadataTooLarge))
            })
            .collect();
        if !known.is_empty() {
            let commit = Commit {
                who: Identity {
                    member_id: request.member_id,
                    instance_id: request.group_instance_id,
                },
                generation: Generation(request.generation_id_or_member_epoch),
                knows_member_epochs: version >= 9,
                retention: request.retention_time_ms.try_into().ok().map(Duration::from_millis),
                offsets,
            };
            let outcome = match submit(commit).await {
                Err(ResponseError::GroupIdNotFound) if version < 9 => {
                    Err(ResponseError::IllegalGeneration)
                }
                other => other,
            };
            if let Err(error) = outcome {
                known.into_iter().for_each(|partition| partition.error_code = error.code());
            }
        }
        OffsetCommitResponse::default().with_topics(topics)
    }
}

fn as_plain(request: TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_committed_metadata(partition.committed_metadata)
        });
        OffsetCommitRequestTopic::default()
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    OffsetCommitRequest::default()
        .with_group_id(request.group_id)
        .with_generation_id_or_member_epoch(request.generation_id_or_member_epoch)
        .with_member_id(request.member_id)
        .with_group_instance_id(request.group_instance_id)
        .with_topics(topics.collect())
}
