//! Offsets that are committed in a transaction. They are pending until its marker comes.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::protocol::StrBytes;

use super::offsets::REMOVALS_PER_BATCH;
use super::{Commit, Directory, cleanup};
use crate::broker::batch::{Enlistment, Marker, Verdict};
use crate::broker::group::kind::Group;
use crate::broker::group::limits;
use crate::broker::group::record::{self, Marked, Pending};
use crate::broker::group::store::offset_bytes;
use crate::broker::group::turn::Turn;
use crate::broker::ids::ProducerId;
use crate::broker::machine::Outcome;

/// Far longer than a commit can take to get here with its enlistment.
const MARKER_MEMORY: Duration = Duration::from_mins(10);

impl Directory {
    pub(super) fn commit_in_transaction(
        &mut self,
        id: &StrBytes,
        commit: Commit,
        producer: ProducerId,
        enlistment: Enlistment,
        turn: &mut Turn,
    ) -> Outcome {
        let marked = turn.shared.store.markers().get(&producer);
        if marked.is_some_and(|marked| marked.decided > enlistment.after) {
            return Err(InvalidTxnState);
        }
        if commit.generation.0 < 0 {
            self.ensure(id, turn)?;
        }
        let Commit { who, generation, .. } = &commit;
        match self.get(id).ok_or(IllegalGeneration)? {
            Group::Classic(group) => group.allow_transactional_commit(who, *generation)?,
            Group::Consumer(_) if generation.0 < 0 && who.member_id.is_empty() => {}
            Group::Consumer(group) => group
                .check_member(&who.member_id, *generation, Some(commit.partition_ids()))
                .map_err(
                    |error| if error == StaleMemberEpoch { IllegalGeneration } else { error },
                )?,
        }
        let store = &turn.shared.store;
        let earlier = store.pending(producer);
        let earlier = earlier
            .map(|((id, at), it)| ((id.clone(), at.clone()), offset_bytes(id, at, &it.offset)));
        let (mut sizes, mut records): (BTreeMap<_, _>, _) = (earlier.collect(), Vec::new());
        for (at, mut offset) in commit.into_offsets(turn.now()) {
            // The times decide which commit wins, and an earlier leader's clock may have been ahead.
            offset.at = store.offset(id, &at).map_or(offset.at, |old| old.at.max(offset.at));
            sizes.insert((id.clone(), at.clone()), offset_bytes(id, &at, &offset));
            records.push(record::pending(producer, id, &at, Some(&Pending { enlistment, offset })));
        }
        let bytes: usize = sizes.values().sum();
        if bytes > limits::PENDING_BYTES {
            return Err(InvalidCommitOffsetSize);
        }
        if store.offset_bytes() + bytes > limits::SHARD_OFFSET_BYTES {
            return Err(PolicyViolation);
        }
        turn.write(&records)
    }

    /// A repeated marker leaves the offsets of later transactions alone.
    pub(super) fn end_transaction(&mut self, marker: Marker, turn: &mut Turn) -> Outcome {
        let (producer, store) = (marker.producer.id, &turn.shared.store);
        let known = store.markers().get(&producer).map_or(marker.decided, |known| known.decided);
        let marked = Marked { decided: known.max(marker.decided), came: turn.now() };
        // Written even with no offsets to end, so that a deposed leader, which may not have seen
        // them, cannot acknowledge the marker.
        let (mut records, mut groups) = (vec![record::marked(producer, Some(&marked))], Vec::new());
        let ended = store.pending(producer).filter(|(_, it)| it.enlistment.after < marker.decided);
        for ((id, at), Pending { offset, .. }) in ended {
            records.push(record::pending(producer, id, at, None));
            let is_newest = store.offset(id, at).is_none_or(|since| since.at <= offset.at);
            if marker.verdict == Verdict::Commit && is_newest {
                records.push(record::offset(id, at, Some(offset)));
                groups.push(id.clone());
            }
        }
        turn.write(&records)?;
        groups.iter().for_each(|id| self.admit(id, turn));
        self.next_cleanup.get_or_insert_with(|| cleanup::next(turn));
        Ok(())
    }
}

pub(super) fn forget_old_markers(turn: &mut Turn) -> Outcome {
    let markers = turn.shared.store.markers().iter();
    let old = markers.filter(|(_, marked)| marked.came + MARKER_MEMORY <= turn.now());
    let removals: Vec<_> = old.map(|(&producer, _)| record::marked(producer, None)).collect();
    removals.chunks(REMOVALS_PER_BATCH).try_for_each(|batch| turn.write(batch))
}
