//! One pass of compaction over a log's closed segments.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::{DRAFT, Sieve};
use crate::broker::batch::{Gap, Header};
use crate::broker::ids::{Offset, Timestamp};
use crate::broker::log::segment::{Extent, FIRST_POSITION, Mark, Segment};
use crate::broker::log::summary::Summary;
use crate::broker::log::{Damage, Epochs, History, Log, Run};
use crate::stored::disk::{Disk, DiskFile, is_failed_sync};

const WINDOW_BYTES: usize = 1 << 20;
/// Bounds the files that are open at once.
const MAX_MERGED: usize = 64;

/// Runs a step with the log locked.
pub type WithLog<'a> =
    &'a mut dyn FnMut(&mut dyn FnMut(&mut Log) -> io::Result<()>) -> io::Result<()>;

pub(super) struct Reader {
    pub disk: Arc<dyn Disk>,
    pub epochs: Epochs,
    pub damage: Damage,
}

pub struct Pass {
    pub(super) reader: Reader,
    pub(super) folder: PathBuf,
    pub(super) cuts: u64,
    pub(super) sources: Vec<Source>,
    pub(super) segment_bytes: u64,
    pub(super) sieve: Sieve,
}

#[derive(Clone)]
pub(super) struct Source {
    base: Offset,
    extent: Extent,
    path: Arc<Path>,
    summary: PathBuf,
}

/// A synced draft, with the log's history as of its end.
pub(super) struct Rewritten {
    pub segment: Segment,
    pub history: Option<History>,
}

impl Source {
    pub fn of(segment: &Segment) -> Self {
        let (path, summary) = (segment.path().clone(), segment.summary_path());
        Self { base: segment.base, extent: segment.extent, path, summary }
    }
}

impl Reader {
    /// Shows the batches for as long as `visit` returns true.
    fn read(
        &self,
        source: &Source,
        mut visit: impl FnMut(Bytes) -> io::Result<bool>,
    ) -> io::Result<()> {
        let mut run = Run {
            file: self.disk.open(&source.path)?,
            path: source.path.clone(),
            next: Mark { offset: source.base, position: FIRST_POSITION },
            length: (source.extent.end.position - FIRST_POSITION) as usize,
            epochs: self.epochs.clone(),
            damage: self.damage.clone(),
        };
        let mut buffer = Vec::new();
        while run.length() > 0 {
            let mut window = Bytes::copy_from_slice(run.read(&mut buffer)?);
            while !window.is_empty() {
                if !visit(window.split_to(Header::of(&window).size()))? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

impl Pass {
    /// Fails with `Interrupted` if retention or a truncation got in its way.
    pub fn run(mut self, with_log: WithLog, now: Timestamp) -> io::Result<()> {
        let outcome = self.clean(with_log, now);
        // A failed sync stops the broker, so no other error may take its place.
        if outcome.as_ref().is_err_and(|error| !is_failed_sync(error)) {
            self.reader.disk.remove(&self.folder.join(DRAFT))?;
            with_log(&mut |log| log.check_pass(&self, self.sources[0].base))?;
        }
        outcome
    }

    fn clean(&mut self, with_log: WithLog, now: Timestamp) -> io::Result<()> {
        let sieve = &mut self.sieve;
        for source in &self.sources {
            if source.extent.end.offset > sieve.end && !sieve.is_full() {
                self.reader.read(source, |batch| {
                    sieve.survey(&batch)?;
                    Ok(!sieve.is_full())
                })?;
            }
        }
        let surveyed = self.sources.iter().filter(|source| source.base < sieve.end);
        let surveyed: Vec<_> = surveyed.cloned().collect();
        let mut rest = &surveyed[..];
        while let Some(first) = rest.first() {
            let mut bytes = 0;
            let fitting = rest.iter().take(MAX_MERGED).take_while(|source| {
                bytes += source.extent.end.position - FIRST_POSITION;
                bytes <= self.segment_bytes
            });
            let group = rest.split_off(..fitting.count().max(1)).expect("it was counted");
            let mut draft = None;
            with_log(&mut |log| {
                log.check_pass(self, first.base)?;
                log.create_draft().map(|file| draft = Some(file))
            })?;
            let draft = draft.expect("the step succeeded");
            let mut rewritten = Some(self.rewrite(group, draft)?);
            with_log(&mut |log| {
                log.check_pass(self, first.base)?;
                log.swap(rewritten.take().expect("a step runs once"))
            })?;
        }
        with_log(&mut |log| {
            log.check_pass(self, log.start())?;
            log.finish_cleaning(&self.sieve, now)
        })
    }

    fn rewrite(&mut self, group: &[Source], file: Arc<dyn DiskFile>) -> io::Result<Rewritten> {
        let segment = Segment::new(&self.reader.disk, &self.folder, group[0].base);
        let mut draft = Draft { unwritten: segment.header(), segment, file, gap: None };
        for source in group {
            self.reader.read(source, |batch| {
                let gap = Gap::of(Header::of(&batch));
                match self.sieve.sift(batch)? {
                    Some(kept) => draft.push(&kept)?,
                    None => draft.skip(gap),
                }
                Ok(true)
            })?;
        }
        let mut segment = draft.finish()?;
        // Retention goes by the age of what was written, whether or not it is still there.
        segment.extent.first_time = group[0].extent.first_time;
        segment.extent.newest_time =
            group.iter().fold(Timestamp::NONE, |newest, it| newest.max(it.extent.newest_time));
        let last = &group[group.len() - 1];
        let summary = Summary::read(&*self.reader.disk, &last.summary);
        let history = summary.filter(|it| it.extent.end == last.extent.end).map(|it| it.history);
        Ok(Rewritten { segment, history })
    }
}

struct Draft {
    segment: Segment,
    file: Arc<dyn DiskFile>,
    unwritten: Vec<u8>,
    gap: Option<Gap>,
}

impl Draft {
    fn skip(&mut self, next: Gap) {
        let joined = self.gap.and_then(|gap| gap.joined(next));
        if joined.is_none() {
            self.close_gap();
        }
        self.gap = joined.or(Some(next));
    }

    fn close_gap(&mut self) {
        if let Some(gap) = self.gap.take() {
            self.add(&gap.to_batch());
        }
    }

    fn add(&mut self, batch: &[u8]) {
        self.segment.observe(Header::of(batch), Timestamp::NONE);
        self.unwritten.extend_from_slice(batch);
    }

    fn push(&mut self, batch: &[u8]) -> io::Result<()> {
        self.close_gap();
        self.add(batch);
        if self.unwritten.len() < WINDOW_BYTES { Ok(()) } else { self.write() }
    }

    fn write(&mut self) -> io::Result<()> {
        let position = self.segment.extent.end.position - self.unwritten.len() as u64;
        self.file.write(position, &mut [IoSlice::new(&self.unwritten)])?;
        self.unwritten.clear();
        Ok(())
    }

    fn finish(mut self) -> io::Result<Segment> {
        self.close_gap();
        if !self.unwritten.is_empty() {
            self.write()?;
        }
        self.file.sync()?;
        (self.segment.written, self.segment.exists) = (self.segment.extent.end, true);
        Ok(self.segment)
    }
}
