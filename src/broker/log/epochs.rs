//! Where in a log each leader's records begin.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::broker::ids::{LeaderEpoch, Offset};

/// Both the epochs and their offsets rise strictly. Every read of a file takes a clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epochs(Arc<Vec<(LeaderEpoch, Offset)>>);

/// The records of `epoch` and all before it lie below `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

impl Epochs {
    pub fn observe(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.latest() < Some(epoch) {
            Arc::make_mut(&mut self.0).push((epoch, offset));
        }
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let begun = self.0.partition_point(|&(_, start)| start <= offset);
        self.0[..begun].last().map(|&(epoch, _)| epoch)
    }

    /// The newest epoch here that is no newer than `asked`, or `asked` itself if there is none.
    pub fn end_of(&self, asked: LeaderEpoch, log_end: Offset) -> EpochEnd {
        let (up_to, later) = self.0.split_at(self.0.partition_point(|&(epoch, _)| epoch <= asked));
        EpochEnd {
            epoch: up_to.last().map_or(asked, |&(epoch, _)| epoch),
            end: later.first().map_or(log_end, |&(_, start)| start),
        }
    }

    /// Forgets the epochs whose records have all been dropped.
    pub fn drop_before(&mut self, log_start: Offset) {
        let begun = self.0.partition_point(|&(_, start)| start <= log_start);
        Arc::make_mut(&mut self.0).drain(..begun.saturating_sub(1));
    }
}
