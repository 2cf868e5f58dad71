//! Clients' writes. Each makes its checks in Apache ZooKeeper's order, so that a request with two
//! faults gets the same error, and changes nothing unless all pass.

use std::sync::Arc;

use super::acl::{Acl, AclPool, Caller};
use super::node::Lifetime;
use super::{CONFIG, Event, MAX_DEPTH, Meta, Node, QUOTA, SYSTEM, Stamp, Tree};
use crate::wire::zookeeper::reply::{Updated, Written};
use crate::wire::zookeeper::request::{Create, Write};
use crate::wire::zookeeper::{ErrorCode, EventKind, Permissions, Result, SessionId, path};

/// One request's access to the tree.
pub struct Writer<'a> {
    pub tree: &'a mut Tree,
    pub acls: &'a mut AclPool,
    pub events: &'a mut Vec<Event>,
    pub caller: &'a Caller,
    pub session: SessionId,
    pub stamp: Stamp,
}

impl Writer<'_> {
    pub fn multi(&mut self, writes: &[Write]) -> Updated<'static> {
        let (tree_before, events_before) = (self.tree.clone(), self.events.len());
        let mut results = Vec::with_capacity(writes.len());
        for write in writes {
            match self.write(write) {
                Ok(written) => results.push(written),
                Err(code) => {
                    *self.tree = tree_before;
                    self.events.truncate(events_before);
                    return Updated::RolledBack {
                        count: writes.len(),
                        failed: results.len(),
                        code,
                    };
                }
            }
        }
        Updated::Multi(results)
    }

    pub fn write(&mut self, write: &Write) -> Result<Written> {
        match *write {
            Write::Create(ref create) => self.create(create),
            Write::Delete { path, version } => self.delete(path, version),
            Write::SetData { path, data, version } => self.set_data(path, data, version),
            Write::SetAcl { path, ref acl, version } => {
                path::validate(path)?;
                let acl = self.acls.resolve(acl, self.caller)?;
                check_version(version, self.find(path, Permissions::ADMIN)?.meta.acl_version)?;
                Ok(self.tree.edit(path, 0, |node| {
                    node.acl = acl;
                    node.meta.acl_version = next_version(node.meta.acl_version);
                    Written::Set(node.stat())
                }))
            }
            Write::Check { path, version } => {
                path::validate(path)?;
                check_version(version, self.find(path, Permissions::READ)?.meta.version)?;
                Ok(Written::Checked)
            }
        }
    }

    fn find(&self, path: &str, wanted: Permissions) -> Result<&Node> {
        let node = self.tree.get(path)?;
        node.acl.check(self.caller, wanted)?;
        Ok(node)
    }

    fn create(&mut self, create: &Create) -> Result<Written> {
        let mode = create.mode?;
        let (parent_path, _) = split(create.path)?;
        let acl = self.acls.resolve(&create.acl, self.caller)?;
        let parent = self.find(parent_path, Permissions::CREATE)?;
        let path: Arc<str> = match mode.sequential {
            true => format!("{}{:010}", create.path, parent.meta.children_created).into(),
            false => create.path.into(),
        };
        path::validate(&path)?;
        let (_, name) = split(&path)?;
        if name.is_empty() || parent.child(name).is_some() {
            return Err(ErrorCode::NodeExists);
        } else if parent.meta.lifetime.owner().is_some() {
            return Err(ErrorCode::NoChildrenForEphemerals);
        } else if path.matches('/').count() > MAX_DEPTH {
            return Err(ErrorCode::BadArguments);
        } else if parent_path == QUOTA {
            return Err(ErrorCode::Unimplemented);
        }
        let (stamp, parent_acl) = (self.stamp, parent.acl.clone());
        let mut meta = Meta::created_at(stamp);
        meta.lifetime = Lifetime::new(mode.kind, self.session);
        let node = Node::new(meta, create.data, acl.clone());
        let stat = create.wants_stat.then(|| node.stat());
        self.tree.insert(&path, node, |parent| {
            parent.meta.children_created = parent.meta.children_created.wrapping_add(1);
            parent.meta.children_changed = stamp.zxid;
        });
        self.announce(EventKind::Created, path.clone(), acl);
        self.announce(EventKind::ChildrenChanged, parent_path.into(), parent_acl);
        Ok(Written::Created { path, stat })
    }

    fn delete(&mut self, path: &str, version: i32) -> Result<Written> {
        let (parent_path, _) = split(path)?;
        if matches!(path, "/" | SYSTEM | CONFIG | QUOTA) {
            return Err(ErrorCode::BadArguments);
        }
        self.find(parent_path, Permissions::DELETE)?;
        let node = self.tree.get(path)?;
        check_version(version, node.meta.version)?;
        if node.has_children() {
            return Err(ErrorCode::NotEmpty);
        }
        self.tree.remove(path.into(), self.stamp, self.events);
        Ok(Written::Deleted)
    }

    fn set_data(&mut self, path: &str, data: Option<&[u8]>, version: i32) -> Result<Written> {
        path::validate(path)?;
        check_version(version, self.find(path, Permissions::WRITE)?.meta.version)?;
        let (stat, acl) = self.tree.edit(path, 0, |node| {
            node.data = data.map(Arc::from);
            node.meta.version = next_version(node.meta.version);
            node.meta.modified = self.stamp;
            (node.stat(), node.acl.clone())
        });
        self.announce(EventKind::DataChanged, path.into(), acl);
        Ok(Written::Set(stat))
    }

    fn announce(&mut self, kind: EventKind, path: Arc<str>, acl: Acl) {
        self.events.push(Event { kind, path, acl });
    }
}

fn split(path: &str) -> Result<(&str, &str)> {
    path::split(path).filter(|_| !path.contains('\0')).ok_or(ErrorCode::BadArguments)
}

fn check_version(expected: i32, actual: i32) -> Result<()> {
    if expected == -1 || expected == actual { Ok(()) } else { Err(ErrorCode::BadVersion) }
}

/// A version that has wrapped skips -1, which a client could not ask for.
fn next_version(version: i32) -> i32 {
    if version == -2 { 0 } else { version.wrapping_add(1) }
}
