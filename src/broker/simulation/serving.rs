//! What a broker does for clients, and for other brokers' transactions.

use std::future::poll_fn;
use std::rc::Rc;

use bytes::BytesMut;
use kafka_protocol::ResponseError::*;

use super::broker::Broker;
use super::scenario::{OFFSETS, TRANSACTIONS};
use super::scheduler::sleep;
use crate::broker::batch::{Enlistment, Header, Marker};
use crate::broker::group::fixture::{self, READERS, Seat};
use crate::broker::ids::{LeaderEpoch, Offset, PartitionId, Producer};
use crate::broker::machine::{Outcome, narrow};
use crate::broker::refusal::Refusal;
use crate::broker::replica::{Acks, Replica, Ticket};
use crate::broker::transaction::{Action, Decision, Reply, Request};

impl Broker {
    /// `transaction` is the transactional ID.
    pub async fn produce(
        self: Rc<Self>,
        id: PartitionId,
        batch: BytesMut,
        acks: Acks,
        transaction: Option<String>,
    ) -> Outcome<Offset> {
        let partition = self.partition(id).ok_or(NotLeaderOrFollower)?;
        let enlistment = match transaction.zip(Header::of(&batch).producer()) {
            Some((name, producer)) if partition.inspect(|it| it.needs_enlistment(producer)) => {
                Some(self.enlist(name, producer, id).await?)
            }
            _ => None,
        };
        let admitted =
            self.store.view().topic_settings[&id.topic].admission.admit(batch, true, self.wall());
        let batch = admitted.map_err(|refusal| refusal.error())?;
        self.append(id, |replica| replica.append(batch, acks, enlistment, self.wall())).await
    }

    async fn append(
        &self,
        id: PartitionId,
        append: impl FnOnce(&mut Replica) -> Result<Ticket, Refusal>,
    ) -> Outcome<Offset> {
        let partition = self.partition(id).ok_or(NotLeaderOrFollower)?;
        let ticket = partition.update(append).map_err(|refusal| refusal.error())?;
        self.commit_journal();
        poll_fn(|context| partition.poll_ack(context, &ticket, false)).await?;
        Ok(ticket.placed.base)
    }

    pub async fn transact(self: Rc<Self>, name: String, action: Action) -> Outcome<Reply> {
        self.machines.transactions.call(Request::For(name, action)).await
    }

    async fn enlist(
        &self,
        name: String,
        producer: Producer,
        id: PartitionId,
    ) -> Outcome<Enlistment> {
        let leader = self.store.view().image.partition(TRANSACTIONS).and_then(|it| it.leader);
        let reply =
            self.world.call(self.node(), leader.ok_or(CoordinatorNotAvailable)?, move |it| {
                it.transact(name, Action::Enlist { producer, partitions: vec![id], may_add: true })
            });
        narrow!(Enlisted, reply.await.ok_or(CoordinatorNotAvailable)?)
    }

    pub async fn commit_offset(
        self: Rc<Self>,
        index: i32,
        offset: i64,
        transaction: Option<(String, Producer)>,
    ) -> Outcome {
        let enlisted = match transaction {
            Some((name, producer)) => {
                Some((producer.id, self.enlist(name, producer, OFFSETS).await?))
            }
            None => None,
        };
        let request = Seat::outside(READERS).commit(&*self.store, index, offset, enlisted)?;
        self.machines.groups.call(request).await.map(drop)
    }

    pub async fn fetch_offset(self: Rc<Self>, index: i32) -> Outcome<Option<i64>> {
        fixture::fetched(self.machines.groups.call(Seat::outside(READERS).fetch(index)).await?)
    }

    pub async fn write_markers(self: Rc<Self>, term: LeaderEpoch) {
        let (office, mut after) = (&self.machines.transactions, 0);
        while office.term() == Some(term) {
            match narrow!(Decisions, office.call(Request::Decisions(after)).await) {
                Err(_) => sleep(50).await,
                Ok(decisions) => decisions.into_iter().for_each(|decision| {
                    after = after.max(decision.number);
                    self.process.spawn(self.clone().deliver(decision, term));
                }),
            }
        }
    }

    async fn deliver(self: Rc<Self>, decision: Decision, coordinator: LeaderEpoch) {
        let Decision { id: name, producer, verdict, decided, mut partitions, .. } = decision;
        let marker = Marker { producer, verdict, decided, coordinator };
        while self.machines.transactions.term() == Some(coordinator) {
            for id in partitions.clone() {
                let leader = self.store.view().image.partition(id).and_then(|it| it.leader);
                if let Some(leader) = leader
                    && self.world.call(self.node(), leader, move |it| it.mark(id, marker)).await
                        == Some(Ok(()))
                {
                    partitions.remove(&id);
                }
            }
            let is_current = self.machines.transactions.term() == Some(coordinator);
            if partitions.is_empty()
                && is_current
                && self.clone().transact(name.clone(), Action::Marked(decided)).await.is_ok()
            {
                return;
            }
            sleep(50).await;
        }
    }

    async fn mark(self: Rc<Self>, id: PartitionId, marker: Marker) -> Outcome {
        match id {
            OFFSETS => {
                self.machines.groups.call(fixture::Request::EndTransaction(marker)).await.map(drop)
            }
            _ => self
                .append(id, |replica| replica.append_marker(marker, self.wall()))
                .await
                .map(drop),
        }
    }
}
