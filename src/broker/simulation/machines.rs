//! The group and transaction coordinators on a broker.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError::NotCoordinator;
use tokio::sync::{mpsc, oneshot};

use super::broker::Broker;
use super::scenario::{OFFSETS, TRANSACTIONS};
use super::scheduler::{millis, pick, sleep};
use crate::broker::ids::{LeaderEpoch, PartitionId, Timestamp};
use crate::broker::machine::runner::{Runner, load};
use crate::broker::machine::{Machine, Outcome, Ticket};
use crate::broker::replica::InternalLog;
use crate::broker::{group, transaction};

type Call<M> = (<M as Machine>::Request, oneshot::Sender<Outcome<<M as Machine>::Reply>>);

/// Reaches the machine of the current term, if this broker leads.
pub struct Office<M: Machine>(RefCell<Option<(LeaderEpoch, mpsc::UnboundedSender<Call<M>>)>>);

#[derive(Default)]
pub struct Machines {
    pub groups: Office<group::fixture::Shard>,
    pub transactions: Office<transaction::Shard>,
}

impl<M: Machine> Default for Office<M> {
    fn default() -> Self {
        Self(None.into())
    }
}

impl<M: Machine> Office<M> {
    pub fn term(&self) -> Option<LeaderEpoch> {
        self.0.borrow().as_ref().map(|(term, _)| *term)
    }

    pub async fn call(&self, request: M::Request) -> Outcome<M::Reply> {
        let (caller, reply) = oneshot::channel();
        let sent = self.0.borrow().as_ref().map(|(_, line)| line.send((request, caller)).is_ok());
        sent.ok_or(NotCoordinator)?;
        reply.await.unwrap_or(Err(NotCoordinator))
    }
}

impl Broker {
    pub fn lead_machines(self: &Rc<Self>) {
        self.lead(&self.machines.groups, OFFSETS, self.store.clone());
        if let Some(term) = self.lead(&self.machines.transactions, TRANSACTIONS, self.store.clone())
        {
            self.process.spawn(self.clone().write_markers(term));
        }
    }

    /// Returns the term if one begins.
    fn lead<M: Machine>(
        self: &Rc<Self>,
        office: &Office<M>,
        id: PartitionId,
        cluster: Arc<M::Cluster>,
    ) -> Option<LeaderEpoch> {
        let view = self.store.view();
        let led = view.image.partition(id).filter(|state| state.leader == Some(self.me.id));
        let term = led.map(|state| state.leader_epoch);
        if term == office.term() {
            return None;
        }
        let (line, calls) = mpsc::unbounded_channel();
        office.0.replace(term.map(|term| (term, line)));
        let mut log =
            InternalLog::new(view.partitions.get(&id)?.clone(), self.store.journal.clone(), term?);
        log.min_rewrite_bytes = pick(&[1000, 100_000]);
        // With the same seed, two terms would give out the same member IDs.
        self.process.spawn(self.clone().drive::<M>(log, cluster, term?.0 as u64, calls));
        term
    }

    async fn drive<M: Machine>(
        self: Rc<Self>,
        log: InternalLog,
        cluster: Arc<M::Cluster>,
        seed: u64,
        mut calls: mpsc::UnboundedReceiver<Call<M>>,
    ) {
        let Ok(store) = load::<M>(&log).await else { return };
        let origin = self.wall().0 - millis() as i64;
        let now = || Timestamp(origin + millis() as i64);
        let mut runner = Runner::new(M::new(store, seed, now()), log, cluster);
        let (mut callers, mut ticket) = (BTreeMap::new(), Ticket(0));
        loop {
            let wait = runner.machine.deadline().map(|due| (due - now()).max(0) as u64);
            tokio::select! {
                biased;
                committed = poll_fn(|context| runner.poll_commit(context, now())) => {
                    if committed.is_err() {
                        return;
                    }
                }
                () = sleep(wait.unwrap_or(0)), if wait.is_some() => runner.step(now(), M::handle_timeout),
                call = calls.recv() => {
                    let Some((request, caller)) = call else { return };
                    ticket.0 += 1;
                    callers.insert(ticket, caller);
                    runner.step(now(), |machine, world| machine.handle_request(ticket, request, world));
                }
            }
            self.commit_journal();
            while let Some((ticket, reply)) = runner.machine.poll_reply() {
                drop(callers.remove(&ticket).expect("a ticket gets one reply").send(reply));
            }
        }
    }
}
