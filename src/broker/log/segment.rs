//! One file of a log: a header, then batches exactly as consumers receive them.

use std::io::{self, IoSlice};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::History;
use super::summary::Summary;
use crate::broker::batch::{self, BadBatch, Header};
use crate::broker::ids::{Offset, Timestamp};
use crate::stored::disk::{Disk, DiskFile, naming};
use crate::stored::{ENVELOPE_BYTES, Format};
use crate::wire::frame::invalid;

pub const FORMAT: Format = Format { magic: *b"KLSG", version: 1 };
/// Where the first batch starts. Before it is the base offset, in an envelope.
pub const FIRST_POSITION: u64 = ENVELOPE_BYTES as u64 + 8;
pub const LOG_SUFFIX: &str = ".log";
const INDEX_INTERVAL_BYTES: u64 = 32 << 10;
const WALK_WINDOW_BYTES: u64 = 8 << 10;

/// A boundary between batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: Offset,
    pub position: u64,
}

/// What a segment holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub end: Mark,
    /// These two go by the time of arrival for batches without a timestamp.
    pub first_time: Timestamp,
    pub newest_time: Timestamp,
    pub max_timestamp: Timestamp,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IndexEntry {
    pub mark: Mark,
    pub max_timestamp_before: Timestamp,
}

/// `summarized <= written.position <= extent.end.position`.
pub struct Segment {
    pub base: Offset,
    pub extent: Extent,
    /// The batches after this are only in the log's tail.
    pub written: Mark,
    pub summarized: u64,
    /// A closed segment's summary, held until the segment is synced.
    pub summary_due: Option<Box<Summary>>,
    pub exists: bool,
    /// Loaded on demand, once the summary has all of it.
    pub index: Option<Vec<IndexEntry>>,
    /// Opened on demand, and closed when idle and synced.
    pub file: Option<Arc<dyn DiskFile>>,
    pub recently_used: bool,
    /// When this process last added a batch.
    pub appended_at: Timestamp,
    path: Arc<Path>,
    disk: Arc<dyn Disk>,
}

impl Segment {
    /// Touches no file yet.
    pub fn new(disk: &Arc<dyn Disk>, folder: &Path, base: Offset) -> Self {
        let start = Mark { offset: base, position: FIRST_POSITION };
        let none = Timestamp::NONE;
        Self {
            base,
            extent: Extent { end: start, first_time: none, newest_time: none, max_timestamp: none },
            written: start,
            summarized: FIRST_POSITION,
            summary_due: None,
            exists: false,
            index: Some(Vec::new()),
            file: None,
            recently_used: false,
            appended_at: none,
            path: folder.join(format!("{:020}{LOG_SUFFIX}", base.0)).into(),
            disk: disk.clone(),
        }
    }

    pub fn path(&self) -> &Arc<Path> {
        &self.path
    }

    pub fn summary_path(&self) -> PathBuf {
        self.path.with_extension("summary")
    }

    pub fn start(&self) -> Mark {
        Mark { offset: self.base, position: FIRST_POSITION }
    }

    pub fn bytes(&self) -> u64 {
        self.extent.end.position - FIRST_POSITION
    }

    pub fn file(&mut self) -> io::Result<Arc<dyn DiskFile>> {
        self.recently_used = true;
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let file = if self.exists { self.disk.open(&self.path)? } else { self.create()? };
        self.exists = true;
        Ok(self.file.insert(file).clone())
    }

    fn create(&self) -> io::Result<Arc<dyn DiskFile>> {
        let file = self.disk.create(&self.path)?;
        file.write(0, &mut [IoSlice::new(&self.header())])?;
        Ok(file)
    }

    pub fn header(&self) -> Vec<u8> {
        FORMAT.seal(&self.base.0.to_be_bytes())
    }

    /// Accounts for a batch at the end.
    pub fn observe(&mut self, header: Header, now: Timestamp) {
        let index = self.index.as_mut().expect("a growing segment keeps its index");
        let extent = &mut self.extent;
        add_to_index(index, extent.end, extent.max_timestamp);
        let time = Some(header.max_timestamp()).filter(|time| time.0 >= 0).unwrap_or(now);
        if extent.end.position == FIRST_POSITION {
            extent.first_time = time;
        }
        extent.newest_time = extent.newest_time.max(time);
        extent.max_timestamp = extent.max_timestamp.max(header.max_timestamp());
        extent.end = extent.end.after(header);
        self.appended_at = now;
    }

