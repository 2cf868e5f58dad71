//! Offsets by time and by leader epoch.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::*;

use super::{READ_COMMITTED, Server, TopicKey, believed_epoch, unreadable};
use crate::broker::auth::Rights;
use crate::broker::ids::{LeaderEpoch, Offset, Timestamp};
use crate::broker::replica::Replica;
use crate::wire::kafka::acl::Operation;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

impl Server {
    fn with_replica<T>(
        &self,
        rights: &Rights,
        topic: &str,
        index: i32,
        act: impl FnOnce(&mut Replica) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let view = self.store.view();
        view.find_replica(
            view.find_topic(rights, Operation::Describe, TopicKey::Name(topic))?,
            index,
        )?
        .update(act)
    }

    pub(super) fn list_offsets(
        &self,
        rights: &Rights,
        version: i16,
        request: ListOffsetsRequest,
    ) -> ListOffsetsResponse {
        let mut seen = std::collections::BTreeMap::<_, usize>::new();
        for topic in &request.topics {
            topic.partitions.iter().for_each(|wanted| {
                *seen.entry((&topic.name, wanted.partition_index)).or_default() += 1
            });
        }
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let index = wanted.partition_index;
                let found = match seen[&(&topic.name, index)] {
                    1 if wanted.timestamp < oldest_special(version) => {
                        Err(ResponseError::UnsupportedVersion)
                    }
                    1 => self.with_replica(rights, &topic.name, index, |replica| {
                        find_offset(
                            replica,
                            wanted,
                            version,
                            request.isolation_level == READ_COMMITTED,
                        )
                    }),
                    _ => Err(ResponseError::InvalidRequest),
                };
                let answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
                match found {
                    Ok(Some((offset, time, epoch))) => answer
                        .with_offset(offset.0)
                        .with_timestamp(time.0)
                        .with_leader_epoch(if version >= 4 { epoch.0 } else { -1 }),
                    Ok(None) => answer,
                    Err(error) => answer.with_error_code(error.code()),
                }
            });
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }

    pub(super) fn offset_for_leader_epoch(
        &self,
        rights: &Rights,
        request: OffsetForLeaderEpochRequest,
    ) -> OffsetForLeaderEpochResponse {
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let found = self.with_replica(rights, &topic.topic, wanted.partition, |replica| {
                    replica.check_leader(believed_epoch(wanted.current_leader_epoch))?;
                    Ok(believed_epoch(wanted.leader_epoch)
                        .and_then(|epoch| replica.end_of_epoch(epoch)))
                });
                let answer = EpochEndOffset::default().with_partition(wanted.partition);
                match found {
                    Ok(Some(found)) => {
                        answer.with_leader_epoch(found.epoch.0).with_end_offset(found.end.0)
                    }
                    Ok(None) => answer,
                    Err(error) => answer.with_error_code(error.code()),
                }
            });
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic(topic.topic)
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }
}

/// The lowest of the negative timestamps that a version knows.
fn oldest_special(version: i16) -> i64 {
    match version {
        ..7 => EARLIEST,
        7 => MAX_TIMESTAMP,
        8 => EARLIEST_LOCAL,
        9 | 10 => LATEST_TIERED,
        _ => EARLIEST_PENDING_UPLOAD,
    }
}

fn find_offset(
    replica: &mut Replica,
    wanted: &ListOffsetsPartition,
    version: i16,
    read_committed: bool,
) -> Result<Option<(Offset, Timestamp, LeaderEpoch)>, ResponseError> {
    let current = replica.check_leader(believed_epoch(wanted.current_leader_epoch))?;
    let start = replica.first_visible();
    let committed = if read_committed { replica.last_stable() } else { replica.high_watermark() };
    // Until a new leader has caught up with its predecessor, offsets could seem to go backwards.
    let settled = match (replica.has_committed_inheritance(), version) {
        (true, _) => Ok(()),
        (false, ..5) => Err(ResponseError::LeaderNotAvailable),
        (false, _) => Err(ResponseError::OffsetNotAvailable),
    };
    let time = match wanted.timestamp {
        LATEST => return settled.map(|()| Some((committed, Timestamp::NONE, current))),
        EARLIEST | EARLIEST_LOCAL => None,
        MAX_TIMESTAMP => Some(replica.log.max_timestamp().max(Timestamp(0))),
        LATEST_TIERED | EARLIEST_PENDING_UPLOAD => return Ok(None),
        time => Some(Timestamp(time)),
    };
    let found = match time {
        None => Some((start, Timestamp::NONE)),
        Some(time) => replica
            .log
            .find_time(time, start)
            .map_err(unreadable)?
            .filter(|&(offset, _)| offset < committed),
    };
    let Some((offset, time)) = found else { return settled.map(|()| None) };
    Ok(Some((offset, time, replica.log.history().epochs.at(offset).unwrap_or(current))))
}
