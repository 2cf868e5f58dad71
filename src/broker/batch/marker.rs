//! The control batch that ends a transaction in a partition.

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Abort = 0,
    Commit = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: Producer,
    pub verdict: Verdict,
    /// It rises with each of a producer's transactions, so a repeated or delayed marker is known
    /// for what it is, and cannot end the next transaction.
    pub decided: Timestamp,
    pub coordinator: LeaderEpoch,
}

/// A coordinator's word that a partition is in the producer's transaction. It holds until a marker
/// arrives that was decided later than `after`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enlistment {
    pub after: Timestamp,
}

impl Marker {
    pub fn to_batch(self) -> BatchBuilder {
        let Producer { id, epoch } = self.producer;
        let mut batch = BatchBuilder::new(self.decided)
            .idempotent(id, epoch.0, -1)
            .with_attributes(TRANSACTIONAL_BIT | CONTROL_BIT);
        // Both start with a version of 0.
        let value = [&[0, 0][..], &self.coordinator.0.to_be_bytes()].concat();
        batch.push(Some(&[0, 0, 0, self.verdict as u8]), Some(&value));
        batch
    }

    /// `None` for any other whole batch.
    pub fn read(batch: &[u8]) -> Option<Self> {
        let header = Some(Header::of(batch)).filter(|header| header.is_control())?;
        let (producer, mut marker) = (header.producer()?, None);
        let visited = visit_records(batch, |record| {
            let verdict = match record.key {
                Some([0, 0, 0, 0]) => Verdict::Abort,
                Some([0, 0, 0, 1]) => Verdict::Commit,
                _ => return,
            };
            marker = record.value.and_then(<[u8]>::last_chunk).map(|epoch| Self {
                producer,
                verdict,
                decided: record.timestamp,
                coordinator: LeaderEpoch(i32::from_be_bytes(*epoch)),
            });
        });
        visited.ok().and(marker)
    }
}
