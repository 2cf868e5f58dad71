//! The tree of znodes.
//!
//! A clone takes constant time and shares every node until one side changes it. That is how a
//! snapshot is written while writes go on, and how a failed `multi` is undone.

pub mod acl;
mod node;
mod write;

use std::sync::Arc;

use imbl::OrdSet;

use crate::wire::zookeeper::{ErrorCode, EventKind, Grant, Permissions, Result, SessionId, path};
use acl::{Acl, AclPool};
use node::Name;
pub use node::{Meta, Node, Stamp};
pub use write::Writer;

/// Bounds the recursion of walking and of dropping a tree.
pub const MAX_DEPTH: usize = 256;
const SYSTEM: &str = "/zookeeper";
const CONFIG: &str = "/zookeeper/config";
const QUOTA: &str = "/zookeeper/quota";

/// What a watch may want to hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub path: Arc<str>,
    /// Only those who may read the znode are told.
    pub acl: Acl,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tree {
    root: Node,
    ephemerals: OrdSet<(SessionId, Arc<str>)>,
    /// The nodes that have a [`Node::expires_at`], soonest first.
    expiring: OrdSet<(i64, Arc<str>)>,
    /// The size of all paths and data.
    bytes: usize,
}

impl Default for Tree {
    /// The znodes that Apache ZooKeeper starts with. `config` stays empty: a client would adopt
    /// addresses from it that it may not be able to reach.
    fn default() -> Self {
        let blank = Node::new(Meta::default(), Some(&[]), Acl::default());
        let read_only = Grant { permissions: Permissions::READ, ..acl::OPEN };
        let mut config = Node { acl: AclPool::default().share(&[read_only]), ..blank.clone() };
        config.meta.acl_version = -1;
        let mut tree = Self::with_root(blank.clone());
        for (path, node) in [(SYSTEM, blank.clone()), (CONFIG, config), (QUOTA, blank)] {
            tree.insert(&path.into(), node, |_| {});
        }
        tree
    }
}

impl Tree {
    pub fn with_root(root: Node) -> Self {
        let bytes = size("/", &root);
        Self { root, ephemerals: OrdSet::new(), expiring: OrdSet::new(), bytes }
    }

    pub fn root(&self) -> &Node {
        &self.root
    }

    pub fn get(&self, path: &str) -> Result<&Node> {
        let found = match path.strip_prefix('/') {
            Some("") => Some(&self.root),
            Some(names) => names.split('/').try_fold(&self.root, Node::child),
            None => None,
        };
        found.ok_or(ErrorCode::NoNode)
    }

    pub fn ephemerals(&self, session: SessionId) -> impl Iterator<Item = &Arc<str>> {
        let from_first = self.ephemerals.range((session, Arc::from(""))..);
        from_first.take_while(move |(owner, _)| *owner == session).map(|(_, path)| path)
    }

    pub fn ephemeral_count(&self) -> usize {
        self.ephemerals.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A container or TTL node that is due to be deleted.
    pub fn expired(&self, time: i64) -> Option<&Arc<str>> {
        self.expiring.get_min().filter(|(expires_at, _)| *expires_at < time).map(|(_, path)| path)
    }

    /// Adds a childless node at a free path whose parent exists, and lets `adopt` update the parent.
    pub fn insert(&mut self, path: &Arc<str>, node: Node, adopt: impl FnOnce(&mut Node)) {
        let (parent_path, name) = path::split(path).expect("the path is valid");
        self.bytes += size(path, &node);
        self.ephemerals.extend(node.meta.lifetime.owner().map(|owner| (owner, path.clone())));
        self.expiring.extend(node.expires_at().map(|time| (time, path.clone())));
        self.edit(parent_path, 1, |parent| {
            parent.children.get_or_insert_default().insert(Name::new(name), Arc::new(node));
            adopt(parent);
        });
    }

    /// Deletes a childless node that exists.
    pub fn remove(&mut self, path: Arc<str>, stamp: Stamp, events: &mut Vec<Event>) {
        let (parent_path, name) = path::split(&path).expect("the path is valid");
        let (node, parent_acl) = self.edit(parent_path, -1, |parent| {
            let node = parent.children.as_mut().and_then(|map| map.remove(name.as_bytes()));
            parent.children.take_if(|map| map.is_empty());
            parent.meta.children_changed = stamp.zxid;
            (node.expect("the node exists"), parent.acl.clone())
        });
        self.bytes -= size(&path, &node);
        if let Some(owner) = node.meta.lifetime.owner() {
            self.ephemerals.remove(&(owner, path.clone()));
        }
        if let Some(time) = node.expires_at() {
            self.expiring.remove(&(time, path.clone()));
        }
        let on_parent =
            Event { kind: EventKind::ChildrenChanged, path: parent_path.into(), acl: parent_acl };
        events.extend([Event { kind: EventKind::Deleted, path, acl: node.acl.clone() }, on_parent]);
    }

    /// Changes a node that exists, which thereby gains `gained` descendants.
    fn edit<T>(&mut self, path: &str, gained: i32, change: impl FnOnce(&mut Node) -> T) -> T {
        let count = |node: &mut Node| {
            node.meta.descendants = node.meta.descendants.wrapping_add_signed(gained);
        };
        let mut node = &mut self.root;
        count(node);
        for name in path[1..].split_terminator('/') {
            let child = node.children.as_mut().and_then(|map| map.get_mut(name.as_bytes()));
            node = Arc::make_mut(child.expect("the node exists"));
            count(node);
        }
        let (old_size, old_expiry) = (size(path, node), node.expires_at());
        let result = change(node);
        self.bytes = self.bytes + size(path, node) - old_size;
        if old_expiry != node.expires_at() {
            if let Some(time) = old_expiry {
                self.expiring.remove(&(time, Arc::from(path)));
            }
            self.expiring.extend(node.expires_at().map(|time| (time, Arc::from(path))));
        }
        result
    }
}

fn size(path: &str, node: &Node) -> usize {
    path.len() + node.data.as_ref().map_or(0, |data| data.len())
}

#[cfg(test)]
mod tests;
