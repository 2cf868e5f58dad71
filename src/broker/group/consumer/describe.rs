//! How a group under the consumer protocol looks to administrators.

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member as DescribedMember, TopicPartitions,
};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;

use super::heartbeat::LEAVING_FOR_NOW;
use super::{Group, by_topic};
use crate::broker::group::{Cluster, detached};
use crate::broker::ids::PartitionId;

const CONSUMER_PROTOCOL: i8 = 1;

fn assignment<'a>(ids: impl Iterator<Item = &'a PartitionId>, cluster: &dyn Cluster) -> Assignment {
    let topics = by_topic(ids).filter_map(|(id, indexes)| {
        let name = TopicName(cluster.topic_name(id.0)?.into());
        Some(
            TopicPartitions::default()
                .with_topic_id(id.0)
                .with_topic_name(name)
                .with_partitions(indexes),
        )
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

impl Group {
    fn phase(&self) -> StrBytes {
        let mut members = self.state.members.values();
        StrBytes::from_static_str(match members.all(|it| it.is_settled(self.state.epoch.number)) {
            _ if self.is_empty() => "Empty",
            true => "Stable",
            false => "Reconciling",
        })
    }

    pub fn listing(&self) -> ListedGroup {
        ListedGroup::default()
            .with_group_id(self.id.clone().into())
            .with_protocol_type("consumer".into())
            .with_group_state(self.phase())
            .with_group_type("consumer".into())
    }

    pub fn description(&self, cluster: &dyn Cluster) -> DescribedGroup {
        let members = self.state.members.iter().map(|(id, member)| {
            let topics = member.subscription.topics.iter().map(|name| TopicName(detached(name)));
            DescribedMember::default()
                .with_member_id(detached(id))
                .with_instance_id(member.instance_id.as_deref().map(detached))
                .with_rack_id(member.rack.as_deref().map(detached))
                .with_member_epoch(if member.is_away { LEAVING_FOR_NOW.0 } else { member.epoch.0 })
                .with_client_id(detached(&member.client_id))
                .with_client_host(detached(&member.client_host))
                .with_subscribed_topic_names(topics.collect())
                .with_subscribed_topic_regex(Some(detached(
                    member.subscription.pattern.as_deref().unwrap_or_default(),
                )))
                .with_assignment(assignment(member.assigned.keys(), cluster))
                .with_target_assignment(assignment(member.target.iter(), cluster))
                .with_member_type(CONSUMER_PROTOCOL)
        });
        DescribedGroup::default()
            .with_group_state(self.phase())
            .with_group_epoch(self.state.epoch.number.0)
            .with_assignment_epoch(self.state.epoch.number.0)
            .with_assignor_name(self.state.assignor().name().into())
            .with_members(members.collect())
    }
}
