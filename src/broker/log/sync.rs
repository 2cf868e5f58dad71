//! Syncing a log's segments, in steps so that appends need not wait for the disk.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::Log;
use super::summary::Summary;
use crate::broker::ids::Offset;
use crate::stored::disk::{Disk, DiskFile, SyncFailed};

/// How much of the newest segment a start may have to read.
#[derive(Clone, Copy)]
pub enum Thoroughness {
    Routine = 16 << 20,
    Stopping = 64 << 10,
}

pub struct PendingSync {
    disk: Arc<dyn Disk>,
    files: Vec<Arc<dyn DiskFile>>,
    folders: Vec<PathBuf>,
    end: Offset,
    active_base: Offset,
    active_summary: Option<Summary>,
    cuts: u64,
}

pub struct FinishedSync(PendingSync);

impl PendingSync {
    pub fn run(self) -> Result<FinishedSync, SyncFailed> {
        self.files.iter().try_for_each(|file| file.sync())?;
        self.folders.iter().try_for_each(|folder| self.disk.sync_folder(folder))?;
        Ok(FinishedSync(self))
    }
}

impl Log {
    pub fn is_synced(&self) -> bool {
        self.synced == self.end() && !self.has_unsynced_name()
    }

    fn has_unsynced_name(&self) -> bool {
        self.active().exists && self.named_through < Some(self.active().base)
    }

    pub fn has_unsynced_closed_segment(&self) -> bool {
        self.synced < self.active().base
    }

    pub fn begin_sync(&mut self, thoroughness: Thoroughness) -> io::Result<PendingSync> {
        self.write_out()?;
        let (synced, active) = (self.synced, self.active());
        let unsummarized = active.extent.end.position - active.summarized;
        let active_base = active.base;
        let active_summary = (unsummarized >= thoroughness as u64).then(|| self.summary());
        let mut folders = Vec::new();
        if self.has_unsynced_name() {
            folders.extend(self.folder.ancestors().take(2).map(PathBuf::from));
        }
        let unsynced = self.segments.iter_mut().filter(|old| old.written.offset > synced);
        Ok(PendingSync {
            files: unsynced.map(|segment| segment.file()).collect::<io::Result<_>>()?,
            disk: self.disk.clone(),
            folders,
            end: self.end(),
            active_base,
            active_summary,
            cuts: self.cuts,
        })
    }

    pub fn finish_sync(&mut self, FinishedSync(sync): FinishedSync) {
        if sync.cuts != self.cuts {
            return;
        }
        self.synced = self.synced.max(sync.end);
        if !sync.folders.is_empty() {
            self.named_through = self.named_through.max(Some(sync.active_base));
        }
        let mut active_summary = sync.active_summary;
        for segment in &mut self.segments {
            let closed = segment.summary_due.take_if(|due| due.extent.end.offset <= sync.end);
            let active = active_summary.take_if(|_| segment.base == sync.active_base);
            if let Some(summary) = closed.map(|due| *due).or(active) {
                segment.save_summary(&summary);
            }
        }
    }

    pub fn sync(&mut self, thoroughness: Thoroughness) -> io::Result<()> {
        let finished = self.begin_sync(thoroughness)?.run()?;
        self.finish_sync(finished);
        Ok(())
    }

    /// Closes the files and drops the indexes that have gone unused since the last call.
    pub fn release_idle(&mut self) {
        let active_base = self.active().base;
        for segment in &mut self.segments {
            // An unsynced file stays open, or the kernel could forget that a write to it failed.
            if std::mem::take(&mut segment.recently_used) || segment.written.offset > self.synced {
                continue;
            }
            segment.file = None;
            if segment.base != active_base && segment.summarized == segment.written.position {
                segment.index = None;
            }
        }
    }
}
