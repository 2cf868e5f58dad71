//! One znode, laid out to be small.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::acl::Acl;
use crate::wire::zookeeper::request::NodeKind;
use crate::wire::zookeeper::{SessionId, Stat, Zxid};

/// A name's bytes. Most fit inline, so a search among siblings follows no pointers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Name {
    Short(u8, [u8; Name::SHORT_BYTES]),
    Long(Arc<[u8]>),
}

impl Name {
    const SHORT_BYTES: usize = 22;

    pub fn new(name: &str) -> Self {
        let mut bytes = [0; Self::SHORT_BYTES];
        match bytes.get_mut(..name.len()) {
            Some(start) => start.copy_from_slice(name.as_bytes()),
            None => return Self::Long(name.as_bytes().into()),
        }
        Self::Short(name.len() as u8, bytes)
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Short(length, bytes) => &bytes[..usize::from(*length)],
            Self::Long(bytes) => bytes,
        }
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self.bytes()
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes().cmp(other.bytes())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What ends a znode besides a delete, in one word: nothing (0), a session (its ID), the loss of
/// its last child (the lowest number), or a time to live (negated).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime(i64);

impl Lifetime {
    const CONTAINER: Self = Self(i64::MIN);

    pub fn new(kind: NodeKind, session: SessionId) -> Self {
        match kind {
            NodeKind::Persistent => Self(0),
            NodeKind::Ephemeral => Self(session.0),
            NodeKind::Container => Self::CONTAINER,
            NodeKind::Ttl { millis } => Self(-millis),
        }
    }

    pub fn owner(self) -> Option<SessionId> {
        (self.0 > 0).then_some(SessionId(self.0))
    }
}

/// When a change happens. The time is the leader's, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub zxid: Zxid,
    pub time: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    pub created: Stamp,
    pub modified: Stamp,
    pub children_changed: Zxid,
    pub lifetime: Lifetime,
    pub version: i32,
    pub acl_version: i32,
    /// The next sequence number. Deletions do not count.
    pub children_created: i32,
    #[serde(skip)]
    pub(super) descendants: u32,
}

impl Meta {
    pub fn created_at(stamp: Stamp) -> Self {
        Self { created: stamp, modified: stamp, children_changed: stamp.zxid, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub meta: Meta,
    /// ZooKeeper tells null from empty.
    pub data: Option<Arc<[u8]>>,
    pub acl: Acl,
    /// Never an empty map.
    pub(super) children: Option<Box<OrdMap<Name, Arc<Node>>>>,
}

impl Node {
    pub fn new(meta: Meta, data: Option<&[u8]>, acl: Acl) -> Self {
        Self {
            meta: Meta { descendants: 0, ..meta },
            data: data.map(Arc::from),
            acl,
            children: None,
        }
    }

    pub fn child(&self, name: &str) -> Option<&Node> {
        Some(self.children.as_ref()?.get(name.as_bytes())?)
    }

    /// In the order of their names.
    pub fn children(&self) -> impl Iterator<Item = (&[u8], &Node)> {
        self.children.iter().flat_map(|map| map.iter()).map(|(name, node)| (name.bytes(), &**node))
    }

    pub fn has_children(&self) -> bool {
        self.children.is_some()
    }

    pub fn descendants(&self) -> u32 {
        self.meta.descendants
    }

    pub fn stat(&self) -> Stat {
        let meta = &self.meta;
        let num_children = self.children.as_ref().map_or(0, |map| map.len() as i32);
        Stat {
            czxid: meta.created.zxid,
            mzxid: meta.modified.zxid,
            ctime: meta.created.time,
            mtime: meta.modified.time,
            version: meta.version,
            // Each child counts once when created, and once more when it has gone.
            cversion: meta.children_created.wrapping_mul(2).wrapping_sub(num_children),
            aversion: meta.acl_version,
            ephemeral_owner: meta.lifetime.owner(),
            data_length: self.data.as_ref().map_or(0, |data| data.len() as i32),
            num_children,
            pzxid: meta.children_changed,
        }
    }

    /// The time after which a container or TTL node is to be deleted, if nothing changes.
    pub(super) fn expires_at(&self) -> Option<i64> {
        match self.meta.lifetime {
            _ if self.has_children() => None,
            Lifetime::CONTAINER => (self.meta.children_created != 0).then_some(0),
            Lifetime(ttl @ ..0) => Some(self.meta.modified.time.saturating_sub(ttl)),
            _ => None,
        }
    }
}
