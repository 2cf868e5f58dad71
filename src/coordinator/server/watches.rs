//! The watches of this member's connections. They are not replicated: a client sets them again
//! when it reconnects.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::coordinator::session::ConnectionId;
use crate::wire::zookeeper::request::WatchKinds;
use crate::wire::zookeeper::{ErrorCode, EventKind, Result, path};

const ONE_SHOT: u8 = WatchKinds::DATA.0 | WatchKinds::CHILDREN.0;
/// For each connection, counting a watch as its path and its bookkeeping.
const MAX_BYTES: usize = 64 << 20;
const BOOKKEEPING_BYTES: usize = 128;

#[derive(Default)]
pub struct Watches {
    /// Never iterated, so its order does not matter.
    by_path: HashMap<Arc<str>, BTreeMap<ConnectionId, u8>>,
    by_connection: BTreeSet<(ConnectionId, Arc<str>)>,
    bytes: BTreeMap<ConnectionId, usize>,
    /// Apart from the rest, so that only they cost a look at a changed znode's ancestors.
    recursive: HashMap<Arc<str>, BTreeSet<ConnectionId>>,
}

impl Watches {
    pub fn count(&self) -> usize {
        self.by_connection.len()
    }

    pub fn add(&mut self, connection: ConnectionId, path: &str, kinds: WatchKinds) -> Result<()> {
        if !self.has(connection, path, WatchKinds::ALL) {
            let bytes = self.bytes.entry(connection).or_default();
            let more = *bytes + path.len() + BOOKKEEPING_BYTES;
            *bytes =
                Some(more).filter(|&more| more <= MAX_BYTES).ok_or(ErrorCode::QuotaExceeded)?;
        }
        let known = self.by_path.get_key_value(path);
        let path = known.map_or_else(|| path.into(), |(known, _)| known.clone());
        *self.by_path.entry(path.clone()).or_default().entry(connection).or_default() |= kinds.0;
        if kinds == WatchKinds::RECURSIVE {
            self.recursive.entry(path.clone()).or_default().insert(connection);
        }
        self.by_connection.insert((connection, path));
        Ok(())
    }

    pub fn has(&self, connection: ConnectionId, path: &str, kinds: WatchKinds) -> bool {
        let held = self.by_path.get(path).and_then(|watchers| watchers.get(&connection));
        held.is_some_and(|held| held & kinds.0 != 0)
    }

    pub fn remove(&mut self, connection: ConnectionId, path: &Arc<str>, kinds: WatchKinds) {
        let Some(watchers) = self.by_path.get_mut(path) else { return };
        let Some(held) = watchers.get_mut(&connection) else { return };
        *held &= !kinds.0;
        if *held == 0 {
            watchers.remove(&connection);
            self.by_connection.remove(&(connection, path.clone()));
            self.bytes
                .entry(connection)
                .and_modify(|bytes| *bytes -= path.len() + BOOKKEEPING_BYTES);
            if watchers.is_empty() {
                self.by_path.remove(path);
            }
        }
        if kinds.0 & WatchKinds::RECURSIVE.0 != 0
            && let Some(watchers) = self.recursive.get_mut(path)
            && watchers.remove(&connection)
            && watchers.is_empty()
        {
            self.recursive.remove(path);
        }
    }

    pub fn remove_all(&mut self, connection: ConnectionId) {
        let from_first = self.by_connection.range((connection, Arc::from(""))..);
        let held: Vec<_> = from_first.take_while(|(id, _)| *id == connection).cloned().collect();
        for (_, path) in held {
            self.remove(connection, &path, WatchKinds::ALL);
        }
        self.bytes.remove(&connection);
    }

    /// Uses up the one-shot watches on this event, and returns each connection to tell, once.
    pub fn fire(&mut self, kind: EventKind, path: &Arc<str>) -> Vec<ConnectionId> {
        let used_up = match kind {
            EventKind::Created | EventKind::DataChanged => WatchKinds::DATA.0,
            EventKind::ChildrenChanged => WatchKinds::CHILDREN.0,
            EventKind::Deleted => ONE_SHOT,
        };
        let mut told: Vec<_> = (self.by_path.get(path).into_iter().flatten())
            .filter(|(_, held)| *held & (used_up | WatchKinds::PERSISTENT.0) != 0)
            .map(|(&connection, _)| connection)
            .collect();
        for &connection in &told {
            self.remove(connection, path, WatchKinds(used_up));
        }
        if kind != EventKind::ChildrenChanged && !self.recursive.is_empty() {
            told.extend(
                path::ancestors(path).filter_map(|path| self.recursive.get(path)).flatten(),
            );
            told.sort_unstable();
            told.dedup();
        }
        told
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_connection_s_watches_are_limited_and_another_s_unaffected() {
        let mut watches = Watches::default();
        let mut add = |id, n| {
            watches.add(
                ConnectionId(id),
                &format!("/{n}{}", "x".repeat(1_000_000)),
                WatchKinds::DATA,
            )
        };
        assert_eq!((0..100).position(|n| add(1, n).is_err()), Some(67));
        assert_eq!((add(1, 0), add(2, 99)), (Ok(()), Ok(())));
    }

    #[test]
    fn a_connection_hears_once_and_leaves_nothing_behind() {
        let (mut watches, id, path) = (Watches::default(), ConnectionId(1), Arc::from("/a/b"));
        for kinds in [WatchKinds::DATA, WatchKinds::CHILDREN, WatchKinds::RECURSIVE] {
            watches.add(id, &path, kinds).unwrap();
        }
        watches.add(id, "/", WatchKinds::RECURSIVE).unwrap();
        assert_eq!(watches.fire(EventKind::Deleted, &path), [id]);
        assert_eq!(watches.fire(EventKind::ChildrenChanged, &path), []);
        assert_eq!(watches.fire(EventKind::Created, &path), [id]);
        watches.remove_all(id);
        assert!(watches.by_path.is_empty() && watches.recursive.is_empty() && watches.count() == 0);
    }
}
