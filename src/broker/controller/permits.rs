//! Restart permits: a broker's leave to stop, granted only while no partition needs it.

use super::outlook::Outlook;
use super::{Answer, Controller, Decision};
use crate::broker::ids::{BrokerEpoch, BrokerId};
use crate::broker::metadata::{Image, NoSpare, PartitionState, Record, TopicSettings};
use crate::broker::refusal::{Refusal, refuse};
use crate::wire::steering::{Cause, Permit};

impl Controller {
    /// For a broker that has been told to stop. Asking starts any loans that it needs.
    pub(super) fn take_permit(&mut self, id: BrokerId, epoch: BrokerEpoch) -> Decision {
        let blockers = self.blockers(id, epoch)?;
        self.set_permit(id, if blockers.is_some() { Permit::Wanted } else { Permit::InUse });
        match blockers {
            Some(blockers) => refuse!(NotEnoughReplicas, "{blockers}"),
            None => Ok(Answer::Done),
        }
    }

    /// For the operator, which is about to stop the broker.
    pub(super) fn hold_permit(&mut self, id: BrokerId, epoch: BrokerEpoch) -> Result<(), Refusal> {
        if self.blockers(id, epoch)?.is_none() && self.image.brokers[&id].permit == Permit::None {
            self.set_permit(id, Permit::Held);
        }
        Ok(())
    }

    pub(super) fn release_permit(&mut self, id: BrokerId) {
        if self.image.brokers.get(&id).is_some_and(|broker| broker.permit == Permit::Held) {
            self.set_permit(id, Permit::None);
        }
    }

    /// Granting it and handing over the broker's duties are one atomic write.
    fn set_permit(&mut self, id: BrokerId, permit: Permit) {
        if self.image.brokers[&id].permit != permit {
            self.record(Record::PermitChanged(id, permit));
            self.change_all(|it| it.drop_from_isr(|broker| broker == id && permit.is_granted()));
        }
    }

    fn blockers(&self, id: BrokerId, epoch: BrokerEpoch) -> Result<Option<String>, Refusal> {
        if self.image.live_broker(id).is_none_or(|broker| broker.epoch != epoch) {
            refuse!(StaleBrokerEpoch, "broker {id} is not registered in epoch {epoch}");
        }
        Ok(self.report().brokers[&id.0].describe_blockers())
    }
}

/// Why none of the partition's in-sync replicas may stop now.
pub fn cannot_spare(
    state: &PartitionState,
    settings: &TopicSettings,
    image: &Image,
    outlook: &Outlook,
) -> Option<Cause> {
    // A sole broker has nothing to wait for.
    if state.isr.len() > settings.min_isr(state.replication_factor()) || image.brokers.len() == 1 {
        return None;
    }
    let behind = |among: &[BrokerId]| -> Vec<i32> {
        among.iter().filter(|id| !state.isr.contains(id)).map(|id| id.0).collect()
    };
    let gains_spare = settings.has_spare(state.destination().len());
    let lagging = behind(if gains_spare { &state.replicas } else { state.origin() });
    if !lagging.is_empty() {
        return Some(Cause::Lagging(lagging));
    }
    let has_lender = image.staying_brokers().any(|id| !state.origin().contains(&id));
    match outlook.settings.no_spare {
        NoSpare::Restart => None,
        NoSpare::Wait => Some(Cause::NoSpare),
        NoSpare::Borrow if has_lender => Some(Cause::Borrowing),
        NoSpare::Borrow => Some(Cause::NoLender),
    }
}
