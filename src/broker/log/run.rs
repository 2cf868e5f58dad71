//! Batches in a segment's file. Each is checked on every read, since a disk can rot at any time.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::Epochs;
use super::damage::Damage;
use super::segment::{Mark, damaged};
use crate::broker::batch::{BadBatch, HEADER_BYTES, Header};
use crate::stored::disk::DiskFile;

/// Small enough to stay in the processor's cache between the read and the checksum.
const WINDOW_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Run {
    pub file: Arc<dyn DiskFile>,
    pub(super) path: Arc<Path>,
    pub(super) next: Mark,
    pub(super) length: usize,
    /// A batch's own checksum covers neither its epoch nor its offset.
    pub(super) epochs: Epochs,
    pub(super) damage: Damage,
}

impl Run {
    /// Of what is still to be read.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn position(&self) -> u64 {
        self.next.position
    }

    pub fn load(mut self) -> io::Result<Bytes> {
        let mut buffer = Vec::new();
        self.read_some(&mut buffer, self.length)?;
        Ok(buffer.into())
    }

    /// At least one whole batch, unless the run is over.
    pub fn read<'a>(&mut self, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        let bytes = self.read_some(buffer, WINDOW_BYTES)?;
        Ok(&buffer[..bytes])
    }

    fn read_some(&mut self, buffer: &mut Vec<u8>, wanted: usize) -> io::Result<usize> {
        self.fill(buffer, wanted).map_err(|error| self.damage.note(error))
    }

    fn fill(&mut self, buffer: &mut Vec<u8>, wanted: usize) -> io::Result<usize> {
        buffer.resize(wanted.min(self.length), 0);
        self.file.read_into(self.next.position, buffer)?;
        let (read, first) = (buffer.len(), Header::parse(buffer).map_or(0, Header::size));
        if (read + 1..=self.length).contains(&first) {
            buffer.resize(first, 0);
            self.file.read_into(self.next.position + read as u64, &mut buffer[read..])?;
        }
        let mut rest = &buffer[..];
        let is_last = buffer.len() == self.length;
        while !rest.is_empty() {
            let is_partial = rest.len() < HEADER_BYTES
                || Header::parse(rest).is_ok_and(|header| header.size() > rest.len());
            if is_partial && !is_last && rest.len() < buffer.len() {
                break;
            }
            let header = self.check(rest).map_err(|bad| damaged(&self.path, self.next, bad))?;
            (self.next, rest) = (self.next.after(header), &rest[header.size()..]);
        }
        self.length -= buffer.len() - rest.len();
        Ok(buffer.len() - rest.len())
    }

    fn check<'a>(&self, bytes: &'a [u8]) -> Result<Header<'a>, BadBatch> {
        let header = self.next.expect(Header::verify(bytes)?)?;
        match self.epochs.at(header.base_offset()) == Some(header.leader_epoch()) {
            true => Ok(header),
            false => Err(BadBatch("a batch names the wrong leader")),
        }
    }
}
