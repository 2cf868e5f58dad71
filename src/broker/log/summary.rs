//! The file beside a segment that saves reading the segment at start-up.
//!
//! It only ever describes synced bytes, and is a cache: a missing or torn one is rebuilt.

use std::io::{self, IoSlice};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::History;
use super::segment::{Extent, IndexEntry};
use crate::stored::Format;
use crate::stored::disk::Disk;

/// The extent alone, which is all that start-up needs of a closed segment.
const HEAD: Format = Format { magic: *b"KLSH", version: 1 };
const HEAD_BYTES: usize = 64;
const BODY: Format = Format { magic: *b"KLSB", version: 1 };

#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub extent: Extent,
    pub index: Vec<IndexEntry>,
    /// Of the whole log, as it stood at the end of `extent`.
    pub history: History,
}

impl Summary {
    pub fn write(&self, disk: &dyn Disk, path: &Path) -> io::Result<()> {
        let mut head = HEAD.encode(&self.extent);
        assert!(head.len() <= HEAD_BYTES);
        head.resize(HEAD_BYTES, 0);
        disk.create(path)?.write(0, &mut [IoSlice::new(&head), IoSlice::new(&BODY.encode(self))])
    }

    pub fn read_extent(disk: &dyn Disk, path: &Path) -> Option<Extent> {
        read(disk, path, HEAD, 0, HEAD_BYTES as u64)
    }

    pub fn read(disk: &dyn Disk, path: &Path) -> Option<Self> {
        read(disk, path, BODY, HEAD_BYTES as u64, u64::MAX)
    }
}

fn read<T: DeserializeOwned>(
    disk: &dyn Disk,
    path: &Path,
    format: Format,
    start: u64,
    end: u64,
) -> Option<T> {
    let file = disk.open(path).ok()?;
    let length = file.length().ok()?.min(end).checked_sub(start)?;
    format.decode(&file.read(start, length as usize).ok()?).ok()
}
