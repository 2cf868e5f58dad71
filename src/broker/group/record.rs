//! The records of `__consumer_offsets`, laid out as Apache Kafka 4 writes them.
//!
//! Transactions and the consumer protocol have types of Klamm's own, which Kafka's tools skip.
//! A key starts with its type and a value with its version. The batch carries the checksum.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::consumer::{Epoch, Member};
use super::detached;
use crate::broker::batch::Enlistment;
use crate::broker::ids::{ProducerId, Timestamp};
use crate::broker::state_log::StateRecord;
use crate::stored::Format;
use crate::wire::kafka::fields::{put_unsigned_varint, take_unsigned_varint};

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const PENDING_KEY: i16 = 10_000;
const CONSUMERS_KEY: i16 = 10_001;
const CONSUMER_KEY: i16 = 10_002;
const MARKED_KEY: i16 = 10_003;
const MARKED: Format = Format { magic: *b"KLGT", version: 1 };
const CONSUMERS: Format = Format { magic: *b"KLGC", version: 1 };
const CONSUMER: Format = Format { magic: *b"KLGM", version: 1 };
const OFFSET_VERSION: i16 = 4;
const GROUP_VERSION: i16 = 3;
const TOPIC_ID_TAG: usize = 0;
/// Klamm's own, which Kafka's tools skip: Kafka has no version with both this and a topic ID.
const EXPIRY_TAG: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: StrBytes,
    pub index: i32,
}

/// Counts a group's rebalances. Clients that are not members send a negative one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation(pub i32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub topic_id: Uuid,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
    pub at: Timestamp,
    /// Old versions of OffsetCommit can name their own retention.
    pub expires: Option<Timestamp>,
}

/// An offset whose transaction has not ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub enlistment: Enlistment,
    pub offset: Committed,
}

/// A producer's latest marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marked {
    pub decided: Timestamp,
    pub came: Timestamp,
}

/// A group as of its last completed rebalance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRecord {
    pub protocol_type: StrBytes,
    pub generation: Generation,
    pub protocol: Option<StrBytes>,
    pub leader: Option<StrBytes>,
    pub since: Timestamp,
    pub members: Vec<MemberRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberRecord {
    pub id: StrBytes,
    pub profile: Profile,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
}

#[derive(Debug)]
pub enum Record {
    Offset(StrBytes, Partition, Option<Committed>),
    Group(StrBytes, Option<GroupRecord>),
    Pending(ProducerId, StrBytes, Partition, Option<Pending>),
    Marked(ProducerId, Option<Marked>),
    Consumers(StrBytes, Option<Epoch>),
    Consumer(StrBytes, String, Option<Member>),
}

/// An offset's record, with more in front of its key and its value.
pub fn pending(
    producer: ProducerId,
    group: &str,
    at: &Partition,
    pending: Option<&Pending>,
) -> StateRecord {
    let StateRecord { key, value } = offset(group, at, pending.map(|pending| &pending.offset));
    let key = [&PENDING_KEY.to_be_bytes()[..], &producer.0.to_be_bytes(), &key[2..]].concat();
    let value = pending.zip(value).map(|(pending, value)| {
        [&pending.enlistment.after.0.to_be_bytes()[..], &value].concat().into()
    });
    StateRecord { key: key.into(), value }
}

pub fn marked(producer: ProducerId, marked: Option<&Marked>) -> StateRecord {
    let key = [&MARKED_KEY.to_be_bytes()[..], &producer.0.to_be_bytes()].concat();
    StateRecord { key: key.into(), value: marked.map(|marked| MARKED.encode(marked).into()) }
}

pub fn consumers(group: &str, epoch: Option<&Epoch>) -> StateRecord {
    let key = key_of(CONSUMERS_KEY, group);
    StateRecord { key: key.into(), value: epoch.map(|epoch| CONSUMERS.encode(epoch).into()) }
}

pub fn consumer(group: &str, id: &str, member: Option<&Member>) -> StateRecord {
    let mut key = key_of(CONSUMER_KEY, group);
    put_text(&mut key, Some(id));
    StateRecord { key: key.into(), value: member.map(|member| CONSUMER.encode(member).into()) }
}

