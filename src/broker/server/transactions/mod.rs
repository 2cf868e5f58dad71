//! What transactional producers ask of their coordinator.

mod admin;
mod errands;
mod markers;

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::*;
use tokio::time::Instant;

use super::{Server, TopicKey};
use crate::broker::auth::Rights;
use crate::broker::batch::Verdict;
use crate::broker::group::Caller;
use crate::broker::ids::{PartitionId, Producer};
use crate::broker::machine::{Outcome, code, narrow};
use crate::broker::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::broker::transaction::{Action, End, MAX_ID_BYTES, Reply, Request};
use crate::wire::kafka::acl::{Kind, Operation};
use crate::wire::kafka::settings;

/// Older versions of each API have no code of their own for a fenced producer.
fn code_since<T>(outcome: &Outcome<T>, knows_fenced: bool) -> i16 {
    match outcome {
        Err(ProducerFenced) if !knows_fenced => InvalidProducerEpoch.code(),
        _ => code(outcome),
    }
}

fn may_transact(rights: &Rights, id: &str) -> Outcome {
    rights.check(Operation::Write, Kind::TransactionalId, id)
}

impl Server {
    async fn ask_coordinator(&self, id: &str, action: Action) -> Outcome<Reply> {
        if id.is_empty() || id.len() > MAX_ID_BYTES {
            return Err(InvalidRequest);
        }
        let view = self.lasting_view();
        let home = view.home_of(TRANSACTIONS_TOPIC, id).ok_or(NotCoordinator)?;
        let line = self.transactions.line_at(home.index)?;
        let outcome = line.call(Request::For(id.to_owned(), action)).await;
        // A coordinator that was replaced unawares would say so to a producer in good standing.
        let rejects = matches!(
            outcome,
            Err(InvalidProducerIdMapping | ProducerFenced | InvalidTxnState | TransactionAbortable)
        );
        if rejects && !self.store.confirm_terms(view, Instant::now()).await(home) {
            return Err(NotCoordinator);
        }
        outcome
    }

