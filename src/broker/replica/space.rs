//! Keeps part of the disk free, so that a full broker can still start, commit offsets and delete.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use crate::broker::data_folder::DataFolder;
use crate::stored::disk::Room;

const MIN_RESERVE_BYTES: i64 = 16 << 20;
const MAX_RESERVE_BYTES: i64 = 256 << 20;
/// A file that is given up when something else has filled the disk.
const BALLAST: &str = "ballast";
/// The journal may have to grow by as much as a segment.
const COPIES: i64 = 2;

#[derive(Default)]
pub struct Space {
    /// As last measured, less what has been claimed since.
    free: AtomicI64,
    reserve: AtomicI64,
    has_ballast: AtomicBool,
}

impl Space {
    pub fn measure(&self, folder: &DataFolder) -> io::Result<()> {
        let room = folder.disk.room(folder.path())?;
        let Room { total, free } = room.unwrap_or(Room { total: u64::MAX, free: u64::MAX });
        let [total, free] = [total, free].map(|bytes| i64::try_from(bytes).unwrap_or(i64::MAX));
        let reserve = (total / 20).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES);
        self.reserve.store(reserve, Relaxed);
        self.free.store(free, Relaxed);

        let (ballast, weight) = (folder.path().join(BALLAST), reserve / 4);
        if free < weight / 4 {
            self.has_ballast.store(false, Relaxed);
            folder.disk.remove(&ballast)?;
        } else if free > reserve + weight && !self.has_ballast.swap(true, Relaxed) {
            // Not every file system can.
            let _ = folder.disk.create(&ballast).and_then(|file| file.allocate(weight as u64));
        }
        Ok(())
    }

    /// For a producer's batch.
    pub fn claim(&self, bytes: usize) -> io::Result<()> {
        let reserve = self.reserve.load(Relaxed);
        let left = |free: i64| Some(free - COPIES * bytes as i64).filter(|&left| left >= reserve);
        match self.free.try_update(Relaxed, Relaxed, left) {
            Ok(_) => Ok(()),
            Err(_) => Err(io::Error::new(io::ErrorKind::StorageFull, "the broker's disk is full")),
        }
    }

    /// What producers may still fill.
    pub fn room(&self) -> u64 {
        (self.free.load(Relaxed) - self.reserve.load(Relaxed)).max(0) as u64
    }

    /// Followers may use half of the reserve, so that what a leader has accepted can commit.
    pub fn for_followers(&self) -> usize {
        ((self.free.load(Relaxed) - self.reserve.load(Relaxed) / 2).max(0) / COPIES) as usize
    }

    pub fn charge(&self, bytes: usize) {
        self.free.fetch_sub(COPIES * bytes as i64, Relaxed);
    }
}
