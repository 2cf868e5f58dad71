//! The `identity` file: which node of which ensemble a data folder is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::stored::Format;
use crate::stored::disk::SystemDisk;
use crate::wire::ensemble::{EnsembleId, Member, NodeId, Ordinal};

const FORMAT: Format = Format { magic: *b"KCID", version: 1 };

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    ordinal: Ordinal,
    node: NodeId,
    starts: u64,
    /// Once set, it never changes.
    ensemble: Option<EnsembleId>,
    /// The first members, if this one founded the ensemble: a founding that was cut short resumes.
    founders: Vec<Member>,
    /// As last seen. A member with a damaged log asks them whether they can do without it.
    peers: Vec<Member>,
    /// Addresses that have changed since their members joined.
    moved: BTreeMap<NodeId, String>,
}

pub struct Identity {
    pub member: Member,
    /// How often a process has started on this folder.
    pub starts: u64,
    path: PathBuf,
    stored: Mutex<Stored>,
}

impl Identity {
    pub fn exists(folder: &Path) -> bool {
        folder.join("identity").exists()
    }

    pub fn open(folder: &Path, ordinal: Ordinal, address: String) -> anyhow::Result<Self> {
        let path = folder.join("identity");
        let new = || Stored { ordinal, node: NodeId(rand::random()), ..Stored::default() };
        let mut stored = FORMAT.load(&SystemDisk, &path)?.unwrap_or_else(new);
        let (name, owner) = (folder.display(), stored.ordinal);
        ensure!(
            owner == ordinal,
            "the data folder {name} belongs to member {owner}, not {ordinal}"
        );
        stored.starts += 1;
        stored.moved.insert(stored.node, address.clone());
        FORMAT.save(&SystemDisk, &path, &stored)?;
        let member = Member { ordinal, node: stored.node, address };
        Ok(Self { member, starts: stored.starts, path, stored: Mutex::new(stored) })
    }

    pub fn peers(&self) -> Vec<Member> {
        let peers = self.stored.lock().peers.clone();
        peers.iter().map(|peer| self.locate(peer)).collect()
    }

    pub fn note_peers(&self, members: Vec<Member>) -> anyhow::Result<()> {
        self.change(|stored| stored.peers = members)
    }

    pub fn ensemble(&self) -> Option<EnsembleId> {
        self.stored.lock().ensemble
    }

    pub fn founders(&self) -> Vec<Member> {
        self.stored.lock().founders.clone()
    }

    /// The member with its latest address.
    pub fn locate(&self, member: &Member) -> Member {
        let moved = self.stored.lock().moved.get(&member.node).cloned();
        Member { address: moved.unwrap_or_else(|| member.address.clone()), ..*member }
    }

    pub fn readdress(&self, members: &[Member]) -> anyhow::Result<()> {
        let addresses = members.iter().map(|member| (member.node, member.address.clone()));
        self.change(|stored| stored.moved.extend(addresses))
    }

    /// Binds an empty member to an ensemble. `founders` is empty for one that joins.
    pub fn bind(&self, ensemble: EnsembleId, founders: &[Member]) -> anyhow::Result<()> {
        self.change(|stored| {
            if stored.ensemble.is_none() {
                (stored.ensemble, stored.founders) = (Some(ensemble), founders.to_vec());
            }
        })?;
        self.check(ensemble)
    }

    /// An empty member passes.
    pub fn check(&self, ensemble: EnsembleId) -> anyhow::Result<()> {
        let own = self.ensemble().unwrap_or(ensemble);
        ensure!(own == ensemble, "this member belongs to ensemble {own}, not {ensemble}");
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut Stored)) -> anyhow::Result<()> {
        let mut stored = self.stored.lock();
        let mut changed = stored.clone();
        change(&mut changed);
        if changed != *stored {
            FORMAT.save(&SystemDisk, &self.path, &changed)?;
            *stored = changed;
        }
        Ok(())
    }
}
