//! The replicated state, which changes only by applying the log's commands.

mod command;
mod parts;
mod restore;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::session::{ConnectionId, Session, Sessions};
use super::tree::acl::{AclPool, Caller};
use super::tree::{Event, Stamp, Tree, Writer};
use crate::wire::ensemble::NodeId;
use crate::wire::zookeeper::reply::{Connected, Updated};
use crate::wire::zookeeper::request::Update;
use crate::wire::zookeeper::{ErrorCode, Result, SessionId, Zxid};
pub use command::{Batch, Command, Run};
pub use parts::Restorer;
pub use restore::{Progress, Step};

/// Keeps one command short; the leader sends another while more are due.
const REAPED_AT_ONCE: usize = 5000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Of the last change. Its time never goes back, even when a leader's clock does.
    stamp: Stamp,
    last_session: SessionId,
    /// Each member's latest run, and the sequence number that its next batch must have.
    next_batches: BTreeMap<NodeId, (Run, u64)>,
    restoring: Option<Progress>,
    restored_by: Option<u64>,
}

/// All that a snapshot holds. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    counters: Counters,
    pub sessions: Sessions,
    pub tree: Tree,
}

/// What a command means for connections.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome<'a> {
    Connected {
        reply: Connected,
        replaces: Option<ConnectionId>,
    },
    /// The session has ended, or the password is wrong.
    NoSuchSession,
    /// The client has seen a later zxid than this ensemble has.
    ClientIsAhead,
    /// The session has moved since this attempt to resume it began, or a restore is under way.
    Overtaken,
    Updated(Result<Updated<'a>>),
    Expired(ConnectionId),
    /// A restore has begun, and ended every session.
    Emptied,
    Nothing,
}

#[derive(Default)]
pub struct State {
    pub image: Image,
    acls: AclPool,
}

impl From<Image> for State {
    fn from(image: Image) -> Self {
        Self { image, acls: AclPool::default() }
    }
}

impl State {
    pub fn zxid(&self) -> Zxid {
        self.image.counters.stamp.zxid
    }

    /// Whether this batch is the next of its member. If so, its commands must now be applied.
    pub fn admit(&mut self, batch: &Batch) -> bool {
        let counters = &mut self.image.counters;
        let next = counters.next_batches.entry(batch.node).or_default();
        let starts_run = batch.run > next.0 && batch.sequence == 0;
        let is_next = starts_run || (batch.run, batch.sequence) == *next;
        if is_next {
            *next = (batch.run, batch.sequence + 1);
            counters.stamp.time = counters.stamp.time.max(batch.time);
        }
        is_next
    }

    /// `term` is that of the log entry.
    pub fn apply<'a>(
        &mut self,
        command: &Command<'a>,
        term: u64,
        events: &mut Vec<Event>,
    ) -> Outcome<'a> {
        let is_restoring = self.image.restoring().is_some();
        match *command {
            Command::Restore(from, ref step) => self.restore(from, step),
            Command::Connect { .. } if is_restoring => Outcome::Overtaken,
            // A container may have yet to get its children.
            Command::Reap if is_restoring => Outcome::Nothing,
            Command::Connect { last_zxid, .. } if last_zxid > self.zxid() => Outcome::ClientIsAhead,
            Command::Connect { resume, replaces, terms, .. } => {
                self.connect(resume, replaces, terms)
            }
            Command::Update { session, connection, ref caller, op, body } => Outcome::Updated(
                self.check_owner(session, connection)
                    .and_then(|()| Update::decode(op, body))
                    .and_then(|update| self.update(session, caller, update, events)),
            ),
            Command::Expire { session, owner, term: decided_in } => {
                if decided_in != term || self.check_owner(session, owner).is_err() {
                    return Outcome::Nothing;
                }
                self.end_session(session, events);
                Outcome::Expired(owner)
            }
            Command::Reap => {
                self.reap(events);
                Outcome::Nothing
            }
        }
    }

    fn next_stamp(&mut self) -> Stamp {
        self.image.counters.stamp.zxid.0 += 1;
        self.image.counters.stamp
    }

    fn connect(
        &mut self,
        resume: Option<SessionId>,
        replaces: Option<ConnectionId>,
        terms: Session,
    ) -> Outcome<'static> {
        let session = match resume {
            Some(id) => {
                match self.image.sessions.get(&id).filter(|it| it.has_password(&terms.password)) {
                    Some(known) if Some(known.owner) == replaces => id,
                    Some(_) => return Outcome::Overtaken,
                    None => return Outcome::NoSuchSession,
                }
            }
            None => {
                // The time keeps the IDs of an ensemble that starts afresh apart from the old ones.
                let by_time = self.next_stamp().time << 16;
                let last = &mut self.image.counters.last_session;
                last.0 = by_time.max(last.0 + 1);
                *last
            }
        };
        self.image.sessions.insert(session, terms);
        let Session { timeout_millis, password, .. } = terms;
        Outcome::Connected { reply: Connected { session, timeout_millis, password }, replaces }
    }

    fn check_owner(&self, session: SessionId, connection: ConnectionId) -> Result<()> {
        match self.image.sessions.get(&session) {
            Some(session) if session.owner == connection => Ok(()),
            Some(_) => Err(ErrorCode::SessionMoved),
            None => Err(ErrorCode::SessionExpired),
        }
    }

    fn update<'a>(
        &mut self,
        session: SessionId,
        caller: &Caller,
        update: Update<'a>,
        events: &mut Vec<Event>,
    ) -> Result<Updated<'a>> {
        match update {
            Update::Sync { path } => Ok(Updated::Synced { path }),
            Update::CloseSession => {
                self.end_session(session, events);
                Ok(Updated::SessionClosed)
            }
            Update::Write(write) => {
                self.writer(session, caller, events).write(&write).map(Updated::Written)
            }
            Update::Multi(writes) => Ok(self.writer(session, caller, events).multi(&writes)),
        }
    }

    fn writer<'a>(
        &'a mut self,
        session: SessionId,
        caller: &'a Caller,
        events: &'a mut Vec<Event>,
    ) -> Writer<'a> {
        let stamp = self.next_stamp();
        Writer { tree: &mut self.image.tree, acls: &mut self.acls, events, caller, session, stamp }
    }

    fn end_session(&mut self, session: SessionId, events: &mut Vec<Event>) {
        let stamp = self.next_stamp();
        self.image.sessions.remove(&session);
        let tree = &mut self.image.tree;
        for path in tree.ephemerals(session).cloned().collect::<Vec<_>>() {
            tree.remove(path, stamp, events);
        }
    }

    fn reap(&mut self, events: &mut Vec<Event>) {
        let stamp = self.next_stamp();
        for _ in 0..REAPED_AT_ONCE {
            let Some(path) = self.image.tree.expired(stamp.time).cloned() else { break };
            self.image.tree.remove(path, stamp, events);
        }
    }
}

#[cfg(test)]
mod tests;
