//! Which brokers are about to stop, or have only just started.

use std::collections::BTreeSet;

use super::Controller;
use crate::broker::ids::BrokerId;
use crate::broker::metadata::{ClusterSettings, PartitionState};
use crate::wire::steering::Permit;

pub struct Outlook {
    pub settings: ClusterSettings,
    /// The operator expects them to stop, or they have been told to.
    pub departing: BTreeSet<BrokerId>,
    settling: BTreeSet<BrokerId>,
}

impl Outlook {
    /// Whether duties should stay off the broker where they can.
    pub fn avoids(&self, id: BrokerId) -> bool {
        self.departing.contains(&id) || self.settling.contains(&id)
    }

    /// The preferred replica, if it is to lead again as soon as it has settled.
    pub fn returning_leader(&self, state: &PartitionState) -> Option<BrokerId> {
        let preferred = state.replicas[0];
        let returns = self.settings.auto_leader_rebalance
            && state.leader != Some(preferred)
            && state.isr.contains(&preferred)
            && !self.departing.contains(&preferred);
        returns.then_some(preferred)
    }
}

impl Controller {
    pub(super) fn outlook(&self) -> Outlook {
        let expected = self.image.intent.expected_down.iter().map(|&id| BrokerId(id));
        let stopping = self.image.brokers.values().filter(|broker| broker.permit != Permit::None);
        Outlook {
            settings: self.image.cluster_settings(),
            departing: expected.chain(stopping.map(|broker| broker.member.id)).collect(),
            settling: self.settling.keys().copied().collect(),
        }
    }
}
