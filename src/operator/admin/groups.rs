//! Consumer groups and their committed offsets, each at the broker that coordinates it.

use anyhow::Context;
use bytes::{Buf, TryGetError};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest,
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::Request;

use super::offsets::by_topic;
use super::{Admin, Offset, Offsets, TopicPartition, accepted, address, only, text, topic_name};

/// No consumer commits for this topic, so a stamp kept as its offset is never overwritten.
const STAMP_TOPIC: &str = "__consumer_offsets";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupDescription {
    /// Kafka's name for it. A group that does not exist yet is `Empty`.
    pub state: String,
    pub members: usize,
    /// Consumers that the last rebalance left without a partition.
    pub idle_members: usize,
}

/// One group, and where its coordinator was when it was looked up.
pub struct Group<'a> {
    admin: &'a Admin,
    id: GroupId,
    coordinator: String,
}

impl Admin {
    pub async fn group(&self, id: &str) -> anyhow::Result<Group<'_>> {
        let found = self.call(&FindCoordinatorRequest::default().with_key(text(id))).await?;
        accepted(found.error_code, found.error_message)
            .context("the group has no coordinator yet")?;
        let coordinator = address(&found.host, found.port);
        Ok(Group { admin: self, id: GroupId(text(id)), coordinator })
    }
}

impl Group<'_> {
    pub async fn describe(&self) -> anyhow::Result<GroupDescription> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        let group = only(self.call(&request).await?.groups)?;
        if group.error_code == ResponseError::GroupIdNotFound.code() {
            return self.describe_classic().await;
        }
        accepted(group.error_code, group.error_message).context("cannot describe the group")?;
        let idle =
            group.members.iter().filter(|it| it.target_assignment.topic_partitions.is_empty());
        Ok(GroupDescription {
            state: group.group_state.to_string(),
            members: group.members.len(),
            idle_members: idle.count(),
        })
    }

    async fn describe_classic(&self) -> anyhow::Result<GroupDescription> {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.id.clone()]);
        let group = only(self.call(&request).await?.groups)?;
        accepted(group.error_code, None).context("cannot describe the group")?;
        let state = match group.group_state.as_str() {
            "Dead" => "Empty",
            state => state,
        };
        // During a rebalance nobody has an assignment, and other protocols have other formats.
        let assigned = state == "Stable" && group.protocol_type.as_str() == "consumer";
        let idle = group.members.iter().filter(|member| {
            assigned && !assigns_a_partition(&member.member_assignment).unwrap_or(false)
        });
        Ok(GroupDescription {
            state: state.to_owned(),
            members: group.members.len(),
            idle_members: idle.count(),
        })
    }

    pub async fn committed(&self) -> anyhow::Result<Offsets> {
        Ok(self.fetch().await?.0)
    }

    /// What [`Group::commit`] left.
    pub async fn stamp(&self) -> anyhow::Result<Option<String>> {
        Ok(self.fetch().await?.1)
    }

    pub async fn remove_stamp(&self) -> anyhow::Result<()> {
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(topic_name(STAMP_TOPIC))
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let request =
            OffsetDeleteRequest::default().with_group_id(self.id.clone()).with_topics(vec![topic]);
        accepted(self.call(&request).await?.error_code, None)
            .context("cannot tidy up after a reset")
    }

    async fn fetch(&self) -> anyhow::Result<(Offsets, Option<String>)> {
        let request =
            OffsetFetchRequest::default().with_group_id(self.id.clone()).with_topics(None);
        let response = self.call(&request).await?;
        let refused = "cannot read the group's offsets";
        accepted(response.error_code, None).context(refused)?;
        let (mut offsets, mut stamp) = (Offsets::new(), None);
        for topic in response.topics {
            for found in topic.partitions {
                accepted(found.error_code, None).context(refused)?;
                if topic.name.as_str() == STAMP_TOPIC {
                    stamp = found.metadata.map(|stamp| stamp.to_string());
                } else if found.committed_offset >= 0 {
                    let partition = TopicPartition::new(&topic.name, found.partition_index);
                    offsets.insert(partition, Offset(found.committed_offset));
                }
            }
        }
        Ok((offsets, stamp))
    }

    /// Commits from outside the group, which its coordinator refuses while it has members. A
    /// stamp is stored in the same atomic write, and so proves it.
    pub async fn commit(&self, offsets: &Offsets, stamp: Option<&str>) -> anyhow::Result<()> {
        let commits = offsets.iter().map(|(partition, offset)| {
            let commit = OffsetCommitRequestPartition::default()
                .with_partition_index(partition.index)
                .with_committed_offset(offset.0);
            (partition, commit)
        });
        let place = TopicPartition::new(STAMP_TOPIC, 0);
        let stamp = stamp.map(|stamp| {
            (
                &place,
                OffsetCommitRequestPartition::default().with_committed_metadata(Some(text(stamp))),
            )
        });
        let topics = by_topic(commits.chain(stamp).collect()).map(|(name, partitions)| {
            OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id_or_member_epoch(-1)
            .with_topics(topics.collect());
        let topics = self.call(&request).await?.topics;
        let mut results = topics.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|it| accepted(it.error_code, None)).context("cannot commit offsets")
    }

    /// Deletes the group with its offsets. One that is gone is fine; one with members is refused.
    pub async fn delete(&self) -> anyhow::Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.id.clone()]);
        let result = only(self.call(&request).await?.results)?;
        if result.error_code == ResponseError::GroupIdNotFound.code() {
            return Ok(());
        }
        accepted(result.error_code, result.error_message).context("cannot delete the group")
    }

    async fn call<R: Request>(&self, request: &R) -> anyhow::Result<R::Response> {
        self.admin.0.pool.call(&self.coordinator, request).await
    }
}

/// A client wrote these bytes, so they are walked rather than decoded: nothing is allocated.
fn assigns_a_partition(mut assignment: &[u8]) -> Result<bool, TryGetError> {
    let _version = assignment.try_get_i16()?;
    for _topic in 0..assignment.try_get_i32()? {
        let name_length = assignment.try_get_u16()?;
        assignment = assignment.get(name_length.into()..).unwrap_or_default();
        if assignment.try_get_i32()? > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_partition_makes_a_member_busy() {
        let busy = |bytes: &[u8]| assigns_a_partition(bytes).unwrap_or(false);
        assert!(busy(b"\0\x03\0\0\0\x02\0\x01a\0\0\0\0\0\x01b\0\0\0\x01\0\0\0\x04"));
        assert!(!busy(b"\0\x03\0\0\0\x01\0\x01a\0\0\0\0\xff\xff\xff\xff"));
        assert!(!busy(b"\0\x03\0\0\0\0\xff\xff\xff\xff"));
        assert!(!busy(b"\0\x03\x7f\xff\xff\xff\xff\xff"));
        assert!(!busy(b""));
    }
}
