//! Which of a log's records are in open transactions, and which in aborted ones.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::broker::batch::{Header, Marker, Verdict};
use crate::broker::ids::{Offset, Producer, ProducerEpoch, ProducerId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transactions {
    open: BTreeMap<ProducerId, (ProducerEpoch, Offset)>,
    /// In the order of their markers.
    aborted: VecDeque<Aborted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// Whatever is aborted later starts here or after.
    stable: Offset,
}

impl Transactions {
    pub fn observe(&mut self, header: Header, marker: Option<Marker>) {
        let Some(Producer { id, epoch }) = header.producer() else { return };
        let at = header.base_offset();
        match marker {
            None if header.is_transactional() => drop(self.open.entry(id).or_insert((epoch, at))),
            None => {}
            Some(Marker { verdict, .. }) => {
                if let Some((_, first)) = self.open.remove(&id)
                    && verdict == Verdict::Abort
                {
                    let stable = self.first_open().unwrap_or(at);
                    self.aborted.push_back(Aborted { producer: id, first, marker: at, stable });
                }
            }
        }
    }

    pub fn first_open(&self) -> Option<Offset> {
        self.open.values().map(|&(_, first)| first).min()
    }

    /// Where the producer's open transaction starts, in whichever epoch.
    pub fn open_since(&self, id: ProducerId) -> Option<Offset> {
        self.open.get(&id).map(|&(_, first)| first)
    }

    pub fn is_open(&self, producer: Producer) -> bool {
        self.open.get(&producer.id).is_some_and(|&(epoch, _)| epoch == producer.epoch)
    }

    /// Those that may have records from `from` up to `end`.
    pub fn aborted_in(&self, from: Offset, end: Offset) -> Vec<Aborted> {
        let mut found = Vec::new();
        for aborted in self.aborted.range(self.aborted.partition_point(|it| it.marker < from)..) {
            found.extend((aborted.first < end).then_some(aborted));
            if aborted.stable >= end {
                break;
            }
        }
        found
    }

    pub fn forget_aborted_before(&mut self, offset: Offset) {
        self.aborted.drain(..self.aborted.partition_point(|aborted| aborted.marker < offset));
    }

    pub fn forget_open(&mut self) {
        self.open.clear();
    }
}
