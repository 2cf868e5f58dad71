//! Where a group starts, and how far behind it is.

use std::collections::BTreeMap;

use crate::api::group::{Position, TopicLag};
use crate::operator::admin::{Offsets, TopicLayout, TopicPartition};

pub type Positions = BTreeMap<TopicPartition, Position>;

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The number of partitions in each of the group's topics; 0 if it does not exist.
    pub partitions: BTreeMap<String, i32>,
    pub committed: Offsets,
}

impl Observed {
    pub fn new(
        topics: &[&str],
        layouts: &BTreeMap<String, TopicLayout>,
        committed: Offsets,
    ) -> Self {
        let count = |name: &str| layouts.get(name).map_or(0, |it| it.partitions.len() as i32);
        let partitions = topics.iter().map(|&name| (name.to_owned(), count(name))).collect();
        Self { partitions, committed }
    }

    fn all_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.partitions.iter().flat_map(|(topic, &count)| partitions_of(topic, count))
    }

    pub fn all_at(&self, position: Position) -> Positions {
        self.all_partitions().map(|partition| (partition, position)).collect()
    }

    pub fn missing_topic(&self) -> Option<&str> {
        self.partitions.iter().find(|&(_, &count)| count == 0).map(|(name, _)| name.as_str())
    }
}

fn partitions_of(topic: &str, count: i32) -> impl Iterator<Item = TopicPartition> {
    (0..count).map(|index| TopicPartition::new(topic, index))
}

fn known_partitions(reported: &[TopicLag]) -> BTreeMap<&str, i32> {
    reported.iter().map(|topic| (topic.name.as_str(), topic.known_partitions)).collect()
}

/// Where each partition without a committed offset starts. `reported` is from the last status.
pub fn starting_positions(
    start: Option<Position>,
    seen: &Observed,
    reported: &[TopicLag],
) -> Positions {
    let Some(start) = start else { return Positions::new() };
    let known = known_partitions(reported);
    let position = |partition: TopicPartition| {
        // All that a new partition holds is later than the "latest" that the user had in mind.
        let is_new = known.get(partition.topic.as_str()).is_some_and(|&n| partition.index >= n);
        (partition, if is_new && start == Position::Latest { Position::Earliest } else { start })
    };
    seen.all_partitions().filter(|it| !seen.committed.contains_key(it)).map(position).collect()
}

/// A time after a partition's last record means its end. `ends` must have been read before
/// `found`, or a record written between the two would be skipped.
pub fn starting_offsets(positions: &Positions, found: &Offsets, ends: &Offsets) -> Offsets {
    let offset = |partition| found.get(partition).or(ends.get(partition)).copied();
    positions.keys().filter_map(|it| Some((it.clone(), offset(it)?))).collect()
}

/// A partition without a committed offset counts from its place in `starts`, or else not at all.
pub fn lag(
    seen: &Observed,
    starts: &Offsets,
    ends: &Offsets,
    reported: &[TopicLag],
) -> Vec<TopicLag> {
    let known = known_partitions(reported);
    let unread = |partition: TopicPartition| {
        let next = seen.committed.get(&partition).or(starts.get(&partition))?;
        Some(ends.get(&partition)?.0.saturating_sub(next.0).max(0))
    };
    let topic_lag = |(name, &count): (&String, &i32)| {
        let before = known.get(name.as_str()).copied().unwrap_or(count);
        // A new partition stays new until it has an offset.
        let mut new = partitions_of(name, count).skip(before as usize);
        let unstarted = new.find(|partition| !seen.committed.contains_key(partition));
        TopicLag {
            name: name.clone(),
            lag: partitions_of(name, count).filter_map(unread).sum(),
            known_partitions: unstarted.map_or(count, |partition| partition.index),
        }
    };
    seen.partitions.iter().map(topic_lag).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::admin::Offset;

    fn offsets(entries: &[(i32, i64)]) -> Offsets {
        entries.iter().map(|&(index, at)| (TopicPartition::new("t", index), Offset(at))).collect()
    }

    fn seen(partitions: i32, committed: &[(i32, i64)]) -> Observed {
        Observed {
            partitions: [("t".to_owned(), partitions)].into(),
            committed: offsets(committed),
        }
    }

    fn positions(start: Position, seen: &Observed, reported: &[TopicLag]) -> Vec<(i32, Position)> {
        let positions = starting_positions(Some(start), seen, reported);
        positions.into_iter().map(|(partition, position)| (partition.index, position)).collect()
    }

    fn report(seen: &Observed, reported: &[TopicLag]) -> Vec<TopicLag> {
        lag(seen, &Offsets::new(), &Offsets::new(), reported)
    }

    #[test]
    fn only_partitions_without_an_offset_get_a_start() {
        let seen = seen(3, &[(1, 0)]);
        let expected = [(0, Position::Latest), (2, Position::Latest)];
        assert_eq!(positions(Position::Latest, &seen, &[]), expected);
        assert_eq!(starting_positions(None, &seen, &[]), Positions::new());
    }

    #[test]
    fn latest_skips_nothing_in_a_partition_added_later() {
        let reported = report(&seen(2, &[(0, 5)]), &[]);
        let grown = seen(3, &[(0, 5)]);
        let expected = [(1, Position::Latest), (2, Position::Earliest)];
        assert_eq!(positions(Position::Latest, &grown, &reported), expected);

        // The same holds after passes in which a live group kept us from committing.
        let reported = report(&grown, &reported);
        assert_eq!(positions(Position::Latest, &grown, &reported), expected);
        assert_eq!(report(&seen(3, &[(0, 5), (2, 0)]), &reported)[0].known_partitions, 3);
    }

    #[test]
    fn latest_skips_nothing_in_a_topic_created_later() {
        let missing = seen(0, &[]);
        assert_eq!(missing.missing_topic(), Some("t"));
        let reported = report(&missing, &[]);
        assert_eq!(
            positions(Position::Latest, &seen(1, &[]), &reported),
            [(0, Position::Earliest)]
        );
    }

    #[test]
    fn a_time_after_the_last_record_starts_at_the_end() {
        let start = Position::At(jiff::Timestamp::UNIX_EPOCH);
        let positions = starting_positions(Some(start), &seen(2, &[]), &[]);
        let starts = starting_offsets(&positions, &offsets(&[(0, 3)]), &offsets(&[(0, 9), (1, 7)]));
        assert_eq!(starts, offsets(&[(0, 3), (1, 7)]));
    }

    #[test]
    fn lag_counts_from_the_commit_or_the_start_and_is_never_negative() {
        let ends = offsets(&[(0, 10), (1, 10), (2, 100), (3, 1000)]);
        let lag = lag(&seen(4, &[(0, 7), (1, 50)]), &offsets(&[(2, 60)]), &ends, &[]);
        assert_eq!(lag[0].lag, 3 + 40);
    }
}
