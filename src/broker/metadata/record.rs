//! The records of the metadata log, and the one function that applies them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Broker, Image, Member, Overrides, PartitionState, SecurityChange, Topic};
use crate::broker::ids::*;
use crate::wire::steering::{Intent, Permit};

/// Stored by position, so new kinds go at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Stands for all the records before it.
    Snapshot(Box<Image>),
    ControllerElected {
        id: BrokerId,
        startup_settings: Overrides,
    },
    BrokerRegistered(Box<Member>),
    BrokerFenced(BrokerId),
    BrokerUnregistered(BrokerId),
    PermitChanged(BrokerId, Permit),
    TopicCreated {
        id: TopicId,
        name: Arc<str>,
        settings: Overrides,
    },
    TopicConfigured {
        id: TopicId,
        settings: Overrides,
    },
    TopicDeleted(TopicId),
    TopicPurged {
        id: TopicId,
        broker: BrokerId,
    },
    /// Replaces a partition's state, or adds the topic's next partition.
    PartitionChanged {
        id: PartitionId,
        state: PartitionState,
    },
    ClusterConfigured(Overrides),
    ProducerIdsTaken {
        next: ProducerId,
    },
    IntentChanged(Intent),
    Balanced(BTreeSet<BrokerId>),
    NoteChanged {
        key: String,
        value: Option<String>,
    },
    OutagesBegan(u64),
    SecurityChanged(SecurityChange),
    Restored(Timestamp),
}

impl Image {
    pub fn apply(&mut self, record: Record) {
        self.position.0 += 1;
        match record {
            Record::Snapshot(image) => *self = *image,
            Record::ControllerElected { id, startup_settings } => {
                self.controller = Some(id);
                if startup_settings != *self.startup_settings {
                    self.note_caching(self.topics.clone().keys());
                    self.startup_settings = Arc::new(startup_settings);
                }
            }
            Record::BrokerRegistered(member) => {
                let epoch = BrokerEpoch(self.position.0);
                // A broker that only lost its session may still be about to stop.
                let before = self.brokers.get(&member.id);
                let same_run = before.filter(|it| it.member.incarnation == member.incarnation);
                let permit = same_run.map_or(Permit::None, |before| before.permit);
                let broker = Broker { member: *member, epoch, alive: true, permit };
                Arc::make_mut(&mut self.brokers).insert(broker.member.id, broker);
            }
            Record::BrokerFenced(id) => self.broker_mut(id).alive = false,
            Record::BrokerUnregistered(broker) => {
                Arc::make_mut(&mut self.brokers).remove(&broker);
                for &id in self.deleted.clone().keys() {
                    self.forget_holder(id, broker);
                }
            }
            Record::PermitChanged(id, permit) => self.broker_mut(id).permit = permit,
            Record::TopicCreated { id, name, settings } => {
                self.topic_ids.insert(name.clone(), id);
                self.topics.insert(id, Arc::new(Topic::new(id, name, settings)));
            }
            Record::TopicConfigured { id, settings } => {
                self.note_caching([&id]);
                self.topic_mut(id).settings = settings;
            }
            Record::TopicDeleted(id) => {
                let topic = self.topics.remove(&id).expect("records name known topics");
                self.topic_ids.remove(&topic.name);
                // A broker that was away when a replica moved off it still has that data.
                self.deleted.insert(id, self.brokers.keys().copied().collect());
            }
            Record::TopicPurged { id, broker } => self.forget_holder(id, broker),
            Record::PartitionChanged { id, state } => {
                let partitions = &mut self.topic_mut(id.topic).partitions;
                if id.index as usize == partitions.len() {
                    partitions.push(state);
                } else {
                    partitions[id.index as usize] = state;
                }
            }
            Record::ClusterConfigured(settings) => {
                self.note_caching(self.topics.clone().keys());
                self.live_settings = Arc::new(settings);
            }
            Record::ProducerIdsTaken { next } => self.next_producer_id = next,
            Record::IntentChanged(intent) => self.intent = Arc::new(intent),
            Record::Balanced(brokers) => self.balanced_for = Arc::new(brokers),
            Record::NoteChanged { key, value: Some(value) } => drop(self.notes.insert(key, value)),
            Record::NoteChanged { key, value: None } => drop(self.notes.remove(&key)),
            Record::OutagesBegan(count) => self.outages += count,
            Record::Restored(at) => self.restored_at = Some(at),
            Record::SecurityChanged(change) => self.security.apply(change),
        }
    }

    fn note_caching<'a>(&mut self, topics: impl IntoIterator<Item = &'a TopicId>) {
        for &id in topics {
            if self.caches_writes(&self.topics[&id]) {
                self.topic_mut(id).cached_until = self.position;
            }
        }
    }

    fn forget_holder(&mut self, topic: TopicId, broker: BrokerId) {
        let holders = self.deleted.get_mut(&topic).expect("only deleted topics are purged");
        holders.remove(&broker);
        if holders.is_empty() {
            self.deleted.remove(&topic);
        }
    }

    fn broker_mut(&mut self, id: BrokerId) -> &mut Broker {
        Arc::make_mut(&mut self.brokers).get_mut(&id).expect("records name registered brokers")
    }

    fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        Arc::make_mut(self.topics.get_mut(&id).expect("records name known topics"))
    }
}
