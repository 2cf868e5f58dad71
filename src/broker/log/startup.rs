//! Brings all of a broker's logs back, from their segments and the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{EpochEnd, Limits, Log, Thoroughness};
use crate::broker::batch::Header;
use crate::broker::ids::{Offset, PartitionId, Timestamp};
use crate::broker::journal::Replay;
use crate::stored::disk::{Disk, naming};
use crate::stored::is_damage;
use crate::wire::frame::invalid;

pub struct Recovered {
    /// All synced.
    pub logs: BTreeMap<PartitionId, Log>,
    /// Those that had records, and whose files are gone.
    pub lost: BTreeSet<PartitionId>,
    /// These are left as they are.
    pub damaged: BTreeMap<PartitionId, io::Error>,
}

/// `journal` is `None` after a clean stop, when the segments have everything.
pub fn recover(
    disk: &Arc<dyn Disk>,
    root: &Path,
    known_synced: &BTreeMap<PartitionId, EpochEnd>,
    journal: Option<Replay>,
    now: Timestamp,
) -> io::Result<Recovered> {
    let (mut logs, mut damaged) = (BTreeMap::new(), BTreeMap::new());
    for name in disk.list(root)? {
        let Ok(id) = name.parse::<PartitionId>() else { continue };
        let known = known_synced.get(&id).copied().unwrap_or_default();
        match Log::open(disk.clone(), root.join(name), known.end, now)
            .and_then(|log| agree(log, known))
        {
            Err(error) if is_damage(&error) => drop(damaged.insert(id, error)),
            opened => drop(logs.insert(id, opened?)),
        }
    }
    let is_missing = |(id, synced): &(&PartitionId, &EpochEnd)| {
        !damaged.contains_key(id) && logs.get(id).map_or(Offset(0), Log::end) < synced.end
    };
    let mut lost: BTreeSet<_> = known_synced.iter().filter(is_missing).map(|(&id, _)| id).collect();

    if let Some(journal) = journal {
        journal.run(|id, batch| {
            if damaged.contains_key(&id) {
                return Ok(());
            }
            let folder = || root.join(id.to_string());
            let log = logs.entry(id).or_insert_with(|| Log::new(disk.clone(), folder()));
            let header = Header::of(&batch);
            if log.end() == Offset(0) && header.base_offset() > log.end() {
                lost.insert(id);
            } else if header.end_offset() > log.end() {
                match log.append(batch, &Limits::LOOSE, now) {
                    Err(error) if is_damage(&error) => {
                        damaged.insert(id, naming(log.active().path())(error));
                        logs.remove(&id);
                    }
                    appended => appended.map(|_| log.shrink_tail(log.end(), 0))?,
                }
            }
            Ok(())
        })?;
    }
    for log in logs.values_mut().filter(|log| !log.is_synced()) {
        log.sync(Thoroughness::Routine)?;
        log.shrink_tail(log.end(), 0);
    }
    Ok(Recovered { logs, lost, damaged })
}

/// No checksum covers a batch's epoch, and no later batch may be there to contradict it.
fn agree(log: Log, known: EpochEnd) -> io::Result<Log> {
    let last = known.end + -1;
    match log.history.epochs.at(last).filter(|_| last >= log.start()) {
        Some(epoch) if epoch != known.epoch => {
            let cause = format!("damaged at offset {last}: a batch names the wrong leader");
            Err(naming(&log.folder)(invalid(cause)))
        }
        _ => Ok(log),
    }
}

impl Log {
    /// What a checkpoint may vouch for, if nothing below `kept` is about to be cut off.
    pub fn settled(&self, kept: Offset) -> EpochEnd {
        let end = self.synced.min(kept);
        EpochEnd { epoch: self.history.epochs.at(end + -1).unwrap_or_default(), end }
    }
}
