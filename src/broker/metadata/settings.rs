//! The value of each setting: the topic's, else the cluster's, else the default.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Image, PartitionState, Topic};
use crate::broker::batch::{Admission, Codec};
use crate::broker::log::{Compaction, Limits};
use crate::wire::kafka::settings::{self, Setting};

/// Values by name, each checked against the table of settings.
pub type Overrides = BTreeMap<String, String>;

/// With Kafka's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    LiveCluster = 3,
    Startup = 4,
    Default = 5,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub admission: Admission,
    pub limits: Limits,
    pub compaction: Option<Compaction>,
    /// Whether `cleanup.policy` has `delete`.
    pub deletes: bool,
    pub file_delete_delay_ms: i64,
    pub write_caching: bool,
    pub unclean_election: bool,
    min_insync_replicas: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterSettings {
    pub auto_create_topics: bool,
    pub auto_leader_rebalance: bool,
    pub auto_replica_rebalance: bool,
    pub no_spare: NoSpare,
    pub move_bytes_per_second: u64,
    pub delete_topics: bool,
    pub default_partitions: i32,
    pub producer_expiry_ms: i64,
    pub max_replica_lag: Duration,
}

/// What a restart does about a partition that cannot spare the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoSpare {
    Borrow,
    Wait,
    Restart,
}

impl TopicSettings {
    /// Whether this many replicas go on taking writes without one of them.
    pub fn has_spare(&self, replication_factor: usize) -> bool {
        replication_factor > self.min_isr(replication_factor)
    }

    pub fn takes_writes(&self, state: &PartitionState) -> bool {
        state.leader.is_some() && state.isr.len() >= self.min_isr(state.replication_factor())
    }

    pub fn min_isr(&self, replication_factor: usize) -> usize {
        self.min_insync_replicas
            .unwrap_or(default_min_isr(replication_factor))
            .min(replication_factor)
    }
}

fn default_min_isr(replication_factor: usize) -> usize {
    if replication_factor >= 3 { 2 } else { 1 }
}

impl Image {
    /// In order of precedence.
    pub fn cluster_layers(&self) -> [(&Overrides, Source); 2] {
        [(&self.live_settings, Source::LiveCluster), (&self.startup_settings, Source::Startup)]
    }

    /// The first value that anyone has set, in the setting's own unit.
    fn set_value(&self, setting: &Setting, topic: Option<&Topic>) -> Option<(String, Source)> {
        if let Some(value) =
            topic.zip(setting.topic_name).and_then(|(topic, name)| topic.settings.get(name))
        {
            return Some((value.clone(), Source::Topic));
        }
        self.cluster_layers().into_iter().find_map(|(layer, source)| {
            let mut names = setting.broker_names.iter();
            let (value, unit) = names.find_map(|&(name, unit)| Some((layer.get(name)?, unit)))?;
            let scaled =
                value.parse().ok().filter(|&n: &i64| n > 0).map(|n| n.saturating_mul(unit));
            Some((scaled.map_or_else(|| value.clone(), |n| n.to_string()), source))
        })
    }

    /// The value in force for a topic, or for the cluster.
    pub fn setting(&self, setting: &Setting, topic: Option<&Topic>) -> (String, Source) {
        self.set_value(setting, topic).unwrap_or_else(|| {
            let by_size = || match *setting == settings::MIN_INSYNC_REPLICAS {
                true => default_min_isr(
                    topic.map_or(self.full_replication(), Topic::replication_factor),
                ),
                false => self.full_replication(),
            };
            (setting.default.map_or_else(|| by_size().to_string(), str::to_owned), Source::Default)
        })
    }

    pub fn number(&self, setting: &Setting, topic: Option<&Topic>) -> i64 {
        self.setting(setting, topic).0.parse().expect("settings are checked before they are stored")
    }

    fn flag(&self, setting: &Setting, topic: Option<&Topic>) -> bool {
        self.setting(setting, topic).0 == "true"
    }

    /// Three copies, or one on each broker of a smaller cluster.
    pub fn full_replication(&self) -> usize {
        let expected = self.brokers.values().map(|broker| broker.member.cluster_size).max();
        self.intent.size.unwrap_or(expected.unwrap_or(1).max(self.brokers.len())).min(3)
    }

