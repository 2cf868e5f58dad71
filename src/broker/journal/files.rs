//! The journal's files: writing and retiring them.

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use bytes::BufMut;
use serde::{Deserialize, Serialize};

use super::Entry;
use crate::broker::gather::{Gather, leading_slices};
use crate::stored::Format;
use crate::stored::disk::{Disk, DiskFile, SyncFailed};

pub(super) const FORMAT: Format = Format { magic: *b"KLJN", version: 1 };
/// One sector, which disks write whole or not at all. All zeros mark a retired file.
pub(super) const HEADER_BYTES: usize = 512;

/// One use of a file.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Lap {
    pub(super) number: u64,
    /// It also starts each group of entries.
    pub(super) salt: u64,
    /// Where the lap before this one ended, which tells damage there from its end.
    pub(super) previous_length: u64,
}

/// One file of the ring.
pub struct Slot {
    pub(super) file: Arc<dyn DiskFile>,
}

impl Slot {
    /// Zeros written now spare later syncs the allocation of blocks.
    pub fn create(disk: &dyn Disk, folder: &Path, number: usize, zeros: u64) -> io::Result<Self> {
        let file = disk.create(&folder.join(format!("{number:02}")))?;
        let block = [0; 64 << 10];
        let blocks = zeros.saturating_sub(file.length()?) as usize / block.len();
        file.write(file.length()?, &mut vec![IoSlice::new(&block); blocks])?;
        file.sync()?;
        folder.ancestors().take(2).try_for_each(|folder| disk.sync_folder(folder))?;
        Ok(Self { file })
    }

    /// Only once the segments have all its entries, and older files are retired.
    pub fn retire(&self) -> io::Result<()> {
        self.file.write(0, &mut [IoSlice::new(&[0; HEADER_BYTES])])?;
        Ok(self.file.sync()?)
    }
}

pub struct Writer {
    slot: Slot,
    lap: Lap,
    /// Zero until the lap's header is written.
    length: u64,
}

impl Writer {
    /// Every file of the journal must be retired.
    pub fn new(slot: Slot, salt: u64) -> Self {
        Self { slot, lap: Lap { salt, ..Lap::default() }, length: 0 }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Goes on in another file, and returns the full one, which must have been synced.
    pub fn switch(&mut self, slot: Slot, salt: u64) -> Slot {
        self.lap = Lap { number: self.lap.number + 1, salt, previous_length: self.length };
        self.length = 0;
        std::mem::replace(&mut self.slot, slot)
    }

    /// Writes a group, once the one before it is synced. After an error the same entries may be
    /// written again.
    pub fn write<'a>(&mut self, entries: impl Iterator<Item = &'a Entry>) -> io::Result<()> {
        let mut out = Gather::default();
        if self.length == 0 {
            out.fields().extend_from_slice(&FORMAT.encode(&self.lap));
            out.fields().resize(HEADER_BYTES, 0);
        }
        out.fields().put_u64(self.lap.salt);
        entries.for_each(|entry| entry.encode(self.lap.salt, &mut out));
        let length = out.length() as u64;
        self.slot.file.write(self.length, &mut leading_slices(&out.take()))?;
        self.length += length;
        Ok(())
    }

    pub fn sync(&self) -> Result<(), SyncFailed> {
        self.slot.file.sync()
    }
}
