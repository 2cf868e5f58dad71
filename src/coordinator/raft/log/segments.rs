//! The log's files: `log-<number>`, each a series of groups of records, one group for each sync.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::coordinator::raft::{Entry, LogId, Vote};
use crate::stored::disk::until_room;
use crate::stored::{ENVELOPE_BYTES, Format, FormatError};
use crate::wire::frame::invalid;

const GROUP: Format = Format { magic: *b"KCLG", version: 1 };
const SEGMENT_BYTES: u64 = 8 * 1024 * 1024;
/// Syncing an overwrite needs no update of the file's size, so small groups land on zeros that
/// were written ahead. For large groups, writing twice costs more than it saves.
const ZEROS_AHEAD: usize = 256 * 1024;
const SMALL_GROUP_BYTES: usize = 32 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Entry(Entry),
    Vote(Vote),
    /// Voids the entries from this index on.
    Truncate(u64),
    /// Drops the entries up to this one.
    Purge(LogId),
}

/// A segment's number and an offset in it. Each group states its own, so that a copy of a group
/// inside a client's data is never taken for one.
type Position = (u64, u64);

/// Where a group lies.
pub struct Place {
    file: Arc<File>,
    position: Position,
    bytes: usize,
}

impl Place {
    pub fn segment(&self) -> u64 {
        self.position.0
    }

    pub fn read(&self) -> io::Result<Vec<Record>> {
        let mut sealed = vec![0; self.bytes];
        self.file.read_exact_at(&mut sealed, self.position.1)?;
        let in_segment = |error| invalid(format!("log segment {}: {error}", self.segment()));
        Ok(unseal(&sealed, self.position).map_err(in_segment)?.0)
    }
}

/// The group at the start of `bytes`, and its length.
fn unseal(bytes: &[u8], expected: Position) -> Result<(Vec<Record>, usize), FormatError> {
    let payload = GROUP.unseal(bytes)?;
    match postcard::from_bytes::<(Position, _)>(payload) {
        Ok((position, records)) if position == expected => {
            Ok((records, payload.len() + ENVELOPE_BYTES))
        }
        _ => Err(FormatError::Damaged("a group is out of place")),
    }
}

pub struct Segments {
    folder: PathBuf,
    oldest: u64,
    file: Arc<File>,
    end: Position,
    file_bytes: u64,
}

impl Segments {
    /// The numbers of the segments in `folder`, in order.
    pub fn list(folder: &Path) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for file in fs::read_dir(folder)? {
            let name = file?.file_name();
            numbers.extend(
                name.to_str().and_then(|name| name.strip_prefix("log-")?.parse::<u64>().ok()),
            );
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Hands every group to `replay`, and cuts off one that a crash left unfinished.
    pub fn open(folder: &Path, mut replay: impl FnMut(Vec<Record>, Place)) -> anyhow::Result<Self> {
        let numbers = Self::list(folder)?;
        let (Some(&oldest), Some(&newest)) = (numbers.first(), numbers.last()) else {
            let (file, folder) = (create(folder, 0)?, folder.to_owned());
            return Ok(Self { folder, oldest: 0, file, end: (0, 0), file_bytes: 0 });
        };
        let mut read = |number| {
            let path = path(folder, number);
            read_segment(&path, number, number == newest, &mut replay)
                .with_context(|| format!("cannot read {}", path.display()))
        };
        (oldest..newest).try_for_each(|number| read(number).map(drop))?;
        let (file, length) = read(newest)?;
        // What a killed process wrote may be only in the page cache so far.
        file.set_len(length)?;
        file.sync_all()?;
        File::open(folder)?.sync_all()?;
        Ok(Self {
            folder: folder.to_owned(),
            oldest,
            file,
            end: (newest, length),
            file_bytes: length,
        })
    }

    /// Whether the next group is the first of its segment.
    pub fn is_at_start(&self) -> bool {
        self.end.1 == 0 || self.end.1 >= SEGMENT_BYTES
    }

    /// Returns once the records are on disk.
    pub fn append(&mut self, records: &[Record]) -> io::Result<Place> {
        if self.end.1 >= SEGMENT_BYTES {
            self.file = until_room(|| create(&self.folder, self.end.0 + 1))?;
            (self.end, self.file_bytes) = ((self.end.0 + 1, 0), 0);
        }
        let mut sealed = GROUP.encode(&(self.end, records));
        let place = Place { file: self.file.clone(), position: self.end, bytes: sealed.len() };
        self.end.1 += place.bytes as u64;
        if self.end.1 > self.file_bytes && place.bytes <= SMALL_GROUP_BYTES {
            sealed.resize(place.bytes + ZEROS_AHEAD, 0);
        }
        until_room(|| self.file.write_all_at(&sealed, place.position.1))?;
        self.file.sync_data()?;
        self.file_bytes = self.file_bytes.max(place.position.1 + sealed.len() as u64);
        Ok(place)
    }

    /// One at a time and oldest first, so that a crash leaves no gap.
    pub fn delete_before(&mut self, segment: u64) -> io::Result<()> {
        while self.oldest < segment.min(self.end.0) {
            fs::remove_file(path(&self.folder, self.oldest))?;
            File::open(&self.folder)?.sync_all()?;
            self.oldest += 1;
        }
        Ok(())
    }
}

fn path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("log-{number:010}"))
}

fn create(folder: &Path, number: u64) -> io::Result<Arc<File>> {
    let file = File::create_new(path(folder, number))?;
    File::open(folder)?.sync_all()?;
    Ok(Arc::new(file))
}

/// Returns the file and the length of its whole groups.
fn read_segment(
    path: &Path,
    number: u64,
    is_newest: bool,
    replay: &mut impl FnMut(Vec<Record>, Place),
) -> anyhow::Result<(Arc<File>, u64)> {
    let file = Arc::new(File::options().read(true).write(true).open(path)?);
    let content = fs::read(path)?;
    let group_at = |offset: usize| unseal(&content[offset..], (number, offset as u64));
    let mut offset = 0;
    let damage = loop {
        match group_at(offset) {
            Ok((records, bytes)) => {
                replay(
                    records,
                    Place { file: file.clone(), position: (number, offset as u64), bytes },
                );
                offset += bytes;
            }
            Err(error @ FormatError::UnknownVersion { .. }) => bail!(error),
            Err(damage) => break damage,
        }
    };
    // A group is written only once the one before it is synced, so only the last can be torn.
    let is_group = |at: usize| content[at..].starts_with(&GROUP.magic) && group_at(at).is_ok();
    let is_tail = match is_newest {
        true => !(offset..content.len()).any(is_group),
        false => offset as u64 >= SEGMENT_BYTES && content[offset..].iter().all(|&byte| byte == 0),
    };
    ensure!(is_tail, invalid(format!("at byte {offset}, {damage}")));
    Ok((file, offset as u64))
}
