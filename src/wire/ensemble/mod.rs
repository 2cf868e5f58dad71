//! What the operator asks of coordinator members, on their peer ports.
//!
//! Whoever looks after an ensemble repeats three calls until the step is [`Step::Done`]:
//! [`observe`], [`next_step`] and [`Step::carry_out`]. Each step is safe to repeat or interrupt.

mod client;
mod plan;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use client::{observe, open, status, transfer_leader};
pub use plan::{Expected, Observation, Step, Wait, next_step};

/// Sent before the first [`Request`] of a connection, in the same frame.
pub const PROTOCOL_VERSION: u16 = 1;
pub const MAX_CALL_BYTES: usize = 64 * 1024;

/// The `n` of "member n". It outlives a lost disk, which a [`NodeId`] does not.
pub type Ordinal = u32;

/// Drawn at random for each new data folder, so a member that lost its votes is a stranger.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(pub u64);

impl From<u64> for NodeId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Drawn at random by the founding member.
pub type EnsembleId = uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub ordinal: Ordinal,
    pub node: NodeId,
    /// The `host:port` at which other members reach it.
    pub address: String,
}

/// The membership as one member knows it. The leader's is the one that counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub voters: Vec<Member>,
    pub learners: Vec<Member>,
    /// A change of voters is half done; `voters` is its goal.
    pub changing: bool,
}

impl Membership {
    pub fn all(&self) -> impl Iterator<Item = &Member> {
        self.voters.iter().chain(&self.learners)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub member: Member,
    /// `None` while the member is empty.
    pub ensemble: Option<EnsembleId>,
    pub term: u64,
    /// The leader that it is in touch with, which may be itself.
    pub leader: Option<NodeId>,
    /// It has applied what that leader has committed, and serves clients.
    pub caught_up: bool,
    pub membership: Membership,
}

impl Status {
    pub fn is_empty(&self) -> bool {
        self.ensemble.is_none()
    }

    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.member.node)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// For the first of these members, if it is still empty. The others hear of it through Raft.
    Found(Vec<Member>),
    /// Members have moved to these addresses. Needs no quorum.
    Readdress(Vec<Member>),
    /// For the leader of the named ensemble.
    Change(EnsembleId, Change),
    /// For the leader: hand over to a voter that is caught up.
    TransferLeader,
    /// The caller confirms the reply with an empty frame. The member then sends the chunks of a
    /// snapshot, a frame each, and an empty frame.
    Backup,
    /// The other way, and then the member sends a `Result<(), String>`.
    Restore,
    /// From another member. After the reply, the connection carries Raft messages.
    Peer {
        ensemble: EnsembleId,
        to: NodeId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    AddLearner(Member),
    /// Makes a learner a voter, in place of any voter with its ordinal.
    Promote(Member),
    Remove(Member),
    /// Completes a change of voters that the loss of a leader interrupted.
    Finish,
}

/// The member's status after the request, or why it refused.
pub type Reply = Result<Status, String>;
