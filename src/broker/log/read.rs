//! Reading a log by offset and by time.

use std::io;

use super::segment::Mark;
use super::{Log, Run};
use crate::broker::batch::{HEADER_BYTES, Header, visit_records};
use crate::broker::gather::Piece;
use crate::broker::ids::{Offset, Timestamp};

/// Below this, reading into the response is cheaper than a `sendfile` of its own.
const SENDFILE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub bytes: usize,
    /// Lets a first batch through that is over the budget, so that readers never get stuck.
    pub at_least_one: bool,
}

/// A run of whole batches.
#[derive(Default)]
pub struct Slice {
    pub pieces: Vec<Piece>,
    pub bytes: usize,
    /// Where the next read begins.
    pub next: Offset,
}

impl Log {
    /// Reads from the batch that holds `from`, and stops before any record at or past `limit`.
    pub fn read(&mut self, from: Offset, limit: Offset, budget: Budget) -> io::Result<Slice> {
        let mut slice = Slice { next: from, ..Slice::default() };
        if from >= limit.min(self.end()) {
            return Ok(slice);
        }
        let fits = |bytes_before: usize, header: Header| {
            let exempt = bytes_before == 0 && budget.at_least_one;
            header.end_offset() <= limit && (exempt || bytes_before + header.size() <= budget.bytes)
        };
        if let Some(batches) = self.tail.from(from) {
            for batch in batches {
                if !fits(slice.bytes, Header::of(batch)) {
                    break;
                }
                slice.pieces.push(Piece::Memory(batch.clone()));
                slice.bytes += batch.len();
                slice.next = Header::of(batch).end_offset();
            }
            return Ok(slice);
        }

        self.watched(|log| log.read_file(from, limit, budget, fits))
    }

    fn read_file(
        &mut self,
        from: Offset,
        limit: Offset,
        budget: Budget,
        fits: impl Fn(usize, Header) -> bool,
    ) -> io::Result<Slice> {
        let segment = self.segment_holding(from);
        let start = segment.locate(from)?;
        let within =
            |offset, position| offset <= limit && position <= start.position + budget.bytes as u64;
        let end = if within(segment.written.offset, segment.written.position) {
            segment.written
        } else {
            segment.seek(
                |entry| within(entry.mark.offset, entry.mark.position),
                |mark, header| {
                    let before = mark.position.checked_sub(start.position);
                    before.is_some_and(|before| !fits(before as usize, header))
                },
            )?
        };
        if end.position <= start.position {
            return Ok(Slice { next: from, ..Slice::default() });
        }
        let bytes = (end.position - start.position) as usize;
        let run = self.run(start, bytes)?;
        let piece =
            if bytes < SENDFILE_BYTES { Piece::Memory(run.load()?) } else { Piece::File(run) };
        Ok(Slice { pieces: vec![piece], bytes, next: end.offset })
    }

    fn run(&mut self, next: Mark, length: usize) -> io::Result<Run> {
        let (epochs, damage) = (self.history.epochs.clone(), self.damage.clone());
        let segment = self.segment_holding(next.offset);
        let (file, path) = (segment.file()?, segment.path().clone());
        Ok(Run { file, path, next, length, epochs, damage })
    }

    /// Where the batch that holds `offset` starts. Offsets outside the log stay as they are.
    pub fn boundary_before(&mut self, offset: Offset) -> io::Result<Offset> {
        if offset <= self.start() || offset >= self.end() {
            return Ok(offset);
        }
        self.write_out()?;
        self.watched(|log| Ok(log.segment_holding(offset).locate(offset)?.offset))
    }

    pub fn max_timestamp(&self) -> Timestamp {
        let timestamps = self.segments.iter().map(|segment| segment.extent.max_timestamp);
        timestamps.max().unwrap_or(Timestamp::NONE)
    }

    /// The first record from `from` on whose timestamp is `time` or later.
    pub fn find_time(
        &mut self,
        time: Timestamp,
        from: Offset,
    ) -> io::Result<Option<(Offset, Timestamp)>> {
        self.write_out()?;
        self.watched(|log| log.search(time, from))
    }

    fn search(
        &mut self,
        time: Timestamp,
        mut from: Offset,
    ) -> io::Result<Option<(Offset, Timestamp)>> {
        let mut at = 0;
        while let Some(segment) = self.segments.get_mut(at) {
            let mark = match segment.extent.max_timestamp >= time && from < segment.written.offset {
                false => segment.written,
                true => segment.seek(
                    |entry| entry.max_timestamp_before < time || entry.mark.offset <= from,
                    |_, header| header.max_timestamp() >= time && header.end_offset() > from,
                )?,
            };
            if mark == segment.written {
                at += 1;
                continue;
            }
            let size = Header::parse(&segment.file()?.read(mark.position, HEADER_BYTES)?)?.size();
            let (batch, mut found) = (self.run(mark, size)?.load()?, None);
            visit_records(&batch, |record| {
                let offset = mark.offset + record.offset_delta.into();
                if found.is_none() && record.timestamp >= time && offset >= from {
                    found = Some((offset, record.timestamp));
                }
            })?;
            if found.is_some() {
                return Ok(found);
            }
            from = Header::of(&batch).end_offset();
        }
        Ok(None)
    }
}
