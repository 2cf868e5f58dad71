//! One member, and its way from the partitions that it has to those that it should have.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Assignor;
use crate::broker::group::record::Generation;
use crate::broker::ids::PartitionId;

pub type Partitions = BTreeSet<PartitionId>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout: Duration,
    pub subscription: Subscription,
    pub epoch: Generation,
    pub previous_epoch: Generation,
    /// A static member that has left for now.
    pub is_away: bool,
    pub target: Partitions,
    /// In these two, each partition has the epoch in which the member got it.
    pub assigned: BTreeMap<PartitionId, Generation>,
    pub revoking: BTreeMap<PartitionId, Generation>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    pub topics: BTreeSet<String>,
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
}

impl Member {
    pub fn is_settled(&self, epoch: Generation) -> bool {
        self.epoch == epoch && self.revoking.is_empty() && self.assigned.keys().eq(&self.target)
    }

    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// It gives up what it must before it gets anything, and gets only what nobody else holds.
    pub fn reconcile(&mut self, epoch: Generation, owned: Option<&Partitions>, taken: &Partitions) {
        if owned.is_some_and(|owned| self.revoking.keys().all(|id| !owned.contains(id))) {
            self.revoking.clear();
        }
        if self.revoking.is_empty() {
            self.revoking.extend(self.assigned.extract_if(.., |id, _| !self.target.contains(id)));
        }
        if !self.revoking.is_empty() {
            return;
        }
        if self.epoch != epoch {
            self.previous_epoch = std::mem::replace(&mut self.epoch, epoch);
        }
        for &id in self.target.difference(taken) {
            self.assigned.entry(id).or_insert(epoch);
        }
    }

    /// A commit from an earlier epoch is sound if the member has held the partition ever since.
    pub fn has_held_since(&self, id: PartitionId, epoch: Generation) -> bool {
        self.assigned.get(&id).or(self.revoking.get(&id)).is_some_and(|since| since.0 <= epoch.0)
    }

    /// Roughly the size of what it chose itself.
    pub fn bytes(&self) -> usize {
        let Subscription { topics, pattern, .. } = &self.subscription;
        let names =
            [&self.client_id].into_iter().chain(topics).chain(pattern).chain(&self.instance_id);
        size_of::<Self>()
            + names.chain(&self.rack).map(|name| size_of::<String>() + name.len()).sum::<usize>()
    }
}
