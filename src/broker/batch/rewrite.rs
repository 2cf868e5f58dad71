//! Changing what a batch holds. It keeps its offsets, so that a log never has a hole.

use bytes::{Bytes, BytesMut};

use super::*;

fn rebuilt(
    header: Header,
    attributes: u16,
    body: &[u8],
    count: i32,
    newest: Timestamp,
) -> BytesMut {
    let mut batch = BytesMut::with_capacity(HEADER_BYTES + body.len());
    batch.extend_from_slice(header.0);
    batch.extend_from_slice(body);
    set(&mut batch, ATTRIBUTES, attributes.to_be_bytes());
    set(&mut batch, MAX_TIMESTAMP, newest.0.to_be_bytes());
    seal(&mut batch, count);
    batch
}

/// For a batch that is in no transaction or in a committed one. The result is in none, so that it
/// does not need its marker. `None` if no record is left.
pub fn retain_records(
    batch: &Bytes,
    mut keep: impl FnMut(&Record) -> bool,
) -> Result<Option<Bytes>, BadBatch> {
    let header = Header::of(batch);
    let (mut plain, mut count, mut newest) = (Vec::new(), 0, Timestamp::NONE);
    visit_records(batch, |record| {
        if keep(&record) {
            plain.extend_from_slice(record.encoded);
            (count, newest) = (count + 1, newest.max(record.timestamp));
        }
    })?;
    let attributes = header.attributes() & !TRANSACTIONAL_BIT;
    let body = match count {
        0 => return Ok(None),
        _ if count < header.record_count() => {
            &Codec::from_attributes(attributes)?.compress(&plain)[..]
        }
        _ if header.is_transactional() => &batch[HEADER_BYTES..],
        _ => return Ok(Some(batch.clone())),
    };
    Ok(Some(rebuilt(header, attributes, body, count, newest).freeze()))
}

/// Only the producer and its sequence numbers remain.
pub fn emptied(header: Header) -> Bytes {
    rebuilt(header, 0, &[], 0, Timestamp::NONE).freeze()
}

pub(super) fn recompressed(batch: BytesMut, codec: Codec) -> Result<BytesMut, BadBatch> {
    let header = Header::of(&batch);
    let current = Codec::from_attributes(header.attributes())?;
    if current == codec {
        return Ok(batch);
    }
    let body = current.with_plain(&batch[HEADER_BYTES..], |plain| Ok(codec.compress(plain)))?;
    let attributes = header.attributes() & !CODEC_BITS | codec as u16;
    Ok(rebuilt(header, attributes, &body, header.record_count(), header.max_timestamp()))
}

/// Offsets whose records are all gone. One batch without records stands for them.
#[derive(Clone, Copy)]
pub struct Gap {
    base: Offset,
    end: Offset,
    epoch: LeaderEpoch,
}

impl Gap {
    pub fn of(header: Header) -> Self {
        Self { base: header.base_offset(), end: header.end_offset(), epoch: header.leader_epoch() }
    }

    /// `None` unless one batch can stand for this and the next.
    pub fn joined(self, next: Self) -> Option<Self> {
        let fits = next.epoch == self.epoch && next.end.0 - self.base.0 < i32::MAX.into();
        fits.then_some(Self { end: next.end, ..self })
    }

    pub fn to_batch(self) -> Bytes {
        let last = (self.end.0 - self.base.0 - 1) as i32;
        let mut batch = BatchBuilder::new(Timestamp::NONE).finish_at(last);
        stamp(&mut batch, self.base, self.epoch);
        batch.freeze()
    }
}

/// Makes a gap that reaches across `offset` start there. A follower's log can end inside a gap
/// that its leader has made since.
pub fn clip(batch: Bytes, offset: Offset) -> Bytes {
    let header = Header::of(&batch);
    match header.is_empty() && header.base_offset() < offset && offset < header.end_offset() {
        true => Gap { base: offset, ..Gap::of(header) }.to_batch(),
        false => batch,
    }
}
