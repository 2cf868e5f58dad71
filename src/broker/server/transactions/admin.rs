//! Looking into transactions and producers, and aborting one by hand.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::*;
use kafka_protocol::messages::*;

use crate::broker::auth::Rights;
use crate::broker::ids::{LeaderEpoch, Producer};
use crate::broker::machine::{Outcome, code, narrow};
use crate::broker::replica::Replica;
use crate::broker::server::{Server, TopicKey, patience, text, topic_name};
use crate::broker::transaction::{Action, Phase, Reply, Request};
use crate::broker::{clock, pattern};
use crate::wire::kafka::acl::{Kind, Operation};

impl Server {
    pub(in crate::broker::server) async fn describe_transactions(
        &self,
        rights: &Rights,
        request: DescribeTransactionsRequest,
    ) -> DescribeTransactionsResponse {
        let mut states = Vec::new();
        for id in BTreeSet::from_iter(request.transactional_ids) {
            let described = self.describe_transaction(rights, &id).await;
            let refused = TransactionState::default().with_error_code(code(&described));
            states.push(described.unwrap_or(refused).with_transactional_id(id));
        }
        DescribeTransactionsResponse::default().with_transaction_states(states)
    }

    async fn describe_transaction(&self, rights: &Rights, id: &str) -> Outcome<TransactionState> {
        rights.check(Operation::Describe, Kind::TransactionalId, id)?;
        let transaction = narrow!(Described, self.ask_coordinator(id, Action::Describe).await)?;
        let (view, mut topics) = (self.store.view(), BTreeMap::<_, Vec<_>>::new());
        for id in &transaction.partitions {
            if let Ok(topic) =
                view.find_topic(rights, Operation::Describe, TopicKey::Id(id.topic.0))
            {
                topics.entry(&topic.name).or_default().push(id.index);
            }
        }
        let topics = topics.into_iter().map(|(name, indexes)| {
            TopicData::default().with_topic(topic_name(name)).with_partitions(indexes)
        });
        Ok(TransactionState::default()
            .with_transaction_state(transaction.phase.name().into())
            .with_transaction_timeout_ms(transaction.timeout.as_millis() as i32)
            .with_transaction_start_time_ms(transaction.started.0)
            .with_producer_id(transaction.producer.id.0.into())
            .with_producer_epoch(transaction.producer.epoch.0)
            .with_topics(topics.collect()))
    }

    pub(in crate::broker::server) async fn list_transactions(
        &self,
        rights: &Rights,
        request: ListTransactionsRequest,
    ) -> ListTransactionsResponse {
        let states: BTreeSet<_> = request.state_filters.iter().map(|it| it.as_str()).collect();
        let producers: BTreeSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
        let listed = async {
            let wanted = request.transactional_id_pattern.as_deref().filter(|it| !it.is_empty());
            let wanted = wanted.map(pattern::compile).transpose().map_err(|it| it.error())?;
            let (now, mut listed) = (clock::wall(), Vec::new());
            for reply in self.transactions.call_all(|| Request::List).await? {
                for (id, phase, producer, started) in narrow!(Listed, Ok(reply))? {
                    if (states.is_empty() || states.contains(phase.name()))
                        && (producers.is_empty() || producers.contains(&producer.0))
                        && (request.duration_filter < 0 || now - started > request.duration_filter)
                        && wanted.as_ref().is_none_or(|wanted| wanted.is_match(&id))
                        && rights.may(Operation::Describe, Kind::TransactionalId, &id)
                    {
                        let state = list_transactions_response::TransactionState::default()
                            .with_transactional_id(TransactionalId(id.into()))
                            .with_producer_id(producer.0.into())
                            .with_transaction_state(phase.name().into());
                        listed.push(state);
                    }
                }
            }
            Outcome::Ok(listed)
        };
        let listed = listed.await;
        let unknown = states.iter().filter(|state| !Phase::NAMES.contains(state));
        ListTransactionsResponse::default()
            .with_error_code(code(&listed))
            .with_unknown_state_filters(unknown.map(|state| text(state)).collect())
            .with_transaction_states(listed.unwrap_or_default())
    }

