//! Evens out replicas and preferred leaders, with as few moves as it can.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::{Load, Placed};
use crate::broker::ids::BrokerId;

/// How many more of a topic the giver must have than the taker: moves that also even out their
/// topic are made first.
const TOPIC_GAPS: [isize; 3] = [2, 1, isize::MIN];

/// Which moves one pass over the partitions makes.
#[derive(Clone, Copy)]
struct Pass {
    givers_above: usize,
    takers_below: usize,
    topic_gap: isize,
    /// Only redirects replicas that have yet to be copied, which costs nothing.
    only_unfilled: bool,
}

/// For each leader and follower, partitions that they may share in those roles.
type Handovers = BTreeMap<BrokerId, BTreeMap<BrokerId, Vec<usize>>>;

impl Load {
    /// Every replica must be on a staying broker. No partition's spread over racks gets worse.
    pub fn even_out_replicas(&mut self, placed: &mut [Placed]) {
        let any = Pass {
            givers_above: 0,
            takers_below: usize::MAX,
            topic_gap: isize::MIN,
            only_unfilled: false,
        };
        while self.shift_replicas(placed, Pass { only_unfilled: true, ..any }) {}
        let total: usize = self.brokers.values().map(|broker| broker.overall.replicas).sum();
        let (least, most) = (total / self.brokers.len(), total.div_ceil(self.brokers.len()));
        // In this order no broker gives a replica that it would have to get back.
        for (givers_above, takers_below) in [(most, least), (most, most), (least, least)] {
            for topic_gap in TOPIC_GAPS {
                self.shift_replicas(placed, Pass { givers_above, takers_below, topic_gap, ..any });
            }
        }
        // Racks can keep brokers from the average, and still leave some of them uneven.
        while self.shift_replicas(placed, any) {}
    }

    /// Tells whether anything moved.
    fn shift_replicas(&mut self, placed: &mut [Placed], pass: Pass) -> bool {
        let (mut moved, mut takers) = (false, self.takers(pass));
        for topic in placed.chunk_by_mut(Placed::same_topic) {
            if takers.is_empty() {
                break;
            }
            self.focus(topic.iter().map(|it| &it.replicas[..]));
            for partition in topic {
                let Some((at, taker)) = self.best_shift(partition, &takers, pass) else { continue };
                self.edit(partition, |replicas| replicas[at] = taker);
                (moved, takers) = (true, self.takers(pass));
            }
        }
        moved
    }

    fn takers(&self, pass: Pass) -> Vec<BrokerId> {
        let most = self.brokers.values().map(|it| it.overall.replicas).max().unwrap_or(0);
        let below = pass.takers_below.min(most.saturating_sub(1));
        let takers = self.brokers.iter().filter(|(_, it)| it.overall.replicas < below);
        takers.map(|(&id, _)| id).collect()
    }

    fn best_shift(
        &self,
        Placed { replicas, holders, .. }: &Placed,
        takers: &[BrokerId],
        pass: Pass,
    ) -> Option<(usize, BrokerId)> {
        let mut best = None;
        for (at, from) in replicas.iter().enumerate() {
            let giver = &self.brokers[from];
            if giver.overall.replicas <= pass.givers_above
                || (pass.only_unfilled && holders.contains(from))
            {
                continue;
            }
            let others: Vec<_> = replicas.iter().copied().filter(|id| id != from).collect();
            for to in takers.iter().filter(|id| !replicas.contains(id)) {
                let taker = &self.brokers[to];
                let spread = gap(self.crowding(*from, &others), self.crowding(*to, &others));
                let overall = gap(giver.overall.replicas, taker.overall.replicas);
                let in_topic = gap(giver.in_topic.replicas, taker.in_topic.replicas);
                if spread >= 0 && overall >= 2 && in_topic >= pass.topic_gap {
                    best = best.max(Some(((spread, overall, in_topic), at, *to)));
                }
            }
        }
        best.map(|(_, at, to)| (at, to))
    }

