//! Decides whether a producer's batch may enter a log.

use bytes::BytesMut;
use kafka_protocol::ResponseError;

use super::*;
use crate::broker::refusal::{Refusal, refuse};

const MAX_CULPRITS: usize = 1000;

/// A topic's rules for incoming batches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    pub max_bytes: usize,
    pub needs_keys: bool,
    /// `None` keeps the producer's.
    pub codec: Option<Codec>,
    pub log_append_time: bool,
    pub max_ms_before_now: i64,
    pub max_ms_after_now: i64,
}

/// One whole batch that every consumer will be able to read.
pub struct Admitted(BytesMut);

impl Admitted {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn into_bytes(self) -> BytesMut {
        self.0
    }
}

impl From<BatchBuilder> for Admitted {
    fn from(builder: BatchBuilder) -> Self {
        Self(builder.finish())
    }
}

impl Admission {
    pub fn admit(
        &self,
        mut batch: BytesMut,
        knows_zstd: bool,
        now: Timestamp,
    ) -> Result<Admitted, Refusal> {
        let header = self.check_header(&batch, knows_zstd)?;
        let (claimed_max, claimed_attributes) = (header.max_timestamp(), header.attributes());
        if header.log_append_time().is_some() {
            refuse!(InvalidTimestamp, "only the broker may set the LogAppendTime attribute");
        }
        let newest = self.check_records(&batch, now)?;
        let (max, attributes) = match self.log_append_time {
            true => (now, claimed_attributes | LOG_APPEND_TIME_BIT),
            false => (newest, claimed_attributes),
        };
        if (max, attributes) != (claimed_max, claimed_attributes) {
            set(&mut batch, MAX_TIMESTAMP, max.0.to_be_bytes());
            set(&mut batch, ATTRIBUTES, attributes.to_be_bytes());
            update_checksum(&mut batch);
        }
        if let Some(codec) = self.codec {
            batch = rewrite::recompressed(batch, codec).map_err(invalid_record)?;
            self.check_size(batch.len())?;
        }
        Ok(Admitted(batch))
    }

    fn check_size(&self, size: usize) -> Result<(), Refusal> {
        let limit = self.max_bytes;
        if size > limit {
            refuse!(MessageTooLarge, "a batch of {size} bytes is over max.message.bytes, {limit}");
        }
        Ok(())
    }

    fn check_header<'a>(&self, batch: &'a [u8], knows_zstd: bool) -> Result<Header<'a>, Refusal> {
        let header = Header::parse(batch).map_err(invalid_record)?;
        if header.size() != batch.len() {
            refuse!(InvalidRecord, "a partition's records must be exactly one batch");
        }
        self.check_size(batch.len())?;
        Header::verify(batch).map_err(|bad| Refusal::new(ResponseError::CorruptMessage, bad))?;
        let codec = Codec::from_attributes(header.attributes()).map_err(invalid_record)?;
        if codec == Codec::Zstd && !knows_zstd {
            refuse!(UnsupportedCompressionType, "zstd needs Produce version 7 or later");
        }
        if header.is_control() {
            refuse!(InvalidRecord, "only the brokers write control batches");
        }
        if header.is_transactional() && header.producer().is_none() {
            refuse!(InvalidRecord, "a transactional batch needs a producer ID");
        }
        if header.record_count() < 1 || header.record_count() - 1 != header.last_offset_delta() {
            refuse!(InvalidRecord, "the batch's record count does not match its offsets");
        }
        if header.sequence().is_some_and(|it| it.first < 0 || it.producer.epoch.0 < 0) {
            refuse!(InvalidRecord, "a batch with a producer ID needs an epoch and a sequence");
        }
        Ok(header)
    }

    /// Returns the newest timestamp.
    fn check_records(&self, batch: &[u8], now: Timestamp) -> Result<Timestamp, Refusal> {
        let (mut newest, mut count, mut in_order) = (Timestamp::NONE, 0, true);
        let mut refusal: Option<Refusal> = None;
        visit_records(batch, |record| {
            if refusal.as_ref().is_none_or(|first| first.culprits.len() < MAX_CULPRITS)
                && let Err(fault) = self.check_record(&record, now)
            {
                refusal.get_or_insert(fault).culprits.push(count);
            }
            in_order &= record.offset_delta == count;
            (count, newest) = (count + 1, newest.max(record.timestamp));
        })
        .map_err(invalid_record)?;
        if !in_order {
            refuse!(InvalidRecord, "the batch's records are not numbered consecutively");
        }
        refusal.map_or(Ok(newest), Err)
    }

    #[inline]
    fn check_record(&self, record: &Record, now: Timestamp) -> Result<(), Refusal> {
        if self.needs_keys && record.key.is_none() {
            refuse!(InvalidRecord, "every record of a compacted topic needs a key");
        }
        let time = record.timestamp;
        if self.log_append_time || time == Timestamp::NONE {
            return Ok(());
        }
        if time - now > self.max_ms_after_now {
            refuse!(InvalidTimestamp, "timestamp {time} is past message.timestamp.after.max.ms");
        }
        if now - time > self.max_ms_before_now {
            refuse!(InvalidTimestamp, "timestamp {time} is past message.timestamp.before.max.ms");
        }
        Ok(())
    }
}

