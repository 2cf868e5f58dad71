//! How far a log is compacted. It is kept in a file beside the segments.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::broker::ids::{Offset, Timestamp};
use crate::stored::Format;
use crate::stored::disk::Disk;

const FORMAT: Format = Format { magic: *b"KLCD", version: 1 };
const NAME: &str = "cleaned";
const MAX_REMEMBERED_PASSES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cleaned {
    /// Below this no key repeats, and no record is in a transaction.
    pub before: Offset,
    /// Below this the tombstones and markers are gone too.
    pub purged_before: Offset,
    /// Where and when those passes ended that left tombstones or markers.
    passes: Vec<(Offset, Timestamp)>,
}

impl Cleaned {
    pub fn load(disk: &dyn Disk, folder: &Path) -> io::Result<Self> {
        Ok(FORMAT.load(disk, &folder.join(NAME))?.unwrap_or_default())
    }

    pub fn save(&self, disk: &dyn Disk, folder: &Path) -> io::Result<()> {
        FORMAT.save(disk, &folder.join(NAME), self)
    }

    pub fn remove(disk: &dyn Disk, folder: &Path) -> io::Result<()> {
        disk.remove(&folder.join(NAME))?;
        Ok(disk.sync_folder(folder)?)
    }

    /// The offset below which tombstones have been kept for long enough.
    pub fn expired_before(&self, retention_ms: i64, now: Timestamp) -> Offset {
        let expired = self.passes.iter().take_while(|&&(_, at)| now - at >= retention_ms);
        expired.last().map_or(self.purged_before, |&(end, _)| end)
    }

    pub fn note_pass(&mut self, end: Offset, purged: Offset, left_tombstones: Option<Timestamp>) {
        self.before = self.before.max(end);
        self.purged_before = self.purged_before.max(purged);
        self.passes.retain(|&(end, _)| end > self.purged_before);
        if let Some(now) = left_tombstones {
            // The tombstones of the pass that is dropped wait for this one's turn.
            self.passes.truncate(MAX_REMEMBERED_PASSES - 1);
            self.passes.push((end, now));
        }
    }

    pub fn cut_to(&mut self, end: Offset) {
        self.before = self.before.min(end);
        self.purged_before = self.purged_before.min(end);
        self.passes.iter_mut().for_each(|(reached, _)| *reached = end.min(*reached));
    }
}
