//! The group APIs as the broker's server calls them.

mod admin;
mod commit;
mod membership;
mod offsets;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::StrBytes;

use super::reply::Reply;
use super::shard::{Action, Request, Shard};
use super::{Caller, Cluster, limits};
use crate::broker::batch::Marker;
use crate::broker::machine::{Line, Outcome, Terms, code, narrow};
use crate::broker::state_log::StateLog;
use crate::wire::kafka::acl::{Kind, Operation};

/// How many of one request's groups are worked on at a time.
const GROUPS_AT_ONCE: usize = 64;

/// Coordinates the groups in the partitions of the offsets topic that this broker leads.
pub struct Groups {
    cluster: Arc<dyn Cluster>,
    terms: Terms<Shard>,
}

impl Groups {
    pub fn new(cluster: Arc<dyn Cluster>) -> Self {
        Self { cluster, terms: Terms::default() }
    }

    /// Starts a term, in place of any earlier one. It needs a Tokio runtime.
    pub fn lead(&self, partition: i32, log: impl StateLog) {
        self.terms.lead(partition, log, self.cluster.clone());
    }

    pub fn resign(&self, partition: i32) {
        self.terms.resign(partition);
    }

    /// Call it once the [`Cluster`] no longer shows them.
    pub fn topics_deleted(&self) {
        self.terms.topics_deleted();
    }

    /// Returns once the outcome is committed.
    pub async fn end_transaction(&self, partition: i32, marker: Marker) -> Outcome {
        self.terms.line_at(partition)?.call(Request::EndTransaction(marker)).await.map(drop)
    }

    fn line(&self, group: &StrBytes) -> Outcome<Line<Shard>> {
        if group.len() > limits::NAME_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        self.terms.line(group, self.cluster.offsets_partitions())
    }

    async fn ask(&self, caller: &Caller, group: &StrBytes, action: Action) -> Outcome<Reply> {
        let operation = match action {
            Action::Fetch(_) | Action::Describe | Action::DescribeConsumers => Operation::Describe,
            Action::DeleteOffsets(_) | Action::Delete => Operation::Delete,
            _ => Operation::Read,
        };
        caller.rights.check(operation, Kind::Group, group)?;
        // As in Kafka, the nameless group can store offsets but cannot have members.
        let needs_name = !matches!(
            action,
            Action::Commit(_) | Action::Fetch(_) | Action::Describe | Action::Delete
        );
        if needs_name && group.is_empty() {
            return Err(ResponseError::InvalidGroupId);
        }
        self.line(group)?.call(Request::Group(group.clone(), action.into())).await
    }
}

/// A group that is named twice is worked on once, so that repeating it cannot multiply the reply.
async fn for_each_group<T, F: Future>(
    mut groups: Vec<T>,
    id: fn(&T) -> GroupId,
    work: impl FnMut(T) -> F,
) -> Vec<F::Output> {
    let mut seen = BTreeSet::new();
    groups.retain(|group| seen.insert(id(group)));
    futures::stream::iter(groups).map(work).buffered(GROUPS_AT_ONCE).collect().await
}
