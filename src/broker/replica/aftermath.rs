//! What the last run left in the data folder.
//!
//! Damaged files stay untouched until the metadata shows that other brokers stand in for them.

use std::collections::BTreeMap;
use std::io;

use anyhow::bail;

use crate::broker::data_folder::{Bin, Checkpoint, DataFolder};
use crate::broker::ids::{BrokerId, PartitionId, Timestamp};
use crate::broker::journal::Leftovers;
use crate::broker::log::{self, Log};
use crate::broker::metadata::{Image, LastRun};
use crate::stored::is_damage;

pub struct Aftermath {
    pub leftovers: Leftovers,
    damaged: BTreeMap<PartitionId, io::Error>,
    /// In the journal or the checkpoint.
    shared_damage: Option<io::Error>,
}

pub struct Findings {
    pub aftermath: Aftermath,
    pub last_run: LastRun,
    pub checkpoint: Checkpoint,
    pub logs: BTreeMap<PartitionId, Log>,
}

fn unless_damaged<T>(
    result: io::Result<T>,
    damage: &mut Option<io::Error>,
) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_damage(&error) => {
            *damage = Some(error);
            Ok(None)
        }
        result => result.map(Some),
    }
}

pub fn inspect(folder: &DataFolder, now: Timestamp) -> io::Result<Findings> {
    let mut shared_damage = None;
    let checkpoint =
        unless_damaged(folder.load_checkpoint(), &mut shared_damage)?.unwrap_or_default();
    let leftovers = Leftovers::find(&*folder.disk, &folder.journal())?;
    let replay = match checkpoint.stopped_cleanly {
        true => None,
        false => unless_damaged(leftovers.check(), &mut shared_damage)?,
    };
    let log::Recovered { logs, lost, damaged } =
        log::recover(&folder.disk, &folder.logs(), &checkpoint.synced, replay, now)?;
    let last_run = LastRun {
        crashed: !checkpoint.stopped_cleanly,
        lost,
        damaged: damaged.keys().copied().collect(),
        all_damaged: shared_damage.is_some(),
    };
    Ok(Findings {
        aftermath: Aftermath { leftovers, damaged, shared_damage },
        last_run,
        checkpoint,
        logs,
    })
}

impl Aftermath {
    /// `image` must hold this process's registration, at which the controller has given up every
    /// damaged copy that it can do without.
    pub fn clear(&self, me: BrokerId, image: &Image, folder: &DataFolder) -> anyhow::Result<()> {
        for topic in image.topics.values() {
            for (id, _) in topic.states().filter(|(_, state)| state.relies_on(me)) {
                if let Some(damage) = self.damaged.get(&id).or(self.shared_damage.as_ref()) {
                    bail!(
                        "{damage}. No other broker is known to have all of {}-{}, so the file is \
                         left as it is",
                        topic.name,
                        id.index
                    );
                }
            }
        }
        for damage in self.damaged.values().chain(&self.shared_damage) {
            tracing::warn!("{damage}; copying from other brokers");
        }
        Ok(folder.discard(self.damaged.keys().copied(), Bin::Damaged)?)
    }
}
