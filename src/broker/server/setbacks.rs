//! Tells a batch that is merely early from one that is out of order.
//!
//! Told that a batch skips sequence numbers, librdkafka gives up, or takes a new epoch and numbers
//! all its unacknowledged batches anew, so that any which were stored are stored twice. Where the
//! missing batch is probably on its way, the early one is therefore asked to try again.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, NotLeaderOrFollower, OutOfOrderSequenceNumber};

use crate::broker::batch::Sequence;
use crate::broker::ids::PartitionId;
use crate::broker::refusal::Refusal;

/// For this long, a batch may reach a new leader ahead of one that the old leader sent back.
const HANDOVER: Duration = Duration::from_secs(10);

/// For each partition, the first batch that this connection has yet to send again, and why.
#[derive(Default)]
pub struct Setbacks(BTreeMap<PartitionId, (Sequence, ResponseError)>);

impl Setbacks {
    /// Takes each batch's outcome, in the order of arrival. The partition must exist.
    pub fn review<T>(
        &mut self,
        id: PartitionId,
        batch: Sequence,
        since_takeover: impl FnOnce() -> Option<Duration>,
        outcome: &mut Result<T, Refusal>,
    ) {
        let is_earlier = |it: &Sequence| it.producer == batch.producer && it.first < batch.first;
        let behind = self.0.get(&id).filter(|(it, _)| is_earlier(it)).map(|&(_, error)| error);
        match outcome.as_ref().err().map(Refusal::error) {
            Some(OutOfOrderSequenceNumber) => {
                let is_new = since_takeover().is_some_and(|age| age < HANDOVER);
                if let Some(error) = behind.or(is_new.then_some(NotLeaderOrFollower)) {
                    *outcome = Err(Refusal::new(error, "an earlier batch must arrive first"));
                }
            }
            Some(error) if error.is_retriable() => {
                if behind.is_none() {
                    self.0.insert(id, (batch, error));
                }
            }
            _ => drop(self.0.remove(&id)),
        }
    }
}
