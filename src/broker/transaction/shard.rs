//! The transactional IDs of one partition, for one term of leadership.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError::*;

use super::Cluster;
use super::state::{End, Phase, Transaction};
use crate::broker::batch::{Enlistment, Verdict};
use crate::broker::ids::{PartitionId, Producer, ProducerId, Timestamp};
use crate::broker::machine::{self, Machine, Outbox, Outcome, Ticket};
use crate::broker::state_log::StateRecord;
use crate::stored::Format;

const RECORD: Format = Format { magic: *b"KLTX", version: 1 };
const MAX_IDS: usize = 100_000;
/// In all the open transactions together.
const MAX_PARTITIONS: usize = 500_000;
/// The reply to an ending waits this long for the markers, so that the client finds its records
/// readable, and its next transaction need not be told to wait.
const MARKER_PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);
const CLEANUP_INTERVAL: Duration = Duration::from_mins(10);

type World<'a> = machine::World<'a, dyn Cluster>;

#[derive(Debug)]
pub enum Request {
    For(String, Action),
    List,
    /// Waits for stored verdicts that lack their markers, and are numbered above this.
    Decisions(u64),
}

#[derive(Debug)]
pub enum Action {
    Init {
        current: Option<Producer>,
        timeout: Duration,
        spare: ProducerId,
    },
    Enlist {
        producer: Producer,
        partitions: Vec<PartitionId>,
        may_add: bool,
    },
    End(End),
    /// Every partition has the marker that was decided at this time.
    Marked(Timestamp),
    Describe,
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Done,
    Producer(Producer),
    Enlisted(Enlistment),
    Described(Transaction),
    /// With the producer's ID and the start.
    Listed(Vec<(String, Phase, ProducerId, Timestamp)>),
    Decisions(Vec<Decision>),
}

#[derive(Debug, PartialEq)]
pub struct Decision {
    pub number: u64,
    pub id: String,
    pub producer: Producer,
    pub verdict: Verdict,
    pub decided: Timestamp,
    pub partitions: BTreeSet<PartitionId>,
}

#[derive(Default)]
pub struct Shard {
    stored: BTreeMap<String, Transaction>,
    partitions: usize,
    outbox: Outbox<Reply>,
    /// One for each open transaction, and for each client that waits for markers.
    timers: BTreeSet<(Timestamp, String)>,
    /// Timeouts wait for this after the log has refused one.
    retry_at: Timestamp,
    waiting: BTreeMap<String, (Timestamp, Ticket)>,
    /// The number of each verdict that lacks markers.
    ending: BTreeMap<String, u64>,
    verdicts: u64,
    marker_writer: Option<(Ticket, u64)>,
    next_cleanup: Option<Timestamp>,
}

fn record(id: &str, transaction: Option<&Transaction>) -> StateRecord {
    StateRecord { key: id.to_owned().into(), value: transaction.map(|it| RECORD.encode(it).into()) }
}

impl Machine for Shard {
    type Store = BTreeMap<String, Transaction>;
    type Request = Request;
    type Reply = Reply;
    type Cluster = dyn Cluster;
    const HOLDS: &str = "transactions";

    fn replay(
        store: &mut Self::Store,
        StateRecord { key, value }: &StateRecord,
    ) -> anyhow::Result<()> {
        let id = str::from_utf8(key)?;
        match value {
            Some(value) => store.insert(id.to_owned(), RECORD.decode(value)?),
            None => store.remove(id),
        };
        Ok(())
    }

    fn new(store: Self::Store, _seed: u64, now: Timestamp) -> Self {
        let mut shard = Self::default();
        store.into_iter().for_each(|(id, transaction)| shard.put(id, transaction, now));
        shard
    }

    fn snapshot(&self) -> Vec<StateRecord> {
        self.stored.iter().map(|(id, transaction)| record(id, Some(transaction))).collect()
    }

    fn outbox(&mut self) -> &mut Outbox<Reply> {
        &mut self.outbox
    }

    fn deadline(&self) -> Option<Timestamp> {
        let timer = self.timers.first().map(|&(due, _)| due.max(self.retry_at));
        [timer, self.next_cleanup, self.outbox.deadline()].into_iter().flatten().min()
    }

    fn handle_request(&mut self, ticket: Ticket, request: Request, world: &mut World) {
        let reply = match request {
            _ if self.outbox.is_backlogged() => {
                return self.outbox.send_now(ticket, Err(CoordinatorNotAvailable));
            }
            Request::For(id, action) => self.act(ticket, id, action, world).transpose(),
            Request::List => {
                let listed = self.stored.iter();
                let listed =
                    listed.map(|(id, it)| (id.clone(), it.phase, it.producer.id, it.started));
                Some(Ok(Reply::Listed(listed.collect())))
            }
            Request::Decisions(after) => {
                self.marker_writer = Some((ticket, after));
                None
            }
        };
        if let Some(reply) = reply {
            self.outbox.send(ticket, reply, world.now);
        }
        self.hand_out_decisions(world.now);
    }

    fn handle_timeout(&mut self, world: &mut World) {
        let now = world.now;
        self.outbox.give_up_overdue(now);
        while let Some((_, id)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            if let Some((ticket, reply)) = self.stop_waiting(&id) {
                self.outbox.send(ticket, Ok(reply), now);
                continue;
            }
            let mut transaction = self.stored[&id].clone();
            transaction.time_out(now);
            if self.write(id, transaction, world).is_err() {
                self.retry_at = now + RETRY;
                break;
            }
        }
        if self.next_cleanup.is_some_and(|due| due <= now) {
            self.forget_idle(world);
        }
        self.hand_out_decisions(now);
    }
}

