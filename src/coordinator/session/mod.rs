//! Sessions: what every member knows of them, and how the leader times them out.

mod expiry;

use std::time::Duration;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::wire::zookeeper::{Password, SessionId};
pub use expiry::Expiry;

pub const MIN_TIMEOUT_MILLIS: i32 = 1_000;
pub const MAX_TIMEOUT_MILLIS: i32 = 120_000;

/// Names one client connection in the whole ensemble: each process counts from a random start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub password: Password,
    pub timeout_millis: i32,
    /// The connection that attached last. No other may write for the session.
    pub owner: ConnectionId,
}

impl Session {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_millis.unsigned_abs().into())
    }

    /// Takes the same time wherever the two differ.
    pub fn has_password(&self, password: &Password) -> bool {
        u128::from_ne_bytes(self.password) == u128::from_ne_bytes(*password)
    }
}

pub type Sessions = OrdMap<SessionId, Session>;