pub fn offset(group: &str, partition: &Partition, committed: Option<&Committed>) -> StateRecord {
    let mut key = key_of(OFFSET_KEY, group);
    put_text(&mut key, Some(&partition.topic));
    key.put_i32(partition.index);
    let value = committed.map(|committed| {
        let mut out = Vec::with_capacity(64 + committed.metadata.len());
        out.put_i16(OFFSET_VERSION);
        out.put_i64(committed.offset);
        out.put_i32(committed.leader_epoch);
        put_varint(&mut out, committed.metadata.len() + 1);
        out.put_slice(committed.metadata.as_bytes());
        out.put_i64(committed.at.0);
        put_varint(&mut out, 1 + usize::from(committed.expires.is_some()));
        put_tagged(&mut out, TOPIC_ID_TAG, committed.topic_id.as_bytes());
        if let Some(expires) = committed.expires {
            put_tagged(&mut out, EXPIRY_TAG, &expires.0.to_be_bytes());
        }
        out.into()
    });
    StateRecord { key: key.into(), value }
}

pub fn group(id: &str, group: Option<&GroupRecord>) -> StateRecord {
    let key = key_of(GROUP_KEY, id);
    let value = group.map(|group| {
        let mut out = GROUP_VERSION.to_be_bytes().to_vec();
        put_text(&mut out, Some(&group.protocol_type));
        out.put_i32(group.generation.0);
        put_text(&mut out, group.protocol.as_deref());
        put_text(&mut out, group.leader.as_deref());
        out.put_i64(group.since.0);
        put_int(&mut out, group.members.len());
        for MemberRecord { id, profile, subscription, assignment } in &group.members {
            put_text(&mut out, Some(id));
            put_text(&mut out, profile.instance_id.as_deref());
            put_text(&mut out, Some(&profile.client_id));
            put_text(&mut out, Some(&profile.client_host));
            put_int(&mut out, profile.rebalance_timeout.as_millis());
            put_int(&mut out, profile.session_timeout.as_millis());
            for bytes in [subscription, assignment] {
                put_int(&mut out, bytes.len());
                out.put_slice(bytes);
            }
        }
        out.into()
    });
    StateRecord { key: key.into(), value }
}

fn key_of(kind: i16, group: &str) -> Vec<u8> {
    let mut key = kind.to_be_bytes().to_vec();
    put_text(&mut key, Some(group));
    key
}

fn put_int(out: &mut Vec<u8>, number: impl TryInto<i32>) {
    out.put_i32(number.try_into().ok().expect("sizes and timeouts arrived as 32 bits"));
}

