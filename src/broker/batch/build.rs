//! Builds uncompressed batches, for the records that the broker writes itself.

use bytes::{BufMut, BytesMut};

use super::*;
use crate::wire::kafka::fields::put_unsigned_varint;

pub struct BatchBuilder {
    batch: BytesMut,
    count: i32,
    record: BytesMut,
}

impl BatchBuilder {
    pub fn new(timestamp: Timestamp) -> Self {
        let mut batch = BytesMut::zeroed(HEADER_BYTES);
        batch[MAGIC] = 2;
        set(&mut batch, BASE_TIMESTAMP, timestamp.0.to_be_bytes());
        set(&mut batch, MAX_TIMESTAMP, timestamp.0.to_be_bytes());
        let builder = Self { batch, count: 0, record: BytesMut::new() };
        builder.idempotent(ProducerId(-1), -1, -1)
    }

    pub fn idempotent(mut self, producer: ProducerId, epoch: i16, first_sequence: i32) -> Self {
        set(&mut self.batch, PRODUCER_ID, producer.0.to_be_bytes());
        set(&mut self.batch, PRODUCER_EPOCH, epoch.to_be_bytes());
        set(&mut self.batch, BASE_SEQUENCE, first_sequence.to_be_bytes());
        self
    }

    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        let record = &mut self.record;
        record.clear();
        record.put_u8(0); // attributes
        put_varint(record, 0); // timestamp delta
        put_varint(record, self.count.into());
        put_bytes(record, key);
        put_bytes(record, value);
        put_varint(record, 0); // headers
        put_bytes(&mut self.batch, Some(record));
        self.count += 1;
    }

    pub fn transactional(self) -> Self {
        self.with_attributes(TRANSACTIONAL_BIT)
    }

    pub(super) fn with_attributes(mut self, attributes: u16) -> Self {
        set(&mut self.batch, ATTRIBUTES, attributes.to_be_bytes());
        self
    }

    pub fn finish(self) -> BytesMut {
        assert!(self.count > 0, "a batch holds at least one record");
        let last = self.count - 1;
        self.finish_at(last)
    }

    pub(super) fn finish_at(mut self, last_offset_delta: i32) -> BytesMut {
        set(&mut self.batch, LAST_OFFSET_DELTA, last_offset_delta.to_be_bytes());
        seal(&mut self.batch, self.count);
        self.batch
    }
}

fn put_bytes(out: &mut BytesMut, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(bytes.unwrap_or_default());
}

fn put_varint(out: &mut BytesMut, value: i64) {
    put_unsigned_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}
