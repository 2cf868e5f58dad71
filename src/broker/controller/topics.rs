//! Creating, growing, configuring and deleting topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::placement::Load;
use super::{Answer, Controller, Decision, Layout, NewTopic, TopicRef};
use crate::broker::ids::{BrokerId, LeaderEpoch, Offset, PartitionId, TopicId};
use crate::broker::metadata::{INTERNAL_TOPICS, Overrides, PartitionState, Record, Topic};
use crate::broker::refusal::{Refusal, refuse};
use crate::wire::kafka::settings::{self, Scope};

const MAX_CLUSTER_PARTITIONS: usize = 200_000;
const MAX_NAME_BYTES: usize = 249;
const INTERNAL_PARTITIONS: i32 = 50;

/// No cluster-wide setting may drop offsets or transactions, or weaken their durability.
const INTERNAL_SETTINGS: [(&str, &str); 6] = [
    ("cleanup.policy", "delete"),
    ("retention.bytes", "-1"),
    ("retention.ms", "-1"),
    ("segment.bytes", "4194304"),
    ("unclean.leader.election.enable", "false"),
    ("write.caching", "false"),
];

pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if matches!(name, "" | "." | "..") || name.len() > MAX_NAME_BYTES || !name.bytes().all(legal) {
        refuse!(
            InvalidTopicException,
            "a topic's name is 1 to {MAX_NAME_BYTES} letters, digits, '.', '_' or '-', not {name:?}"
        );
    }
    Ok(())
}

impl Controller {
    pub(super) fn create_internal_topic(&mut self, id: TopicId, name: &str) -> Decision {
        if self.image.topic(name).is_some() {
            return Ok(Answer::Done);
        }
        let replicas =
            self.place(None, INTERNAL_PARTITIONS, self.image.full_replication() as i64)?;
        let settings = INTERNAL_SETTINGS.map(|(name, value)| (name.to_owned(), value.to_owned()));
        self.record(Record::TopicCreated { id, name: name.into(), settings: settings.into() });
        self.add_partitions(id, replicas);
        Ok(Answer::Done)
    }

    pub(super) fn create_topic(
        &mut self,
        NewTopic { id, name, layout, settings }: NewTopic,
    ) -> Decision {
        check_topic_name(&name)?;
        if self.image.deleted.contains_key(&id) {
            refuse!(UnknownTopicOrPartition, "topic {name:?} was deleted as it was being created");
        }
        if !self.image.topics.contains_key(&id) {
            if self.image.topic(&name).is_some() {
                refuse!(TopicAlreadyExists, "Topic '{name}' already exists.");
            }
            if INTERNAL_TOPICS.contains(&name.as_str()) {
                refuse!(InvalidRequest, "the name {name:?} is reserved for the brokers");
            }
            if let Some((name, _)) = settings.iter().find(|(_, value)| value.is_none()) {
                refuse!(InvalidConfig, "{name:?} has no value");
            }
            let settings = edited(Overrides::new(), Scope::Topic, settings)?;
            let replicas = self.lay_out(layout)?;
            self.record(Record::TopicCreated { id, name: name.into(), settings });
            self.add_partitions(id, replicas);
        }
        let topic = &self.image.topics[&id];
        Ok(Answer::Created {
            partitions: topic.partitions.len(),
            replication_factor: topic.replication_factor(),
            settings: topic.settings.clone(),
        })
    }

    pub(super) fn grow_topic(
        &mut self,
        name: &str,
        total: i32,
        replicas: Option<Vec<Vec<BrokerId>>>,
    ) -> Decision {
        let topic = self.user_topic(name)?;
        let current = topic.partitions.len() as i32;
        if total <= current {
            refuse!(
                InvalidPartitions,
                "topic {name:?} has {current} partitions, and can only grow"
            );
        }
        let factor = topic.partitions[0].destination().len();
        let replicas = match replicas {
            None => self.place(Some(&topic), total - current, factor as i64)?,
            Some(replicas) if replicas.len() != (total - current) as usize => {
                refuse!(InvalidReplicaAssignment, "each new partition needs one list of replicas")
            }
            Some(replicas) => self.check_layout(replicas, factor)?,
        };
        self.add_partitions(topic.id, replicas);
        Ok(Answer::Done)
    }

    pub(super) fn delete_topic(&mut self, topic: &TopicRef) -> Decision {
        if !self.image.cluster_settings().delete_topics {
            refuse!(TopicDeletionDisabled, "delete.topic.enable is false");
        }
        let topic = match topic {
            TopicRef::Name(name) => self.user_topic(name)?,
            TopicRef::Id(id) => match self.image.topics.get(id) {
                Some(topic) => self.user_topic(&topic.name)?,
                None => refuse!(UnknownTopicId, "there is no topic with the ID {id}"),
            },
        };
        self.record(Record::TopicDeleted(topic.id));
        self.log_ends.retain(|partition, _| partition.topic != topic.id);
        self.load = None;
        Ok(Answer::Deleted { id: topic.id, name: topic.name.clone() })
    }

    pub(super) fn delete_records(
        &mut self,
        id: PartitionId,
        to: (LeaderEpoch, Offset),
    ) -> Decision {
        if self.image.partition(id).is_none() {
            refuse!(UnknownTopicOrPartition, "the topic has been deleted");
        }
        self.change(id, |draft| {
            draft.state.deleted_before = draft.state.deleted_before.max(Some(to))
        });
        Ok(Answer::Done)
    }

