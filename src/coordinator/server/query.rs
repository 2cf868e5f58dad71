//! Answering the requests that need only this member's copy of the state.

use bytes::{BufMut, BytesMut};

use super::watches::Watches;
use crate::coordinator::session::ConnectionId;
use crate::coordinator::state::State;
use crate::coordinator::tree::Node;
use crate::coordinator::tree::acl::{Caller, user_of};
use crate::wire::zookeeper::reply::*;
use crate::wire::zookeeper::request::{Query, Request, SetWatches, View, WatchKinds};
use crate::wire::zookeeper::{
    ErrorCode, EventKind, Grant, Permissions, Result, SessionId, Zxid, op,
};

/// A small request could otherwise name one large znode many thousand times.
const MAX_MULTI_READ_BYTES: usize = 16 * 1024 * 1024;
/// The zxid of an event that a client missed, and is told of late.
const UNKNOWN_ZXID: Zxid = Zxid(-1);

/// One connection's access to the state.
pub struct Reader<'a> {
    pub state: &'a State,
    pub watches: &'a mut Watches,
    pub connection: ConnectionId,
    pub session: SessionId,
    pub caller: &'a Caller,
}

impl Reader<'_> {
    pub fn answer(&mut self, request: Request, out: &mut BytesMut) {
        let query = Query::decode(request.op, request.body);
        if let Ok(Query::SetWatches(held)) = &query {
            self.restore_watches(held, out);
        }
        put_reply(out, request.xid, self.state.zxid(), |out| self.put_body(query?, out));
    }

    fn put_body(&mut self, query: Query, out: &mut BytesMut) -> Result<()> {
        let connection = self.connection;
        match query {
            Query::Read { path, view, watch } => {
                let result = self.read(path, view, out);
                if watch
                    && (result.is_ok() || (view, result) == (View::Stat, Err(ErrorCode::NoNode)))
                {
                    let on_data = matches!(view, View::Stat | View::Data);
                    let kinds = if on_data { WatchKinds::DATA } else { WatchKinds::CHILDREN };
                    self.watches.add(connection, path, kinds)?;
                }
                result?;
            }
            Query::MultiRead(reads) => {
                let limit = out.len() + MAX_MULTI_READ_BYTES;
                for (path, view) in reads {
                    let op = if view == View::Data { op::GET_DATA } else { op::GET_CHILDREN };
                    put_part(out, op, |out| self.read(path, view, out));
                    if out.len() > limit {
                        return Err(ErrorCode::BadArguments);
                    }
                }
                put_end_of_parts(out);
            }
            Query::Ephemerals { prefix } => {
                let own = self.state.image.tree.ephemerals(self.session).map(|path| &**path);
                put_list(out, own.filter(|path| path.starts_with(prefix)), put_bytes);
            }
            Query::WhoAmI => {
                let address = self.caller.address.to_string();
                let users = self.caller.identities().map(|(scheme, id)| {
                    (scheme, if scheme == "digest" { user_of(id) } else { id })
                });
                put_list(
                    out,
                    [("ip", &*address)].into_iter().chain(users),
                    |out, (scheme, user)| {
                        put_bytes(out, scheme);
                        put_bytes(out, user);
                    },
                );
            }
            Query::AddWatch { path, kinds } => {
                self.watches.add(connection, path, kinds)?;
                // Alone among the watch calls, its reply repeats the error code as a body.
                out.put_i32(0);
            }
            Query::CheckWatches { path, kinds } | Query::RemoveWatches { path, kinds }
                if !self.watches.has(connection, path, kinds) =>
            {
                return Err(ErrorCode::NoWatcher);
            }
            Query::RemoveWatches { path, kinds } => {
                self.watches.remove(connection, &path.into(), kinds);
            }
            Query::CheckWatches { .. } | Query::SetWatches(_) => {}
        }
        Ok(())
    }

    fn read(&self, path: &str, view: View, out: &mut BytesMut) -> Result<()> {
        let node = self.state.image.tree.get(path)?;
        let is_admin = view == View::Acl && node.acl.allows(self.caller, Permissions::ADMIN);
        if !is_admin {
            node.acl.check(self.caller, Permissions::READ)?;
        }
        match view {
            View::Stat => {}
            View::Data => put_data(out, node.data.as_deref()),
            View::Children | View::ChildrenWithStat => {
                put_list(out, node.children().map(|(name, _)| name), put_bytes);
            }
            View::Acl => put_list(out, node.acl.grants(), |out, grant| {
                // A password's hash is shown only to those who could change it.
                if grant.scheme == "digest" && !is_admin {
                    put_grant(out, Grant { id: &format!("{}:x", user_of(grant.id)), ..grant });
                } else {
                    put_grant(out, grant);
                }
            }),
            View::DescendantCount => out.put_u32(node.descendants()),
        }
        if !matches!(view, View::Children | View::DescendantCount) {
            put_stat(out, &node.stat());
        }
        Ok(())
    }

    /// Fires the one-shot watches whose znodes changed while the client was away, and sets the rest.
    fn restore_watches(&mut self, held: &SetWatches, out: &mut BytesMut) {
        let changed_since = |zxid: Zxid, kind| (zxid > held.since).then_some(kind);
        self.restore(&held.data, WatchKinds::DATA, out, |node| match node {
            Some(node) => changed_since(node.meta.modified.zxid, EventKind::DataChanged),
            None => Some(EventKind::Deleted),
        });
        self.restore(&held.absent, WatchKinds::DATA, out, |node| node.map(|_| EventKind::Created));
        self.restore(&held.children, WatchKinds::CHILDREN, out, |node| match node {
            Some(node) => changed_since(node.meta.children_changed, EventKind::ChildrenChanged),
            None => Some(EventKind::Deleted),
        });
        self.restore(&held.persistent, WatchKinds::PERSISTENT, out, |_| None);
        self.restore(&held.recursive, WatchKinds::RECURSIVE, out, |_| None);
    }

    fn restore(
        &mut self,
        paths: &[&str],
        kinds: WatchKinds,
        out: &mut BytesMut,
        missed: impl Fn(Option<&Node>) -> Option<EventKind>,
    ) {
        for path in paths {
            match missed(self.state.image.tree.get(path).ok()) {
                Some(kind) => put_event(out, UNKNOWN_ZXID, kind, path),
                // They fitted on the connection that first set them.
                None => drop(self.watches.add(self.connection, path, kinds)),
            }
        }
    }
}
