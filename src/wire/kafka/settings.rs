//! The topic and broker settings that Klamm honours, under Kafka's names.
//!
//! Brokers and the operator both check against this table, so nothing is silently ignored.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Flag,
    Int {
        min: i32,
        max: i32,
    },
    Long {
        min: i64,
    },
    Ratio,
    Choice(&'static [&'static str]),
    /// Any of these, separated by commas.
    List(&'static [&'static str]),
}

/// A cluster-wide name for a setting, with how many of the setting's units one of its own is.
pub type BrokerName = (&'static str, i64);

#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    /// `None` for a setting of the cluster alone.
    pub topic_name: Option<&'static str>,
    /// The first that is set wins.
    pub broker_names: &'static [BrokerName],
    pub kind: Kind,
    /// `None` where the default depends on the size of the cluster or topic.
    pub default: Option<&'static str>,
    pub meaning: &'static str,
}

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const NEVER_MS: &str = "9223372036854775807";

const fn at_least(min: i32) -> Kind {
    Kind::Int { min, max: i32::MAX }
}

macro_rules! settings {
    ($($id:ident: $topic:expr, $broker:expr, $kind:expr, $default:expr, $meaning:expr;)*) => {
        $(pub static $id: Setting = Setting {
            topic_name: $topic,
            broker_names: &$broker,
            kind: $kind,
            default: $default,
            meaning: $meaning,
        };)*
        pub static ALL: &[&Setting] = &[$(&$id),*];
    };
}