    pub(super) async fn init_producer_id(
        &self,
        rights: &Rights,
        version: i16,
        request: InitProducerIdRequest,
    ) -> InitProducerIdResponse {
        let outcome = self.init_producer(rights, request).await;
        let Producer { id, epoch } = outcome.unwrap_or(Producer::new(-1, -1));
        InitProducerIdResponse::default()
            .with_error_code(code_since(&outcome, version >= 4))
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch.0)
    }

    async fn init_producer(
        &self,
        rights: &Rights,
        request: InitProducerIdRequest,
    ) -> Outcome<Producer> {
        match &request.transactional_id {
            Some(id) => may_transact(rights, id)?,
            None => rights.check_idempotence()?,
        }
        let current = match (request.producer_id.0, request.producer_epoch) {
            (-1, -1) => None,
            (-1, _) | (_, -1) => return Err(InvalidRequest),
            (id, epoch) => Some(Producer::new(id, epoch)),
        };
        let spare = self.new_producer_id().await?;
        // As in Kafka, a producer without transactions that asks again gets a new ID.
        let Some(id) = request.transactional_id else { return Ok(Producer::new(spare.0, 0)) };
        let longest = self.store.view().image.number(&settings::TRANSACTION_MAX_TIMEOUT_MS, None);
        if !id.is_empty() && !(1..=longest).contains(&request.transaction_timeout_ms.into()) {
            return Err(InvalidTransactionTimeout);
        }
        let timeout = Duration::from_millis(request.transaction_timeout_ms as u64);
        narrow!(Producer, self.ask_coordinator(&id, Action::Init { current, timeout, spare }).await)
    }

    pub(super) async fn add_partitions_to_txn(
        &self,
        rights: &Rights,
        version: i16,
        request: AddPartitionsToTxnRequest,
    ) -> AddPartitionsToTxnResponse {
        let (id, topics) = (request.v3_and_below_transactional_id, request.v3_and_below_topics);
        let view = self.lasting_view();
        let locate = |name: &str, index| {
            may_transact(rights, &id)?;
            let topic = view.find_topic(rights, Operation::Write, TopicKey::Name(name))?;
            if topic.is_internal() {
                return Err(TopicAuthorizationFailed);
            }
            topic.partition(index).ok_or(UnknownTopicOrPartition)?;
            Ok(PartitionId { topic: topic.id, index })
        };
        let named = topics.iter().flat_map(|it| it.partitions.iter().map(|&at| (&it.name, at)));
        let located: Outcome<Vec<_>> = named.map(|(name, index)| locate(name, index)).collect();
        let producer =
            Producer::new(request.v3_and_below_producer_id.0, request.v3_and_below_producer_epoch);
        let outcome = match located {
            Ok(partitions) if partitions.is_empty() => Ok(Reply::Done),
            Ok(partitions) => {
                self.ask_coordinator(&id, Action::Enlist { producer, partitions, may_add: true })
                    .await
            }
            Err(_) => Err(OperationNotAttempted),
        };
        let results = topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|&index| {
                let own: Result<_, ResponseError> = locate(&topic.name, index);
                let error = own.map_or_else(|it| it.code(), |_| code_since(&outcome, version >= 2));
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(error)
            });
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(partitions.collect())
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
    }

    pub(super) async fn add_offsets_to_txn(
        &self,
        rights: &Rights,
        version: i16,
        request: AddOffsetsToTxnRequest,
    ) -> AddOffsetsToTxnResponse {
        let outcome = async {
            may_transact(rights, &request.transactional_id)?;
            rights.check(Operation::Read, Kind::Group, &request.group_id)?;
            self.ensure_internal_topic(OFFSETS_TOPIC).await;
            let home = self.store.view().home_of(OFFSETS_TOPIC, &request.group_id);
            let partitions = vec![home.ok_or(CoordinatorNotAvailable)?];
            let producer = Producer::new(request.producer_id.0, request.producer_epoch);
            let action = Action::Enlist { producer, partitions, may_add: true };
            self.ask_coordinator(&request.transactional_id, action).await
        };
        AddOffsetsToTxnResponse::default().with_error_code(code_since(&outcome.await, version >= 2))
    }

    pub(super) async fn txn_offset_commit(
        &self,
        caller: &Caller,
        version: i16,
        request: TxnOffsetCommitRequest,
    ) -> TxnOffsetCommitResponse {
        let (id, group) = (request.transactional_id.clone(), request.group_id.clone());
        let producer = Producer::new(request.producer_id.0, request.producer_epoch);
        let enlist = async {
            let home = self.store.view().home_of(OFFSETS_TOPIC, &group).ok_or(NotCoordinator)?;
            self.enlist(&id, producer, vec![home], version >= 5).await.map_err(
                |error| match error {
                    ProducerFenced => InvalidProducerEpoch,
                    TransactionAbortable if version < 4 => InvalidTxnState,
                    ConcurrentTransactions => CoordinatorLoadInProgress,
                    _ if error.is_retriable() => CoordinatorLoadInProgress,
                    _ => error,
                },
            )
        };
        self.groups.txn_offset_commit(caller, version, request, enlist).await
    }

    pub(super) async fn end_txn(
        &self,
        rights: &Rights,
        version: i16,
        request: EndTxnRequest,
    ) -> EndTxnResponse {
        let outcome = async {
            may_transact(rights, &request.transactional_id)?;
            let mut end = End {
                producer: Producer::new(request.producer_id.0, request.producer_epoch),
                verdict: if request.committed { Verdict::Commit } else { Verdict::Abort },
                bumps: version >= 5,
                spare: None,
            };
            if end.needs_spare() {
                end.spare = Some(self.new_producer_id().await?);
            }
            narrow!(
                Producer,
                self.ask_coordinator(&request.transactional_id, Action::End(end)).await
            )
        };
        let outcome = outcome.await;
        let response =
            EndTxnResponse::default().with_error_code(code_since(&outcome, version >= 2));
        match outcome {
            Ok(Producer { id, epoch }) if version >= 5 => {
                response.with_producer_id(id.0.into()).with_producer_epoch(epoch.0)
            }
            _ => response,
        }
    }
}
