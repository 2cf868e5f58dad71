//! What a follower asks of one leader, and does with its deliveries.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Bytes, BytesMut};

use super::protocol::{Delivery, Item, Mend, Pull};
use super::worklist::{Urgency, Worklist};
use super::{Partition, Store, View};
use crate::broker::batch;
use crate::broker::ids::*;
use crate::wire::frame::{invalid, take_message};

pub struct Puller {
    pub(super) store: Arc<Store>,
    pub leader: BrokerId,
    list: Arc<Worklist>,
    /// On the current connection.
    subscribed: BTreeMap<PartitionId, (Arc<Partition>, LeaderEpoch)>,
    mends: Vec<(Arc<Partition>, LeaderEpoch, Offset, Mend)>,
}

impl Puller {
    /// One for each leader that this broker has followed, and `is_known` does not know.
    pub fn for_new_leaders(store: &Arc<Store>, is_known: impl Fn(BrokerId) -> bool) -> Vec<Self> {
        let view = store.view();
        let new = view.pullers.iter().filter(|&(&leader, _)| !is_known(leader));
        let puller = |(&leader, list): (_, &Arc<Worklist>)| Self {
            store: store.clone(),
            leader,
            list: list.clone(),
            subscribed: BTreeMap::new(),
            mends: Vec::new(),
        };
        new.map(puller).collect()
    }

    /// The follower's and the leader's. A connection speaks for one registration of each side.
    pub fn epochs(view: &View, leader: BrokerId) -> Option<(BrokerEpoch, BrokerEpoch)> {
        view.own_epoch.zip(view.image.live_broker(leader).map(|leader| leader.epoch))
    }

    pub fn has_news(&self) -> bool {
        self.list.is_urgent()
    }

    pub async fn news(&self) {
        self.list.urgent().await;
    }

    /// Has the next pull speak of it.
    pub fn want(&self, partition: &Arc<Partition>) {
        self.list.push(Some(partition), Urgency::Now);
    }

    pub fn handle_disconnect(&mut self) {
        self.mends.clear();
        for (partition, _) in std::mem::take(&mut self.subscribed).into_values() {
            self.want(&partition);
        }
    }

    pub fn compose(&mut self, more: bool, now: Instant) -> Pull {
        let allowance = self.store.move_allowance(&self.store.receiving, now);
        let room = self.store.space.for_followers();
        let mut pull = Pull { more, allowance, room, ..Pull::default() };
        for partition in self.list.take() {
            let id = partition.id;
            let Some(position) = partition.position_for(self.leader, &self.list) else {
                if self.subscribed.get(&id).is_some_and(|(known, _)| Arc::ptr_eq(known, &partition))
                {
                    self.subscribed.remove(&id);
                }
                continue;
            };
            let current = |(known, epoch): &(Arc<Partition>, LeaderEpoch)| {
                Arc::ptr_eq(known, &partition) && *epoch == position.leader_epoch
            };
            if self.subscribed.get(&id).is_some_and(current) {
                pull.progress.push((id, position.leader_epoch, position.progress));
            } else {
                pull.subscribe.push((id, position));
                self.subscribed.insert(id, (partition, position.leader_epoch));
            }
        }
        pull
    }

    /// Tells whether [`Puller::mend`] has work to do.
    pub fn accept(&mut self, mut frame: BytesMut, now: Timestamp) -> io::Result<bool> {
        let delivery: Delivery = take_message(&mut frame)?;
        let appended = self.append(&delivery, frame.freeze(), now);
        self.store.journal.commit();
        appended?;
        for (id, epoch, item) in delivery {
            if let Item::Mismatch { end, mend } = item
                && let Some((partition, _)) =
                    self.subscribed.get(&id).filter(|(_, known)| *known == epoch)
            {
                self.mends.push((partition.clone(), epoch, end, mend));
            }
        }
        Ok(!self.mends.is_empty())
    }

    /// It blocks.
    pub fn mend(&mut self, now: Timestamp) -> io::Result<()> {
        for (partition, epoch, end, mend) in std::mem::take(&mut self.mends) {
            self.store.mend(&partition, epoch, end, mend, now)?;
            self.subscribed.remove(&partition.id);
            self.want(&partition);
        }
        Ok(())
    }

    fn append(&self, delivery: &Delivery, mut rest: Bytes, now: Timestamp) -> io::Result<()> {
        self.store.space.charge(rest.len());
        for &(id, epoch, item) in delivery {
            let Item::Batches { bytes, throttled, marks } = item else { continue };
            if throttled > 0 {
                self.store.receiving.lock().charge(throttled);
            }
            if bytes > rest.len() {
                return Err(invalid("a delivery is cut short"));
            }
            let batches = batch::split(rest.split_to(bytes));
            if let Some((partition, _)) = self.subscribed.get(&id) {
                partition.update(|replica| replica.accept(epoch, batches, marks, now))?;
                // An item without batches may mean that the leader wants to hear from this replica.
                if bytes == 0 {
                    self.list.push(Some(partition), Urgency::Whenever);
                }
            }
        }
        Ok(())
    }
}
