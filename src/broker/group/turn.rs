//! What a decision can see and do.

use kafka_protocol::protocol::StrBytes;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::Cluster;
use super::reply::Reply;
use super::store::Store;
use crate::broker::ids::Timestamp;
use crate::broker::machine::{self, Outbox, Outcome, Ticket};
use crate::broker::state_log::StateRecord;

pub type World<'a> = machine::World<'a, dyn Cluster>;

/// The part of a shard that its groups share.
pub struct Shared {
    pub store: Store,
    pub outbox: Outbox<Reply>,
    pub random: Xoshiro256PlusPlus,
}

pub struct Turn<'a, 'w> {
    pub world: &'a mut World<'w>,
    pub shared: &'a mut Shared,
}

impl Turn<'_, '_> {
    pub fn now(&self) -> Timestamp {
        self.world.now
    }

    /// Appends the records and applies them. After an error nothing has changed.
    pub fn write(&mut self, records: &[StateRecord]) -> Outcome {
        if records.is_empty() {
            return Ok(());
        }
        self.world.write(records, &mut self.shared.outbox)?;
        for record in records {
            self.shared.store.apply(record).expect("our own records decode");
        }
        Ok(())
    }

    /// The reply leaves once everything written so far has committed.
    pub fn reply(&mut self, ticket: Ticket, reply: Outcome<Reply>) {
        self.shared.outbox.send(ticket, reply, self.world.now);
    }

    pub fn new_member_id(&mut self, prefix: &str) -> StrBytes {
        let unique = uuid::Builder::from_random_bytes(self.shared.random.random()).into_uuid();
        format!("{prefix}-{unique}").into()
    }
}