settings! {
    CLEANUP_POLICY: Some("cleanup.policy"), [("log.cleanup.policy", 1)],
        Kind::List(&["compact", "delete"]), Some("delete"),
        "`delete` drops old segments, and `compact` keeps only the latest record of each key.";
    COMPRESSION_TYPE: Some("compression.type"), [("compression.type", 1)],
        Kind::Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        Some("producer"),
        "How batches are stored.";
    DELETE_RETENTION_MS: Some("delete.retention.ms"), [("log.cleaner.delete.retention.ms", 1)],
        Kind::Long { min: 0 }, Some("86400000"),
        "How long a tombstone stays after compaction first reaches it.";
    FILE_DELETE_DELAY_MS: Some("file.delete.delay.ms"), [("log.segment.delete.delay.ms", 1)],
        Kind::Long { min: 0 }, Some("0"),
        "How long the space of a dropped segment is held, for up to 64 of a partition.";
    FLUSH_MESSAGES: Some("flush.messages"), [("log.flush.interval.messages", 1)],
        Kind::Long { min: 1 }, Some(NEVER_MS),
        "Any lower value overrides `write.caching`, so that every write is synced.";
    FLUSH_MS: Some("flush.ms"), [("log.flush.interval.ms", 1)],
        Kind::Long { min: 0 }, Some(NEVER_MS),
        "Any lower value overrides `write.caching`, so that every write is synced.";
    MAX_COMPACTION_LAG_MS: Some("max.compaction.lag.ms"),
        [("log.cleaner.max.compaction.lag.ms", 1)],
        Kind::Long { min: 1 }, Some(NEVER_MS),
        "The age at which a record is compacted, however little else there is to do.";
    MIN_COMPACTION_LAG_MS: Some("min.compaction.lag.ms"),
        [("log.cleaner.min.compaction.lag.ms", 1)],
        Kind::Long { min: 0 }, Some("0"),
        "The age below which a record is not compacted.";
    MIN_CLEANABLE_DIRTY_RATIO: Some("min.cleanable.dirty.ratio"),
        [("log.cleaner.min.cleanable.ratio", 1)],
        Kind::Ratio, Some("0.5"),
        "The share of a log that must be new before it is compacted again.";
    MAX_MESSAGE_BYTES: Some("max.message.bytes"), [("message.max.bytes", 1)],
        Kind::Int { min: 0, max: 64 << 20 }, Some("1048588"),
        "The largest batch accepted, after compression.";
    TIMESTAMP_AFTER_MAX_MS: Some("message.timestamp.after.max.ms"),
        [("log.message.timestamp.after.max.ms", 1)],
        Kind::Long { min: 0 }, Some("3600000"),
        "How far a record's timestamp may be ahead of the broker's clock.";
    TIMESTAMP_BEFORE_MAX_MS: Some("message.timestamp.before.max.ms"),
        [("log.message.timestamp.before.max.ms", 1)],
        Kind::Long { min: 0 }, Some(NEVER_MS),
        "How far a record's timestamp may be behind the broker's clock.";
    TIMESTAMP_TYPE: Some("message.timestamp.type"), [("log.message.timestamp.type", 1)],
        Kind::Choice(&["CreateTime", "LogAppendTime"]), Some("CreateTime"),
        "Whether the producer or the broker sets timestamps.";
    MIN_INSYNC_REPLICAS: Some("min.insync.replicas"), [("min.insync.replicas", 1)],
        at_least(1), None,
        "In-sync replicas needed to commit, capped at the replication factor. \
         By default 2 from three replicas up, else 1.";
    RETENTION_BYTES: Some("retention.bytes"), [("log.retention.bytes", 1)],
        Kind::Long { min: -1 }, Some("-1"),
        "The size beyond which a partition drops its oldest segments; -1 for no limit.";
    RETENTION_MS: Some("retention.ms"),
        [("log.retention.ms", 1), ("log.retention.minutes", MINUTE_MS),
         ("log.retention.hours", HOUR_MS)],
        Kind::Long { min: -1 }, Some("604800000"),
        "The age beyond which a segment is dropped; -1 for no limit.";
    SEGMENT_BYTES: Some("segment.bytes"), [("log.segment.bytes", 1)],
        at_least(1 << 20), Some("1073741824"),
        "The size at which a new segment starts.";
    SEGMENT_MS: Some("segment.ms"), [("log.roll.ms", 1), ("log.roll.hours", HOUR_MS)],
        Kind::Long { min: 1 }, Some("604800000"),
        "The span of timestamps after which a new segment starts.";
    UNCLEAN_LEADER_ELECTION: Some("unclean.leader.election.enable"),
        [("unclean.leader.election.enable", 1)],
        Kind::Flag, Some("false"),
        "Lets a replica that may lack committed records lead when no other can.";
    WRITE_CACHING: Some("write.caching"), [("write.caching", 1)],
        Kind::Flag, Some("false"),
        "Acknowledges before records are synced to disk, as Apache Kafka does.";
    AUTO_CREATE_TOPICS: None, [("auto.create.topics.enable", 1)],
        Kind::Flag, Some("false"),
        "Creates a topic when a client first asks for it.";
    AUTO_LEADER_REBALANCE: None, [("auto.leader.rebalance.enable", 1)],
        Kind::Flag, Some("true"),
        "Returns leadership to a partition's first replica once it is in sync.";
    AUTO_REPLICA_REBALANCE: None, [("auto.replica.rebalance.enable", 1)],
        Kind::Flag, Some("true"),
        "Evens out replicas and preferred leaders when brokers are added or removed.";
    DEFAULT_REPLICATION_FACTOR: None, [("default.replication.factor", 1)],
        Kind::Int { min: 1, max: i16::MAX as i32 }, None,
        "For topics created without one. By default the number of brokers, up to 3.";
    DELETE_TOPICS: None, [("delete.topic.enable", 1)],
        Kind::Flag, Some("true"),
        "Whether topics can be deleted.";
    GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS: None, [("group.consumer.heartbeat.interval.ms", 1)],
        at_least(1), Some("5000"),
        "How often members report under `group.protocol=consumer`.";
    GROUP_CONSUMER_SESSION_TIMEOUT_MS: None, [("group.consumer.session.timeout.ms", 1)],
        at_least(1000), Some("45000"),
        "How long such a member may be silent.";
    GROUP_INITIAL_REBALANCE_DELAY_MS: None, [("group.initial.rebalance.delay.ms", 1)],
        at_least(0), Some("3000"),
        "How long an empty group waits for more members before it first assigns partitions.";
    GROUP_MAX_SESSION_TIMEOUT_MS: None, [("group.max.session.timeout.ms", 1)],
        at_least(1), Some("1800000"),
        "The longest session timeout that a consumer may ask for.";
    GROUP_MIN_SESSION_TIMEOUT_MS: None, [("group.min.session.timeout.ms", 1)],
        at_least(1), Some("6000"),
        "The shortest session timeout that a consumer may ask for.";
    NO_SPARE_REPLICA: None, [("no.spare.replica", 1)],
        Kind::Choice(&["Borrow", "Wait", "Restart"]), Some("Borrow"),
        "What a restart does about a partition that cannot spare the broker: borrow a replica, \
         wait, or accept the outage.";
    NUM_PARTITIONS: None, [("num.partitions", 1)],
        at_least(1), Some("1"),
        "For topics created without a partition count.";
    OFFSETS_RETENTION_MINUTES: None, [("offsets.retention.minutes", 1)],
        at_least(1), Some("10080"),
        "How long the offsets of a group without members are kept.";
    PRODUCER_ID_EXPIRATION_MS: None, [("producer.id.expiration.ms", 1)],
        at_least(1), Some("86400000"),
        "How long an idle producer's sequence numbers are remembered.";
    REPLICA_LAG_TIME_MAX_MS: None, [("replica.lag.time.max.ms", 1)],
        Kind::Long { min: 1000 }, Some("30000"),
        "How long a follower may lag before it leaves the in-sync replicas.";
    REPLICA_MOVE_THROTTLE: None, [("replica.move.bytes.per.second", 1)],
        Kind::Long { min: 1024 }, Some("52428800"),
        "How fast each broker sends, and how fast it receives, replicas that are being moved.";
    TRANSACTION_MAX_TIMEOUT_MS: None, [("transaction.max.timeout.ms", 1)],
        at_least(1), Some("900000"),
        "The longest transaction timeout that a producer may ask for.";
    TRANSACTIONAL_ID_EXPIRATION_MS: None, [("transactional.id.expiration.ms", 1)],
        at_least(1000), Some("604800000"),
        "How long an idle transactional ID is remembered.";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Broker,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum SettingError {
    #[error("{name:?} is not a {scope} setting that Klamm supports{}", hint(*.nearest))]
    Unknown { scope: Scope, name: String, nearest: Option<&'static str> },
    #[error("{0} is not supported; replica.move.bytes.per.second throttles every move")]
    KafkaThrottle(String),
    #[error("{name} must be {expected}, not {value:?}")]
    Invalid { name: String, value: String, expected: Kind },
}

/// Whether it is one of the settings through which Kafka throttles a reassignment.
pub fn is_kafka_throttle(name: &str) -> bool {
    matches!(
        name,
        "leader.replication.throttled.rate"
            | "leader.replication.throttled.replicas"
            | "follower.replication.throttled.rate"
            | "follower.replication.throttled.replicas"
            | "replica.alter.log.dirs.io.max.bytes.per.second"
    )
}

/// Of a [`Kind::List`].
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn hint(nearest: Option<&str>) -> String {
    nearest.map(|name| format!("; the nearest is {name}")).unwrap_or_default()
}

impl Scope {
    /// Every setting of this scope, under each of its names.
    pub fn settings(self) -> impl Iterator<Item = (&'static str, &'static Setting)> {
        ALL.iter().flat_map(move |&setting| {
            let topic = setting.topic_name.filter(|_| self == Self::Topic);
            let broker = setting.broker_names.iter().filter(move |_| self == Self::Broker);
            topic.into_iter().chain(broker.map(|name| name.0)).map(move |name| (name, setting))
        })
    }

    pub fn find(self, name: &str) -> Result<&'static Setting, SettingError> {
        let found = self.settings().find(|(known, _)| *known == name);
        found.map(|(_, setting)| setting).ok_or_else(|| {
            let name: String = name.chars().take(100).collect();
            if is_kafka_throttle(&name) {
                return SettingError::KafkaThrottle(name);
            }
            let nearest = self
                .settings()
                .map(|(known, _)| (strsim::levenshtein(known, &name), known))
                .filter(|(distance, _)| *distance <= name.len() / 3)
                .min()
                .map(|(_, known)| known);
            SettingError::Unknown { scope: self, name, nearest }
        })
    }

    /// Returns the value as brokers store and report it.
    pub fn check(self, name: &str, value: &str) -> Result<String, SettingError> {
        let expected = self.find(name)?.kind;
        let text = value.trim();
        let number = |min, max| text.parse::<i64>().ok().filter(|n| (min..=max).contains(n));
        match expected {
            Kind::Flag => text.to_ascii_lowercase().parse::<bool>().ok().map(|on| on.to_string()),
            Kind::Int { min, max } => number(min.into(), max.into()).map(|n| n.to_string()),
            Kind::Long { min } => number(min, i64::MAX).map(|n| n.to_string()),
            Kind::Choice(choices) => choices.contains(&text).then(|| text.to_owned()),
            Kind::Ratio => {
                text.parse().ok().filter(|n| (0.0..=1.0).contains(n)).map(|n: f64| format!("{n:?}"))
            }
            Kind::List(choices) => {
                let named: Vec<_> = items(text).collect();
                let listed = choices.iter().copied().filter(|choice| named.contains(choice));
                (named.iter().all(|item| choices.contains(item)))
                    .then(|| listed.collect::<Vec<_>>().join(","))
            }
        }
        .ok_or_else(|| SettingError::Invalid {
            name: name.to_owned(),
            value: value.chars().take(100).collect(),
            expected,
        })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Topic => "topic",
            Self::Broker => "broker",
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Flag => f.write_str("true or false"),
            Self::Int { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Long { min } => write!(f, "a whole number from {min} up"),
            Self::Choice(choices) => f.write_str(&choices.join(" or ")),
            Self::Ratio => f.write_str("a number from 0 to 1"),
            Self::List(choices) => write!(f, "a list of any of {}", choices.join(" and ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_a_valid_value() {
        for scope in [Scope::Topic, Scope::Broker] {
            for (name, setting) in scope.settings() {
                if let Some(default) = setting.default {
                    assert_eq!(scope.check(name, default).as_deref(), Ok(default));
                }
            }
        }
    }

    #[test]
    fn refusals_name_the_setting_and_the_fix() {
        let refusal = |name, value| Scope::Topic.check(name, value).unwrap_err().to_string();
        assert_eq!(
            refusal("retension.ms", "1"),
            r#""retension.ms" is not a topic setting that Klamm supports; the nearest is retention.ms"#
        );
        assert_eq!(
            refusal("retention.ms", "7d"),
            r#"retention.ms must be a whole number from -1 up, not "7d""#
        );
        assert_eq!(Scope::Topic.check("write.caching", " TRUE ").unwrap(), "true");
    }
}