fn put_text(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(text.map_or(-1, |text| text.len().try_into().expect("names are limited")));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn put_varint(out: &mut Vec<u8>, number: usize) {
    put_unsigned_varint(out, number as u64);
}

fn put_tagged(out: &mut Vec<u8>, tag: usize, field: &[u8]) {
    put_varint(out, tag);
    put_varint(out, field.len());
    out.put_slice(field);
}

impl Record {
    /// The result shares no memory with `record`.
    pub fn decode(record: &StateRecord) -> anyhow::Result<Self> {
        let mut key = Fields(&record.key);
        let value = record.value.as_deref().map(Fields);
        Ok(match key.0.try_get_i16()? {
            OFFSET_KEY => Self::Offset(
                key.text()?,
                key.partition()?,
                value.map(Fields::committed).transpose()?,
            ),
            GROUP_KEY => Self::Group(key.text()?, value.map(Fields::group).transpose()?),
            PENDING_KEY => Self::Pending(
                ProducerId(key.0.try_get_i64()?),
                key.text()?,
                key.partition()?,
                value.map(Fields::pending).transpose()?,
            ),
            MARKED_KEY => Self::Marked(
                ProducerId(key.0.try_get_i64()?),
                value.map(|it| MARKED.decode(it.0)).transpose()?,
            ),
            CONSUMERS_KEY => {
                Self::Consumers(key.text()?, value.map(|it| CONSUMERS.decode(it.0)).transpose()?)
            }
            CONSUMER_KEY => Self::Consumer(
                key.text()?,
                key.text()?.to_string(),
                value.map(|it| CONSUMER.decode(it.0)).transpose()?,
            ),
            unknown => bail!("this Klamm does not know records of type {unknown}"),
        })
    }
}

/// The topics in a consumer's protocol metadata, every version of which starts with them.
pub fn subscribed_topics(metadata: &[u8]) -> anyhow::Result<Vec<StrBytes>> {
    let mut fields = Fields(metadata);
    let _version = fields.0.try_get_i16()?;
    (0..fields.0.try_get_u32()?).map(|_| fields.text()).collect()
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn pending(mut self) -> anyhow::Result<Pending> {
        let enlistment = Enlistment { after: Timestamp(self.0.try_get_i64()?) };
        Ok(Pending { enlistment, offset: self.committed()? })
    }

    fn committed(mut self) -> anyhow::Result<Committed> {
        self.version(OFFSET_VERSION)?;
        let offset = self.0.try_get_i64()?;
        let leader_epoch = self.0.try_get_i32()?;
        let length = self.varint()?.saturating_sub(1);
        let metadata = detached(str::from_utf8(self.take(length)?)?);
        let at = Timestamp(self.0.try_get_i64()?);
        let (mut topic_id, mut expires) = (None, None);
        for _ in 0..self.varint()? {
            let (tag, length) = (self.varint()?, self.varint()?);
            let mut field = self.take(length)?;
            match tag {
                TOPIC_ID_TAG => topic_id = Some(Uuid::from_slice(field)?),
                EXPIRY_TAG => expires = Some(Timestamp(field.try_get_i64()?)),
                _ => {}
            }
        }
        let topic_id = topic_id.context("an offset lacks its topic ID")?;
        Ok(Committed { topic_id, offset, leader_epoch, metadata, at, expires })
    }

    fn group(mut self) -> anyhow::Result<GroupRecord> {
        self.version(GROUP_VERSION)?;
        Ok(GroupRecord {
            protocol_type: self.text()?,
            generation: Generation(self.0.try_get_i32()?),
            protocol: self.optional_text()?,
            leader: self.optional_text()?,
            since: Timestamp(self.0.try_get_i64()?),
            members: (0..self.0.try_get_u32()?).map(|_| self.member()).collect::<Result<_, _>>()?,
        })
    }

    fn member(&mut self) -> anyhow::Result<MemberRecord> {
        Ok(MemberRecord {
            id: self.text()?,
            profile: Profile {
                instance_id: self.optional_text()?,
                client_id: self.text()?,
                client_host: self.text()?,
                rebalance_timeout: self.timeout()?,
                session_timeout: self.timeout()?,
            },
            subscription: self.bytes()?,
            assignment: self.bytes()?,
        })
    }

    fn partition(&mut self) -> anyhow::Result<Partition> {
        Ok(Partition { topic: self.text()?, index: self.0.try_get_i32()? })
    }

    fn version(&mut self, known: i16) -> anyhow::Result<()> {
        let found = self.0.try_get_i16()?;
        ensure!(found == known, "a record has version {found}, and this Klamm reads {known}");
        Ok(())
    }

    fn take(&mut self, length: usize) -> anyhow::Result<&'a [u8]> {
        self.0.split_off(..length).context("a record is cut short")
    }

    fn timeout(&mut self) -> anyhow::Result<Duration> {
        Ok(Duration::from_millis(self.0.try_get_i32()?.try_into()?))
    }

    fn bytes(&mut self) -> anyhow::Result<Bytes> {
        let length = self.0.try_get_u32()? as usize;
        Ok(Bytes::copy_from_slice(self.take(length)?))
    }

    fn optional_text(&mut self) -> anyhow::Result<Option<StrBytes>> {
        let Ok(length) = usize::try_from(self.0.try_get_i16()?) else { return Ok(None) };
        Ok(Some(detached(str::from_utf8(self.take(length)?)?)))
    }

    fn text(&mut self) -> anyhow::Result<StrBytes> {
        self.optional_text()?.context("a record lacks a name")
    }

    fn varint(&mut self) -> anyhow::Result<usize> {
        Ok(take_unsigned_varint(&mut self.0).context("a record has a bad number")? as usize)
    }
}
