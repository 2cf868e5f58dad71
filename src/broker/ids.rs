//! Identifiers and counters, each a type of its own so that none is mistaken for another.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! newtypes {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

newtypes! {
    BrokerId(i32);
    /// The position of a broker's latest registration in the metadata log.
    BrokerEpoch(u64);
    ClusterId(Uuid);
    /// Changes when a broker's data folder is lost.
    DirectoryId(Uuid);
    /// Changes when a broker's process restarts.
    Incarnation(Uuid);
    /// Grows whenever a partition gains, loses or changes its leader.
    LeaderEpoch(i32);
    /// The number of metadata records applied so far.
    MetadataPosition(u64);
    Offset(i64);
    /// Grows with every change to a partition's metadata.
    PartitionVersion(u32);
    /// Grows whenever earlier writes under a producer ID are to be fenced.
    ProducerEpoch(i16);
    ProducerId(i64);
    /// Milliseconds since 1970, or -1 for none.
    Timestamp(i64);
    TopicId(Uuid);
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Timestamp {
    pub const NONE: Self = Self(-1);
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub for Timestamp {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl Producer {
    pub fn new(id: i64, epoch: i16) -> Self {
        Self { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// Also the name of the partition's folder.
impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.topic.0.simple(), self.index)
    }
}

impl FromStr for PartitionId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (topic, index) = text.split_once('-').unwrap_or((text, ""));
        Ok(Self { topic: TopicId(topic.parse()?), index: index.parse()? })
    }
}
