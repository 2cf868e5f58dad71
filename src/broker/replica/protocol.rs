//! The messages of replication.
//!
//! A follower keeps one connection to each leader. It subscribes a partition once per leader
//! epoch, and after that both sides mention it only when something changes. The leader sends one
//! [`Delivery`] for each [`Pull`] that asks for more.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::broker::ids::{LeaderEpoch, Offset, PartitionId};
use crate::broker::log::EpochEnd;

/// How often an idle leader answers anyway, which also spreads high watermarks.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// Either side gives up on a connection that is silent for this long.
pub const SILENCE: Duration = Duration::from_secs(10);
pub const MAX_DELIVERY_BYTES: usize = 128 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Pull {
    pub subscribe: Vec<(PartitionId, Position)>,
    pub progress: Vec<(PartitionId, LeaderEpoch, Progress)>,
    pub more: bool,
    /// How many throttled bytes the next delivery may hold.
    pub allowance: usize,
    /// How many bytes of users' topics the follower's disk can take.
    pub room: usize,
}

/// A follower's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub leader_epoch: LeaderEpoch,
    pub end: Offset,
    /// Of its last batch.
    pub last_epoch: Option<LeaderEpoch>,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub durable: Offset,
    pub cleaned: Offset,
    /// Then it wants each new high watermark at once.
    pub has_consumers: bool,
}

/// In its frame, the bytes of each item's batches follow it.
pub type Delivery = Vec<(PartitionId, LeaderEpoch, Item)>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Item {
    Batches {
        bytes: usize,
        /// How many of them count against the throttle for moves.
        throttled: usize,
        marks: LeaderMarks,
    },
    /// The subscription at `end` is refused; mend the log and subscribe again.
    Mismatch { end: Offset, mend: Mend },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LeaderMarks {
    pub log_start: Offset,
    pub high_watermark: Offset,
    /// Every replica has compacted its log up to here.
    pub cleaned_everywhere: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mend {
    /// The logs agree at most up to the end of this epoch.
    Truncate(EpochEnd),
    /// The logs have nothing in common; start empty at this offset.
    RestartAt(Offset),
}
