//! Chooses brokers for replicas: across racks first, then evenly.

mod balance;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::broker::ids::{BrokerId, PartitionId};
use crate::broker::metadata::{Image, Topic};

#[derive(Clone, Copy, Default)]
struct Count {
    replicas: usize,
    leaders: usize,
}

#[derive(Clone, Default)]
struct Candidate {
    rack: Option<String>,
    active: bool,
    overall: Count,
    /// Within the topic being placed, whose traffic should spread by itself.
    in_topic: Count,
}

/// What each staying broker carries. It counts what it places.
#[derive(Clone, Default)]
pub struct Load {
    brokers: BTreeMap<BrokerId, Candidate>,
    partitions: usize,
}

/// An existing partition, while its place is being reconsidered.
#[derive(Clone, Debug)]
pub struct Placed {
    pub id: PartitionId,
    /// Where it is to be.
    pub replicas: Vec<BrokerId>,
    /// Where its data is already.
    holders: Vec<BrokerId>,
    in_sync: Vec<BrokerId>,
}

impl Placed {
    pub fn all_of(topic: &Topic) -> impl Iterator<Item = Self> {
        topic.states().map(|(id, state)| Self {
            id,
            replicas: state.destination().to_vec(),
            holders: state.replicas.iter().copied().filter(|&id| !state.is_filling(id)).collect(),
            in_sync: state.isr.clone(),
        })
    }

    pub fn same_topic(&self, other: &Self) -> bool {
        self.id.topic == other.id.topic
    }
}

impl Load {
    pub fn of(image: &Image) -> Self {
        let candidate = |id| {
            let rack = image.brokers[&id].member.rack.clone();
            (id, Candidate { rack, ..Candidate::default() })
        };
        let mut load =
            Self { brokers: image.staying_brokers().map(candidate).collect(), partitions: 0 };
        image.states().for_each(|state| load.count(state.destination(), 1));
        load
    }

    pub fn note_active(&mut self, image: &Image) {
        for (&id, candidate) in &mut self.brokers {
            candidate.active = image.active_epoch(id).is_some();
        }
    }

    pub fn total_partitions(&self) -> usize {
        self.partitions
    }

    /// Counts new partitions whose replicas a client has chosen.
    pub fn add(&mut self, partitions: &[Vec<BrokerId>]) {
        partitions.iter().for_each(|replicas| self.count(replicas, 1));
    }

    /// Replicas for `count` more partitions of a topic. At least one of each is running, if any
    /// broker is. `replication_factor` must not exceed the number of brokers.
    pub fn place(
        &mut self,
        existing: Option<&Topic>,
        count: usize,
        replication_factor: usize,
    ) -> Vec<Vec<BrokerId>> {
        self.focus(existing.iter().flat_map(|topic| &topic.partitions).map(|it| it.destination()));
        (0..count).map(|_| self.place_one(replication_factor)).collect()
    }

    fn place_one(&mut self, replication_factor: usize) -> Vec<BrokerId> {
        // A broker that is away still gets its share of preferred leaderships, unless the
        // partition could then not take writes.
        let needs_active = replication_factor < self.brokers.len();
        let leader = self.brokers.iter().min_by_key(|(_, candidate)| {
            let Candidate { in_topic, overall, active, .. } = candidate;
            (
                needs_active && !active,
                in_topic.leaders,
                overall.leaders,
                in_topic.replicas,
                overall.replicas,
            )
        });
        let mut replicas = vec![*leader.expect("a factor is checked first").0];
        self.widen(&mut replicas, replication_factor, &[]);
        self.count(&replicas, 1);
        replicas
    }

    /// Takes replicas off brokers that leave. With a factor, it only touches the partitions that
    /// have another, and gives them this one. Preferred leaders stay if their brokers do.
    pub fn refit(&mut self, placed: &mut [Placed], factor: Option<usize>) {
        for topic in placed.chunk_by_mut(Placed::same_topic) {
            self.focus(topic.iter().map(|it| &it.replicas[..]));
            for partition in topic.iter_mut().filter(|it| factor != Some(it.replicas.len())) {
                let factor = factor.unwrap_or(partition.replicas.len());
                self.count(&partition.replicas, -1);
                partition.replicas.retain(|id| self.brokers.contains_key(id));
                self.narrow(partition, factor);
                self.widen(&mut partition.replicas, factor, &partition.holders);
                self.count(&partition.replicas, 1);
            }
        }
    }

    fn widen(&self, replicas: &mut Vec<BrokerId>, factor: usize, holders: &[BrokerId]) {
        while replicas.len() < factor {
            // Varying the order spreads a dead leader's partitions over all the others.
            let turn = replicas.first().map_or(0, |first| self.brokers[first].overall.leaders);
            let free = self.brokers.iter().filter(|(id, _)| !replicas.contains(id));
            let choices = free.clone().count().max(1);
            let next = free.enumerate().min_by_key(|&(at, (id, candidate))| {
                let Candidate { in_topic, overall, active, .. } = candidate;
                let (crowding, is_empty) = (self.crowding(*id, replicas), !holders.contains(id));
                let load = (in_topic.replicas, overall.replicas);
                (crowding, is_empty, !active, load, (at + turn) % choices)
            });
            let Some((_, (&id, _))) = next else { break };
            replicas.push(id);
        }
    }

    /// Replicas that are still being filled go first, which reverses a widening.
    fn narrow(&self, Placed { replicas, holders, in_sync, .. }: &mut Placed, factor: usize) {
        while replicas.len() > factor {
            let worst = replicas[1..].iter().copied().max_by_key(|id| {
                let Candidate { in_topic, overall, .. } = &self.brokers[id];
                let load = (in_topic.replicas, overall.replicas);
                (!holders.contains(id), self.crowding(*id, replicas), !in_sync.contains(id), load)
            });
            replicas.retain(|&id| Some(id) != worst);
        }
    }

    /// How many other brokers among `replicas` are in the broker's rack.
    fn crowding(&self, broker: BrokerId, replicas: &[BrokerId]) -> usize {
        let rack_of = |id: &BrokerId| self.brokers.get(id)?.rack.as_ref();
        let Some(rack) = rack_of(&broker) else { return 0 };
        replicas.iter().filter(|&id| *id != broker && rack_of(id) == Some(rack)).count()
    }

    /// Turns to a topic with these partitions.
    fn focus<'a>(&mut self, partitions: impl Iterator<Item = &'a [BrokerId]>) {
        self.brokers.values_mut().for_each(|candidate| candidate.in_topic = Count::default());
        partitions
            .for_each(|replicas| self.tally(replicas, 1, |candidate| &mut candidate.in_topic));
    }

    /// Counts a partition of the topic in focus in, or with -1 out.
    fn count(&mut self, replicas: &[BrokerId], change: isize) {
        self.partitions = self.partitions.strict_add_signed(change);
        self.tally(replicas, change, |candidate| &mut candidate.overall);
        self.tally(replicas, change, |candidate| &mut candidate.in_topic);
    }

    fn tally(
        &mut self,
        replicas: &[BrokerId],
        change: isize,
        pick: fn(&mut Candidate) -> &mut Count,
    ) {
        for (at, id) in replicas.iter().enumerate() {
            if let Some(count) = self.brokers.get_mut(id).map(pick) {
                count.replicas = count.replicas.strict_add_signed(change);
                count.leaders = count.leaders.strict_add_signed(if at == 0 { change } else { 0 });
            }
        }
    }
}
