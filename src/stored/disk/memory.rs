//! A disk in memory that can lose power.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};

use super::{Disk, DiskFile, Room, SyncFailed};

const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub struct MemoryDisk {
    names: Mutex<Names>,
    fuse: Arc<Fuse>,
}

/// By the paths as text, which compare far faster.
#[derive(Default)]
struct Names {
    current: BTreeMap<String, Arc<MemoryFile>>,
    durable: BTreeMap<String, Arc<MemoryFile>>,
}

/// Stops a process between any two of its changes to the disk.
#[derive(Default)]
struct Fuse {
    /// One more than the changes that are left; zero while it is not lit.
    length: AtomicUsize,
    is_blown: AtomicBool,
}

#[derive(Default)]
struct MemoryFile {
    current: Mutex<Vec<u8>>,
    durable: Mutex<Vec<u8>>,
    fails_next_sync: AtomicBool,
    fuse: Arc<Fuse>,
}

impl Fuse {
    fn burn(&self) -> io::Result<()> {
        if self.length.try_update(Relaxed, Relaxed, |length| length.checked_sub(1)) == Ok(1) {
            self.is_blown.store(true, Relaxed);
        }
        if self.is_blown.load(Relaxed) {
            Err(io::Error::other("the disk has stopped"))
        } else {
            Ok(())
        }
    }
}

fn text(path: &Path) -> &str {
    path.to_str().expect("paths are text")
}

/// What follows `folder` in the path.
fn within<'a>(folder: &Path, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(text(folder).trim_end_matches('/'))?.strip_prefix('/')
}

impl MemoryDisk {
    /// Once for each file. As on Linux, the writes are lost, and a second try reports success.
    pub fn fail_next_syncs(&self) {
        let names = self.names.lock();
        names.current.values().for_each(|file| file.fails_next_sync.store(true, Relaxed));
    }

    /// Every change after this many fails.
    pub fn stop_after(&self, changes: usize) {
        self.fuse.length.store(changes + 1, Relaxed);
    }

    pub fn has_stopped(&self) -> bool {
        self.fuse.is_blown.load(Relaxed)
    }

    /// For a new process, which finds all that the kernel had cached.
    pub fn resume(&self) {
        self.fuse.length.store(0, Relaxed);
        self.fuse.is_blown.store(false, Relaxed);
        let names = self.names.lock();
        names.current.values().for_each(|file| file.fails_next_sync.store(false, Relaxed));
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.names.lock().current.keys().map(PathBuf::from).collect()
    }

    /// What a restart finds: of all that was not synced, each name and sector by a coin's toss.
    pub fn after_power_loss(&self, rng: &mut impl Rng) -> Self {
        let (names, seed, after) = (self.names.lock(), rng.random::<u64>(), Self::default());
        let paths: BTreeSet<_> = names.current.keys().chain(names.durable.keys()).collect();
        let mut survivors = BTreeMap::new();
        for path in paths {
            // A generator for each file, so that one with a random name changes no other's fate.
            let rng = &mut SmallRng::seed_from_u64(
                seed ^ u64::from(crate::stored::crc32c(path.as_bytes())),
            );
            let side = if rng.random() { &names.current } else { &names.durable };
            if let Some(file) = side.get(path) {
                survivors.insert(path.clone(), after.file_of(file.after_power_loss(rng)));
            }
        }
        *after.names.lock() = Names { current: survivors.clone(), durable: survivors };
        after
    }

    fn file_of(&self, bytes: Vec<u8>) -> Arc<MemoryFile> {
        let (current, fuse) = (bytes.clone().into(), self.fuse.clone());
        Arc::new(MemoryFile { current, durable: bytes.into(), fails_next_sync: false.into(), fuse })
    }
}

