//! The journal: one sync makes the appends to any number of logs durable.
//!
//! It is a ring of files that are overwritten in place, so that a sync changes no metadata. After a
//! crash it supplies what the segments lack. A file is retired once the segments have all of it.

mod driver;
mod entry;
mod files;
mod leftovers;

pub use driver::{FILE_BYTES, Journal, SyncListener};
pub use entry::Entry;
pub use files::{Slot, Writer};
pub use leftovers::{Leftovers, Replay};
