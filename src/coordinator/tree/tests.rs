//! Random writes, against a model that is too plain to be wrong.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::acl::{Caller, OPEN};
use super::*;
use crate::wire::zookeeper::reply::Updated;
use crate::wire::zookeeper::request::{Create, CreateMode, NodeKind, Write};
use crate::wire::zookeeper::{Stat, Zxid};

const SESSIONS: [SessionId; 2] = [SessionId(1), SessionId(2)];
const TTL_MILLIS: i64 = 20;

#[derive(Clone)]
struct Plain {
    stat: Stat,
    kind: NodeKind,
    sequence: i32,
}

#[derive(Clone)]
struct Model(BTreeMap<String, Plain>);

impl Model {
    fn parent(&mut self, path: &str) -> Result<&mut Plain> {
        self.0.get_mut(path::split(path).unwrap().0).ok_or(ErrorCode::NoNode)
    }

    fn at_version(&mut self, path: &str, version: i32) -> Result<&mut Stat> {
        let stat = &mut self.0.get_mut(path).ok_or(ErrorCode::NoNode)?.stat;
        if [-1, stat.version].contains(&version) { Ok(stat) } else { Err(ErrorCode::BadVersion) }
    }

    fn note_child(&mut self, path: &str, gained: i32, zxid: Zxid) {
        let parent = self.parent(path).unwrap();
        parent.sequence += gained.max(0);
        parent.stat.num_children += gained;
        parent.stat.cversion += 1;
        parent.stat.pzxid = zxid;
    }

    fn write(
        &mut self,
        write: &Write,
        session: SessionId,
        Stamp { zxid, time }: Stamp,
    ) -> Result<()> {
        match *write {
            Write::Create(Create { path, mode, .. }) => {
                let (mode, parent) = (mode?, self.parent(path)?.clone());
                let suffix = format!("{:010}", parent.sequence);
                let path = format!("{path}{}", if mode.sequential { &suffix } else { "" });
                if self.0.contains_key(&path) {
                    return Err(ErrorCode::NodeExists);
                } else if parent.stat.ephemeral_owner.is_some() {
                    return Err(ErrorCode::NoChildrenForEphemerals);
                }
                let mut stat = Node::default().stat();
                (stat.czxid, stat.mzxid, stat.pzxid) = (zxid, zxid, zxid);
                (stat.ctime, stat.mtime) = (time, time);
                stat.ephemeral_owner = matches!(mode.kind, NodeKind::Ephemeral).then_some(session);
                self.note_child(&path, 1, zxid);
                self.0.insert(path, Plain { stat, kind: mode.kind, sequence: 0 });
            }
            Write::Delete { path, version } => {
                if self.at_version(path, version)?.num_children > 0 {
                    return Err(ErrorCode::NotEmpty);
                }
                self.0.remove(path);
                self.note_child(path, -1, zxid);
            }
            Write::SetData { path, data, version } => {
                let stat = self.at_version(path, version)?;
                (stat.version, stat.mzxid, stat.mtime) = (stat.version + 1, zxid, time);
                stat.data_length = data.unwrap().len() as i32;
            }
            Write::Check { path, version } => drop(self.at_version(path, version)?),
            Write::SetAcl { .. } => unreachable!(),
        }
        Ok(())
    }

    fn is_expired(&self, path: &str, time: i64) -> bool {
        let Plain { stat, kind, .. } = self.0[path];
        let is_due = match kind {
            NodeKind::Container => stat.cversion > 0,
            NodeKind::Ttl { millis } => time - stat.mtime > millis,
            NodeKind::Persistent | NodeKind::Ephemeral => false,
        };
        is_due && stat.num_children == 0
    }

