//! What a leader sends over one follower's connection.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;

use super::partition::{Fed, Subscription};
use super::protocol::{Delivery, Item, Position, Pull};
use super::worklist::Worklist;
use super::{Partition, Store};
use crate::broker::gather::Gather;
use crate::broker::ids::{BrokerEpoch, BrokerId, PartitionId};
use crate::broker::log::Slice;
use crate::wire::frame::put_message;

const PARTITION_BYTES: usize = 1 << 20;
const DELIVERY_BYTES: usize = 4 << 20;

pub struct Feeder {
    store: Arc<Store>,
    follower: (BrokerId, BrokerEpoch),
    list: Arc<Worklist>,
    /// Subscriptions that wait for this broker's metadata to catch up.
    early: BTreeMap<PartitionId, Position>,
    mismatches: Delivery,
    is_owed: bool,
    /// What the follower's throttle, and its disk, let it take.
    allowance: usize,
    room: usize,
    /// Partitions that wait for more allowance or room.
    held_back: Vec<Arc<Partition>>,
}

impl Feeder {
    pub fn new(store: Arc<Store>, follower: (BrokerId, BrokerEpoch)) -> Self {
        Self {
            store,
            follower,
            list: Arc::default(),
            early: BTreeMap::new(),
            mismatches: Vec::new(),
            is_owed: false,
            allowance: 0,
            room: 0,
            held_back: Vec::new(),
        }
    }

    /// Whether a delivery may go out, as it should now and then even without news.
    pub fn is_owed(&self) -> bool {
        self.is_owed
    }

    pub fn has_news(&self) -> bool {
        self.list.is_urgent() || !self.mismatches.is_empty()
    }

    pub async fn news(&self) {
        self.list.urgent().await;
    }

    pub fn awaits_metadata(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn handle_metadata(&mut self) -> io::Result<()> {
        let early = std::mem::take(&mut self.early);
        self.subscribe(early)
    }

    pub fn holds_back(&self) -> bool {
        !self.held_back.is_empty()
    }

    pub fn recheck(&mut self) {
        self.list.put_back(self.held_back.drain(..));
    }

    pub fn handle_pull(&mut self, pull: Pull) -> io::Result<()> {
        self.is_owed |= pull.more;
        (self.allowance, self.room) = (pull.allowance, pull.room);
        self.subscribe(pull.subscribe)?;
        let view = self.store.view();
        for (id, epoch, progress) in pull.progress {
            if let Some(early) = self.early.get_mut(&id).filter(|early| early.leader_epoch == epoch)
            {
                early.progress = progress;
            } else if let Some(partition) = view.partitions.get(&id) {
                partition.note_progress(&self.list, self.follower.1, epoch, progress);
            }
        }
        Ok(())
    }

    fn subscribe(
        &mut self,
        wanted: impl IntoIterator<Item = (PartitionId, Position)>,
    ) -> io::Result<()> {
        let view = self.store.view();
        for (id, position) in wanted {
            let outcome = match view.partitions.get(&id) {
                Some(partition) => partition.subscribe(self.follower, &position, &self.list)?,
                None if view.image.deleted.contains_key(&id.topic) => Subscription::Outdated,
                None => Subscription::Early,
            };
            self.early.remove(&id);
            match outcome {
                Subscription::Accepted | Subscription::Outdated => {}
                Subscription::Early => drop(self.early.insert(id, position)),
                Subscription::Mismatch(mend) => {
                    let item = Item::Mismatch { end: position.end, mend };
                    self.mismatches.push((id, position.leader_epoch, item));
                }
            }
        }
        Ok(())
    }

    /// Writes one frame.
    pub fn deliver(&mut self, out: &mut Gather, now: Instant) -> io::Result<()> {
        if self.list.is_closed() {
            return Err(io::Error::other("the follower has subscribed on another connection"));
        }
        let mut delivery = std::mem::take(&mut self.mismatches);
        let (mut pieces, mut total) = (Vec::new(), 0);
        let view = self.store.view();
        let mut listed = self.list.take().into_iter();
        let mut allowance = self.allowance.min(self.store.move_allowance(&self.store.sending, now));
        for partition in listed.by_ref() {
            // Offsets and transactions go on when the follower's disk is full.
            let is_internal =
                || view.image.topics.get(&partition.id.topic).is_some_and(|it| it.is_internal());
            let max_bytes = if total < self.room || is_internal() { PARTITION_BYTES } else { 0 };
            match partition.next_for(&self.list, max_bytes, allowance)? {
                Fed::Batches {
                    epoch,
                    slice: Slice { pieces: more, bytes, .. },
                    marks,
                    throttled,
                } => {
                    delivery.push((partition.id, epoch, Item::Batches { bytes, throttled, marks }));
                    pieces.extend(more);
                    total += bytes;
                    if throttled > 0 {
                        allowance = allowance.saturating_sub(throttled);
                        self.store.sending.lock().charge(throttled);
                    }
                }
                Fed::HeldBack => self.held_back.push(partition),
                Fed::Unsubscribed => {}
            }
            if total >= DELIVERY_BYTES {
                break;
            }
        }
        self.list.put_back(listed);
        let mut head = BytesMut::new();
        put_message(&mut head, &delivery);
        out.fields().extend_from_slice(&((head.len() + total) as u32).to_be_bytes());
        out.fields().extend_from_slice(&head);
        pieces.into_iter().for_each(|piece| out.push(piece));
        self.is_owed = false;
        Ok(())
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.list.close();
    }
}