    /// Only reorders each partition's replicas, so no data moves.
    pub fn even_out_leaders(&mut self, placed: &mut [Placed]) {
        for topic_gap in TOPIC_GAPS {
            for topic in placed.chunk_by_mut(Placed::same_topic) {
                self.focus(topic.iter().map(|it| &it.replicas[..]));
                topic.iter_mut().for_each(|partition| self.shift_leader(partition, topic_gap));
            }
        }
        // What is left needs chains: one broker hands over to a second, and that to a third.
        self.focus(placed.iter().map(|it| &it.replicas[..]));
        let mut handovers = Handovers::new();
        placed
            .iter()
            .enumerate()
            .for_each(|(number, it)| note_handovers(&mut handovers, number, it));
        while let Some(chain) = self.find_chain(placed, &mut handovers) {
            for (number, leader) in chain {
                self.edit(&mut placed[number], |replicas| put_first(replicas, leader));
                note_handovers(&mut handovers, number, &placed[number]);
            }
        }
    }

    fn shift_leader(&mut self, partition: &mut Placed, topic_gap: isize) {
        let giver = &self.brokers[&partition.replicas[0]];
        let gaps = partition.replicas.iter().map(|id| {
            let taker = &self.brokers[id];
            let overall = gap(giver.overall.leaders, taker.overall.leaders);
            (overall, gap(giver.in_topic.leaders, taker.in_topic.leaders), *id)
        });
        if let Some((.., leader)) = gaps.filter(|it| it.0 >= 2 && it.1 >= topic_gap).max() {
            self.edit(partition, |replicas| put_first(replicas, leader));
        }
    }

    /// Partitions with their new leaders, which take one leadership from a broker to another that
    /// has at least two fewer.
    fn find_chain(
        &self,
        placed: &[Placed],
        handovers: &mut Handovers,
    ) -> Option<Vec<(usize, BrokerId)>> {
        let leaders = |id: BrokerId| self.brokers[&id].overall.leaders;
        let mut givers: Vec<_> = self.brokers.keys().copied().collect();
        givers.sort_by_key(|&id| Reverse(leaders(id)));
        // What a busier broker reached in vain is of no use to the next.
        let mut reached_by = BTreeMap::new();
        for giver in givers {
            if reached_by.contains_key(&giver) {
                continue;
            }
            reached_by.insert(giver, None);
            let mut frontier = VecDeque::from([giver]);
            while let Some(from) = frontier.pop_front() {
                if leaders(from) + 2 <= leaders(giver) {
                    let step = |id: BrokerId| reached_by[&id].map(|number: usize| (number, id));
                    let back = |&(number, _): &(usize, _)| step(placed[number].replicas[0]);
                    return Some(std::iter::successors(step(from), back).collect());
                }
                for (&to, numbers) in handovers.entry(from).or_default() {
                    while numbers.pop_if(|&mut number| placed[number].replicas[0] != from).is_some()
                    {
                    }
                    if !numbers.is_empty() && !reached_by.contains_key(&to) {
                        reached_by.insert(to, numbers.last().copied());
                        frontier.push_back(to);
                    }
                }
            }
        }
        None
    }

    fn edit(&mut self, partition: &mut Placed, edit: impl FnOnce(&mut Vec<BrokerId>)) {
        self.count(&partition.replicas, -1);
        edit(&mut partition.replicas);
        self.count(&partition.replicas, 1);
    }
}

fn gap(more: usize, fewer: usize) -> isize {
    more as isize - fewer as isize
}

fn put_first(replicas: &mut [BrokerId], leader: BrokerId) {
    replicas.sort_by_key(|&id| id != leader);
}

fn note_handovers(handovers: &mut Handovers, number: usize, partition: &Placed) {
    let followers = handovers.entry(partition.replicas[0]).or_default();
    partition.replicas[1..].iter().for_each(|&id| followers.entry(id).or_default().push(number));
}
