//! Rebuilding a log from its files: at start-up, and after cutting off its end.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::segment::{self, FIRST_POSITION, LOG_SUFFIX, Segment};
use super::summary::Summary;
use super::{Cleaned, Damage, History, Log, Thoroughness};
use crate::broker::batch::{HEADER_BYTES, Header};
use crate::broker::ids::{Offset, Timestamp};
use crate::stored::FormatError;
use crate::stored::disk::{Disk, naming};
use crate::wire::frame::invalid;

const SCAN_WINDOW_BYTES: usize = 1 << 20;

impl Log {
    /// Everything below `known_synced` must be whole. A fault there is damage, which is reported
    /// and left untouched; a fault past it is a torn write, which is cut off.
    pub fn open(
        disk: Arc<dyn Disk>,
        folder: PathBuf,
        known_synced: Offset,
        now: Timestamp,
    ) -> io::Result<Self> {
        Damage::refuse_recorded(&*disk, &folder)?;
        let names = disk.list(&folder)?;
        let bases = names.iter().filter_map(|name| name.strip_suffix(LOG_SUFFIX)?.parse().ok());
        let mut found: Vec<_> =
            bases.map(|base| Segment::new(&disk, &folder, Offset(base))).collect();
        let mut log = Self::new(disk, folder);
        if found.is_empty() {
            return Ok(log);
        }
        found.iter_mut().for_each(|segment| segment.exists = true);

        log.cleaned = Cleaned::load(&*log.disk, &log.folder)?;
        let mut loaded = log.load_summarized(&mut found)?;
        // What was open back then has ended, and compaction may have taken the markers.
        if found[loaded].written.offset <= log.cleaned.before {
            log.history.transactions.forget_open();
        }
        let mut is_torn = false;
        while !is_torn && loaded < found.len() {
            let whole = scan(&mut found[loaded], &mut log.history, now)?;
            // Compaction was interrupted after it had merged these into this one.
            let end = found[loaded].written.offset;
            if let Some(merged) = found[loaded + 1..].iter().position(|later| later.base == end) {
                let mut merged = found.drain(loaded + 1..loaded + 1 + merged);
                merged.try_for_each(|mut segment| segment.remove().map(drop))?;
            }
            let next_base = found.get(loaded + 1).map(|next| next.base);
            let segment = &mut found[loaded];
            if !whole || next_base.is_some_and(|base| base != segment.written.offset) {
                is_torn = true;
            } else if next_base.is_some() {
                segment.summary_due = Some(Box::new(segment.summary(log.history.clone())));
            }
            loaded += 1;
        }
        let mut beyond = found.split_off(loaded);
        log.segments = found.into();
        if log.end() < known_synced {
            let (end, file) = (log.end(), log.active().path());
            let cause =
                format!("damaged at offset {end}, though it was synced up to {known_synced}");
            return Err(naming(file)(invalid(cause)));
        }
        if is_torn {
            beyond.iter_mut().rev().try_for_each(|segment| segment.remove().map(drop))?;
            cut(log.active_mut())?;
        }

        log.settle_cleaned()?;
        log.trim_history();
        log.synced = known_synced.max(log.start());
        log.named_through = (known_synced > log.active().base).then(|| log.active().base);
        log.sync(Thoroughness::Routine)?;
        log.segments.iter_mut().for_each(|segment| segment.file = None);
        Ok(log)
    }

    /// Takes over what the summaries tell, and returns how many segments need no reading.
    fn load_summarized(&mut self, found: &mut [Segment]) -> io::Result<usize> {
        let mut extents = Vec::new();
        for (segment, next) in found.iter().zip(&found[1..]) {
            let length = self.disk.open(segment.path())?.length()?;
            match Summary::read_extent(&*self.disk, &segment.summary_path()) {
                Some(extent) if (extent.end.offset, extent.end.position) == (next.base, length) => {
                    extents.push(extent);
                }
                _ => break,
            }
        }
        // The newest summary that can be read whole supplies the history.
        for newest in (0..=extents.len()).rev() {
            let segment = &mut found[newest];
            let Some(summary) = Summary::read(&*self.disk, &segment.summary_path()) else {
                continue;
            };
            if summary.extent.end.position > segment.file()?.length()? {
                continue;
            }
            self.history = summary.history;
            extents.truncate(newest);
            extents.push(summary.extent);
            for (segment, extent) in found.iter_mut().zip(extents) {
                (segment.extent, segment.written) = (extent, extent.end);
                (segment.summarized, segment.index) = (extent.end.position, None);
            }
            found[newest].index = Some(summary.index);
            return Ok(newest);
        }
        Ok(0)
    }

