//! Kafka's record batches (magic 2), read and stamped in place.

mod build;
mod compression;
mod marker;
mod records;
mod rewrite;
mod validate;

pub use build::BatchBuilder;
pub use compression::Codec;
pub use marker::{Enlistment, Marker, Verdict};
pub use records::{Record, visit_records};
pub use rewrite::{Gap, clip, emptied, retain_records};
pub use validate::{Admission, Admitted};

use super::ids::{LeaderEpoch, Offset, Producer, ProducerId, Timestamp};
use crate::stored::crc32c;

pub const HEADER_BYTES: usize = 61;
/// The start of a batch that its own checksum leaves out, and that checksum.
pub const UNCHECKED_BYTES: usize = ATTRIBUTES;

const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

const CODEC_BITS: u16 = 0b111;
const LOG_APPEND_TIME_BIT: u16 = 1 << 3;
const TRANSACTIONAL_BIT: u16 = 1 << 4;
const CONTROL_BIT: u16 = 1 << 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadBatch(pub &'static str);

impl From<BadBatch> for std::io::Error {
    fn from(error: BadBatch) -> Self {
        crate::wire::frame::invalid(error)
    }
}

/// The fixed fields at the start of a batch.
#[derive(Clone, Copy)]
pub struct Header<'a>(&'a [u8; HEADER_BYTES]);

impl<'a> Header<'a> {
    /// Reads the header at the start of `bytes`, which need not hold the whole batch.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BadBatch> {
        let header = Self(bytes.first_chunk().ok_or(BadBatch("the batch is cut short"))?);
        if header.0[MAGIC] != 2 {
            return Err(BadBatch("the batch is not in format version 2"));
        }
        if i32::from_be_bytes(header.field(LENGTH)) < (HEADER_BYTES - LEADER_EPOCH) as i32 {
            return Err(BadBatch("the batch's length is too small"));
        }
        Ok(header)
    }

    /// Like [`Header::parse`], for a whole batch whose checksum holds.
    pub fn verify(bytes: &'a [u8]) -> Result<Self, BadBatch> {
        let header = Self::parse(bytes)?;
        let checked = bytes.get(ATTRIBUTES..header.size());
        let checked = checked.ok_or(BadBatch("the batch is cut short"))?;
        if crc32c(checked) != u32::from_be_bytes(header.field(CRC)) {
            return Err(BadBatch("the batch's checksum does not match"));
        }
        Ok(header)
    }

    /// For a batch that has been parsed before.
    pub fn of(batch: &'a [u8]) -> Self {
        Self(batch.first_chunk().expect("the batch has been parsed"))
    }

    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("fields lie within the header")
    }

    /// Of the whole batch, in bytes.
    pub fn size(self) -> usize {
        LEADER_EPOCH + u32::from_be_bytes(self.field(LENGTH)) as usize
    }

    pub fn base_offset(self) -> Offset {
        Offset(i64::from_be_bytes(self.field(BASE_OFFSET)))
    }

    pub fn last_offset_delta(self) -> i32 {
        i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))
    }

    /// The offset after the last record.
    pub fn end_offset(self) -> Offset {
        self.base_offset() + (i64::from(self.last_offset_delta()) + 1)
    }

    pub fn leader_epoch(self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(LEADER_EPOCH)))
    }

    pub fn max_timestamp(self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(MAX_TIMESTAMP)))
    }

    /// The timestamp of every record, if the broker set it.
    pub fn log_append_time(self) -> Option<Timestamp> {
        (self.attributes() & LOG_APPEND_TIME_BIT != 0).then(|| self.max_timestamp())
    }

    /// `None` unless the producer is idempotent.
    pub fn producer(self) -> Option<Producer> {
        let id = i64::from_be_bytes(self.field(PRODUCER_ID));
        (id >= 0).then(|| Producer::new(id, i16::from_be_bytes(self.field(PRODUCER_EPOCH))))
    }

    pub fn sequence(self) -> Option<Sequence> {
        let producer = self.producer().filter(|_| !self.is_control())?;
        let first = i32::from_be_bytes(self.field(BASE_SEQUENCE));
        Some(Sequence { producer, first, last: advance_sequence(first, self.last_offset_delta()) })
    }

    pub fn is_transactional(self) -> bool {
        self.attributes() & TRANSACTIONAL_BIT != 0
    }

    pub fn is_control(self) -> bool {
        self.attributes() & CONTROL_BIT != 0
    }

    pub fn is_empty(self) -> bool {
        self.record_count() == 0
    }

    fn attributes(self) -> u16 {
        u16::from_be_bytes(self.field(ATTRIBUTES))
    }

    pub fn record_count(self) -> i32 {
        i32::from_be_bytes(self.field(RECORD_COUNT))
    }
}

/// The numbers by which an idempotent producer's retries are recognized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer: Producer,
    pub first: i32,
    pub last: i32,
}

/// Sequence numbers wrap from `i32::MAX` to 0.
pub fn advance_sequence(sequence: i32, by: i32) -> i32 {
    sequence.wrapping_add(by) & i32::MAX
}

/// Gives a batch its place in a log. Neither field is under the batch's checksum.
pub fn stamp(batch: &mut [u8], base_offset: Offset, epoch: LeaderEpoch) {
    set(batch, BASE_OFFSET, base_offset.0.to_be_bytes());
    set(batch, LEADER_EPOCH, epoch.0.to_be_bytes());
}

fn set<const N: usize>(batch: &mut [u8], at: usize, field: [u8; N]) {
    batch[at..at + N].copy_from_slice(&field);
}

fn update_checksum(batch: &mut [u8]) {
    set(batch, CRC, crc32c(&batch[ATTRIBUTES..]).to_be_bytes());
}

/// For a batch whose records have been written or replaced.
fn seal(batch: &mut [u8], record_count: i32) {
    let length = (batch.len() - LEADER_EPOCH) as u32;
    set(batch, LENGTH, length.to_be_bytes());
    set(batch, RECORD_COUNT, record_count.to_be_bytes());
    update_checksum(batch);
}

/// Cuts a run of whole batches apart, verifying each. It ends after the first error.
pub fn split(mut run: bytes::Bytes) -> impl Iterator<Item = Result<bytes::Bytes, BadBatch>> {
    std::iter::from_fn(move || {
        let size = (!run.is_empty()).then(|| Header::verify(&run).map(Header::size))?;
        Some(size.map(|size| run.split_to(size)).inspect_err(|_| run.clear()))
    })
}
