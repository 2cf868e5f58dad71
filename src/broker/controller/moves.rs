//! Moving a partition's replicas between brokers.

use std::collections::BTreeSet;

use super::placement::Placed;
use super::{Answer, Controller, Decision};
use crate::broker::ids::{BrokerId, PartitionId};
use crate::broker::metadata::{ClusterSettings, INTERNAL_TOPICS, Record, Topic};
use crate::broker::refusal::{Refusal, refuse};

impl Controller {
    pub(super) fn reassign(
        &mut self,
        id: PartitionId,
        to: Option<Vec<BrokerId>>,
        may_resize: bool,
    ) -> Decision {
        let state = self.image.partition(id).expect("the partition was found");
        let Some(to) = to.or_else(|| Some(state.moving.as_ref()?.from.clone())) else {
            refuse!(NoReassignmentInProgress, "the partition is not being moved");
        };
        self.check_replicas(&to)?;
        let (current, wanted) = (state.replication_factor(), to.len());
        if !may_resize && wanted != current {
            refuse!(InvalidReplicationFactor, "this would give {wanted} replicas, not {current}");
        }
        self.change(id, |partition| partition.move_to(to));
        Ok(Answer::Done)
    }

    pub(super) fn check_replicas(&self, replicas: &[BrokerId]) -> Result<(), Refusal> {
        if let Some(unknown) = replicas.iter().find(|id| !self.image.brokers.contains_key(id)) {
            refuse!(InvalidReplicaAssignment, "there is no broker {unknown}");
        }
        if let Some(leaving) = replicas.iter().find(|&&id| !self.image.is_staying(id)) {
            refuse!(InvalidReplicaAssignment, "broker {leaving} is being removed");
        }
        if replicas.is_empty() || replicas.iter().collect::<BTreeSet<_>>().len() < replicas.len() {
            refuse!(InvalidReplicaAssignment, "a partition needs replicas, each on its own broker");
        }
        Ok(())
    }

    pub(super) fn check_factor(&self, factor: i64) -> Result<(), Refusal> {
        let brokers = self.image.staying_brokers().count();
        if !(1..=brokers as i64).contains(&factor) {
            refuse!(
                InvalidReplicationFactor,
                "the replication factor must be from 1 to the number of brokers, {brokers}, not {factor}"
            );
        }
        Ok(())
    }

    pub(super) fn replicate(&mut self, topic: &str, factor: usize) -> Result<(), Refusal> {
        let topic = self.user_topic(topic)?;
        self.check_factor(factor as i64)?;
        self.resize(&topic, factor);
        Ok(())
    }

    fn resize(&mut self, topic: &Topic, factor: usize) {
        if topic.partitions.iter().any(|state| state.destination().len() != factor) {
            let mut placed: Vec<_> = Placed::all_of(topic).collect();
            self.load().refit(&mut placed, Some(factor));
            self.start_moves(placed);
        }
    }

    fn start_moves(&mut self, placed: Vec<Placed>) {
        for partitions in placed.chunk_by(Placed::same_topic) {
            self.change_topics([partitions[0].id.topic], |draft| {
                let to = &partitions[draft.id.index as usize].replicas;
                if to != draft.state.destination() {
                    draft.move_to(to.clone());
                }
            });
        }
    }

    /// Fits the replicas to the brokers that the cluster is to have. It is quick when they do.
    pub(super) fn arrange(&mut self) {
        let staying: BTreeSet<_> = self.image.staying_brokers().collect();
        if self.misfit().is_some() {
            return;
        }
        let full = self.image.full_replication();
        for name in INTERNAL_TOPICS {
            let Some(topic) = self.image.topic(name).cloned() else { continue };
            // Without an operator's word, a missing broker is no reason to keep fewer copies.
            let least =
                if self.image.intent.size.is_some() { 0 } else { topic.replication_factor() };
            if staying.len() >= full && full >= least {
                self.resize(&topic, full);
            }
        }
        if self.image.intent.size.is_some_and(|size| staying.len() < size) {
            return;
        }
        let evens = self.is_rebalance_pending(&self.image.cluster_settings())
            && staying.iter().all(|&id| self.image.active_epoch(id).is_some());
        let has_leavers = staying.len() < self.image.brokers.len();
        let drains = has_leavers
            && self.image.states().flat_map(|it| it.destination()).any(|id| !staying.contains(id));
        if evens || drains {
            self.rebalance(evens);
        }
        if evens {
            self.record(Record::Balanced(staying));
        }
        if has_leavers {
            self.unregister_leavers();
        }
    }

    fn rebalance(&mut self, evens_replicas: bool) {
        let topics = self.image.topics.clone();
        let mut placed: Vec<_> = topics.values().flat_map(|topic| Placed::all_of(topic)).collect();
        let load = self.load();
        load.refit(&mut placed, None);
        if evens_replicas {
            load.even_out_replicas(&mut placed);
        }
        load.even_out_leaders(&mut placed);
        self.start_moves(placed);
    }

    /// A running one stays, or it would only register again.
    fn unregister_leavers(&mut self) {
        for (&id, broker) in self.image.brokers.clone().iter() {
            let is_gone = !broker.alive && !self.image.is_staying(id);
            if is_gone && self.image.states().all(|state| !state.replicas.contains(&id)) {
                tracing::info!(broker = %id, "a broker is removed");
                self.record(Record::BrokerUnregistered(id));
            }
        }
    }

    pub(super) fn is_rebalance_pending(&self, settings: &ClusterSettings) -> bool {
        let balanced_for = self.image.balanced_for.iter().copied();
        settings.auto_replica_rebalance && !self.image.staying_brokers().eq(balanced_for)
    }

    /// A topic with more replicas than the cluster is to have brokers.
    pub(super) fn misfit(&self) -> Option<(String, usize)> {
        let size = self.image.intent.size?;
        if self.image.brokers.len() <= size {
            return None;
        }
        self.image.topics.values().filter(|topic| !topic.is_internal()).find_map(|topic| {
            let factor = topic.partitions.iter().map(|state| state.destination().len()).max()?;
            (factor > size).then(|| (topic.name.to_string(), factor))
        })
    }
}
