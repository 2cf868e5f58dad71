//! What a state machine that lives in an internal topic needs from its partition.

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::ids::Timestamp;

/// The latest value of a key wins; no value removes the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateRecord {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// One partition of an internal topic, for one term of this broker's leadership.
///
/// After the term every call fails with `NotLeaderOrFollower`.
pub trait StateLog: Send + Sync + 'static {
    /// Resolves when every in-sync replica has the records. It has no timeout, and fails only
    /// when the term ends, so an append's fate is never unknown to a running state machine.
    type Commit: Future<Output = Result<(), ResponseError>> + Send + Unpin + 'static;

    /// Waits until everything that earlier leaders wrote is committed, then yields it in order.
    fn replay(
        &self,
        apply: impl FnMut(StateRecord) + Send,
    ) -> impl Future<Output = Result<(), ResponseError>> + Send;

    /// Appends the records atomically. Appends commit in the order of the calls.
    /// An immediate error, such as `NotEnoughReplicas`, means that nothing was written.
    fn append(
        &self,
        records: &[StateRecord],
        now: Timestamp,
    ) -> Result<Self::Commit, ResponseError>;

    /// Whether enough history has piled up to be worth a [`StateLog::rewrite`].
    fn wants_rewrite(&self) -> bool;

    /// Appends the whole state, and drops all earlier records once it is committed.
    /// `state` must reflect every earlier append.
    fn rewrite(&self, state: &[StateRecord], now: Timestamp)
    -> Result<Self::Commit, ResponseError>;
}
