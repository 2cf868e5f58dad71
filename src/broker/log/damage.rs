//! Damage that a read has met. It is put on record in the log's folder, and the next start sees to
//! the repair.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::Log;
use crate::stored::disk::Disk;
use crate::stored::{Format, is_damage};
use crate::wire::frame::invalid;

const FORMAT: Format = Format { magic: *b"KLDM", version: 1 };
const NAME: &str = "damaged";

/// A log gets a new one when it is cut, so that a read which the cut overtook raises no alarm.
#[derive(Clone, Default)]
pub struct Damage(Arc<OnceLock<String>>);

impl Damage {
    pub fn note(&self, error: io::Error) -> io::Error {
        if is_damage(&error) {
            self.0.get_or_init(|| error.to_string());
        }
        error
    }

    pub fn refuse_recorded(disk: &dyn Disk, folder: &Path) -> io::Result<()> {
        FORMAT.load::<String>(disk, &folder.join(NAME))?.map_or(Ok(()), |cause| Err(invalid(cause)))
    }
}

impl Log {
    /// Runs something that reads the segments.
    pub(super) fn watched<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        read(self).map_err(|error| self.damage.note(error))
    }

    /// Runs something that writes, for a caller that can only refuse its request.
    pub(super) fn guarded(&mut self, write: fn(&mut Self) -> io::Result<()>) -> io::Result<()> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.clone()));
        }
        write(self).inspect_err(|error| {
            self.failure = (error.kind() != io::ErrorKind::StorageFull).then(|| error.to_string());
        })
    }

    /// Fails if a write has failed, or if a read has met damage, once that is on record.
    pub fn check_health(&mut self) -> io::Result<()> {
        self.guarded(|_| Ok(()))?;
        let Some(cause) = self.damage.0.get() else { return Ok(()) };
        FORMAT.save(&*self.disk, &self.folder.join(NAME), cause)?;
        Err(invalid(format!("{cause}. The next start repairs it, if another broker has a copy")))
    }
}
