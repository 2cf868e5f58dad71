//! The state as a sequence of small parts, so that a snapshot is never whole in memory.

use std::io;

use serde::{Deserialize, Serialize};

use super::command::in_one_piece;
use super::{Counters, Image, State};
use crate::coordinator::session::Session;
use crate::coordinator::tree::{MAX_DEPTH, Meta, Node, Tree, acl};
use crate::wire::frame::invalid;
use crate::wire::zookeeper::{Grant, SessionId, path};

#[derive(Serialize, Deserialize)]
pub struct Raw<'a>(#[serde(serialize_with = "in_one_piece")] pub(super) &'a [u8]);

#[derive(Serialize, Deserialize)]
pub enum Part<'a> {
    Counters(Counters),
    Session(SessionId, Session),
    /// A child of the last node that had one less `depth`. An empty `acl` is the open one.
    Node {
        depth: usize,
        #[serde(borrow)]
        name: Raw<'a>,
        meta: Meta,
        data: Option<Raw<'a>>,
        acl: Vec<Grant<&'a str>>,
    },
    End,
}

impl Image {
    pub fn for_each_part(&self, mut visit: impl FnMut(Part) -> io::Result<()>) -> io::Result<()> {
        visit(Part::Counters(self.counters.clone()))?;
        for (&id, &session) in &self.sessions {
            visit(Part::Session(id, session))?;
        }
        walk(0, b"", self.tree.root(), &mut visit)?;
        visit(Part::End)
    }
}

fn walk(
    depth: usize,
    name: &[u8],
    node: &Node,
    visit: &mut impl FnMut(Part) -> io::Result<()>,
) -> io::Result<()> {
    let acl = if node.acl.is_open() { Vec::new() } else { node.acl.grants().collect() };
    let data = node.data.as_deref().map(Raw);
    visit(Part::Node { depth, name: Raw(name), meta: node.meta, data, acl })?;
    for (name, child) in node.children() {
        walk(depth + 1, name, child, visit)?;
    }
    Ok(())
}

impl State {
    pub(super) fn node(&mut self, meta: Meta, data: Option<Raw>, grants: &[Grant<&str>]) -> Node {
        let acl = self.acls.share(if grants.is_empty() { &[acl::OPEN] } else { grants });
        Node::new(meta, data.map(|data| data.0), acl)
    }
}

/// Rebuilds the state from its parts.
#[derive(Default)]
pub struct Restorer {
    state: State,
    /// The last node's path, and the length of its prefix for each depth.
    path: String,
    prefixes: Vec<usize>,
}

impl Restorer {
    /// Returns the state with the last part.
    pub fn add(&mut self, part: Part) -> io::Result<Option<State>> {
        let image = &mut self.state.image;
        match part {
            Part::Counters(counters) => image.counters = counters,
            Part::Session(id, session) => drop(image.sessions.insert(id, session)),
            Part::Node { depth, name, meta, data, acl } => {
                let node = self.state.node(meta, data, &acl);
                self.add_node(depth, name.0, node)?;
            }
            Part::End => return Ok(Some(std::mem::take(&mut self.state))),
        }
        Ok(None)
    }

    fn add_node(&mut self, depth: usize, name: &[u8], node: Node) -> io::Result<()> {
        let tree = &mut self.state.image.tree;
        if depth == 0 {
            (*tree, self.prefixes) = (Tree::with_root(node), vec![0]);
            return Ok(());
        }
        let misplaced = || invalid("a znode is out of place");
        let name = str::from_utf8(name).map_err(invalid)?;
        self.path.truncate(*self.prefixes.get(depth - 1).ok_or_else(misplaced)?);
        self.path.extend(["/", name]);
        let is_valid =
            depth <= MAX_DEPTH && !name.contains('/') && path::validate(&self.path).is_ok();
        if !is_valid || tree.get(&self.path).is_ok() {
            return Err(misplaced());
        }
        self.prefixes.truncate(depth);
        self.prefixes.push(self.path.len());
        tree.insert(&self.path.as_str().into(), node, |_| {});
        Ok(())
    }
}
