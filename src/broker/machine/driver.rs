//! Runs one machine against its log, the clock and its callers.

use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::runner::{Runner, load};
use super::{Machine, Outcome, Ticket};
use crate::broker::clock;
use crate::broker::ids::Timestamp;
use crate::broker::state_log::StateLog;

/// Further callers wait their turn.
const QUEUED_CALLS: usize = 256;

type Answer<M> = oneshot::Sender<Outcome<<M as Machine>::Reply>>;
type Calls<M> = mpsc::Receiver<(<M as Machine>::Request, Answer<M>)>;

/// One term of leading one partition. Dropping it sends every waiting caller elsewhere.
pub struct Term<M: Machine> {
    pub line: Line<M>,
    topics_deleted: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

/// It reaches the machine of one term, and no later one.
pub struct Line<M: Machine>(mpsc::Sender<(M::Request, Answer<M>)>);

impl<M: Machine> Clone for Line<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Machine> Line<M> {
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    pub async fn call(&self, request: M::Request) -> Outcome<M::Reply> {
        let (answer, reply) = oneshot::channel();
        self.0.send((request, answer)).await.map_err(|_| ResponseError::NotCoordinator)?;
        reply.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }
}

impl<M: Machine> Term<M> {
    pub fn start(partition: i32, log: impl StateLog, cluster: Arc<M::Cluster>) -> Self {
        let (line, mut calls) = mpsc::channel(QUEUED_CALLS);
        let topics_deleted = Arc::new(Notify::new());
        let notice = topics_deleted.clone();
        let task = tokio::spawn(async move {
            let loaded = tokio::select! {
                biased;
                loaded = load::<M>(&log) => loaded,
                () = refuse::<M>(&mut calls, ResponseError::CoordinatorLoadInProgress) => return,
            };
            match loaded {
                Ok(store) => drive::<M>(store, log, cluster, calls, &notice).await,
                Err(error) if error.downcast_ref() == Some(&ResponseError::NotLeaderOrFollower) => {
                }
                // Serving without a record would give wrong answers, and a rewrite would lose it.
                Err(error) => {
                    tracing::error!(partition, "cannot load {}: {error:#}", M::HOLDS);
                    refuse::<M>(&mut calls, ResponseError::CoordinatorNotAvailable).await;
                }
            }
        });
        Self { line: Line(line), topics_deleted, _task: AbortOnDropHandle::new(task) }
    }

    pub fn topics_deleted(&self) {
        self.topics_deleted.notify_one();
    }
}

async fn refuse<M: Machine>(calls: &mut Calls<M>, error: ResponseError) {
    while let Some((_, answer)) = calls.recv().await {
        let _ = answer.send(Err(error));
    }
}

/// The time of day at the start plus the time since, so that setting the clock ends no session.
struct Clock {
    started: Instant,
    origin: Timestamp,
}

impl Clock {
    fn now(&self) -> Timestamp {
        self.origin + self.started.elapsed()
    }

    async fn reach(&self, deadline: Option<Timestamp>) {
        let Some(deadline) = deadline else { return pending().await };
        let millis = (deadline.0 - self.origin.0).try_into().unwrap_or(0);
        tokio::time::sleep_until(self.started + Duration::from_millis(millis)).await;
    }
}

async fn drive<M: Machine>(
    store: M::Store,
    log: impl StateLog,
    cluster: Arc<M::Cluster>,
    mut calls: Calls<M>,
    topics_deleted: &Notify,
) {
    let clock = Clock { started: Instant::now(), origin: clock::wall() };
    let mut runner = Runner::new(M::new(store, rand::random(), clock.origin), log, cluster);
    let (mut callers, mut ticket) = (BTreeMap::<_, Answer<M>>::new(), Ticket(0));
    loop {
        let deadline = runner.machine.deadline();
        tokio::select! {
            biased;
            committed = poll_fn(|context| runner.poll_commit(context, clock.now())) => {
                if committed.is_err() {
                    return;
                }
            }
            () = clock.reach(deadline) => runner.step(clock.now(), M::handle_timeout),
            () = topics_deleted.notified() => runner.step(clock.now(), M::handle_topics_deleted),
            call = calls.recv() => {
                let Some((request, answer)) = call else { return };
                ticket.0 += 1;
                callers.insert(ticket, answer);
                runner.step(clock.now(), |machine, world| machine.handle_request(ticket, request, world));
            }
        }
        while let Some((ticket, reply)) = runner.machine.poll_reply() {
            let _ = callers.remove(&ticket).expect("a ticket gets one reply").send(reply);
        }
    }
}
