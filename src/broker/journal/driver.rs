//! The thread that commits the journal's entries in groups.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::{Entry, Slot, Writer};
use crate::broker::batch::Header;
use crate::broker::ids::{Offset, PartitionId};
use crate::stored::disk::{Disk, until_room};

pub const FILE_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 16;
/// A quiet broker only ever alternates between these.
const PREALLOCATED_FILES: usize = 2;
const MAX_GROUP_BYTES: usize = 4 << 20;
/// Past this, writers wait for [`Journal::room`].
const MAX_QUEUED_BYTES: usize = 16 << 20;

pub trait SyncListener: Send + Sync {
    /// The log's appends up to `end` are durable. No other group is committed meanwhile.
    fn on_synced(self: Arc<Self>, end: Offset);
}

#[must_use]
pub struct Forgetting<'a> {
    journal: &'a Journal,
    is_durable: Arc<AtomicBool>,
}

impl Forgetting<'_> {
    /// Blocks until it is durable.
    pub fn wait(self) -> io::Result<()> {
        while !self.is_durable.load(Ordering::Acquire) {
            self.journal.commit_group()?;
        }
        Ok(())
    }
}

impl SyncListener for AtomicBool {
    fn on_synced(self: Arc<Self>, _: Offset) {
        self.store(true, Ordering::Release);
    }
}

enum Pen {
    Unopened,
    Open(Writer),
    /// A failed sync is never tried again.
    Failed(String),
}

struct Queued {
    entry: Entry,
    listener: Arc<dyn SyncListener>,
}

#[derive(Default)]
struct Ring {
    free: Vec<Slot>,
    /// Oldest first.
    full: Vec<Slot>,
    created: usize,
}

pub struct Journal {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    file_bytes: u64,
    pen: Mutex<Pen>,
    queue: Mutex<VecDeque<Queued>>,
    queue_filled: Condvar,
    /// Includes the group that is being written.
    queued_bytes: AtomicUsize,
    room: Notify,
    ring: Mutex<Ring>,
    ring_changed: Condvar,
}

impl Journal {
    /// Every file in `folder` must be retired before the first entry is submitted.
    pub fn new(disk: Arc<dyn Disk>, folder: PathBuf, file_bytes: u64) -> Self {
        Self {
            disk,
            folder,
            file_bytes,
            pen: Mutex::new(Pen::Unopened),
            queue: Mutex::default(),
            queue_filled: Condvar::new(),
            queued_bytes: AtomicUsize::new(0),
            room: Notify::new(),
            ring: Mutex::default(),
            ring_changed: Condvar::new(),
        }
    }

    /// Call it under the log's lock, so that the entries keep the log's order.
    pub fn submit(&self, entry: Entry, listener: Arc<dyn SyncListener>) {
        self.queued_bytes.fetch_add(entry.size(), Ordering::Relaxed);
        self.queue.lock().push_back(Queued { entry, listener });
    }

    /// Starts on what has been submitted. Calling it once for many entries saves syncs.
    pub fn commit(&self) {
        // Callers do not know whether they submitted anything, and waking a thread is costly.
        if !self.queue.lock().is_empty() {
            self.queue_filled.notify_one();
        }
    }

