//! The file operations that a broker needs, so that tests can crash them.

#[cfg(test)]
pub mod memory;
mod system;

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

pub use system::SystemDisk;

/// A change to a folder's names is durable only after [`Disk::sync_folder`].
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens the file, creating it and its folder if need be.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Succeeds if the file is missing.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// With all that is in it.
    fn remove_folder(&self, folder: &Path) -> io::Result<()>;
    /// Replaces `to` in one step. It also moves a folder.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Sorted. A missing folder is empty.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    fn sync_folder(&self, folder: &Path) -> Result<(), SyncFailed>;
    /// `None` for a file system that does not tell.
    fn room(&self, folder: &Path) -> io::Result<Option<Room>>;
}

/// In bytes.
pub struct Room {
    pub total: u64,
    pub free: u64,
}

/// A change to a file's bytes or length is durable only after [`DiskFile::sync`].
pub trait DiskFile: Send + Sync {
    fn length(&self) -> io::Result<u64>;
    fn read_into(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write(&self, position: u64, slices: &mut [IoSlice]) -> io::Result<()>;
    fn set_length(&self, length: u64) -> io::Result<()>;
    /// Takes up the space without writing to it.
    fn allocate(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> Result<(), SyncFailed>;
    /// For `sendfile`.
    fn descriptor(&self) -> io::Result<BorrowedFd<'_>>;

    fn read(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut buffer = vec![0; length];
        self.read_into(position, &mut buffer)?;
        Ok(buffer)
    }
}

/// The kernel may have dropped the data and would report a retry as a success, so this error
/// takes the disk out of service, whereas a failed write can be tried again.
#[derive(Debug, thiserror::Error)]
#[error("a sync failed, so the disk cannot be trusted: {0}")]
pub struct SyncFailed(pub io::Error);

impl From<SyncFailed> for io::Error {
    fn from(failed: SyncFailed) -> Self {
        io::Error::other(failed)
    }
}

pub fn is_failed_sync(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<SyncFailed>())
}

/// Adds the file's name to an error.
pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error + '_ {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Tries again for as long as the disk is full.
pub fn until_room<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                tracing::error!(%error, "writes are on hold until the disk has room");
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
            outcome => return outcome,
        }
    }
}
