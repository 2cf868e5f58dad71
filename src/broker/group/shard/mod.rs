//! The groups of one partition of the offsets topic, for one term of leadership.

mod cleanup;
mod offsets;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::SyncGroupRequest;
use kafka_protocol::protocol::StrBytes;
use rand::SeedableRng;

pub use self::offsets::{Commit, Fetch, NewOffset};
use super::classic::{Identity, Join};
use super::consumer::{self, Heartbeat};
use super::kind::Group;
use super::record::{Generation, Partition};
use super::reply::Reply;
use super::store::Store;
use super::turn::{Shared, Turn, World};
use super::{Cluster, detached, limits};
use crate::broker::batch::{Enlistment, Marker};
use crate::broker::ids::{ProducerId, Timestamp};
use crate::broker::machine::{Machine, Outbox, Outcome, Ticket};
use crate::broker::state_log::StateRecord;

#[derive(Debug)]
pub enum Request {
    List,
    EndTransaction(Marker),
    Group(StrBytes, Box<Action>),
}

#[derive(Debug)]
pub enum Action {
    Join(Join),
    Sync(SyncGroupRequest),
    Heartbeat(Identity, Generation),
    Leave(Vec<Identity>),
    Commit(Commit),
    CommitInTransaction(Commit, ProducerId, Enlistment),
    Fetch(Fetch),
    ConsumerHeartbeat(Heartbeat),
    DescribeConsumers,
    DeleteOffsets(Vec<Partition>),
    Describe,
    Delete,
}

pub struct Shard {
    shared: Shared,
    groups: Directory,
}

/// Every group, stored or not, with an index of their deadlines and the sum of their sizes.
#[derive(Default)]
struct Directory {
    entries: BTreeMap<StrBytes, Entry>,
    timers: BTreeSet<(Timestamp, StrBytes)>,
    member_bytes: usize,
    /// Set while there are groups or markers.
    next_cleanup: Option<Timestamp>,
}

struct Entry {
    group: Group,
    /// No later than the group's deadline. Heartbeats leave it alone, so that they stay cheap.
    timer: Option<Timestamp>,
    bytes: usize,
}

impl Machine for Shard {
    type Store = Store;
    type Request = Request;
    type Reply = Reply;
    type Cluster = dyn Cluster;
    const HOLDS: &str = "consumer groups";

    fn replay(store: &mut Store, record: &StateRecord) -> anyhow::Result<()> {
        store.apply(record)
    }

    fn new(store: Store, seed: u64, now: Timestamp) -> Self {
        let mut groups = Directory::default();
        for (id, stored) in store.groups() {
            groups.insert(id, Group::restore(id.clone(), stored, now));
        }
        // Topics may have been deleted while nobody had this partition loaded.
        groups.next_cleanup = (groups.entries.len() + store.markers().len() > 0).then_some(now);
        let random = SeedableRng::seed_from_u64(seed);
        Self { shared: Shared { store, outbox: Outbox::default(), random }, groups }
    }

    fn handle_request(&mut self, ticket: Ticket, request: Request, world: &mut World) {
        let outbox = &mut self.shared.outbox;
        // Sessions must outlive a stalled log.
        let is_heartbeat = match &request {
            Request::Group(_, action) => matches!(**action, Action::Heartbeat(..)),
            _ => false,
        };
        if !is_heartbeat && outbox.is_backlogged() {
            return outbox.send_now(ticket, Err(ResponseError::CoordinatorNotAvailable));
        }
        let turn = &mut Turn { world, shared: &mut self.shared };
        let reply = match request {
            Request::List => {
                let groups = self.groups.entries.values();
                Some(Ok(Reply::Listed(groups.map(|entry| entry.group.listing()).collect())))
            }
            Request::EndTransaction(marker) => {
                Some(self.groups.end_transaction(marker, turn).map(|()| Reply::Done))
            }
            Request::Group(id, action) => self.groups.act(ticket, &id, *action, turn).transpose(),
        };
        match reply {
            Some(reply) if is_heartbeat => turn.shared.outbox.send_now(ticket, reply),
            Some(reply) => turn.reply(ticket, reply),
            None => {}
        }
    }

