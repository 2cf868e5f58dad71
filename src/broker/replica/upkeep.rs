//! The threads that look after a broker's disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use super::{Partition, Replica, Store};
use crate::broker::clock;
use crate::broker::ids::Timestamp;
use crate::broker::journal::Slot;
use crate::broker::log::Thoroughness;

const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_RELEASE: u64 = 10;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// Bounds what a start has to check of logs that skip the journal.
const FULL_SYNC_INTERVAL: Duration = Duration::from_secs(30);

impl Store {
    pub fn start_threads(self: &Arc<Self>) -> io::Result<()> {
        self.start("journal", |store| store.journal.run().map_err(Into::into))?;
        self.start("checkpoint", Self::keep_checkpointing)?;
        self.start("cleaner", Self::keep_cleaning)?;
        self.start("upkeep", Self::keep_ticking)
    }

    fn start(self: &Arc<Self>, name: &str, run: fn(&Self) -> anyhow::Result<!>) -> io::Result<()> {
        let store = self.clone();
        let thread = thread::Builder::new().name(name.to_owned());
        thread.spawn(move || run(&store).map_err(|error| store.fail(error))).map(drop)
    }

    fn keep_checkpointing(&self) -> anyhow::Result<!> {
        let (mut full, mut last_full_sync) = (Vec::new(), Instant::now());
        loop {
            self.journal.await_backlog(CHECKPOINT_INTERVAL);
            let everything = last_full_sync.elapsed() >= FULL_SYNC_INTERVAL;
            unless_full(self.sync_logs(&mut full, everything))?;
            if everything {
                last_full_sync = Instant::now();
            }
        }
    }

    /// Syncs segments, so that journal files can be used again. `full` keeps them after an error.
    pub fn sync_logs(&self, full: &mut Vec<Slot>, everything: bool) -> anyhow::Result<()> {
        if self.view().own_epoch.is_none() {
            return Ok(());
        }
        full.extend(self.journal.take_full());
        let due = |replica: &Replica| {
            (everything && !replica.log.is_synced())
                || (!full.is_empty() && replica.relies_on_journal())
                || replica.log.has_unsynced_closed_segment()
        };
        self.partitions().values().try_for_each(|partition| sync_if(partition, due))?;
        // First, so that damage to a segment is known for what it is once the journal lets go.
        let saved = self.save_checkpoint(false);
        full.drain(..).try_for_each(|slot| self.journal.retire(slot))?;
        Ok(saved?)
    }

    fn keep_ticking(&self) -> anyhow::Result<!> {
        let mut ticks = 0;
        loop {
            thread::sleep(TICK);
            ticks += 1;
            self.space.measure(&self.folder)?;
            unless_full(self.tick(ticks % TICKS_PER_RELEASE == 0, Instant::now(), clock::wall()))?;
        }
    }

    /// `releases` also lets go of what has been idle since the last time.
    pub fn tick(&self, releases: bool, now: Instant, wall: Timestamp) -> io::Result<()> {
        let (view, mut outcome) = (Arc::clone(&self.view()), Ok(()));
        for partition in self.partitions().values() {
            let dropped = partition.update(|replica| {
                replica.log.check_health()?;
                replica.check_lag(view.settings.max_replica_lag, now);
                if releases {
                    replica.log.release_idle();
                    replica.log.expire_producers(wall, view.settings.producer_expiry_ms);
                }
                let dropped = replica.apply_retention(wall)?;
                replica.log.write_out()?;
                replica.advance();
                io::Result::Ok(dropped)
            });
            match dropped {
                Err(error) if error.kind() != io::ErrorKind::StorageFull => return Err(error),
                dropped => outcome = outcome.and(dropped.map(drop)),
            }
            partition.tidy();
        }
        let is_repaired =
            |id| view.partitions.get(&id).is_none_or(|it| it.inspect(Replica::is_in_sync));
        if view.own_epoch.is_some() && self.has_trash.swap(false, Ordering::Relaxed) {
            self.has_trash.fetch_or(self.folder.empty_bins(is_repaired)?, Ordering::Relaxed);
        }
        outcome
    }
}

/// Appends go on while the disk works.
fn sync_if(partition: &Arc<Partition>, due: impl Fn(&Replica) -> bool) -> io::Result<()> {
    let begun = partition
        .update(|replica| due(replica).then(|| replica.log.begin_sync(Thoroughness::Routine)));
    if let Some(sync) = begun {
        let finished = sync?.run()?;
        partition.update(|replica| {
            replica.log.finish_sync(finished);
            replica.advance();
        });
    }
    Ok(())
}

/// A full disk is worth trying again; any other failure is not.
fn unless_full(result: Result<(), impl Into<anyhow::Error>>) -> anyhow::Result<()> {
    let is_full = |error: &io::Error| error.kind() == io::ErrorKind::StorageFull;
    match result.map_err(Into::into) {
        Err(error) if error.downcast_ref().is_some_and(is_full) => {
            tracing::error!("the disk is full: {error:#}");
            thread::sleep(TICK);
            Ok(())
        }
        result => result,
    }
}
