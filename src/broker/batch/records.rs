//! Walks the records inside a batch without allocating.

use super::{BASE_TIMESTAMP, BadBatch, Codec, HEADER_BYTES, Header};
use crate::broker::ids::Timestamp;

const MALFORMED: BadBatch = BadBatch("a record in the batch is malformed");

#[derive(Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset_delta: i32,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// All of it, as it is in the batch.
    pub encoded: &'a [u8],
}

/// Shows each record of a whole batch, and checks that together they fill it exactly.
pub fn visit_records(batch: &[u8], mut visit: impl FnMut(Record)) -> Result<(), BadBatch> {
    let header = Header::parse(batch)?;
    let base_timestamp = i64::from_be_bytes(header.field(BASE_TIMESTAMP));
    let append_time = header.log_append_time();
    Codec::from_attributes(header.attributes())?.with_plain(&batch[HEADER_BYTES..], |mut rest| {
        for _ in 0..header.record_count() {
            let mut record = take_record(&mut rest, base_timestamp).ok_or(MALFORMED)?;
            record.timestamp = append_time.unwrap_or(record.timestamp);
            visit(record);
        }
        if rest.is_empty() { Ok(()) } else { Err(BadBatch("the batch has uncounted records")) }
    })
}

#[inline]
fn take_record<'a>(rest: &mut &'a [u8], base_timestamp: i64) -> Option<Record<'a>> {
    let whole = *rest;
    let fields = &mut take_bytes(rest)??;
    let encoded = &whole[..whole.len() - rest.len()];
    let _attributes = fields.split_off_first()?;
    let timestamp = Timestamp(base_timestamp.wrapping_add(take_varint(fields)?));
    let offset_delta = take_varint(fields)?.try_into().ok()?;
    let (key, value) = (take_bytes(fields)?, take_bytes(fields)?);
    for _ in 0..u32::try_from(take_varint(fields)?).ok()? {
        let _header_name = take_bytes(fields)??;
        let _header_value = take_bytes(fields)?;
    }
    fields.is_empty().then_some(Record { offset_delta, timestamp, key, value, encoded })
}

/// The inner `None` is Kafka's null.
#[inline]
fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_varint(rest)? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

#[inline]
fn take_varint(rest: &mut &[u8]) -> Option<i64> {
    let zigzag = crate::wire::kafka::fields::take_unsigned_varint(rest)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