    pub(super) fn configure(
        &mut self,
        topic: Option<&str>,
        changes: Vec<(String, Option<String>)>,
        replace: bool,
    ) -> Decision {
        let topic = topic.map(|name| self.user_topic(name)).transpose()?;
        let (current, scope) = match &topic {
            Some(topic) => (&topic.settings, Scope::Topic),
            None => (&*self.image.live_settings, Scope::Broker),
        };
        let settings =
            edited(if replace { Overrides::new() } else { current.clone() }, scope, changes)?;
        if settings == *current {
            return Ok(Answer::Done);
        }
        // Lowering the minimum, or allowing unclean elections, acts on partitions at once.
        if let Some(topic) = topic {
            self.record(Record::TopicConfigured { id: topic.id, settings });
            self.change_topics([topic.id], |_| ());
        } else {
            self.record(Record::ClusterConfigured(settings));
            self.change_all(|_| ());
        }
        Ok(Answer::Done)
    }

    pub(super) fn user_topic(&self, name: &str) -> Result<Arc<Topic>, Refusal> {
        match self.image.topic(name) {
            None => refuse!(UnknownTopicOrPartition, "there is no topic {name:?}"),
            Some(topic) if topic.is_internal() => {
                refuse!(InvalidRequest, "topic {name:?} is managed by the brokers")
            }
            Some(topic) => Ok(topic.clone()),
        }
    }

    fn lay_out(&mut self, layout: Layout) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        match layout {
            Layout::Replicas(replicas) => {
                let factor = replicas.first().map_or(0, Vec::len);
                self.check_layout(replicas, factor)
            }
            Layout::Counts { partitions, replication_factor } => {
                let partitions =
                    partitions.unwrap_or_else(|| self.image.cluster_settings().default_partitions);
                let default = || self.image.number(&settings::DEFAULT_REPLICATION_FACTOR, None);
                let factor = replication_factor.map_or_else(default, i64::from);
                self.place(None, partitions, factor)
            }
        }
    }

    fn check_layout(
        &mut self,
        replicas: Vec<Vec<BrokerId>>,
        factor: usize,
    ) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        self.check_room(replicas.len() as i32)?;
        for replicas in &replicas {
            self.check_replicas(replicas)?;
            if replicas.len() != factor {
                refuse!(InvalidReplicaAssignment, "every partition needs {factor} replicas");
            }
        }
        self.load().add(&replicas);
        Ok(replicas)
    }

    fn place(
        &mut self,
        existing: Option<&Topic>,
        count: i32,
        factor: i64,
    ) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        self.check_room(count)?;
        self.check_factor(factor)?;
        Ok(self.load().place(existing, count as usize, factor as usize))
    }

    fn check_room(&mut self, count: i32) -> Result<(), Refusal> {
        if count < 1 {
            refuse!(InvalidPartitions, "a topic needs at least one partition, not {count}");
        }
        if self.load().total_partitions() + count as usize > MAX_CLUSTER_PARTITIONS {
            refuse!(PolicyViolation, "a cluster holds at most {MAX_CLUSTER_PARTITIONS} partitions");
        }
        Ok(())
    }

    pub(super) fn load(&mut self) -> &mut Load {
        let load = self.load.get_or_insert_with(|| Load::of(&self.image));
        load.note_active(&self.image);
        load
    }

    fn add_partitions(&mut self, topic: TopicId, replicas: Vec<Vec<BrokerId>>) {
        let first = self.image.topics[&topic].partitions.len() as i32;
        let settings = self.image.topic_settings(&self.image.topics[&topic]);
        for (index, replicas) in (first..).zip(replicas) {
            // An empty log is complete, so those that are away count as having left the ISR.
            let (isr, mut eligible): (Vec<_>, Vec<_>) =
                replicas.iter().partition(|&&id| self.image.active_epoch(id).is_some());
            if isr.len() >= settings.min_isr(replicas.len()) {
                eligible.clear();
            }
            let leader = isr.first().copied();
            let state = PartitionState { replicas, leader, isr, eligible, ..Default::default() };
            self.record(Record::PartitionChanged { id: PartitionId { topic, index }, state });
        }
        // They may need loans.
        self.change_topics([topic], |_| ());
    }
}

fn edited(
    mut settings: Overrides,
    scope: Scope,
    changes: Vec<(String, Option<String>)>,
) -> Result<Overrides, Refusal> {
    let invalid = |error| Refusal::new(ResponseError::InvalidConfig, error);
    let mut named = BTreeSet::new();
    for (name, value) in changes {
        // Kafka's reassignment tool clears its throttles whether or not it has set any.
        if value.is_none() && settings::is_kafka_throttle(&name) {
            continue;
        }
        scope.find(&name).map_err(invalid)?;
        if !named.insert(name.clone()) {
            refuse!(InvalidRequest, "{name} is given twice");
        }
        match value.map(|value| scope.check(&name, &value)).transpose().map_err(invalid)? {
            Some(value) => settings.insert(name, value),
            None => settings.remove(&name),
        };
    }
    Ok(settings)
}
