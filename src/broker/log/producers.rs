//! What a log remembers of idempotent producers, to recognize their retries.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::broker::batch::{Header, Marker, Sequence, advance_sequence};
use crate::broker::ids::{Offset, Producer, ProducerEpoch, ProducerId, Timestamp};
use crate::broker::refusal::{Refusal, refuse};

/// A Kafka producer has no more than this in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers {
    known: BTreeMap<ProducerId, Seen>,
    some_expired: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub epoch: ProducerEpoch,
    pub at: Timestamp,
    /// Of this epoch, oldest first.
    recent: VecDeque<Remembered>,
    pub last_marker: Option<(Marker, Placed)>,
}

impl Seen {
    pub fn last_sequence(&self) -> Option<i32> {
        self.recent.back().map(|latest| latest.last)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Remembered {
    first: i32,
    last: i32,
    placed: Placed,
}

/// Where a batch went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub base: Offset,
    pub end: Offset,
    pub log_append_time: Option<Timestamp>,
}

impl From<Header<'_>> for Placed {
    fn from(header: Header) -> Self {
        let (base, end) = (header.base_offset(), header.end_offset());
        Self { base, end, log_append_time: header.log_append_time() }
    }
}

impl Producers {
    /// Returns where the batch already is if it is a retry, and `None` if it is the next one.
    /// Below `whole_from`, retention or compaction may have removed batches.
    pub fn check(&self, batch: Sequence, whole_from: Offset) -> Result<Option<Placed>, Refusal> {
        let Sequence { producer: Producer { id, epoch }, first, last } = batch;
        let expected = match self.known.get(&id) {
            // A producer whose history may have been dropped can go on from anywhere.
            None if self.some_expired || whole_from > Offset(0) => first,
            Some(producer) if epoch < producer.epoch => {
                refuse!(InvalidProducerEpoch, "producer {id} has moved on from epoch {epoch}")
            }
            Some(producer) if epoch == producer.epoch => {
                let mut recent = producer.recent.iter();
                if let Some(earlier) = recent.find(|old| (old.first, old.last) == (first, last)) {
                    return Ok(Some(earlier.placed));
                }
                producer.last_sequence().map_or(0, |last| advance_sequence(last, 1))
            }
            _ => 0,
        };
        if first != expected {
            refuse!(
                OutOfOrderSequenceNumber,
                "producer {id} sent sequence {first}, not {expected}"
            );
        }
        Ok(None)
    }

    pub fn observe(&mut self, header: Header, marker: Option<Marker>, now: Timestamp) {
        let Some(Producer { id, epoch }) = header.producer() else { return };
        let fresh = || Seen { epoch, at: now, recent: VecDeque::new(), last_marker: None };
        let (producer, placed) = (self.known.entry(id).or_insert_with(fresh), header.into());
        producer.at = now;
        // A marker never lowers the epoch, but a producer that was forgotten may.
        if epoch > producer.epoch || (epoch < producer.epoch && marker.is_none()) {
            producer.epoch = epoch;
            producer.recent.clear();
        }
        if let Some(marker) = marker {
            producer.last_marker = Some((marker, placed));
        } else if let Some(Sequence { first, last, .. }) = header.sequence() {
            if producer.recent.len() == REMEMBERED_BATCHES {
                producer.recent.pop_front();
            }
            producer.recent.push_back(Remembered { first, last, placed });
        }
    }

    pub fn get(&self, id: ProducerId) -> Option<&Seen> {
        self.known.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProducerId, &Seen)> {
        self.known.iter().map(|(&id, seen)| (id, seen))
    }

    /// The batches from which a new replica learns all of this.
    pub fn anchors(&self) -> impl Iterator<Item = Offset> {
        self.known.values().flat_map(|seen| {
            let batches = seen.recent.iter().map(|batch| batch.placed);
            batches.chain(seen.last_marker.map(|(_, placed)| placed)).map(|placed| placed.base)
        })
    }

    pub fn expire(&mut self, now: Timestamp, idle_ms: i64, is_busy: impl Fn(ProducerId) -> bool) {
        let before = self.known.len();
        self.known.retain(|&id, producer| now - producer.at < idle_ms || is_busy(id));
        self.some_expired |= self.known.len() < before;
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError;

    use super::*;
    use crate::broker::batch::{BatchBuilder, stamp};
    use crate::broker::ids::LeaderEpoch;

    /// Sends two records, and returns the offset of the earlier copy if there is one.
    fn send(
        producers: &mut Producers,
        epoch: i16,
        first: i32,
        at: i64,
    ) -> Result<Option<i64>, i16> {
        let mut builder = BatchBuilder::new(Timestamp(0)).idempotent(ProducerId(1), epoch, first);
        builder.push(None, None);
        builder.push(None, None);
        let mut batch = builder.finish();
        stamp(&mut batch, Offset(at), LeaderEpoch(0));
        let header = Header::of(&batch);
        let earlier = producers.check(header.sequence().unwrap(), Offset(0)).map_err(|e| e.code)?;
        if earlier.is_none() {
            producers.observe(header, None, Timestamp(0));
        }
        Ok(earlier.map(|placed| placed.base.0))
    }

    #[test]
    fn the_last_five_batches_are_recognized_and_gaps_are_refused() {
        let out_of_order = Err(ResponseError::OutOfOrderSequenceNumber.code());
        let producers = &mut Producers::default();
        assert_eq!(send(producers, 0, 2, 0), out_of_order, "the first batch may not be overtaken");
        for first in [0, 2, 4, 6, 8, 10] {
            assert_eq!(send(producers, 0, first, 100 + i64::from(first)), Ok(None));
        }
        assert_eq!(send(producers, 0, 2, 0), Ok(Some(102)));
        assert_eq!(send(producers, 0, 0, 0), out_of_order);
        assert_eq!(send(producers, 0, 14, 0), out_of_order);
        assert_eq!(send(producers, 1, 12, 0), out_of_order);
        assert_eq!(send(producers, 1, 0, 0), Ok(None));
        assert_eq!(send(producers, 0, 12, 0), Err(ResponseError::InvalidProducerEpoch.code()));
    }

    #[test]
    fn a_forgotten_producer_goes_on_and_its_sequence_wraps() {
        let producers = &mut Producers::default();
        assert_eq!(send(producers, 0, 0, 0), Ok(None));
        producers.expire(Timestamp(10), 10, |_| false);
        assert_eq!(send(producers, 0, i32::MAX, 2), Ok(None));
        assert_eq!(send(producers, 0, i32::MAX, 0), Ok(Some(2)));
        assert_eq!(send(producers, 0, 1, 4), Ok(None));
    }
}
