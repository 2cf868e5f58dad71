//! A broker's data folder, and the small files at its top.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ids::{BrokerId, ClusterId, DirectoryId, Offset, PartitionId};
use super::log::EpochEnd;
use super::metadata::{Difference, Holdings};
use crate::stored::disk::{Disk, until_room};
use crate::stored::{Format, is_damage};

const IDENTITY: Format = Format { magic: *b"KLID", version: 1 };
const CHECKPOINT: Format = Format { magic: *b"KLCP", version: 1 };
const HOLDINGS: Format = Format { magic: *b"KLHD", version: 1 };

/// Whose data this is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Identity {
    pub broker: BrokerId,
    pub directory: DirectoryId,
    /// `None` until the broker first reaches its coordinator.
    pub cluster: Option<ClusterId>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Every log was synced, and none has been written to since.
    pub stopped_cleanly: bool,
    pub high_watermarks: BTreeMap<PartitionId, Offset>,
    /// Synced in the segments: a log that does not reach this is damaged.
    pub synced: BTreeMap<PartitionId, EpochEnd>,
}

impl Checkpoint {
    pub fn reaches_past(&self, id: PartitionId, offset: Offset) -> bool {
        let synced = self.synced.get(&id).map(|synced| &synced.end);
        synced.max(self.high_watermarks.get(&id)) > Some(&offset)
    }
}

/// Where a log goes when it is taken out of use.
#[derive(Clone, Copy)]
pub enum Bin {
    Trash,
    /// Until the replica is in sync again, since the peer's copy may prove damaged too.
    Damaged,
}

pub struct DataFolder {
    pub disk: Arc<dyn Disk>,
    path: PathBuf,
    holdings: Mutex<Option<Holdings>>,
}

impl DataFolder {
    pub fn open(
        disk: Arc<dyn Disk>,
        path: &Path,
        broker: BrokerId,
    ) -> anyhow::Result<(Self, Identity)> {
        let holdings = match HOLDINGS.load(&*disk, &path.join("holdings")) {
            // These agree with any metadata that has never been restored.
            Err(error) if is_damage(&error) => Some(Holdings::default()),
            loaded => loaded?,
        };
        let folder = Self { disk, path: path.to_owned(), holdings: holdings.into() };
        let name = path.display();
        let identity = match IDENTITY.load::<Identity>(&*folder.disk, &path.join("identity"))? {
            Some(identity) => identity,
            None => {
                ensure!(
                    folder.disk.list(&folder.logs())?.is_empty(),
                    "{name} has logs but no identity file; restore it"
                );
                let identity =
                    Identity { broker, directory: DirectoryId(Uuid::new_v4()), cluster: None };
                folder.save_identity(&identity)?;
                identity
            }
        };
        let owner = identity.broker;
        ensure!(owner == broker, "{name} holds the data of broker {owner}, not of broker {broker}");
        Ok((folder, identity))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn logs(&self) -> PathBuf {
        self.path.join("logs")
    }

    pub fn log(&self, id: PartitionId) -> PathBuf {
        self.logs().join(id.to_string())
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join("journal")
    }

    pub fn save_identity(&self, identity: &Identity) -> anyhow::Result<()> {
        Ok(IDENTITY.save(&*self.disk, &self.path.join("identity"), identity)?)
    }

    /// Call it before acting on new metadata. It refuses what a restore has set back.
    pub fn update_holdings(
        &self,
        update: impl FnOnce(&mut Holdings) -> Difference,
    ) -> anyhow::Result<()> {
        let (mut saved, path) = (self.holdings.lock(), self.path.join("holdings"));
        let is_new = saved.is_none();
        let holdings = saved.get_or_insert_default();
        let Difference { is_restored, topics } = update(holdings);
        ensure!(
            is_new || !is_restored || topics.is_empty(),
            "the coordinator was restored from a backup that has other replicas or retention for \
             {:.500}. Nothing was changed: restore a newer backup, or remove {} to accept this one \
             and any loss of records",
            Vec::from_iter(topics).join(", "),
            path.display(),
        );
        if is_new || is_restored || !topics.is_empty() {
            until_room(|| HOLDINGS.save(&*self.disk, &path, holdings))?;
        }
        Ok(())
    }

    pub fn load_checkpoint(&self) -> io::Result<Checkpoint> {
        Ok(CHECKPOINT.load(&*self.disk, &self.path.join("checkpoint"))?.unwrap_or_default())
    }

    pub fn save_checkpoint(&self, checkpoint: &Checkpoint) -> io::Result<()> {
        CHECKPOINT.save(&*self.disk, &self.path.join("checkpoint"), checkpoint)
    }

    /// Takes the logs away durably and quickly. [`DataFolder::empty_bins`] does the slow part.
    pub fn discard(&self, logs: impl Iterator<Item = PartitionId>, bin: Bin) -> io::Result<()> {
        let mut moved = false;
        for id in logs {
            let bin = if let Bin::Trash = bin { "trash" } else { "damaged" };
            let binned = self.logs().join(format!("{bin}.{id}.{}", Uuid::new_v4().simple()));
            match self.disk.rename(&self.log(id), &binned) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                renamed => moved = renamed.map(|()| true)?,
            }
        }
        if moved {
            self.disk.sync_folder(&self.logs())?;
        }
        Ok(())
    }

    /// Tells whether anything had to stay.
    pub fn empty_bins(&self, is_repaired: impl Fn(PartitionId) -> bool) -> io::Result<bool> {
        let mut has_more = false;
        for name in self.disk.list(&self.logs())? {
            match name.split('.').collect::<Vec<_>>()[..] {
                ["damaged", id, _] if !id.parse().is_ok_and(&is_repaired) => has_more = true,
                ["trash" | "damaged", _, _] => self.disk.remove_folder(&self.logs().join(&name))?,
                _ => {}
            }
        }
        Ok(has_more)
    }
}