    pub(in crate::broker::server) fn describe_producers(
        &self,
        rights: &Rights,
        request: DescribeProducersRequest,
    ) -> DescribeProducersResponse {
        // Repeating a partition must not multiply the reply.
        let (view, mut seen) = (self.store.view(), BTreeSet::new());
        let topics = request.topics.iter().map(|asked| {
            let topic = view.find_topic(rights, Operation::Read, TopicKey::Name(&asked.name));
            let indexes =
                asked.partition_indexes.iter().filter(|&&at| seen.insert((&asked.name, at)));
            let partitions = indexes.map(|&index| {
                let found = topic.and_then(|topic| view.find_replica(topic, index));
                PartitionResponse::default()
                    .with_partition_index(index)
                    .with_error_code(code(&found))
                    .with_active_producers(
                        found.map(|it| it.inspect(producers)).unwrap_or_default(),
                    )
            });
            TopicResponse::default()
                .with_name(asked.name.clone())
                .with_partitions(partitions.collect())
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    }

    pub(in crate::broker::server) async fn write_txn_markers(
        &self,
        rights: &Rights,
        request: WriteTxnMarkersRequest,
    ) -> WriteTxnMarkersResponse {
        let mut markers = Vec::new();
        for marker in &request.markers {
            let mut topics = Vec::new();
            for topic in &marker.topics {
                let mut result =
                    WritableTxnMarkerTopicResult::default().with_name(topic.name.clone());
                for &index in &topic.partition_indexes {
                    let outcome = self.force_abort(rights, marker, &topic.name, index).await;
                    let answer =
                        WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                    result.partitions.push(answer.with_error_code(code(&outcome)));
                }
                topics.push(result);
            }
            let result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
            markers.push(result.with_topics(topics));
        }
        WriteTxnMarkersResponse::default().with_markers(markers)
    }

    /// Only the coordinator can know that every partition commits.
    async fn force_abort(
        &self,
        rights: &Rights,
        marker: &WritableTxnMarker,
        topic: &str,
        index: i32,
    ) -> Outcome {
        rights.check_cluster(Operation::Alter).or(rights.check_cluster(Operation::ClusterAction))?;
        let view = self.lasting_view();
        let topic = view.image.topic(topic).ok_or(UnknownTopicOrPartition)?;
        if marker.transaction_result || marker.producer_id.0 < 0 || topic.is_internal() {
            return Err(InvalidRequest);
        }
        let partition = view.find_replica(topic, index)?;
        let producer = Producer::new(marker.producer_id.0, marker.producer_epoch);
        let (coordinator, now) = (LeaderEpoch(marker.coordinator_epoch), clock::wall());
        let ticket = partition.update(|replica| replica.force_abort(producer, coordinator, now));
        let ticket = ticket.map_err(|refusal| refusal.error())?;
        self.store.journal.commit();
        let committed = poll_fn(|cx| partition.poll_ack(cx, &ticket, false));
        tokio::time::timeout(patience(0), committed).await.unwrap_or(Err(RequestTimedOut))
    }
}

fn producers(replica: &Replica) -> Vec<ProducerState> {
    let history = replica.log.history();
    let described = history.producers.iter().map(|(id, seen)| {
        ProducerState::default()
            .with_producer_id(id.0.into())
            .with_producer_epoch(seen.epoch.0.into())
            .with_last_sequence(seen.last_sequence().unwrap_or(-1))
            .with_last_timestamp(seen.at.0)
            .with_coordinator_epoch(seen.last_marker.map_or(-1, |(last, _)| last.coordinator.0))
            .with_current_txn_start_offset(
                history.transactions.open_since(id).map_or(-1, |at| at.0),
            )
    });
    described.collect()
}
