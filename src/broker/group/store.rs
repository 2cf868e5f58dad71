//! A shard's durable state. Only [`Store::apply`] changes it.

use std::collections::BTreeMap;

use kafka_protocol::protocol::StrBytes;

use super::consumer::{Epoch, Member};
use super::record::{self, Committed, GroupRecord, Marked, Partition, Pending, Record};
use crate::broker::ids::ProducerId;
use crate::broker::state_log::StateRecord;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Store {
    groups: BTreeMap<StrBytes, StoredGroup>,
    pending: BTreeMap<ProducerId, BTreeMap<(StrBytes, Partition), Pending>>,
    markers: BTreeMap<ProducerId, Marked>,
    offset_bytes: usize,
}

/// Is never empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct StoredGroup {
    pub membership: Option<GroupRecord>,
    /// These two are for the consumer protocol.
    pub epoch: Option<Epoch>,
    pub consumers: BTreeMap<String, Member>,
    offsets: BTreeMap<Partition, Committed>,
}

fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

/// Roughly the size of an offset, in memory and as a record.
pub fn offset_bytes(group: &str, partition: &Partition, committed: &Committed) -> usize {
    size_of::<(Partition, Committed)>()
        + group.len()
        + partition.topic.len()
        + committed.metadata.len()
}

impl Store {
    pub fn apply(&mut self, record: &StateRecord) -> anyhow::Result<()> {
        match Record::decode(record)? {
            Record::Group(id, membership) => self.change(id, |group| group.membership = membership),
            Record::Consumers(id, epoch) => self.change(id, |group| group.epoch = epoch),
            Record::Consumer(id, name, member) => {
                self.change(id, |group| drop(put(&mut group.consumers, name, member)));
            }
            Record::Offset(id, at, new) => {
                self.offset_bytes += new.as_ref().map_or(0, |new| offset_bytes(&id, &at, new));
                let old = self.change(id.clone(), |group| put(&mut group.offsets, at.clone(), new));
                self.offset_bytes -= old.map_or(0, |old| offset_bytes(&id, &at, &old));
            }
            Record::Marked(producer, marked) => {
                put(&mut self.markers, producer, marked);
            }
            Record::Pending(producer, id, at, new) => {
                let bytes = |it: &Pending| offset_bytes(&id, &at, &it.offset);
                self.offset_bytes += new.as_ref().map_or(0, bytes);
                let pending = self.pending.entry(producer).or_default();
                self.offset_bytes -=
                    put(pending, (id.clone(), at.clone()), new).as_ref().map_or(0, bytes);
                if pending.is_empty() {
                    self.pending.remove(&producer);
                }
            }
        }
        Ok(())
    }

    fn change<T>(&mut self, id: StrBytes, change: impl FnOnce(&mut StoredGroup) -> T) -> T {
        let group = self.groups.entry(id.clone()).or_default();
        let result = change(group);
        if *group == StoredGroup::default() {
            self.groups.remove(&id);
        }
        result
    }

    /// The fewest records that add up to this state.
    pub fn snapshot(&self) -> Vec<StateRecord> {
        let mut records = Vec::new();
        for (id, StoredGroup { membership, epoch, consumers, offsets }) in &self.groups {
            records.extend(membership.iter().map(|group| record::group(id, Some(group))));
            records.extend(epoch.iter().map(|epoch| record::consumers(id, Some(epoch))));
            records.extend(consumers.iter().map(|(name, it)| record::consumer(id, name, Some(it))));
            records.extend(offsets.iter().map(|(at, offset)| record::offset(id, at, Some(offset))));
        }
        for (&producer, pending) in &self.pending {
            records.extend(
                pending.iter().map(|((id, at), it)| record::pending(producer, id, at, Some(it))),
            );
        }
        records.extend(self.markers.iter().map(|(&id, it)| record::marked(id, Some(it))));
        records
    }

    pub fn groups(&self) -> impl Iterator<Item = (&StrBytes, &StoredGroup)> {
        self.groups.iter()
    }

    /// The records that remove what is stored of a group without members, but for its offsets.
    pub fn disband(&self, id: &StrBytes) -> Vec<StateRecord> {
        let Some(group) = self.groups.get(id) else { return Vec::new() };
        let classic = group.membership.as_ref().map(|_| record::group(id, None));
        classic
            .into_iter()
            .chain(group.epoch.as_ref().map(|_| record::consumers(id, None)))
            .collect()
    }

    pub fn pending(
        &self,
        producer: ProducerId,
    ) -> impl Iterator<Item = (&(StrBytes, Partition), &Pending)> {
        self.pending.get(&producer).into_iter().flatten()
    }

    pub fn markers(&self) -> &BTreeMap<ProducerId, Marked> {
        &self.markers
    }

    /// The group's partitions for which some transaction holds an offset.
    pub fn unstable(&self, group: &StrBytes) -> impl Iterator<Item = &Partition> {
        let first = (group.clone(), Partition { topic: StrBytes::new(), index: 0 });
        self.pending.values().flat_map(move |pending| {
            let keys = pending.range(&first..).map(|(key, _)| key);
            keys.take_while(move |(id, _)| id == group).map(|(_, at)| at)
        })
    }

    pub fn offsets(&self, group: &StrBytes) -> impl Iterator<Item = (&Partition, &Committed)> {
        self.groups.get(group).into_iter().flat_map(|group| &group.offsets)
    }

    pub fn offset(&self, group: &StrBytes, partition: &Partition) -> Option<&Committed> {
        self.groups.get(group)?.offsets.get(partition)
    }

    pub fn offset_bytes(&self) -> usize {
        self.offset_bytes
    }
}
