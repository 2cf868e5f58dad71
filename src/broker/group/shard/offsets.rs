//! Committing, fetching and deleting a group's offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::broker::group::classic::Identity;
use crate::broker::group::kind::{Group, Interest};
use crate::broker::group::record::{self, Committed, Generation, Partition};
use crate::broker::group::store::offset_bytes;
use crate::broker::group::turn::Turn;
use crate::broker::group::{Cluster, limits};
use crate::broker::ids::{PartitionId, Timestamp, TopicId};
use crate::broker::machine::Outcome;

/// Keeps a batch of removals, with the longest names, below the size of the largest commit.
pub const REMOVALS_PER_BATCH: usize = 4096;

#[derive(Debug)]
pub struct Commit {
    pub who: Identity,
    pub generation: Generation,
    /// From version 9 of OffsetCommit on. The consumer protocol needs it.
    pub knows_member_epochs: bool,
    pub retention: Option<Duration>,
    pub offsets: BTreeMap<Partition, NewOffset>,
}

#[derive(Debug)]
pub struct NewOffset {
    pub topic_id: Uuid,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
}

#[derive(Debug, Default)]
pub struct Fetch {
    /// `None` asks for every offset.
    pub partitions: Option<BTreeSet<Partition>>,
    pub member: Option<(StrBytes, Generation)>,
    /// Refuses an offset that an open transaction may replace.
    pub must_be_stable: bool,
}

impl Commit {
    pub fn partition_ids(&self) -> Vec<PartitionId> {
        let id = |(at, new): (&Partition, &NewOffset)| PartitionId {
            topic: TopicId(new.topic_id),
            index: at.index,
        };
        self.offsets.iter().map(id).collect()
    }

    pub fn into_offsets(self, at: Timestamp) -> impl Iterator<Item = (Partition, Committed)> {
        let expires = self.retention.map(|retention| at + retention);
        self.offsets.into_iter().map(move |(partition, new)| {
            let NewOffset { topic_id, offset, leader_epoch, metadata } = new;
            (partition, Committed { topic_id, offset, leader_epoch, metadata, at, expires })
        })
    }
}

pub fn commit(id: &StrBytes, group: &mut Group, commit: Commit, turn: &mut Turn) -> Outcome {
    match group {
        Group::Classic(group) => group.allow_commit(&commit.who, commit.generation, turn.now())?,
        Group::Consumer(group) if commit.generation.0 < 0 && group.is_empty() => {}
        Group::Consumer(group) => {
            match group.check_member(
                &commit.who.member_id,
                commit.generation,
                Some(commit.partition_ids()),
            ) {
                Ok(()) | Err(ResponseError::StaleMemberEpoch) if !commit.knows_member_epochs => {
                    return Err(ResponseError::UnsupportedVersion);
                }
                checked => checked?,
            }
        }
    }
    let store = &turn.shared.store;
    let (mut added, mut replaced) = (0, 0);
    let mut records = Vec::new();
    for (partition, new) in commit.into_offsets(turn.now()) {
        added += offset_bytes(id, &partition, &new);
        replaced += store.offset(id, &partition).map_or(0, |old| offset_bytes(id, &partition, old));
        if added > limits::COMMIT_BYTES {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        records.push(record::offset(id, &partition, Some(&new)));
    }
    if store.offset_bytes() + added - replaced > limits::SHARD_OFFSET_BYTES {
        return Err(ResponseError::PolicyViolation);
    }
    turn.write(&records)
}

/// Whether its topic was deleted, even if another has since taken the name.
pub fn is_orphaned(committed: &Committed, cluster: &dyn Cluster) -> bool {
    cluster.topic_name(committed.topic_id).is_none()
}

pub fn fetch(
    id: &StrBytes,
    group: Option<&mut Group>,
    fetch: Fetch,
    turn: &Turn,
) -> Outcome<BTreeMap<Partition, Outcome<Committed>>> {
    if let Some((group, (member, epoch))) = group.and_then(Group::consumer).zip(fetch.member) {
        group.check_member(&member, epoch, None)?;
    }
    let store = &turn.shared.store;
    let visible = |partition: &Partition, committed: &Committed| {
        (!is_orphaned(committed, turn.world.cluster))
            .then(|| (partition.clone(), Ok(committed.clone())))
    };
    let mut found: BTreeMap<_, _> = match &fetch.partitions {
        Some(asked) => asked.iter().filter_map(|at| visible(at, store.offset(id, at)?)).collect(),
        None => store.offsets(id).filter_map(|(at, committed)| visible(at, committed)).collect(),
    };
    if fetch.must_be_stable {
        for at in store.unstable(id) {
            if fetch.partitions.as_ref().map_or(found.contains_key(at), |asked| asked.contains(at))
            {
                found.insert(at.clone(), Err(ResponseError::UnstableOffsetCommit));
            }
        }
    }
    Ok(found)
}

pub fn delete(
    id: &StrBytes,
    group: &Group,
    partitions: &[Partition],
    turn: &mut Turn,
) -> Outcome<Vec<Outcome>> {
    let interest = group.interest();
    if matches!(interest, Interest::NotConsumers) {
        return Err(ResponseError::NonEmptyGroup);
    }
    let mut doomed = BTreeSet::new();
    let judge = |partition: &Partition| {
        match &interest {
            Interest::Nothing(_) => {}
            Interest::Topics(topics) if !topics.contains(&partition.topic) => {}
            _ => return Err(ResponseError::GroupSubscribedToTopic),
        }
        doomed.extend(turn.shared.store.offset(id, partition).map(|_| partition.clone()));
        Ok(())
    };
    let outcomes = partitions.iter().map(judge).collect();
    remove(id, &Vec::from_iter(doomed), turn)?;
    Ok(outcomes)
}

pub fn remove(id: &StrBytes, partitions: &[Partition], turn: &mut Turn) -> Outcome {
    partitions.chunks(REMOVALS_PER_BATCH).try_for_each(|batch| {
        turn.write(&batch.iter().map(|at| record::offset(id, at, None)).collect::<Vec<_>>())
    })
}
