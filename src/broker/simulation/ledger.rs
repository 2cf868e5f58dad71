//! The checks. All that any client is told, and any replica counts as committed, must fit one
//! history.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

use bytes::{Buf, BufMut};

use super::broker::Broker;
use super::scenario::{COMPACTED, FLEETING, USER_PARTITIONS};
use super::scheduler::{between, sleep};
use super::world::World;
use crate::broker::batch::{self, Header, visit_records};
use crate::broker::ids::{BrokerId, Incarnation, Offset, PartitionId};
use crate::broker::log::Budget;
use crate::broker::metadata::Image;
use crate::broker::replica::Replica;

/// What a record's value says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag {
    pub writer: u8,
    pub number: u32,
    pub is_idempotent: bool,
    pub is_transactional: bool,
}

impl Tag {
    pub fn key(self) -> u8 {
        (self.number % 5) as u8
    }

    pub fn encode(self, padding: usize) -> Vec<u8> {
        let mut value = vec![self.writer, self.is_idempotent.into(), self.is_transactional.into()];
        value.put_u32(self.number);
        value.put_bytes(self.writer, padding);
        value
    }

    fn decode(mut value: &[u8]) -> Self {
        let [writer, idempotent, transactional] = [(); 3].map(|()| value.get_u8());
        let number = value.get_u32();
        assert!(value == vec![writer; value.len()], "a record is garbled");
        Self {
            writer,
            number,
            is_idempotent: idempotent == 1,
            is_transactional: transactional == 1,
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// `None` is a transaction's marker.
    committed: BTreeMap<(PartitionId, Offset), Option<Tag>>,
    places: BTreeMap<(PartitionId, Tag), Offset>,
    /// Whether each transaction committed.
    fates: BTreeMap<Tag, bool>,
    /// How far each run of a broker has been read.
    cursors: BTreeMap<(Incarnation, PartitionId), Offset>,
}

impl Ledger {
    pub fn note_record(&mut self, id: PartitionId, offset: Offset, tag: Tag) {
        self.note(id, offset, Some(tag));
        // A producer that retention has erased may be taken for a new one.
        if !tag.is_idempotent || id == FLEETING {
            return;
        }
        let first = *self.places.entry((id, tag)).or_insert(offset);
        assert_eq!(first, offset, "{tag:?} is repeated in {id}");
        let is_own =
            |(key, _): &(&(PartitionId, Tag), _)| (key.0, key.1.writer) == (id, tag.writer);
        let before = self.places.range(..(id, tag)).next_back().filter(is_own);
        let after = self.places.range((Excluded((id, tag)), Unbounded)).next().filter(is_own);
        let is_ordered =
            before.is_none_or(|it| *it.1 < offset) && after.is_none_or(|it| *it.1 > offset);
        assert!(is_ordered, "{tag:?} is out of order in {id}");
    }

    fn note(&mut self, id: PartitionId, offset: Offset, content: Option<Tag>) {
        let known = *self.committed.entry((id, offset)).or_insert(content);
        assert_eq!(known, content, "two records were committed at {id} {offset}");
    }

    pub fn note_fate(&mut self, tag: Tag, is_committed: bool) {
        let known = *self.fates.entry(tag).or_insert(is_committed);
        assert_eq!(known, is_committed, "the transaction {tag:?} both committed and aborted");
    }

    /// Reads as a consumer would, with and without `read_committed`. Returns what it found.
    fn read(
        &mut self,
        id: PartitionId,
        replica: &mut Replica,
        mut next: Offset,
    ) -> io::Result<Vec<Offset>> {
        let (end, stable, mut found) =
            (replica.high_watermark(), replica.last_stable(), Vec::new());
        next = next.max(replica.first_visible());
        while next < end {
            let slice =
                replica.log.read(next, end, Budget { bytes: 1 << 20, at_least_one: true })?;
            let aborted = replica.log.history().transactions.aborted_in(next, slice.next);
            // A follower's watermark can lie inside a gap that compaction has left.
            next = if slice.bytes == 0 { end } else { slice.next };
            for piece in slice.pieces {
                for batch in batch::split(piece.load()?).map(Result::unwrap) {
                    let (header, at) = (Header::of(&batch), Header::of(&batch).base_offset());
                    let is_aborted = header.is_transactional()
                        && aborted.iter().any(|it| {
                            header.producer().is_some_and(|own| own.id == it.producer)
                                && (it.first..it.marker).contains(&at)
                        });
                    visit_records(&batch, |record| {
                        found.push(at);
                        if header.is_control() {
                            return self.note(id, at, None);
                        }
                        let tag = Tag::decode(record.value.unwrap());
                        self.note_record(id, at, tag);
                        if tag.is_transactional && at < stable {
                            self.note_fate(tag, !is_aborted);
                        }
                    })?;
                }
            }
        }
        Ok(found)
    }

    /// The committed records that retention and compaction have no right to.
    fn owed(&self, id: PartitionId, start: Offset) -> Vec<Offset> {
        let from = if id == FLEETING { start } else { Offset(0) };
        let all = self.committed.range((id, from)..=(id, Offset(i64::MAX)));
        let records = all.filter_map(|(&(_, offset), tag)| Some(((*tag)?, offset)));
        if id != COMPACTED {
            return records.map(|(_, offset)| offset).collect();
        }
        let visible = records.filter(|(tag, _)| !tag.is_transactional || self.fates[tag]);
        BTreeMap::from_iter(visible.map(|(tag, offset)| (tag.key(), offset)))
            .into_values()
            .collect()
    }
}

/// `None` if it met damage that was injected.
fn read_replica(broker: &Broker, id: PartitionId, from: Offset) -> Option<Vec<Offset>> {
    let (world, partition) = (&broker.world, broker.partition(id)?);
    let host = world.host(broker.me.id);
    match partition.update(|replica| world.ledger.borrow_mut().read(id, replica, from)) {
        Err(_) if host.has_damage.get() || host.disk.borrow().has_stopped() => None,
        found => Some(found.expect("a log is readable")),
    }
}

pub async fn observe(world: Rc<World>) {
    loop {
        sleep(between(20..400)).await;
        for broker in world.all_running() {
            for id in USER_PARTITIONS {
                let Some(partition) = broker.partition(id) else {
                    continue;
                };
                let stable = partition.inspect(Replica::last_stable);
                let cursor =
                    world.ledger.borrow_mut().cursors.insert((broker.me.incarnation, id), stable);
                read_replica(&broker, id, cursor.unwrap_or_default());
            }
        }
    }
}

/// Once all is quiet, every replica must have every record. An error means that it is not yet.
pub fn audit(world: &World) -> Result<(), String> {
    let image = world.coordinator.image();
    for id in USER_PARTITIONS {
        let state = image.partition(id).unwrap();
        let replica_on = |broker: BrokerId| {
            let partition = world.running(broker)?.partition(id)?;
            Some(partition.inspect(|it| (it.log.start(), it.last_stable(), it.log.end())))
        };
        let (.., end) = state.leader.and_then(replica_on).ok_or(format!("{id} has no leader"))?;
        for &broker in &state.replicas {
            let marks = replica_on(broker);
            let (start, ..) = (marks.filter(|&(_, stable, own)| (stable, own) == (end, end)))
                .ok_or(format!("{id} ends at {end}, but broker {broker} has {marks:?}"))?;
            let found = read_replica(&world.running(broker).unwrap(), id, start);
            let found = found.ok_or(format!("{id} is damaged on broker {broker}"))?;
            let mut owed = world.ledger.borrow().owed(id, start);
            owed.retain(|offset| found.binary_search(offset).is_err());
            assert!(owed.is_empty(), "broker {broker} has lost {owed:?} of {id}");
        }
    }
    Ok(())
}

/// For the images before and after one request.
pub fn check_permits(before: &Image, after: &Image) {
    let is_granted =
        |image: &Image, id| image.brokers.get(id).is_some_and(|it| it.permit.is_granted());
    for broker in after.brokers.keys().filter(|id| is_granted(after, id) && !is_granted(before, id))
    {
        for topic in before.topics.values() {
            for (id, _) in topic.states().filter(|(_, state)| state.isr.contains(broker)) {
                let state = after.partition(id).unwrap();
                let is_safe = after.topic_settings(topic).takes_writes(state);
                assert!(is_safe, "the permit of broker {broker} leaves {state:?}");
            }
        }
    }
}