    /// Writes out the batches between `written` and the end.
    pub fn write<'a>(&mut self, batches: impl Iterator<Item = &'a Bytes>) -> io::Result<()> {
        let mut slices: Vec<_> = batches.map(|batch| IoSlice::new(batch)).collect();
        self.file()?.write(self.written.position, &mut slices)?;
        self.written = self.extent.end;
        Ok(())
    }

    /// `history` must be the log's as of this segment's end.
    pub fn summary(&self, history: History) -> Summary {
        let index = self.index.clone().expect("a growing segment keeps its index");
        Summary { extent: self.extent, index, history }
    }

    /// Without a summary the next start reads the segment, so a failure loses nothing.
    pub fn save_summary(&mut self, summary: &Summary) {
        let end = summary.extent.end.position;
        if end > self.summarized && summary.write(&*self.disk, &self.summary_path()).is_ok() {
            self.summarized = end;
        }
    }

    /// The start of the first written batch for which `found` holds, or else `written`.
    /// `passed` tells the index entries at or before that batch from those after it.
    pub fn seek(
        &mut self,
        passed: impl Fn(&IndexEntry) -> bool,
        found: impl Fn(Mark, Header) -> bool,
    ) -> io::Result<Mark> {
        let (start, written) = (self.start(), self.written);
        let index = self.load_index()?;
        let usable = index.partition_point(|at| at.mark.position <= written.position && passed(at));
        let from = index[..usable].last().map_or(start, |entry| entry.mark);
        self.walk(from, |mark, header| match found(mark, header) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        })
    }

    /// The start of the batch that holds `offset`.
    pub fn locate(&mut self, offset: Offset) -> io::Result<Mark> {
        self.seek(|entry| entry.mark.offset <= offset, |_, header| header.end_offset() > offset)
    }

    /// Reads only the headers.
    fn walk(
        &mut self,
        mut mark: Mark,
        mut visit: impl FnMut(Mark, Header) -> ControlFlow<()>,
    ) -> io::Result<Mark> {
        while mark.position < self.written.position {
            let length = WALK_WINDOW_BYTES.min(self.written.position - mark.position);
            let window = self.file()?.read(mark.position, length as usize)?;
            let mut rest = &window[..];
            loop {
                let header = Header::parse(rest).and_then(|header| mark.expect(header));
                let header = header.and_then(|header| self.bound(mark, header));
                let header = header.map_err(|bad| damaged(&self.path, mark, bad))?;
                if visit(mark, header).is_break() {
                    return Ok(mark);
                }
                mark = mark.after(header);
                match rest.get(header.size()..) {
                    Some(next) if next.len() >= batch::HEADER_BYTES => rest = next,
                    _ => break,
                }
            }
        }
        Ok(mark)
    }

    /// Keeps a damaged header from sending a reader past the end.
    fn bound<'a>(&self, mark: Mark, header: Header<'a>) -> Result<Header<'a>, BadBatch> {
        let (after, end) = (mark.after(header), self.written);
        let is_inside = after.position < end.position && after.offset < end.offset;
        match after.offset > mark.offset && (is_inside || after == end) {
            true => Ok(header),
            false => Err(BadBatch("a batch does not fit its segment")),
        }
    }

    fn load_index(&mut self) -> io::Result<&[IndexEntry]> {
        self.recently_used = true;
        if self.index.is_none() {
            let summary = Summary::read(&*self.disk, &self.summary_path());
            self.index = Some(match summary.filter(|summary| summary.extent == self.extent) {
                Some(summary) => summary.index,
                None => self.rebuild_index()?,
            });
        }
        Ok(self.index.as_deref().unwrap_or_default())
    }

    fn rebuild_index(&mut self) -> io::Result<Vec<IndexEntry>> {
        let (mut index, mut max_timestamp) = (Vec::new(), Timestamp::NONE);
        self.walk(self.start(), |mark, header| {
            add_to_index(&mut index, mark, max_timestamp);
            max_timestamp = max_timestamp.max(header.max_timestamp());
            ControlFlow::Continue(())
        })?;
        Ok(index)
    }

    /// The summary goes first, so that none outlives its segment. The space is freed when the
    /// returned file is dropped, which can take a while.
    pub fn remove(&mut self) -> io::Result<Option<Arc<dyn DiskFile>>> {
        let file = self.exists.then(|| self.file()).transpose()?;
        self.remove_summary()?;
        self.disk.remove(&self.path)?;
        self.sync_folder()?;
        Ok(file)
    }

    pub fn remove_summary(&mut self) -> io::Result<()> {
        self.disk.remove(&self.summary_path())?;
        self.sync_folder()
    }

    fn sync_folder(&self) -> io::Result<()> {
        Ok(self.path.parent().map_or(Ok(()), |folder| self.disk.sync_folder(folder))?)
    }
}

pub fn damaged(path: &Path, at: Mark, bad: BadBatch) -> io::Error {
    naming(path)(invalid(format!("damaged at offset {}: {bad}", at.offset)))
}

fn add_to_index(index: &mut Vec<IndexEntry>, mark: Mark, max_timestamp_before: Timestamp) {
    let last = index.last().map_or(FIRST_POSITION, |entry| entry.mark.position);
    if mark.position - last >= INDEX_INTERVAL_BYTES {
        index.push(IndexEntry { mark, max_timestamp_before });
    }
}

impl Mark {
    pub fn after(self, header: Header) -> Self {
        Self { offset: header.end_offset(), position: self.position + header.size() as u64 }
    }

    /// Checks that the batch belongs here.
    pub fn expect(self, header: Header) -> Result<Header, BadBatch> {
        match header.base_offset() == self.offset {
            true => Ok(header),
            false => Err(BadBatch("a batch is out of place")),
        }
    }
}
