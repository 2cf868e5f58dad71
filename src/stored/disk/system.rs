//! The real file system.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Advice, FallocateFlags};

use super::{Disk, DiskFile, Room, SyncFailed, naming};

pub struct SystemDisk;

struct SystemFile {
    file: File,
    path: PathBuf,
}

fn open(path: &Path, create: bool) -> io::Result<Arc<dyn DiskFile>> {
    let file = File::options().read(true).write(true).create(create).truncate(false).open(path);
    Ok(Arc::new(SystemFile { file: file.map_err(naming(path))?, path: path.to_owned() }))
}

fn or_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        other => other,
    }
}

impl Disk for SystemDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        open(path, false)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(naming(path))?;
        open(path, true)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        or_missing(fs::remove_file(path)).map_err(naming(path))
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        fs::remove_dir_all(folder).map_err(naming(folder))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map_err(naming(from))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(folder).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        let mut names: Vec<String> = or_missing(names).map_err(naming(folder))?;
        names.sort();
        Ok(names)
    }

    fn sync_folder(&self, folder: &Path) -> Result<(), SyncFailed> {
        let synced = File::open(folder).and_then(|folder| folder.sync_all());
        or_missing(synced).map_err(naming(folder)).map_err(SyncFailed)
    }

    fn room(&self, folder: &Path) -> io::Result<Option<Room>> {
        let disk = rustix::fs::statvfs(folder)?;
        let [total, free] = [disk.f_blocks, disk.f_bavail].map(|n| n.saturating_mul(disk.f_frsize));
        Ok((total > 0).then_some(Room { total, free }))
    }
}

impl DiskFile for SystemFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata().map_err(naming(&self.path))?.len())
    }

    fn read_into(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, position).map_err(naming(&self.path))
    }

    fn write(&self, mut position: u64, mut slices: &mut [IoSlice]) -> io::Result<()> {
        while !slices.is_empty() {
            let write = || rustix::io::pwritev(&self.file, slices, position);
            let written = rustix::io::retry_on_intr(write).map_err(io::Error::from);
            let written = written.map_err(naming(&self.path))?;
            position += written as u64;
            IoSlice::advance_slices(&mut slices, written);
        }
        Ok(())
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length).map_err(naming(&self.path))
    }

    fn allocate(&self, length: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, length)?)
    }

    fn sync(&self) -> Result<(), SyncFailed> {
        // Linux keeps the pages that it could not write, and the next start would trust them.
        let forget = |_: &_| _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
        self.file.sync_data().inspect_err(forget).map_err(naming(&self.path)).map_err(SyncFailed)
    }

    fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.file.as_fd())
    }
}
