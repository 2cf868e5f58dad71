//! What the log holds.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use super::{Progress, Step};
use crate::coordinator::session::{ConnectionId, Session};
use crate::coordinator::tree::acl::Caller;
use crate::wire::ensemble::NodeId;
use crate::wire::zookeeper::{SessionId, Zxid};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command<'a> {
    /// Opens a session, or resumes the one named, for the connection in `terms`.
    Connect {
        resume: Option<SessionId>,
        /// The session's connection as the member knew it. If there has been another since, this
        /// may be an attempt that the client gave up, and it must not take the session away.
        replaces: Option<ConnectionId>,
        terms: Session,
        last_zxid: Zxid,
    },
    /// A client's request as it arrived. Every member decodes and judges it, and so agrees.
    Update {
        session: SessionId,
        connection: ConnectionId,
        caller: Cow<'a, Caller>,
        op: i32,
        #[serde(serialize_with = "in_one_piece")]
        body: &'a [u8],
    },
    /// Void if the session has found a new connection, or the leader of `term` has been replaced.
    Expire {
        session: SessionId,
        owner: ConnectionId,
        term: u64,
    },
    /// Deletes container and TTL nodes that are due.
    Reap,
    Restore(Progress, Step),
}

pub(super) fn in_one_piece<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

/// A member starts a new run whenever it has dropped all its clients. Later runs compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Run {
    pub process: u64,
    pub attempt: u64,
}

/// Commands that one member collected: the content of one log entry.
///
/// The batches of a run apply once each and in sequence, whatever else the log holds. So a member
/// simply sends its unapplied batches again to each new leader, and its clients notice nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub node: NodeId,
    pub run: Run,
    pub sequence: u64,
    /// Set by the leader, in milliseconds since 1970.
    pub time: i64,
    pub commands: Bytes,
}

impl Batch {
    pub fn commands(&self) -> impl Iterator<Item = Command<'_>> {
        let mut rest = &self.commands[..];
        std::iter::from_fn(move || {
            let command;
            (command, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(command)
        })
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "batch {} of {}", self.sequence, self.node)
    }
}
