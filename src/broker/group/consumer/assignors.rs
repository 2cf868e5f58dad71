//! Sharing partitions among a group's members.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::broker::ids::{PartitionId, TopicId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assignor {
    /// Evens out the members' totals, and moves little.
    Uniform,
    /// Gives a member the same partition numbers of topics of the same size.
    Range,
}

pub struct Demand {
    pub topic: TopicId,
    pub partitions: i32,
    /// Indexes of members, in an order that outlasts restarts.
    pub subscribers: Vec<usize>,
}

type Shares = Vec<BTreeSet<PartitionId>>;

impl Assignor {
    pub const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// `before` has each member's last share.
    pub fn assign(self, mut demands: Vec<Demand>, before: &[&BTreeSet<PartitionId>]) -> Shares {
        demands.retain(|demand| !demand.subscribers.is_empty());
        match self {
            Self::Uniform => uniform(demands, before),
            Self::Range => range(&demands, before.len()),
        }
    }
}

impl Demand {
    fn ids(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.partitions).map(|index| PartitionId { topic: self.topic, index })
    }
}

fn range(demands: &[Demand], members: usize) -> Shares {
    let mut shares = vec![BTreeSet::new(); members];
    for demand in demands {
        let (mut ids, count) = (demand.ids(), demand.subscribers.len());
        let (each, extra) =
            (demand.partitions as usize / count, demand.partitions as usize % count);
        for (rank, &member) in demand.subscribers.iter().enumerate() {
            shares[member].extend(ids.by_ref().take(each + usize::from(rank < extra)));
        }
    }
    shares
}

fn uniform(mut demands: Vec<Demand>, before: &[&BTreeSet<PartitionId>]) -> Shares {
    // Topics with the least choice go first.
    demands.sort_by_key(|demand| demand.subscribers.len());
    let mut shares = vec![BTreeSet::new(); before.len()];
    let held = before.iter().enumerate().flat_map(|(at, ids)| ids.iter().map(move |&id| (id, at)));
    let (owners, mut orphans): (BTreeMap<_, _>, _) = (held.collect(), Vec::new());
    for demand in &demands {
        let mut own = Vec::new();
        for id in demand.ids() {
            match owners.get(&id).filter(|owner| demand.subscribers.binary_search(owner).is_ok()) {
                Some(&owner) => _ = shares[owner].insert(id),
                None => own.push(id),
            }
        }
        orphans.push(own);
    }
    for (demand, orphans) in demands.iter().zip(orphans) {
        let mut loads = loads(demand, &shares);
        for id in orphans {
            give(id, &mut loads, &mut shares);
        }
    }
    // Only the fullest give, so that nobody loses a partition that it must later make up for.
    let mut level = shares.iter().map(BTreeSet::len).max().unwrap_or(0);
    while level >= 2 {
        let moved = demands.iter().filter(|demand| skim(demand, level, &mut shares)).count();
        let fullest = shares.iter().map(BTreeSet::len).max().unwrap_or(0);
        let below = shares.iter().map(BTreeSet::len).filter(|&load| load < level).max();
        level = if moved > 0 { fullest } else { below.unwrap_or(0) };
    }
    shares
}

type Loads = BTreeSet<(usize, usize)>;

fn loads(demand: &Demand, shares: &Shares) -> Loads {
    demand.subscribers.iter().map(|&member| (shares[member].len(), member)).collect()
}

/// To the subscriber that has least.
fn give(id: PartitionId, loads: &mut Loads, shares: &mut Shares) {
    let (load, member) = loads.pop_first().expect("the topic has a subscriber");
    shares[member].insert(id);
    loads.insert((load + 1, member));
}

/// Takes one partition of the topic from each member that has `level`, if another has room.
fn skim(demand: &Demand, level: usize, shares: &mut Shares) -> bool {
    let topic = demand.topic;
    let of_topic = PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX };
    let (mut known_loads, mut moved) = (None, false);
    for &member in &demand.subscribers {
        if shares[member].len() != level {
            continue;
        }
        let Some(&id) = shares[member].range(of_topic.clone()).next_back() else { continue };
        let loads = known_loads.get_or_insert_with(|| loads(demand, shares));
        if loads.first().is_some_and(|&(least, _)| least + 2 <= level) {
            shares[member].remove(&id);
            loads.remove(&(level, member));
            give(id, loads, shares);
            loads.insert((level - 1, member));
            moved = true;
        }
    }
    moved
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn demands(sizes: &[i32], subscribers: impl Fn(usize) -> Vec<usize>) -> Vec<Demand> {
        let demand = |(at, &partitions): (usize, _)| Demand {
            topic: TopicId(uuid::Uuid::from_u128(at as u128)),
            partitions,
            subscribers: subscribers(at),
        };
        sizes.iter().enumerate().map(demand).collect()
    }

    #[test]
    fn a_newcomer_gets_an_even_share_and_nothing_else_moves() {
        for seed in 0..100 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let sizes: Vec<_> =
                (0..rng.random_range(1..5)).map(|_| rng.random_range(1..30)).collect();
            let mut shares = Shares::new();
            for members in 1..9 {
                shares.push(BTreeSet::new());
                let all = demands(&sizes, |_| (0..members).collect());
                let after = Assignor::Uniform.assign(all, &Vec::from_iter(&shares));
                let counts = || after.iter().map(BTreeSet::len);
                assert!(counts().max().unwrap() - counts().min().unwrap() <= 1, "seed {seed}");
                assert_eq!(counts().sum::<usize>() as i32, sizes.iter().sum::<i32>());
                assert!((0..members - 1).all(|at| after[at].is_subset(&shares[at])), "seed {seed}");
                shares = after;
            }
        }
    }

    #[test]
    fn each_partition_goes_to_one_subscriber() {
        let none = BTreeSet::new();
        for (assignor, counts) in [(Assignor::Uniform, [4, 4, 0]), (Assignor::Range, [6, 2, 0])] {
            let uneven = demands(&[3, 5, 9], |topic| [vec![0], vec![0, 1], vec![]][topic].clone());
            let shares = assignor.assign(uneven, &[&none; 3]);
            assert_eq!(Vec::from_iter(shares.iter().map(BTreeSet::len)), counts);
            assert!(
                shares[1].iter().all(|id| id.topic.0.as_u128() == 1 && !shares[0].contains(id))
            );
        }
    }
}
