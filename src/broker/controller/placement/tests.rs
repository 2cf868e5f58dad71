use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::*;
use crate::broker::ids::TopicId;

/// Broker `n` is in rack `n % racks`; with no racks it has none.
fn load(brokers: i32, racks: i32, placed: &[Placed]) -> Load {
    let candidate = |id: i32| {
        let rack = id.checked_rem(racks).map(|rack| rack.to_string());
        (BrokerId(id), Candidate { rack, active: true, ..Candidate::default() })
    };
    let mut load = Load { brokers: (0..brokers).map(candidate).collect(), partitions: 0 };
    placed.iter().for_each(|partition| load.count(&partition.replicas, 1));
    load
}

/// Topics with these numbers of partitions.
fn create(brokers: i32, racks: i32, topics: &[usize], factor: usize) -> Vec<Placed> {
    let (mut load, mut placed) = (load(brokers, racks, &[]), Vec::new());
    for (topic, &count) in (0..).map(|n| TopicId(Uuid::from_u128(n))).zip(topics) {
        for (index, replicas) in (0..).zip(load.place(None, count, factor)) {
            let (holders, in_sync) = (replicas.clone(), replicas.clone());
            placed.push(Placed { id: PartitionId { topic, index }, replicas, holders, in_sync });
        }
    }
    placed
}

fn scale(placed: &mut [Placed], brokers: i32, racks: i32) -> Load {
    let mut load = load(brokers, racks, placed);
    load.refit(placed, None);
    load.even_out_replicas(placed);
    load.even_out_leaders(placed);
    load
}

fn spread(load: &Load, count: fn(&Count) -> usize) -> usize {
    let counts = || load.brokers.values().map(|broker| count(&broker.overall));
    counts().max().unwrap() - counts().min().unwrap()
}

fn copies(placed: &[Placed]) -> usize {
    placed.iter().map(|it| it.replicas.iter().filter(|id| !it.holders.contains(id)).count()).sum()
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> usize {
    items.collect::<BTreeSet<_>>().len()
}

#[test]
fn a_fourth_broker_in_three_racks_shares_the_load_of_its_own_rack() {
    let mut placed = create(3, 3, &[24], 3);
    let load = scale(&mut placed, 4, 3);
    let counts: Vec<_> = load.brokers.values().map(|it| it.overall).collect();
    assert_eq!(counts.iter().map(|it| it.replicas).collect::<Vec<_>>(), [12, 24, 24, 12]);
    assert!(counts.iter().all(|it| it.leaders == 6));
    assert_eq!(copies(&placed), 12);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn added_brokers_take_their_share_and_nothing_else_moves(
        topics in vec(1..20_usize, 1..6), factor in 1..=3_usize, before in 3..7, added in 1..4,
    ) {
        let mut placed = create(before, 0, &topics, factor);
        let was = load(before + added, 0, &placed);
        let load = scale(&mut placed, before + added, 0);
        prop_assert!(spread(&load, |it| it.replicas) <= 1);
        prop_assert!(spread(&load, |it| it.leaders) <= 1);

        // No even layout is nearer: the fullest brokers keep the remainder.
        let mut counts: Vec<_> = was.brokers.values().map(|it| it.overall.replicas).collect();
        counts.sort();
        let (total, brokers) = (placed.len() * factor, counts.len());
        let share = |rank| total / brokers + usize::from(rank < total % brokers);
        let surplus = counts.iter().rev().enumerate().map(|(rank, n)| n.saturating_sub(share(rank)));
        prop_assert_eq!(copies(&placed), surplus.sum::<usize>());

        let settled: Vec<_> = placed.iter().map(|it| it.replicas.clone()).collect();
        scale(&mut placed, before + added, 0);
        prop_assert!(placed.iter().map(|it| &it.replicas).eq(&settled));
    }

    #[test]
    fn scaling_keeps_each_factor_and_the_spread_over_racks(
        topics in vec(1..20_usize, 1..6), factor in 1..=3_usize,
        before in 3..9, after in 3..9, racks in 1..=3,
    ) {
        let mut placed = create(before, racks, &topics, factor);
        scale(&mut placed, after, racks);
        for Placed { replicas, .. } in &placed {
            prop_assert_eq!(distinct(replicas.iter()), factor);
            prop_assert!(replicas.iter().all(|id| id.0 < after));
            prop_assert_eq!(distinct(replicas.iter().map(|id| id.0 % racks)), factor.min(racks as usize));
        }
    }

    #[test]
    fn a_new_factor_keeps_the_leaders_and_can_be_taken_back(
        partitions in 1..30_usize, from in 1..=4_usize, to in 1..=4_usize,
        brokers in 4..8, racks in 1..=3,
    ) {
        let mut placed = create(brokers, racks, &[partitions], from);
        let mut load = load(brokers, racks, &placed);
        load.refit(&mut placed, Some(to));
        prop_assert_eq!(copies(&placed), partitions * to.saturating_sub(from));
        for Placed { replicas, holders, .. } in &placed {
            prop_assert_eq!((replicas[0], distinct(replicas.iter())), (holders[0], to));
            prop_assert_eq!(distinct(replicas.iter().map(|id| id.0 % racks)), to.min(racks as usize));
        }
        load.refit(&mut placed, Some(from));
        prop_assert_eq!(copies(&placed), 0);
    }
}
