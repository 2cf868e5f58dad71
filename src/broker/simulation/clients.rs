//! Producers and committers of offsets, which tell the ledger all that they are told.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError::{self, *};

use super::broker::Broker;
use super::ledger::Tag;
use super::network::Node;
use super::scenario::*;
use super::scheduler::{between, percent, pick, sleep, trace};
use super::world::World;
use crate::broker::batch::{BatchBuilder, Verdict};
use crate::broker::ids::{BrokerId, LeaderEpoch, PartitionId, Producer, ProducerId};
use crate::broker::machine::{Outcome, narrow};
use crate::broker::replica::Acks;
use crate::broker::transaction::{Action, End, Reply};

const OFFSET_COMMITTER: u8 = 10;
const TRANSACTORS: [u8; 2] = [20, 21];

pub struct Client {
    pub world: Rc<World>,
    id: u8,
    pace_ms: u64,
    /// As stock clients do, it asks again only after an error, and never goes back an epoch.
    leaders: RefCell<BTreeMap<PartitionId, Option<(LeaderEpoch, BrokerId)>>>,
}

pub fn start(world: &Rc<World>) {
    for (id, partition) in (0..).zip(USER_PARTITIONS) {
        Client::spawn(world, id, async move |client| client.produce(partition).await);
    }
    Client::spawn(world, u8::MAX, Client::produce_carelessly);
    Client::spawn(world, OFFSET_COMMITTER, Client::commit_offsets);
    TRANSACTORS.into_iter().for_each(|id| Client::spawn(world, id, Client::transact));
}

fn is_passing(error: ResponseError) -> bool {
    error.is_retriable() || error == ConcurrentTransactions
}

impl Client {
    pub fn spawn(world: &Rc<World>, id: u8, work: impl AsyncFnOnce(&Self) + 'static) {
        let client = Self {
            world: world.clone(),
            id,
            pace_ms: pick(&[100, 500, 1500]),
            leaders: RefCell::default(),
        };
        world.busy_clients.update(|busy| busy + 1);
        world.spawn(async move {
            work(&client).await;
            client.world.busy_clients.update(|busy| busy - 1);
        });
    }

    /// Tells whether the next turn is the last, which begins after the faults have ended.
    async fn rest(&self) -> bool {
        sleep(between(1..self.pace_ms)).await;
        self.world.is_winding_down.get()
    }

    /// Asks the partition's leader until there is an answer that will last.
    pub async fn insist<T: 'static, F: Future<Output = Outcome<T>> + 'static>(
        &self,
        partition: PartitionId,
        request: impl FnOnce(Rc<Broker>) -> F + Clone + 'static,
    ) -> Outcome<T> {
        loop {
            let known = self.leaders.borrow().get(&partition).copied().flatten();
            if let Some((_, leader)) = known {
                match self.world.call(Node::Clients, leader, request.clone()).await {
                    Some(Err(error)) if is_passing(error) => {}
                    Some(outcome) => return outcome,
                    None => {}
                }
            }
            sleep(between(20..300)).await;
            self.leaders.borrow_mut().insert(partition, known.max(self.world.leader_of(partition)));
        }
    }

    fn batch(&self, tag: Tag, shape: impl FnOnce(BatchBuilder) -> BatchBuilder) -> BytesMut {
        let mut batch = shape(BatchBuilder::new(self.world.wall(BrokerId(0))));
        let padding = between(0..if percent(2) { 12_000 } else { 300 });
        batch.push(Some(&[tag.key()]), Some(&tag.encode(padding as usize)));
        batch.finish()
    }

    async fn write(
        &self,
        to: PartitionId,
        tag: Tag,
        batch: BytesMut,
        name: Option<String>,
    ) -> Outcome {
        let offset = self.insist(to, move |it| it.produce(to, batch, Acks::All, name)).await?;
        trace!("{tag:?} is acknowledged at {to} {offset}");
        self.world.ledger.borrow_mut().note_record(to, offset, tag);
        Ok(())
    }

    async fn produce(&self, to: PartitionId) {
        for number in 0.. {
            let is_last = self.rest().await;
            let tag = Tag { writer: self.id, number, is_idempotent: true, is_transactional: false };
            let batch =
                self.batch(tag, |it| it.idempotent(ProducerId(self.id.into()), 0, number as i32));
            match self.write(to, tag, batch, None).await {
                // A replica that starts past its records cannot know the producer.
                Err(_) if to == FLEETING => return,
                outcome => outcome.expect("an idempotent producer is refused"),
            }
            if is_last {
                return;
            }
        }
    }