    fn assert_matches(&self, tree: &Tree, seed: u64) {
        let mut bytes = Tree::default().bytes() - 1;
        for (path, plain) in &self.0 {
            let node = tree.get(path).unwrap();
            assert_eq!(node.stat(), plain.stat, "{path} with seed {seed}");
            let is_below = |other: &&String| path::ancestors(other).skip(1).any(|it| it == path);
            let below = self.0.keys().filter(is_below).count() + if path == "/" { 3 } else { 0 };
            assert_eq!(node.descendants() as usize, below, "{path} with seed {seed}");
            bytes += path.len() + plain.stat.data_length as usize;
        }
        assert_eq!(tree.bytes(), bytes, "seed {seed}");
        for session in SESSIONS {
            let owned = self.0.iter().filter(|(_, it)| it.stat.ephemeral_owner == Some(session));
            let indexed = tree.ephemerals(session).map(|path| &**path);
            assert!(owned.map(|(path, _)| &**path).eq(indexed), "seed {seed}");
        }
    }
}

fn random_write(rng: &mut StdRng) -> Write<'static> {
    let paths =
        ["/a", "/b", "/a/a", "/a/b", "/b/a", "/a/a/a", "/a/a-name-too-long-to-be-kept-inline"];
    let (path, version) = (*paths.choose(rng).unwrap(), rng.random_range(-3..2).max(-1));
    let ttl = NodeKind::Ttl { millis: TTL_MILLIS };
    let kinds = [NodeKind::Persistent, NodeKind::Ephemeral, NodeKind::Container, ttl];
    let mode =
        Ok(CreateMode { kind: *kinds.choose(rng).unwrap(), sequential: rng.random_ratio(1, 12) });
    match rng.random_range(0..7) {
        0..3 => Write::Create(Create { path, data: None, acl: vec![OPEN], mode, wants_stat: true }),
        3..5 => Write::Delete { path, version },
        5 => Write::SetData { path, data: Some(&b"data"[..rng.random_range(0..5)]), version },
        _ => Write::Check { path, version },
    }
}

#[test]
fn the_tree_agrees_with_the_model_and_a_clone_never_changes() {
    let (caller, acls) = (&Caller::new([127, 0, 0, 1].into(), None), &mut AclPool::default());
    for seed in 0..40 {
        let (mut rng, mut tree) = (StdRng::seed_from_u64(seed), Tree::default());
        let root = Plain { stat: tree.root().stat(), kind: NodeKind::Persistent, sequence: 0 };
        let mut model = Model([("/".to_owned(), root)].into());
        let mut earlier = (model.clone(), tree.clone());
        for time in 1..200 {
            let (stamp, session) =
                (Stamp { zxid: Zxid(time), time }, *SESSIONS.choose(&mut rng).unwrap());
            let writes: Vec<_> =
                (0..rng.random_range(1..4)).map(|_| random_write(&mut rng)).collect();
            let events = &mut Vec::new();
            let result =
                Writer { tree: &mut tree, acls, events, caller, session, stamp }.multi(&writes);
            let mut next = model.clone();
            let apply = |(n, write)| next.write(write, session, stamp).map_err(|code| (n, code));
            match writes.iter().enumerate().try_for_each(apply) {
                Ok(()) => model = next,
                Err((failed, code)) => {
                    let expected = Updated::RolledBack { count: writes.len(), failed, code };
                    assert_eq!((result, events.len()), (expected, 0), "seed {seed}");
                }
            }
            while let Some(path) = tree.expired(time).cloned() {
                assert!(model.is_expired(&path, time), "{path} with seed {seed}");
                model.write(&Write::Delete { path: &path, version: -1 }, session, stamp).unwrap();
                tree.remove(path, stamp, events);
            }
            assert!(!model.0.keys().any(|path| model.is_expired(path, time)), "seed {seed}");
            model.assert_matches(&tree, seed);
            if time % 20 == 0 {
                earlier.0.assert_matches(&earlier.1, seed);
                earlier = (model.clone(), tree.clone());
            }
        }
    }
}

#[test]
fn a_node_fits_the_size_class_that_it_was_laid_out_for() {
    assert_eq!((size_of::<Node>(), size_of::<Name>()), (96, 24));
}
