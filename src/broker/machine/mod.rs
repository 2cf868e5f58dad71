//! State machines that live in an internal topic, one for each partition that this broker leads.
//!
//! A machine changes only by records. It applies them as it appends them, and its [`Outbox`] holds
//! each reply until they are committed.

mod driver;
mod outbox;
#[cfg(test)]
pub mod rig;
pub mod runner;

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::RwLock;

pub use self::driver::Line;
use self::driver::Term;
#[cfg(test)]
pub use self::outbox::{COMMIT_PATIENCE, MAX_BACKLOG};
pub use self::outbox::{Outbox, Ticket};
use super::ids::Timestamp;
use super::state_log::{StateLog, StateRecord};

pub type Outcome<T = ()> = Result<T, ResponseError>;

/// A machine's surroundings during one input.
pub struct World<'a, C: ?Sized> {
    /// It never goes back within a term.
    pub now: Timestamp,
    pub cluster: &'a C,
    /// Takes one atomic batch, or refuses it at once.
    pub append: &'a mut dyn FnMut(&[StateRecord]) -> Outcome,
}

impl<C: ?Sized> World<'_, C> {
    /// After an error nothing has been written.
    pub fn write<R>(&mut self, records: &[StateRecord], outbox: &mut Outbox<R>) -> Outcome {
        (self.append)(records).map_err(|error| match error {
            ResponseError::NotLeaderOrFollower | ResponseError::KafkaStorageError => {
                ResponseError::NotCoordinator
            }
            _ => ResponseError::CoordinatorNotAvailable,
        })?;
        outbox.note_append();
        Ok(())
    }
}

/// After each `handle_*` call, drain [`Machine::poll_reply`] and read [`Machine::deadline`].
pub trait Machine: Sized + Send + 'static {
    /// What the records add up to.
    type Store: Default + Send;
    type Request: Send;
    type Reply: Send;
    type Cluster: ?Sized + Send + Sync;
    /// For messages.
    const HOLDS: &str;

    fn replay(store: &mut Self::Store, record: &StateRecord) -> anyhow::Result<()>;
    fn new(store: Self::Store, seed: u64, now: Timestamp) -> Self;
    /// The fewest records that add up to every append so far.
    fn snapshot(&self) -> Vec<StateRecord>;
    fn outbox(&mut self) -> &mut Outbox<Self::Reply>;
    fn deadline(&self) -> Option<Timestamp>;

    fn handle_request(
        &mut self,
        ticket: Ticket,
        request: Self::Request,
        world: &mut World<Self::Cluster>,
    );
    fn handle_timeout(&mut self, world: &mut World<Self::Cluster>);
    fn handle_topics_deleted(&mut self, _world: &mut World<Self::Cluster>) {}

    /// The oldest append that was outstanding has committed.
    fn handle_commit(&mut self) {
        self.outbox().note_commit();
    }

    fn poll_reply(&mut self) -> Option<(Ticket, Outcome<Self::Reply>)> {
        self.outbox().poll()
    }
}

/// The machines of one topic that run on this broker.
pub struct Terms<M: Machine>(RwLock<BTreeMap<i32, Term<M>>>);

impl<M: Machine> Default for Terms<M> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<M: Machine> Terms<M> {
    /// Starts a term, in place of any earlier one. It needs a Tokio runtime.
    pub fn lead(&self, partition: i32, log: impl StateLog, cluster: Arc<M::Cluster>) -> Line<M> {
        let term = Term::start(partition, log, cluster);
        let line = term.line.clone();
        self.0.write().insert(partition, term);
        line
    }

    pub fn resign(&self, partition: i32) {
        self.0.write().remove(&partition);
    }

    pub fn topics_deleted(&self) {
        self.0.read().values().for_each(Term::topics_deleted);
    }

    /// To the machine that holds `key`, in a topic of this many partitions.
    pub fn line(&self, key: &str, partitions: Option<i32>) -> Outcome<Line<M>> {
        self.line_at(partition_for(key, partitions.ok_or(ResponseError::NotCoordinator)?))
    }

    pub fn line_at(&self, partition: i32) -> Outcome<Line<M>> {
        let line = self.0.read().get(&partition).map(|term| term.line.clone());
        line.ok_or(ResponseError::NotCoordinator)
    }

    /// Asks every machine. Those whose term ends meanwhile are left out.
    pub async fn call_all(&self, request: impl Fn() -> M::Request) -> Outcome<Vec<M::Reply>> {
        let lines: Vec<_> = self.0.read().values().map(|term| term.line.clone()).collect();
        let calls = lines.iter().map(|line| line.call(request()));
        let replies = futures::future::join_all(calls).await.into_iter();
        replies.filter(|reply| !matches!(reply, Err(ResponseError::NotCoordinator))).collect()
    }
}

/// The partition that holds a group or a transactional ID. As in Kafka, Java's string hash decides.
pub fn partition_for(key: &str, partitions: i32) -> i32 {
    let hash = key
        .encode_utf16()
        .fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions
}

/// Narrows an `Outcome` of a reply to the variant that answers the request.
macro_rules! narrow {
    ($variant:ident, $reply:expr) => {
        $reply.map(|reply| match reply {
            Reply::$variant(content) => content,
            other => unreachable!("the wrong kind of reply: {other:?}"),
        })
    };
}
pub(crate) use narrow;

pub fn code<T>(outcome: &Outcome<T>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}