    /// With `acks=1`, which leaves logs with ends that never commit.
    async fn produce_carelessly(&self) {
        let mut number = 0;
        while !self.rest().await {
            number += 1;
            let tag =
                Tag { writer: self.id, number, is_idempotent: false, is_transactional: false };
            let (to, batch) = (pick(&USER_PARTITIONS), self.batch(tag, |it| it));
            if let Some((_, leader)) = self.world.leader_of(to) {
                self.world
                    .call(Node::Clients, leader, move |it| {
                        it.produce(to, batch, Acks::Leader, None)
                    })
                    .await;
            }
        }
    }

    async fn committed(&self, index: i32) -> Option<i64> {
        self.insist(OFFSETS, move |it| it.fetch_offset(index)).await.expect("offsets can be read")
    }

    /// Each for a partition of its own, since a repeated commit may overtake a later one.
    async fn commit_offsets(&self) {
        let mut indexes = 100..100;
        while !self.rest().await {
            let index = indexes.end;
            let outcome =
                self.insist(OFFSETS, move |it| it.commit_offset(index, index.into(), None));
            outcome.await.expect("an offset commit is refused");
            indexes.end += 1;
        }
        for index in indexes {
            assert_eq!(
                self.committed(index).await,
                Some(index.into()),
                "a committed offset is lost"
            );
        }
    }

    async fn transact(&self) {
        let (mut producer, mut last_committed) = (self.init().await, None);
        for number in 0.. {
            let is_last = self.rest().await;
            let tag = Tag { writer: self.id, number, is_idempotent: true, is_transactional: true };
            producer = match self.run_transaction(producer, tag, is_last).await {
                Ok(next) => next,
                Err(_) => self.init().await,
            };
            // Its offset tells how it ended, even if its coordinator did not.
            let offset = self.committed(self.id.into()).await;
            let is_committed = offset == Some(number.into());
            assert!(
                is_committed || offset == last_committed,
                "{tag:?} finds the offset {offset:?}"
            );
            self.world.ledger.borrow_mut().note_fate(tag, is_committed);
            last_committed = offset;
            if is_last && is_committed {
                return;
            }
        }
    }

    async fn init(&self) -> Producer {
        let (name, spare) = (self.id.to_string(), ProducerId(self.id.into()));
        let timeout = Duration::from_millis(pick(&[2000, 60_000]));
        let init =
            move |it: Rc<Broker>| it.transact(name, Action::Init { current: None, timeout, spare });
        narrow!(Producer, self.insist(TRANSACTIONS, init).await).expect("a new producer is refused")
    }

    /// Returns the identity to go on with.
    async fn run_transaction(
        &self,
        producer: Producer,
        tag: Tag,
        is_last: bool,
    ) -> Outcome<Producer> {
        let (name, index) = (self.id.to_string(), self.id.into());
        let end = async {
            for to in USER_PARTITIONS.into_iter().filter(|_| percent(50)).collect::<Vec<_>>() {
                let batch = self.batch(tag, |it| {
                    it.idempotent(producer.id, producer.epoch.0, 0).transactional()
                });
                self.write(to, tag, batch, Some(name.clone())).await?;
            }
            let own = Some((name.clone(), producer));
            self.insist(OFFSETS, move |it| it.commit_offset(index, tag.number.into(), own)).await?;
            match between(if is_last { 3 } else { 0 }..10) {
                0 => Err(ProducerFenced),
                1..3 => Ok(Verdict::Abort),
                _ => Ok(Verdict::Commit),
            }
        };
        let verdict = end.await;
        trace!("{tag:?} of {producer:?} is to end: {verdict:?}");
        if verdict != Ok(Verdict::Commit) {
            self.world.ledger.borrow_mut().note_fate(tag, false);
        }
        let end = End { producer, verdict: verdict?, bumps: true, spare: None };
        let ended = self.insist(TRANSACTIONS, move |it| it.transact(name, Action::End(end))).await;
        let next = narrow!(Producer, ended)?;
        self.world.ledger.borrow_mut().note_fate(tag, end.verdict == Verdict::Commit);
        Ok(next)
    }
}
