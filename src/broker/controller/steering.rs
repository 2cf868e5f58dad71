//! The operator's orders.

use super::Controller;
use crate::broker::ids::{BrokerEpoch, BrokerId};
use crate::broker::metadata::Record;
use crate::broker::refusal::{Refusal, refuse};
use crate::wire::steering::{Intent, MAX_NOTE_BYTES, Order, Reply};

const MAX_NOTES: usize = 400_000;

impl Controller {
    pub(super) fn steer(&mut self, order: Order) -> Result<Reply, Refusal> {
        match order {
            Order::Report => {}
            Order::Intend(intent) => self.intend(intent)?,
            Order::Permit { broker, epoch } => {
                self.hold_permit(BrokerId(broker), BrokerEpoch(epoch))?;
            }
            Order::Release { broker } => self.release_permit(BrokerId(broker)),
            Order::Replicate { topic, factor } => {
                return self.replicate(&topic, factor).map(|()| Reply::Done);
            }
            Order::WriteNote { key, value } => {
                return self.write_note(key, value).map(|()| Reply::Done);
            }
            Order::ReadNote { key } => return Ok(Reply::Note(self.image.notes.get(&key).cloned())),
            Order::Forecast(edit) => return self.forecast(edit).map(Reply::Forecast),
            Order::Dismiss | Order::Ping => return Ok(Reply::Done),
        }
        Ok(Reply::Report(self.report()))
    }

    pub(super) fn intend(&mut self, intent: Intent) -> Result<(), Refusal> {
        if intent.size == Some(0) {
            refuse!(InvalidRequest, "a cluster needs a broker");
        }
        if intent != *self.image.intent {
            self.record(Record::IntentChanged(intent));
            self.load = None;
            self.change_all(|_| ());
            self.arrange();
        }
        Ok(())
    }

    fn write_note(&mut self, key: String, value: Option<String>) -> Result<(), Refusal> {
        let before = self.image.notes.get(&key);
        if before == value.as_ref() {
            return Ok(());
        }
        if key.len() + value.as_ref().map_or(0, String::len) > MAX_NOTE_BYTES {
            refuse!(InvalidRequest, "a note holds at most {MAX_NOTE_BYTES} bytes");
        }
        if before.is_none() && self.image.notes.len() >= MAX_NOTES {
            refuse!(PolicyViolation, "a cluster holds at most {MAX_NOTES} notes");
        }
        self.record(Record::NoteChanged { key, value });
        Ok(())
    }
}
