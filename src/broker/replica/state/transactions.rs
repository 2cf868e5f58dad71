//! What transactions mean for one replica.

use super::{Acks, Replica, Ticket};
use crate::broker::batch::{Enlistment, Marker, Verdict};
use crate::broker::ids::{LeaderEpoch, Offset, Producer, Timestamp};
use crate::broker::log::Placed;
use crate::broker::refusal::{Refusal, refuse};

impl Replica {
    /// Every transaction below this is decided. A marker counts before it is replicated, since its
    /// coordinator has stored the verdict, and would write the same one again.
    pub fn last_stable(&self) -> Offset {
        let first_open = self.log.history().transactions.first_open();
        first_open.unwrap_or(Offset(i64::MAX)).max(self.first_visible()).min(self.high_watermark())
    }

    /// Whether a transactional batch would open a transaction here.
    pub fn needs_enlistment(&self, producer: Producer) -> bool {
        self.leader().is_some() && !self.log.history().transactions.is_open(producer)
    }

    fn last_marker(&self, producer: Producer) -> Option<(Marker, Placed)> {
        self.log.history().producers.get(producer.id)?.last_marker
    }

    /// A batch that no marker would follow must stay out, or readers would wait for ever.
    pub(super) fn check_transaction(
        &self,
        producer: Producer,
        is_transactional: bool,
        enlistment: Option<Enlistment>,
    ) -> Result<(), Refusal> {
        let (id, transactions) = (producer.id, &self.log.history().transactions);
        if is_transactional && transactions.is_open(producer) {
            return Ok(());
        }
        if transactions.open_since(id).is_some() {
            refuse!(InvalidTxnState, "producer {id} has a transaction open that this is not in");
        }
        let holds = |Enlistment { after }| {
            self.last_marker(producer).is_none_or(|(last, _)| last.decided <= after)
        };
        if is_transactional && !enlistment.is_some_and(holds) {
            refuse!(InvalidTxnState, "the transaction of producer {id} has ended");
        }
        Ok(())
    }

    /// A marker that is already here is acknowledged when that copy is.
    pub fn append_marker(&mut self, marker: Marker, now: Timestamp) -> Result<Ticket, Refusal> {
        let epoch = self.check_leader(None)?;
        match self.last_marker(marker.producer).filter(|(last, _)| last.decided >= marker.decided) {
            Some((_, placed)) => {
                Ok(Ticket { epoch, acks: Acks::All, placed, log_start: self.first_visible() })
            }
            None => self.append(marker.to_batch().into(), Acks::All, None, now),
        }
    }

    /// For an administrator. It takes no place in the order of the coordinator's markers.
    pub fn force_abort(
        &mut self,
        producer: Producer,
        coordinator: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Ticket, Refusal> {
        self.check_leader(None)?;
        let known = self.log.history().producers.get(producer.id);
        if known.is_some_and(|known| known.epoch > producer.epoch) {
            refuse!(InvalidProducerEpoch, "producer {} has a later epoch", producer.id);
        }
        let decided = self.last_marker(producer).map_or(Timestamp::NONE, |(last, _)| last.decided);
        let marker = Marker { producer, verdict: Verdict::Abort, decided, coordinator };
        self.append(marker.to_batch().into(), Acks::All, None, now)
    }
}
