//! What a consumer is fetching. With a session, requests and responses name only what changes.
//!
//! A session belongs to its connection, so sessions need no cache and push no other out. A client
//! that reconnects is told to start again.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use uuid::Uuid;

use super::Marks;
use crate::broker::ids::{LeaderEpoch, Offset};
use crate::broker::server::{TopicKey, believed_epoch};

const MAX_PARTITIONS: usize = 50_000;
const OPENING: i32 = 0;
const WITHOUT_SESSION: i32 = -1;

/// Copied, since a slice would keep its whole request in memory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    Name(Arc<str>),
    Id(Uuid),
}

impl TopicRef {
    fn new(name: &str, id: Uuid, version: i16) -> Self {
        if version < 13 { Self::Name(name.into()) } else { Self::Id(id) }
    }

    pub(super) fn key(&self) -> TopicKey<'_> {
        match self {
            Self::Name(name) => TopicKey::Name(name),
            Self::Id(id) => TopicKey::Id(*id),
        }
    }
}

pub struct Wanted {
    pub topic: TopicRef,
    pub index: i32,
    pub from: Offset,
    pub max_bytes: usize,
    pub leader_epoch: Option<LeaderEpoch>,
    pub last_epoch: Option<LeaderEpoch>,
    /// What the client was last told.
    pub(super) reported: Option<Marks>,
}

pub struct Session {
    /// 0 if it does not outlast the request.
    pub(super) id: i32,
    next_epoch: i32,
    by_id: bool,
    pub(super) wanted: Vec<Wanted>,
}

impl Session {
    /// Takes the connection's session out of `slot`, if the request goes on with it or ends it.
    pub(super) fn resume(
        slot: &mut Option<Self>,
        request: &FetchRequest,
        version: i16,
    ) -> Result<Self, ResponseError> {
        let (named, by_id) = (named(request, version), version >= 13);
        let is_named = |session: &mut Self| session.id == request.session_id;
        if let OPENING | WITHOUT_SESSION = request.session_epoch {
            slot.take_if(is_named);
            let lasts =
                request.session_epoch == OPENING && (1..=MAX_PARTITIONS).contains(&named.len());
            let id = if lasts { rand::random_range(1..=i32::MAX) } else { 0 };
            return Ok(Self { id, next_epoch: 1, by_id, wanted: named });
        }
        let mut session = slot.take_if(is_named).ok_or(ResponseError::FetchSessionIdNotFound)?;
        if session.next_epoch != request.session_epoch {
            *slot = Some(session);
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if session.by_id != by_id {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.update(named, request, version);
        match session.wanted.len() {
            0 => Ok(Self { id: 0, ..session }),
            1..=MAX_PARTITIONS => Ok(session),
            _ => Err(ResponseError::FetchSessionIdNotFound),
        }
    }

    fn update(&mut self, named: Vec<Wanted>, request: &FetchRequest, version: i16) {
        let mut changes = BTreeMap::new();
        changes.extend(named.into_iter().map(|it| ((it.index, it.topic.clone()), Some(it))));
        for forgotten in &request.forgotten_topics_data {
            let topic = TopicRef::new(&forgotten.topic, forgotten.topic_id, version);
            changes.extend(forgotten.partitions.iter().map(|&at| ((at, topic.clone()), None)));
        }
        self.wanted.retain_mut(|old| match changes.remove(&(old.index, old.topic.clone())) {
            Some(Some(new)) => {
                *old = Wanted { reported: old.reported, ..new };
                true
            }
            unchanged_or_forgotten => unchanged_or_forgotten.is_none(),
        });
        self.wanted.extend(changes.into_values().flatten());
    }

    /// Those that were just served go last, so that a full response starves none.
    pub(super) fn rotate(&mut self, served: impl IntoIterator<Item = bool>) {
        let mut served = served.into_iter();
        let last: Vec<_> = self.wanted.extract_if(.., |_| served.next() == Some(true)).collect();
        self.wanted.extend(last);
    }
}

fn named(request: &FetchRequest, version: i16) -> Vec<Wanted> {
    let topics = request.topics.iter().flat_map(|named| {
        let topic = TopicRef::new(&named.topic, named.topic_id, version);
        named.partitions.iter().map(move |partition| Wanted {
            topic: topic.clone(),
            index: partition.partition,
            from: Offset(partition.fetch_offset),
            max_bytes: partition.partition_max_bytes.max(0) as usize,
            leader_epoch: believed_epoch(partition.current_leader_epoch),
            last_epoch: believed_epoch(partition.last_fetched_epoch),
            reported: None,
        })
    });
    topics.collect()
}