impl MemoryFile {
    fn after_power_loss(&self, rng: &mut impl Rng) -> Vec<u8> {
        let (current, mut bytes) = (self.current.lock(), self.durable.lock().clone());
        let (old, new) = (bytes.len(), current.len());
        bytes.resize(
            [old, new, rng.random_range(old.min(new)..=old.max(new))][rng.random_range(..3usize)],
            0,
        );
        let survival = [0.0, 0.9, 1.0][rng.random_range(..3usize)];
        for (kept, written) in bytes.chunks_mut(SECTOR_BYTES).zip(current.chunks(SECTOR_BYTES)) {
            let length = kept.len().min(written.len());
            if rng.random_bool(survival) {
                kept[..length].copy_from_slice(&written[..length]);
            }
        }
        bytes
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.names.lock().current.get(text(path)).cloned().ok_or(ErrorKind::NotFound)?)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.fuse.burn()?;
        let names = &mut self.names.lock().current;
        Ok(names.entry(text(path).to_owned()).or_insert_with(|| self.file_of(Vec::new())).clone())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.fuse.burn()?;
        self.names.lock().current.remove(text(path));
        Ok(())
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        self.fuse.burn()?;
        let Names { current, durable } = &mut *self.names.lock();
        for names in [current, durable] {
            names.retain(|path, _| within(folder, path).is_none());
        }
        Ok(())
    }

    /// A folder's move is durable at once.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.fuse.burn()?;
        let Names { current, durable } = &mut *self.names.lock();
        if let Some(file) = current.remove(text(from)) {
            current.insert(text(to).to_owned(), file);
            return Ok(());
        }
        let mut outcome = Err(ErrorKind::NotFound.into());
        for names in [current, durable] {
            let inside: Vec<_> =
                names.extract_if(.., |path, _| within(from, path).is_some()).collect();
            for (path, file) in inside {
                names.insert(path.replacen(text(from), text(to), 1), file);
                outcome = Ok(());
            }
        }
        outcome
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let names = self.names.lock();
        let first = names.current.keys().filter_map(|path| within(folder, path)?.split('/').next());
        Ok(first.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect())
    }

    fn sync_folder(&self, folder: &Path) -> Result<(), SyncFailed> {
        self.fuse.burn().map_err(SyncFailed)?;
        let Names { current, durable } = &mut *self.names.lock();
        let is_inside = |path: &str| within(folder, path).is_some_and(|name| !name.contains('/'));
        durable.retain(|path, _| !is_inside(path));
        let inside = current.iter().filter(|(path, _)| is_inside(path));
        durable.extend(inside.map(|(path, file)| (path.clone(), file.clone())));
        Ok(())
    }

    fn room(&self, _: &Path) -> io::Result<Option<Room>> {
        Ok(None)
    }
}

impl DiskFile for MemoryFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.current.lock().len() as u64)
    }

    fn read_into(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (bytes, start) = (self.current.lock(), position as usize);
        let found = bytes.get(start..start + buffer.len()).ok_or(ErrorKind::UnexpectedEof)?;
        buffer.copy_from_slice(found);
        Ok(())
    }

    fn write(&self, position: u64, slices: &mut [IoSlice]) -> io::Result<()> {
        self.fuse.burn()?;
        let (mut bytes, mut start) = (self.current.lock(), position as usize);
        for slice in slices {
            let end = start + slice.len();
            if bytes.len() < end {
                let missing = vec![0; end - bytes.len()];
                bytes.extend_from_slice(&missing);
            }
            bytes[start..end].copy_from_slice(slice);
            start = end;
        }
        Ok(())
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.fuse.burn()?;
        self.current.lock().resize(length as usize, 0);
        Ok(())
    }

    fn allocate(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> Result<(), SyncFailed> {
        self.fuse.burn().map_err(SyncFailed)?;
        if self.fails_next_sync.swap(false, Relaxed) {
            self.current.lock().clone_from(&self.durable.lock());
            return Err(SyncFailed(ErrorKind::Other.into()));
        }
        self.durable.lock().clone_from(&self.current.lock());
        Ok(())
    }

    fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        Err(ErrorKind::Unsupported.into())
    }
}