impl Shard {
    /// Returns no reply if it has taken charge of the ticket.
    fn act(
        &mut self,
        ticket: Ticket,
        id: String,
        action: Action,
        world: &mut World,
    ) -> Outcome<Option<Reply>> {
        let now = world.now;
        let Some(mut transaction) = self.stored.get(&id).cloned() else {
            return self.create(id, action, world).map(Some);
        };
        let is_end = matches!(action, Action::End(_));
        let reply = match action {
            Action::Init { current, timeout, spare } => {
                transaction.init(current, timeout, spare, now).map(Reply::Producer)
            }
            Action::Enlist { producer, partitions, may_add } => {
                let enlisted = transaction.enlist(producer, &partitions, may_add, now)?;
                let added = transaction.partitions.len() - self.stored[&id].partitions.len();
                if added > 0 && self.partitions + added > MAX_PARTITIONS {
                    return Err(PolicyViolation);
                }
                Ok(Reply::Enlisted(enlisted))
            }
            Action::End(end) => transaction.end(end, now).map(Reply::Producer),
            Action::Marked(decided) if decided == transaction.decided => {
                // The verdict is committed, so the client need not wait for this record too.
                if let Some((ticket, reply)) = self.stop_waiting(&id) {
                    self.outbox.send_now(ticket, Ok(reply));
                }
                transaction.finish();
                Ok(Reply::Done)
            }
            Action::Marked(_) => Ok(Reply::Done),
            Action::Describe => return Ok(Some(Reply::Described(transaction))),
        };
        if transaction != self.stored[&id] {
            self.write(id.clone(), transaction, world)?;
            if is_end && self.ending.contains_key(&id) {
                self.timers.insert((now + MARKER_PATIENCE, id.clone()));
                self.waiting.insert(id, (now + MARKER_PATIENCE, ticket));
                return Ok(None);
            }
        }
        reply.map(Some)
    }

    fn create(&mut self, id: String, action: Action, world: &mut World) -> Outcome<Reply> {
        match action {
            Action::Init { .. } if self.stored.len() >= MAX_IDS => Err(PolicyViolation),
            Action::Init { timeout, spare, .. } => {
                let transaction = Transaction::new(spare, timeout, world.now);
                let producer = transaction.producer;
                self.write(id, transaction, world).map(|()| Reply::Producer(producer))
            }
            Action::Enlist { .. } | Action::End(_) => Err(InvalidProducerIdMapping),
            Action::Marked(_) => Ok(Reply::Done),
            Action::Describe => Err(TransactionalIdNotFound),
        }
    }

    fn stop_waiting(&mut self, id: &str) -> Option<(Ticket, Reply)> {
        let (due, ticket) = self.waiting.remove(id)?;
        self.timers.remove(&(due, id.to_owned()));
        Some((ticket, Reply::Producer(self.stored[id].producer)))
    }

    fn write(&mut self, id: String, mut transaction: Transaction, world: &mut World) -> Outcome {
        transaction.updated = world.now;
        world.write(&[record(&id, Some(&transaction))], &mut self.outbox)?;
        self.put(id, transaction, world.now);
        Ok(())
    }

    fn put(&mut self, id: String, transaction: Transaction, now: Timestamp) {
        if let Some(old) = self.stored.get(&id) {
            self.partitions -= old.partitions.len();
            old.deadline().map(|due| self.timers.remove(&(due, id.clone())));
        }
        self.partitions += transaction.partitions.len();
        self.timers.extend(transaction.deadline().map(|due| (due, id.clone())));
        if let Phase::Ending(..) = transaction.phase {
            self.verdicts += 1;
            self.ending.insert(id.clone(), self.verdicts);
        } else {
            self.ending.remove(&id);
        }
        self.next_cleanup.get_or_insert(now);
        self.stored.insert(id, transaction);
    }

    fn hand_out_decisions(&mut self, now: Timestamp) {
        let Some((ticket, after)) = self.marker_writer.filter(|&(_, after)| after < self.verdicts)
        else {
            return;
        };
        let fresh = self.ending.iter().filter(|&(_, &number)| number > after);
        let decisions = fresh.filter_map(|(id, &number)| {
            let Transaction { phase, decided, ref partitions, .. } = self.stored[id];
            let Phase::Ending(verdict, producer) = phase else { return None };
            let (id, partitions) = (id.clone(), partitions.clone());
            Some(Decision { number, id, producer, verdict, decided, partitions })
        });
        let decisions: Vec<_> = decisions.collect();
        if !decisions.is_empty() {
            self.marker_writer = None;
            self.outbox.send(ticket, Ok(Reply::Decisions(decisions)), now);
        }
    }

    /// What the log refuses waits for the next round.
    fn forget_idle(&mut self, world: &mut World) {
        let (now, retention) = (world.now, world.cluster.id_retention());
        let idle =
            self.stored.iter().filter(|(_, it)| it.is_idle() && it.updated + retention <= now);
        let idle: Vec<_> = idle.map(|(id, _)| id.clone()).collect();
        for ids in idle.chunks(1000) {
            let records: Vec<_> = ids.iter().map(|id| record(id, None)).collect();
            if world.write(&records, &mut self.outbox).is_ok() {
                ids.iter().for_each(|id| drop(self.stored.remove(id)));
            }
        }
        self.next_cleanup =
            (!self.stored.is_empty()).then(|| now + retention.min(CLEANUP_INTERVAL));
    }
}