    fn handle_topics_deleted(&mut self, world: &mut World) {
        self.groups.clean_up(&mut Turn { world, shared: &mut self.shared });
    }

    fn handle_timeout(&mut self, world: &mut World) {
        let now = world.now;
        self.shared.outbox.give_up_overdue(now);
        let turn = &mut Turn { world, shared: &mut self.shared };
        while let Some((_, id)) = self.groups.timers.first().filter(|(due, _)| *due <= now).cloned()
        {
            self.groups.change(&id, |group, _| group.handle_timeout(turn));
        }
        if self.groups.next_cleanup.is_some_and(|due| due <= now) {
            self.groups.clean_up(turn);
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        let timer = self.groups.timers.first().map(|(due, _)| *due);
        [timer, self.groups.next_cleanup, self.shared.outbox.deadline()].into_iter().flatten().min()
    }

    fn outbox(&mut self) -> &mut Outbox<Reply> {
        &mut self.shared.outbox
    }

    fn snapshot(&self) -> Vec<StateRecord> {
        self.shared.store.snapshot()
    }
}

#[cfg(test)]
impl Shard {
    /// Reflects every append so far.
    pub fn store(&self) -> &Store {
        &self.shared.store
    }
}

impl Directory {
    /// Returns no reply if the group has taken charge of the ticket.
    fn act(
        &mut self,
        ticket: Ticket,
        id: &StrBytes,
        action: Action,
        turn: &mut Turn,
    ) -> Outcome<Option<Reply>> {
        const NO_MEMBER: ResponseError = ResponseError::UnknownMemberId;
        const NO_GROUP: ResponseError = ResponseError::GroupIdNotFound;
        let reply = match action {
            Action::Join(join) => {
                if join.is_first() {
                    self.ensure(id, turn)?;
                    self.convert(id, Group::new(detached(id), turn.now()), turn)?;
                }
                let join =
                    |group: &mut Group, room| Some(group.classic()?.join(ticket, join, room, turn));
                self.change(id, join).flatten().ok_or(NO_MEMBER)??;
                return Ok(None);
            }
            Action::Sync(sync) => {
                let sync =
                    |group: &mut Group, room| Some(group.classic()?.sync(ticket, sync, room, turn));
                self.change(id, sync).flatten().ok_or(NO_MEMBER)??;
                return Ok(None);
            }
            Action::Heartbeat(who, generation) => {
                let group = self.get(id).and_then(Group::classic).ok_or(NO_MEMBER)?;
                group.heartbeat(&who, generation, turn.now())?;
                Reply::Done
            }
            Action::Leave(leavers) => {
                let outcomes =
                    self.change(id, |group, _| Some(group.classic()?.leave(&leavers, turn)));
                Reply::Each(
                    outcomes.flatten().unwrap_or_else(|| vec![Err(NO_MEMBER); leavers.len()]),
                )
            }
            Action::ConsumerHeartbeat(beat) => {
                if beat.is_joining() {
                    self.ensure(id, turn)?;
                    let fresh = Group::Consumer(consumer::Group::new(detached(id), turn.now()));
                    self.convert(id, fresh, turn)?;
                }
                let beat =
                    |group: &mut Group, room| Some(group.consumer()?.heartbeat(beat, room, turn));
                Reply::Reconciled(self.change(id, beat).flatten().ok_or(NO_GROUP)??)
            }
            Action::Commit(commit) => {
                if commit.generation.0 < 0 {
                    self.ensure(id, turn)?;
                }
                offsets::commit(id, self.get(id).ok_or(NO_GROUP)?, commit, turn)?;
                Reply::Done
            }
            Action::CommitInTransaction(commit, producer, enlistment) => {
                self.commit_in_transaction(id, commit, producer, enlistment, turn)?;
                Reply::Done
            }
            Action::Fetch(fetch) => Reply::Offsets(offsets::fetch(id, self.get(id), fetch, turn)?),
            Action::DeleteOffsets(partitions) => {
                Reply::Each(offsets::delete(id, self.get(id).ok_or(NO_GROUP)?, &partitions, turn)?)
            }
            Action::Describe => Reply::Described(
                self.get(id).and_then(Group::classic).ok_or(NO_GROUP)?.description(),
            ),
            Action::DescribeConsumers => {
                let group = self.get(id).and_then(Group::consumer).ok_or(NO_GROUP)?;
                Reply::DescribedConsumers(group.description(turn.world.cluster))
            }
            Action::Delete => {
                if !self.get(id).ok_or(NO_GROUP)?.is_empty() {
                    return Err(ResponseError::NonEmptyGroup);
                }
                self.delete(id, turn)?;
                Reply::Done
            }
        };
        Ok(Some(reply))
    }