    /// Drops every batch that reaches past `offset`, durably.
    ///
    /// The log must be synced, and the journal told to forget it, or a replay would undo this.
    pub fn truncate(&mut self, offset: Offset, now: Timestamp) -> io::Result<()> {
        assert_eq!(self.synced, self.end(), "a log is synced before it is truncated");
        if offset < self.start() {
            return self.restart_at(offset);
        }
        while self.active().base > offset {
            self.active_mut().remove()?;
            self.segments.pop_back();
        }
        let end = self.watched(|log| log.active_mut().locate(offset))?;
        let segment = self.active_mut();
        segment.written = end;
        cut(segment)?;
        let (end, cuts) = (segment.written.offset, self.cuts + 1);
        let reopened =
            self.watched(|log| Self::open(log.disk.clone(), log.folder.clone(), end, now));
        *self = Self { cuts, ..reopened? };
        Ok(())
    }

    /// Empties the log, to go on at `offset`. It has the same precondition as [`Log::truncate`].
    pub fn restart_at(&mut self, offset: Offset) -> io::Result<()> {
        let mut first = Segment::new(&self.disk, &self.folder, offset);
        let remove = |segment: &mut Segment| segment.remove().map(drop);
        if offset >= self.end() {
            // In this order no crash moves the end back, and the replica may be in sync.
            first.file()?.sync()?;
            self.disk.sync_folder(&self.folder)?;
            self.segments.iter_mut().filter(|old| old.base < offset).try_for_each(remove)?;
            first.remove_summary()?;
        } else {
            self.segments.iter_mut().rev().try_for_each(remove)?;
        }
        Cleaned::remove(&*self.disk, &self.folder)?;
        first.file()?;
        *self = Self {
            segments: [first].into(),
            synced: offset,
            cuts: self.cuts + 1,
            ..Self::new(self.disk.clone(), self.folder.clone())
        };
        self.sync(Thoroughness::Routine)
    }

    /// Ends the log's life, so that its folder can be removed: nothing is written there again.
    pub fn abandon(&mut self) {
        *self = Self { cuts: self.cuts + 1, ..Self::new(self.disk.clone(), self.folder.clone()) };
    }
}

/// Makes the file end at `written`.
fn cut(segment: &mut Segment) -> io::Result<()> {
    if segment.summarized > segment.written.position || segment.summarized == FIRST_POSITION {
        segment.remove_summary()?;
    }
    let file = segment.file()?;
    if segment.written.position == FIRST_POSITION {
        file.write(0, &mut [io::IoSlice::new(&segment.header())])?;
    }
    file.set_length(segment.written.position)?;
    Ok(file.sync()?)
}

/// Takes in the batches after `written`, and tells whether they fill the file.
fn scan(segment: &mut Segment, history: &mut History, now: Timestamp) -> io::Result<bool> {
    let file = segment.file()?;
    let length = file.length()?;
    let header = file.read(0, FIRST_POSITION.min(length) as usize)?;
    match segment::FORMAT.unseal(&header) {
        Err(newer @ FormatError::UnknownVersion { .. }) => {
            Err(naming(segment.path())(newer.into()))?
        }
        // A summary proves that the header was synced, so this is no torn write.
        Err(damage) if segment.bytes() > 0 => Err(naming(segment.path())(damage.into()))?,
        _ if header != segment.header() => return Ok(false),
        _ => {}
    }

    let mut window = Vec::new();
    let mut wanted = SCAN_WINDOW_BYTES;
    while segment.written.position < length {
        let remaining = (length - segment.written.position) as usize;
        window.resize(wanted.min(remaining), 0);
        file.read_into(segment.written.position, &mut window)?;
        let mut rest = &window[..];
        while let Ok(header) =
            Header::verify(rest).and_then(|header| segment.written.expect(header))
            && history.epochs.latest() <= Some(header.leader_epoch())
        {
            history.observe(&rest[..header.size()], now);
            segment.observe(header, now);
            segment.written = segment.extent.end;
            rest = &rest[header.size()..];
        }
        let needed = match Header::parse(rest) {
            Ok(header) if header.base_offset() == segment.written.offset => header.size(),
            _ => HEADER_BYTES,
        };
        let left = length - segment.written.position;
        if left > 0 && (needed <= rest.len() || needed as u64 > left) {
            return Ok(false);
        }
        wanted = needed.max(SCAN_WINDOW_BYTES);
    }
    Ok(true)
}
