//! Reading the journal's files after a restart.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};

use super::files::{FORMAT, HEADER_BYTES, Lap};
use super::{Entry, Slot};
use crate::broker::ids::PartitionId;
use crate::stored::FormatError;
use crate::stored::disk::{Disk, naming};
use crate::wire::frame::invalid;

struct LiveFile {
    path: PathBuf,
    slot: Slot,
    /// `None` if its header is damaged.
    lap: Option<Lap>,
}

/// The files that were in use when the broker last ran, oldest first.
pub struct Leftovers(Vec<LiveFile>);

/// Leftovers that have been read through without damage.
pub struct Replay<'a> {
    leftovers: &'a Leftovers,
    last_forget: HashMap<PartitionId, u64>,
}

impl Leftovers {
    pub fn find(disk: &dyn Disk, folder: &Path) -> io::Result<Self> {
        let mut live = Vec::new();
        for name in disk.list(folder)? {
            let path = folder.join(name);
            let file = disk.open(&path)?;
            if file.length()? < HEADER_BYTES as u64 {
                continue;
            }
            let header = file.read(0, HEADER_BYTES)?;
            if header != [0; HEADER_BYTES] {
                let lap = match FORMAT.decode(&header) {
                    Err(FormatError::Damaged(_)) => None,
                    lap => Some(lap.map_err(io::Error::from).map_err(naming(&path))?),
                };
                // After a mere kill its end is only cached, yet the logs are about to build on it.
                file.sync()?;
                live.push(LiveFile { path, slot: Slot { file }, lap });
            }
        }
        live.sort_by_key(|file| file.lap.map(|lap| lap.number));
        Ok(Self(live))
    }

    /// Nothing is replayed from a damaged journal, as the damage may hide that an entry is void.
    pub fn check(&self) -> io::Result<Replay<'_>> {
        let mut last_forget = HashMap::new();
        self.visit(|number, entry| {
            if let Entry::Forget(partition) = entry {
                last_forget.insert(partition, number);
            }
            Ok(())
        })?;
        Ok(Replay { leftovers: self, last_forget })
    }

    /// Only once every log is synced.
    pub fn retire(&self) -> io::Result<()> {
        self.0.iter().try_for_each(|file| file.slot.retire())
    }

    fn visit(&self, mut visit: impl FnMut(u64, Entry) -> io::Result<()>) -> io::Result<()> {
        let mut number = 0;
        for (at, LiveFile { path, slot, lap }) in self.0.iter().enumerate() {
            let damaged = |byte| naming(path)(invalid(format!("damaged at byte {byte}")));
            let lap = lap.ok_or_else(|| damaged(0))?;
            let (length, group_start) = (slot.file.length()?, lap.salt.to_be_bytes());
            let mut rest = Bytes::from(slot.file.read(0, length as usize)?).slice(HEADER_BYTES..);
            loop {
                while rest.starts_with(&group_start) {
                    rest.advance(group_start.len());
                }
                let Some(entry) = Entry::decode(lap.salt, rest.clone()) else { break };
                rest.advance(entry.size());
                number += 1;
                visit(number, entry)?;
            }
            let reached = length - rest.len() as u64;
            // Only the last group can be torn.
            let is_end = match self.0.get(at + 1).and_then(|next| next.lap) {
                Some(next) => (next.number, next.previous_length) == (lap.number + 1, reached),
                None => memchr::memmem::find(&rest, &group_start).is_none(),
            };
            if !is_end {
                return Err(damaged(reached));
            }
        }
        Ok(())
    }
}

impl Replay<'_> {
    /// Shows, in order, every append that was not forgotten.
    pub fn run(
        self,
        mut apply: impl FnMut(PartitionId, Bytes) -> io::Result<()>,
    ) -> io::Result<()> {
        self.leftovers.visit(|number, entry| match entry {
            Entry::Append(partition, batch) if self.last_forget.get(&partition) < Some(&number) => {
                apply(partition, batch)
            }
            _ => Ok(()),
        })
    }
}
