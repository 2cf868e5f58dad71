//! Removing expired offsets, those of deleted topics, and groups that have nothing left.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use super::{Directory, offsets};
use crate::broker::group::kind::Interest;
use crate::broker::group::record::{Committed, Partition};
use crate::broker::group::turn::Turn;
use crate::broker::ids::Timestamp;
use crate::broker::machine::Outcome;

const INTERVAL: Duration = Duration::from_mins(10);

pub fn next(turn: &Turn) -> Timestamp {
    turn.now() + INTERVAL.min(turn.world.cluster.settings().offsets_retention)
}

impl Directory {
    /// What the log refuses waits for the next round. No fetch shows a deleted topic meanwhile.
    pub(super) fn clean_up(&mut self, turn: &mut Turn) {
        let ids: Vec<_> = self.entries.keys().cloned().collect();
        let cleaned = ids.iter().try_for_each(|id| self.clean_group(id, turn));
        if let Err(error) = cleaned.and_then(|()| super::transactions::forget_old_markers(turn)) {
            tracing::warn!(%error, "cannot remove old offsets for now");
        }
        let left = self.entries.len() + turn.shared.store.markers().len();
        self.next_cleanup = (left > 0).then(|| next(turn));
    }

    fn clean_group(&mut self, id: &StrBytes, turn: &mut Turn) -> Outcome {
        let group = &self.entries[id].group;
        let (now, cluster) = (turn.now(), turn.world.cluster);
        let retention = cluster.settings().offsets_retention;
        let interest = group.interest();
        let unstable: BTreeSet<_> = turn.shared.store.unstable(id).collect();
        let has_expired = |partition: &Partition, committed: &Committed| {
            let last_use = match &interest {
                Interest::Nothing(since) => since.map_or(committed.at, |at| at.max(committed.at)),
                Interest::Topics(topics)
                    if group.is_settled() && !topics.contains(&partition.topic) =>
                {
                    committed.at
                }
                _ => return false,
            };
            committed.expires.unwrap_or(last_use + retention) <= now
                && !unstable.contains(partition)
        };
        let doomed: Vec<_> = (turn.shared.store.offsets(id))
            .filter(|(at, offset)| has_expired(at, offset) || offsets::is_orphaned(offset, cluster))
            .map(|(partition, _)| partition.clone())
            .collect();
        offsets::remove(id, &doomed, turn)?;
        if group.is_unused() && turn.shared.store.offsets(id).next().is_none() {
            self.delete(id, turn)?;
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, id: &StrBytes, turn: &mut Turn) -> Outcome {
        let partitions: Vec<_> = turn.shared.store.offsets(id).map(|(at, _)| at.clone()).collect();
        offsets::remove(id, &partitions, turn)?;
        turn.write(&turn.shared.store.disband(id))?;
        self.remove(id);
        Ok(())
    }
}
