//! The wall clock, for drivers. Decisions are handed the time.

use std::time::{SystemTime, UNIX_EPOCH};

use super::ids::Timestamp;

pub fn wall() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
}