    fn get(&mut self, id: &StrBytes) -> Option<&mut Group> {
        self.entries.get_mut(id).map(|entry| &mut entry.group)
    }

    fn ensure(&mut self, id: &StrBytes, turn: &Turn) -> Outcome {
        if !self.entries.contains_key(id) && self.entries.len() >= limits::SHARD_GROUPS {
            return Err(ResponseError::PolicyViolation);
        }
        self.admit(id, turn);
        Ok(())
    }

    fn admit(&mut self, id: &StrBytes, turn: &Turn) {
        if !self.entries.contains_key(id) {
            let id = detached(id);
            self.insert(&id, Group::new(id.clone(), turn.now()));
            self.next_cleanup.get_or_insert_with(|| cleanup::next(turn));
        }
    }

    /// Puts `fresh` in place of a group of the other protocol. Its offsets stay.
    fn convert(&mut self, id: &StrBytes, fresh: Group, turn: &mut Turn) -> Outcome {
        let group = &self.entries[id].group;
        match (group, &fresh) {
            _ if discriminant(group) == discriminant(&fresh) => return Ok(()),
            _ if group.is_empty() => turn.write(&turn.shared.store.disband(id))?,
            (_, Group::Classic(_)) => return Err(ResponseError::InconsistentGroupProtocol),
            (_, Group::Consumer(_)) => return Err(ResponseError::GroupIdNotFound),
        }
        self.change(id, |group, _| *group = fresh);
        Ok(())
    }

    fn insert(&mut self, id: &StrBytes, group: Group) {
        self.entries.insert(id.clone(), Entry { group, timer: None, bytes: 0 });
        self.change(id, |_, _| ());
    }

    fn remove(&mut self, id: &StrBytes) {
        let entry = self.entries.remove(id).expect("the group exists");
        self.member_bytes -= entry.bytes;
        if let Some(due) = entry.timer {
            self.timers.remove(&(due, id.clone()));
        }
    }

    /// Every change of membership goes through here. It is told how many bytes it may add.
    fn change<T>(
        &mut self,
        id: &StrBytes,
        change: impl FnOnce(&mut Group, usize) -> T,
    ) -> Option<T> {
        let id = self.entries.get_key_value(id)?.0.clone();
        let entry = self.entries.get_mut(&id)?;
        let room = (limits::GROUP_BYTES.saturating_sub(entry.bytes))
            .min(limits::SHARD_MEMBER_BYTES.saturating_sub(self.member_bytes));
        let result = change(&mut entry.group, room);

        self.member_bytes -= entry.bytes;
        entry.bytes = entry.group.bytes();
        self.member_bytes += entry.bytes;
        if let Some(due) = entry.timer {
            self.timers.remove(&(due, id.clone()));
        }
        entry.timer = entry.group.deadline();
        self.timers.extend(entry.timer.map(|due| (due, id)));
        Some(result)
    }
}