fn invalid_record(bad: BadBatch) -> Refusal {
    Refusal::new(ResponseError::InvalidRecord, bad)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const NOW: Timestamp = Timestamp(1_000_000);
    const RULES: Admission = Admission {
        needs_keys: false,
        codec: None,
        max_bytes: 1 << 20,
        log_append_time: false,
        max_ms_before_now: i64::MAX,
        max_ms_after_now: 1000,
    };

    fn sample(timestamp: Timestamp) -> BytesMut {
        let mut builder = BatchBuilder::new(timestamp);
        builder.push(Some(b"key"), Some(b"value"));
        builder.push(None, Some(&[7; 300]));
        builder.finish()
    }

    fn with_body(codec: u16, body: &[u8]) -> BytesMut {
        let mut batch = sample(NOW);
        batch.truncate(HEADER_BYTES);
        batch.extend_from_slice(body);
        set(&mut batch, ATTRIBUTES, codec.to_be_bytes());
        seal(&mut batch, 2);
        batch
    }

    fn in_every_codec() -> Vec<BytesMut> {
        let plain = &sample(NOW)[HEADER_BYTES..];
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(plain).unwrap();
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(plain).unwrap();
        let snappy = |data| snap::raw::Encoder::new().compress_vec(data).unwrap();
        let mut xerial = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
        for block in plain.chunks(100).map(snappy) {
            xerial.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
        }
        vec![
            with_body(0, plain),
            with_body(1, &gzip.finish().unwrap()),
            with_body(2, &snappy(plain)),
            with_body(2, &xerial),
            with_body(3, &lz4.finish().unwrap()),
            with_body(4, &zstd::encode_all(plain, 1).unwrap()),
        ]
    }

    fn refusal(batch: BytesMut) -> Refusal {
        RULES.admit(batch, true, NOW).err().expect("a refusal")
    }

    #[test]
    fn batches_in_every_codec_are_admitted_unchanged() {
        for batch in in_every_codec() {
            assert_eq!(RULES.admit(batch.clone(), true, NOW).unwrap().into_bytes(), batch);
        }
    }

    #[test]
    fn an_unset_maximum_timestamp_is_worked_out() {
        let mut batch = sample(NOW);
        set(&mut batch, MAX_TIMESTAMP, (-1i64).to_be_bytes());
        update_checksum(&mut batch);
        assert_eq!(RULES.admit(batch, true, NOW).unwrap().into_bytes(), sample(NOW));
    }

    #[test]
    fn log_append_time_overrides_every_record() {
        let rules = Admission { log_append_time: true, ..RULES };
        let batch = rules.admit(sample(Timestamp(5)), true, NOW).unwrap().into_bytes();
        assert_eq!(Header::verify(&batch).unwrap().log_append_time(), Some(NOW));
        visit_records(&batch, |record| assert_eq!(record.timestamp, NOW)).unwrap();
    }

    #[test]
    fn bad_batches_get_kafkas_errors() {
        let mut flipped = sample(NOW);
        flipped[70] ^= 1;
        assert!(refusal(flipped).is(ResponseError::CorruptMessage));
        let two = [sample(NOW), sample(NOW)].concat();
        assert!(refusal(two[..].into()).is(ResponseError::InvalidRecord));
        assert!(refusal(with_body(0, &[0; 1 << 20])).is(ResponseError::MessageTooLarge));
        assert!(refusal(sample(Timestamp(NOW.0 + 1001))).is(ResponseError::InvalidTimestamp));
    }

    #[test]
    fn a_decompression_bomb_is_refused() {
        let megabyte = zstd::encode_all(&[0; 1 << 20][..], 1).unwrap();
        let refusal = refusal(with_body(4, &megabyte.repeat(200)));
        assert_eq!(refusal.message, "the batch decompresses to more than 128 MiB");
    }

    #[test]
    fn whatever_is_admitted_after_mangling_can_be_read_back() {
        let mut rng = StdRng::seed_from_u64(1);
        let batches = in_every_codec();
        for round in 0..3000 {
            let mut batch = batches[round % batches.len()].clone();
            let at = rng.random_range(0..batch.len());
            batch[at] = rng.random();
            update_checksum(&mut batch);
            if let Ok(Admitted(batch)) = RULES.admit(batch, true, NOW) {
                let mut deltas = Vec::new();
                visit_records(&batch, |record| deltas.push(record.offset_delta)).unwrap();
                assert_eq!(deltas, [0, 1], "round {round}");
            }
        }
    }
}
