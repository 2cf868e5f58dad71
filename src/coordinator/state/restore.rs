//! Putting a backup's znodes into a new ensemble, through its log.

use std::io;

use serde::{Deserialize, Serialize};

use super::parts::Part;
use super::{Image, Outcome, State};
use crate::coordinator::tree::acl::Acl;
use crate::coordinator::tree::{Meta, Node, Stamp, Tree};
use crate::wire::zookeeper::{RESTORED, Zxid, path};

/// Clients of the old ensemble may have seen later zxids than the backup has.
const ZXID_LEAP: i64 = 1 << 32;
const STEP_BYTES: usize = 200 << 10;

/// Where a restore has got to. Meanwhile no client is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub attempt: u64,
    pub steps: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Void unless the tree is untouched, or holds only part of an earlier attempt.
    Begin,
    /// Pairs of a path and its [`Part::Node`], parents first.
    Nodes(bytes::Bytes),
    End(Stamp),
}

impl Image {
    pub fn restoring(&self) -> Option<Progress> {
        self.counters.restoring
    }

    pub fn was_restored_by(&self, attempt: u64) -> bool {
        self.counters.restored_by == Some(attempt)
    }

    pub fn may_be_restored(&self) -> bool {
        self.restoring().is_some() || self.tree.root().children().count() == 1
    }

    /// The steps that recreate this tree, without its ephemeral nodes.
    pub fn for_each_step(&self, mut visit: impl FnMut(Step) -> io::Result<()>) -> io::Result<()> {
        visit(Step::Begin)?;
        let (mut names, mut nodes) = (Vec::new(), Vec::new());
        self.for_each_part(|part| {
            let Part::Node { depth, name, meta, .. } = &part else { return Ok(()) };
            names.truncate(*depth);
            names.push(String::from_utf8_lossy(name.0).into_owned());
            let path = names.join("/");
            if meta.lifetime.owner().is_none() && path != RESTORED {
                postcard::to_extend(&(path, &part), &mut nodes).map_err(io::Error::other)?;
            }
            match nodes.len() >= STEP_BYTES {
                true => visit(Step::Nodes(std::mem::take(&mut nodes).into())),
                false => Ok(()),
            }
        })?;
        visit(Step::Nodes(nodes.into()))?;
        visit(Step::End(self.counters.stamp))
    }
}

impl State {
    /// `from` is the progress that the step follows on. If an earlier one was lost, it is void.
    pub(super) fn restore(&mut self, from: Progress, step: &Step) -> Outcome<'static> {
        let next = Some(Progress { steps: from.steps + 1, ..from });
        match step {
            Step::Begin if self.image.may_be_restored() => {
                self.image.sessions.clear();
                (self.image.tree, self.image.counters.restoring) = (Tree::default(), next);
                return Outcome::Emptied;
            }
            Step::Nodes(nodes) if self.image.restoring() == Some(from) => {
                self.image.counters.restoring = self.graft(nodes).and(next).or(Some(from));
            }
            Step::End(backup) if self.image.restoring() == Some(from) => {
                let counters = &mut self.image.counters;
                (counters.restoring, counters.restored_by) = (None, Some(from.attempt));
                let stamp = &mut counters.stamp;
                stamp.zxid = Zxid(stamp.zxid.max(backup.zxid).0 + ZXID_LEAP);
                stamp.time = stamp.time.max(backup.time + 1);
                let marker = Node::new(Meta::created_at(*stamp), Some(&[]), Acl::default());
                self.image.tree.insert(&RESTORED.into(), marker, |_| {});
            }
            _ => {}
        }
        Outcome::Nothing
    }

    fn graft(&mut self, mut nodes: &[u8]) -> Option<()> {
        while !nodes.is_empty() {
            let ((path, part), rest): ((&str, _), _) = postcard::take_from_bytes(nodes).ok()?;
            let Part::Node { meta, data, acl, .. } = part else { return None };
            let node = self.node(meta, data, &acl);
            let tree = &mut self.image.tree;
            if path.is_empty() {
                *tree = Tree::with_root(node);
            } else {
                tree.get(path::split(path)?.0).ok()?;
                tree.insert(&path.into(), node, |_| {});
            }
            nodes = rest;
        }
        Some(())
    }
}