    /// Voids the log's entries so far. Call it under the log's lock, and wait without it.
    pub fn forget(&self, partition: PartitionId) -> Forgetting<'_> {
        let is_durable = Arc::new(AtomicBool::new(false));
        self.submit(Entry::Forget(partition), is_durable.clone());
        Forgetting { journal: self, is_durable }
    }

    /// Waits while the disk is too far behind.
    pub async fn room(&self) {
        let crowded = || self.queued_bytes.load(Ordering::Relaxed) > MAX_QUEUED_BYTES;
        while crowded() {
            let room = self.room.notified();
            self.commit();
            if crowded() {
                room.await;
            }
        }
    }

    /// Waits until full files have piled up, or `patience` is over. Tells which.
    pub fn await_backlog(&self, patience: Duration) -> bool {
        let is_calm = |ring: &mut Ring| ring.full.len() < MAX_FILES / 2;
        let mut ring = self.ring.lock();
        if !patience.is_zero() {
            self.ring_changed.wait_while_for(&mut ring, is_calm, patience);
        }
        !is_calm(&mut ring)
    }

    /// Retire them, oldest first, after syncing every log that uses the journal.
    pub fn take_full(&self) -> Vec<Slot> {
        std::mem::take(&mut self.ring.lock().full)
    }

    pub fn retire(&self, slot: Slot) -> io::Result<()> {
        slot.retire()?;
        self.ring.lock().free.push(slot);
        self.ring_changed.notify_all();
        Ok(())
    }

    /// Returns only when the disk has failed.
    pub fn run(&self) -> io::Result<!> {
        loop {
            self.commit_group()?;
            self.queue_filled.wait_while(&mut self.queue.lock(), |queue| queue.is_empty());
        }
    }

    /// Makes the oldest entries durable, with one sync.
    pub fn commit_group(&self) -> io::Result<()> {
        let pen = &mut *self.pen.lock();
        let committed = self.write_with(pen);
        committed.inspect_err(|error| *pen = Pen::Failed(error.to_string()))
    }

    fn write_with(&self, pen: &mut Pen) -> io::Result<()> {
        let writer = match pen {
            Pen::Open(writer) => writer,
            Pen::Failed(error) => return Err(io::Error::other(error.clone())),
            Pen::Unopened => {
                *pen = Pen::Open(Writer::new(self.free_slot()?, rand::random()));
                return self.write_with(pen);
            }
        };
        let (group, bytes) = self.take_group();
        if group.is_empty() {
            return Ok(());
        }
        until_room(|| writer.write(group.iter().map(|queued| &queued.entry)))?;
        writer.sync()?;
        for Queued { entry, listener } in group {
            let end = match &entry {
                Entry::Append(_, batch) => Header::of(batch).end_offset(),
                Entry::Forget(_) => Offset(0),
            };
            listener.on_synced(end);
        }
        if self.queued_bytes.fetch_sub(bytes, Ordering::Relaxed) > MAX_QUEUED_BYTES {
            self.room.notify_waiters();
        }
        if writer.length() >= self.file_bytes {
            let full = writer.switch(self.free_slot()?, rand::random());
            self.ring.lock().full.push(full);
            self.ring_changed.notify_all();
        }
        Ok(())
    }

    fn take_group(&self) -> (Vec<Queued>, usize) {
        let mut queue = self.queue.lock();
        let (mut group, mut bytes) = (Vec::with_capacity(queue.len()), 0);
        while bytes < MAX_GROUP_BYTES
            && let Some(queued) = queue.pop_front()
        {
            bytes += queued.entry.size();
            group.push(queued);
        }
        (group, bytes)
    }

    fn free_slot(&self) -> io::Result<Slot> {
        let mut ring = self.ring.lock();
        self.ring_changed
            .wait_while(&mut ring, |ring| ring.free.is_empty() && ring.created == MAX_FILES);
        if let Some(slot) = ring.free.pop() {
            return Ok(slot);
        }
        let number = ring.created;
        ring.created += 1;
        drop(ring);
        let mut zeros = if number < PREALLOCATED_FILES { self.file_bytes } else { 0 };
        until_room(|| Slot::create(&*self.disk, &self.folder, number, std::mem::take(&mut zeros)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stored::disk::memory::MemoryDisk;

    #[test]
    fn a_failed_sync_is_neither_retried_nor_acknowledged() {
        let disk = Arc::new(MemoryDisk::default());
        let journal = Journal::new(disk.clone(), "/journal".into(), 1 << 16);
        let id = PartitionId { topic: Default::default(), index: 0 };
        journal.forget(id).wait().unwrap();
        disk.fail_next_syncs();
        for _ in 0..2 {
            assert!(journal.forget(id).wait().unwrap_err().to_string().contains("a sync failed"));
        }
    }
}