    pub(super) fn caches_writes(&self, topic: &Topic) -> bool {
        let is_unlimited = |setting| self.number(setting, Some(topic)) == i64::MAX;
        self.flag(&settings::WRITE_CACHING, Some(topic))
            && is_unlimited(&settings::FLUSH_MESSAGES)
            && is_unlimited(&settings::FLUSH_MS)
    }

    pub fn topic_settings(&self, topic: &Topic) -> TopicSettings {
        let number = |setting| self.number(setting, Some(topic));
        let min_isr = self.set_value(&settings::MIN_INSYNC_REPLICAS, Some(topic));
        let text = |setting| self.setting(setting, Some(topic)).0;
        let policy = text(&settings::CLEANUP_POLICY);
        let [compacts, deletes] = ["compact", "delete"].map(|name| policy.contains(name));
        let segment_bytes = number(&settings::SEGMENT_BYTES) as u64;
        TopicSettings {
            deletes,
            file_delete_delay_ms: number(&settings::FILE_DELETE_DELAY_MS),
            compaction: compacts.then(|| Compaction {
                min_dirty_ratio: (text(&settings::MIN_CLEANABLE_DIRTY_RATIO).parse())
                    .expect("settings are checked before they are stored"),
                min_lag_ms: number(&settings::MIN_COMPACTION_LAG_MS),
                max_lag_ms: number(&settings::MAX_COMPACTION_LAG_MS),
                tombstone_retention_ms: number(&settings::DELETE_RETENTION_MS),
                segment_bytes,
            }),
            admission: Admission {
                needs_keys: compacts,
                codec: match text(&settings::COMPRESSION_TYPE).as_str() {
                    "uncompressed" => Some(Codec::None),
                    "gzip" => Some(Codec::Gzip),
                    "snappy" => Some(Codec::Snappy),
                    "lz4" => Some(Codec::Lz4),
                    "zstd" => Some(Codec::Zstd),
                    _ => None,
                },
                max_bytes: number(&settings::MAX_MESSAGE_BYTES) as usize,
                log_append_time: text(&settings::TIMESTAMP_TYPE) == "LogAppendTime",
                max_ms_before_now: number(&settings::TIMESTAMP_BEFORE_MAX_MS),
                max_ms_after_now: number(&settings::TIMESTAMP_AFTER_MAX_MS),
            },
            limits: Limits {
                segment_bytes,
                segment_ms: number(&settings::SEGMENT_MS),
                retention_bytes: number(&settings::RETENTION_BYTES)
                    .try_into()
                    .ok()
                    .filter(|_| deletes),
                retention_ms: Some(number(&settings::RETENTION_MS))
                    .filter(|&ms| deletes && ms >= 0),
            },
            write_caching: self.caches_writes(topic),
            unclean_election: self.flag(&settings::UNCLEAN_LEADER_ELECTION, Some(topic)),
            min_insync_replicas: min_isr.and_then(|(value, _)| value.parse().ok()),
        }
    }

    pub fn cluster_settings(&self) -> ClusterSettings {
        let number = |setting| self.number(setting, None);
        ClusterSettings {
            auto_create_topics: self.flag(&settings::AUTO_CREATE_TOPICS, None),
            auto_leader_rebalance: self.flag(&settings::AUTO_LEADER_REBALANCE, None),
            auto_replica_rebalance: self.flag(&settings::AUTO_REPLICA_REBALANCE, None),
            no_spare: match self.setting(&settings::NO_SPARE_REPLICA, None).0.as_str() {
                "Wait" => NoSpare::Wait,
                "Restart" => NoSpare::Restart,
                _ => NoSpare::Borrow,
            },
            move_bytes_per_second: number(&settings::REPLICA_MOVE_THROTTLE) as u64,
            delete_topics: self.flag(&settings::DELETE_TOPICS, None),
            default_partitions: number(&settings::NUM_PARTITIONS) as i32,
            producer_expiry_ms: number(&settings::PRODUCER_ID_EXPIRATION_MS),
            max_replica_lag: Duration::from_millis(
                number(&settings::REPLICA_LAG_TIME_MAX_MS) as u64
            ),
        }
    }
}
