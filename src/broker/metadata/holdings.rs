//! What a broker was last told to keep. Restored metadata that says otherwise could cost records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Image, Topic, TopicSettings};
use crate::broker::ids::{BrokerId, Timestamp, TopicId};

#[derive(Default, Serialize, Deserialize)]
pub struct Holdings {
    restored_at: Option<Timestamp>,
    topics: BTreeMap<TopicId, Held>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Held {
    name: Arc<str>,
    partitions: BTreeSet<i32>,
    retention: (Option<i64>, Option<u64>),
    is_compacted: bool,
}

/// How the holdings have changed.
pub struct Difference {
    pub is_restored: bool,
    pub topics: BTreeSet<Arc<str>>,
}

impl Holdings {
    /// `changed` has at least the topics that are not as they were at the last call.
    pub fn update(
        &mut self,
        me: BrokerId,
        image: &Image,
        changed: &[&Arc<Topic>],
        settings: &OrdMap<TopicId, Arc<TopicSettings>>,
    ) -> Difference {
        let mut differing = BTreeSet::new();
        for topic in changed {
            let held = Held::of(me, topic, &settings[&topic.id]);
            if self.topics.get(&topic.id) != held.as_ref() {
                differing.insert(topic.name.clone());
                self.topics.remove(&topic.id);
                self.topics.extend(held.map(|held| (topic.id, held)));
            }
        }
        // While this broker runs, a deleted topic is listed until it has seen that.
        if changed.len() == image.topics.len() || !image.deleted.is_empty() {
            let gone = self.topics.extract_if(.., |id, _| !image.topics.contains_key(id));
            differing.extend(gone.map(|(_, held)| held.name));
        }
        let before = std::mem::replace(&mut self.restored_at, image.restored_at);
        Difference { is_restored: before != image.restored_at, topics: differing }
    }
}

impl Held {
    fn of(me: BrokerId, topic: &Topic, settings: &TopicSettings) -> Option<Self> {
        let own = topic.states().filter(|(_, state)| state.replicas.contains(&me));
        let held = Self {
            name: topic.name.clone(),
            partitions: own.map(|(id, _)| id.index).collect(),
            retention: (settings.limits.retention_ms, settings.limits.retention_bytes),
            is_compacted: settings.compaction.is_some(),
        };
        (!held.partitions.is_empty()).then_some(held)
    }
}
