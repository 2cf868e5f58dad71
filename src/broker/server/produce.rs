//! Produce.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::BytesMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::*;
use kafka_protocol::messages::{ProduceResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::apis::{Call, Header};
use super::connection::Client;
use super::setbacks::Setbacks;
use super::{Server, TopicKey};
use crate::broker::auth::Meter;
use crate::broker::batch::{self, Admitted, Enlistment};
use crate::broker::clock;
use crate::broker::gather::Gather;
use crate::broker::ids::{PartitionId, Producer, Timestamp, TopicId};
use crate::broker::metadata::Topic;
use crate::broker::refusal::{Outcome, Refusal, refuse};
use crate::broker::replica::{Acks, Partition, Replica, Ticket, View};
use crate::wire::kafka::acl::{Kind, Operation};

/// Topics and partitions in one request. Each costs far more to answer than to name.
const MAX_ENTRIES: usize = 100_000;
/// From this version on, writing to a partition adds it to the transaction.
const IMPLICIT_ENLISTING: i16 = 12;

/// All of a request that its answer needs.
struct Envelope {
    header: Header,
    arrived: Instant,
    deadline: Instant,
    throttle_ms: i32,
    /// With the number of partitions that each has.
    topics: Vec<(TopicProduceResponse, usize)>,
}

/// A request whose batches are appended, and whose answer may have to wait.
pub struct Production {
    envelope: Envelope,
    partitions: Vec<Appended>,
    /// The partitions before this one have their outcome.
    settled: usize,
    /// The metadata under which a batch was found not to follow on, if one was.
    doubted: Option<Arc<View>>,
}

struct Appended {
    id: PartitionId,
    outcome: Result<(Arc<Partition>, Ticket), Refusal>,
}

impl Appended {
    /// Whether it was refused for not fitting what this log has of its producer.
    fn is_misfit(&self) -> bool {
        use ResponseError::{InvalidTxnState, OutOfOrderSequenceNumber};
        let error = self.outcome.as_ref().err().map(Refusal::error);
        matches!(error, Some(OutOfOrderSequenceNumber | InvalidTxnState))
    }
}

/// A request that has been read whole, so that a malformed one changes nothing.
pub struct Offer {
    envelope: Envelope,
    transactional_id: StrBytes,
    acks: i16,
    batches: Vec<(i32, BytesMut)>,
    /// What the transaction's coordinator said, for the partitions that it was asked about.
    enlisted: BTreeMap<PartitionId, (Producer, Result<Enlistment, ResponseError>)>,
}

impl Offer {
    pub fn read(call: Call, meter: Option<Meter>, now: Instant) -> anyhow::Result<Self> {
        let Call { header, mut body, .. } = call;
        let throttle_ms = meter.map_or(0, |meter| meter.charge(body.rest.len(), now.into_std()));
        ensure!(header.version >= 3, "Produce version {} is not supported", header.version);
        let (transactional_id, acks, timeout_ms) = (body.string()?, body.i16()?, body.i32()?);
        let (mut topics, mut batches) = (Vec::new(), Vec::new());
        for _ in 0..body.length()? {
            let topic = match header.version {
                ..13 => TopicProduceResponse::default().with_name(TopicName(body.string()?)),
                _ => TopicProduceResponse::default().with_topic_id(body.uuid()?),
            };
            let count = body.length()?;
            ensure!(
                count.saturating_add(topics.len() + batches.len()) < MAX_ENTRIES,
                "a Produce request names over {MAX_ENTRIES} partitions"
            );
            for _ in 0..count {
                batches.push((body.i32()?, body.bytes()?));
                body.skip_tags()?;
            }
            body.skip_tags()?;
            topics.push((topic, count));
        }
        let deadline = now + Duration::from_millis(timeout_ms.max(0) as u64);
        let envelope = Envelope { header, arrived: now, deadline, throttle_ms, topics };
        Ok(Self { envelope, transactional_id, acks, batches, enlisted: BTreeMap::new() })
    }

    pub fn is_transactional(&self) -> bool {
        !self.transactional_id.is_empty()
    }
}

fn key_of(named: &TopicProduceResponse, version: i16) -> TopicKey<'_> {
    if version < 13 { TopicKey::Name(&named.name) } else { TopicKey::Id(named.topic_id) }
}

fn transactional_producer(batch: &[u8]) -> Option<Producer> {
    batch::Header::parse(batch).ok().filter(|header| header.is_transactional())?.producer()
}

impl Server {
    /// Asks the coordinator about the partitions in which the offer would open a transaction.
    pub(super) async fn enlist_offer(&self, client: &Client<'_>, offer: &mut Offer) {
        let (view, version) = (self.lasting_view(), offer.envelope.header.version);
        let rights = client.rights(&view);
        let producer = offer.batches.iter().find_map(|(_, batch)| transactional_producer(batch));
        let may = rights.may(Operation::Write, Kind::TransactionalId, &offer.transactional_id);
        let Some(producer) = producer.filter(|_| may) else { return };
        let (mut batches, mut opening) = (offer.batches.iter(), Vec::new());
        for (named, count) in &offer.envelope.topics {
            let topic = view.find_topic(&rights, Operation::Write, key_of(named, version));
            let topic = topic.ok().filter(|topic| !topic.is_internal());
            let named = batches.by_ref().take(*count);
            let partitions = named.filter_map(|(index, _)| view.find_replica(topic?, *index).ok());
            let new = partitions.filter(|it| it.inspect(|it| it.needs_enlistment(producer)));
            opening.extend(new.map(|partition| partition.id));
        }
        if opening.is_empty() {
            return;
        }
        self.store.journal.commit();
        let id = &offer.transactional_id;
        let enlisted =
            self.enlist(id, producer, opening.clone(), version >= IMPLICIT_ENLISTING).await;
        // Producers know only some errors, and retry on fewer.
        let enlisted = enlisted.map_err(|error| match error {
            ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch,
            ResponseError::TransactionAbortable if version < 11 => ResponseError::InvalidTxnState,
            ResponseError::ConcurrentTransactions if version >= IMPLICIT_ENLISTING => error,
            ResponseError::ConcurrentTransactions => ResponseError::NotEnoughReplicas,
            _ if error.is_retriable() => ResponseError::NotEnoughReplicas,
            _ => error,
        });
        offer.enlisted.extend(opening.into_iter().map(|id| (id, (producer, enlisted))));
    }

    /// `None` for a request that wants no answer.
    pub(super) fn produce(
        &self,
        client: &Client,
        setbacks: &mut Setbacks,
        offer: Offer,
    ) -> anyhow::Result<Option<Production>> {
        let Offer { envelope, transactional_id, acks, batches, enlisted } = offer;
        let Envelope { header, topics, arrived, .. } = &envelope;
        let (view, wall) = (self.store.view(), clock::wall());
        let rights = client.rights(&view);
        let may_transact = !transactional_id.is_empty()
            && rights.may(Operation::Write, Kind::TransactionalId, &transactional_id);
        let mut partitions = Vec::with_capacity(batches.len());
        let mut batches = batches.into_iter();
        for (named, count) in topics {
            let topic = view.find_topic(&rights, Operation::Write, key_of(named, header.version));
            for (index, batch) in batches.by_ref().take(*count) {
                let id = PartitionId {
                    topic: topic.map_or(TopicId::default(), |topic| topic.id),
                    index,
                };
                let enlistment = match transactional_producer(&batch) {
                    None => Ok(None),
                    Some(_) if !may_transact => {
                        Err(ResponseError::TransactionalIdAuthorizationFailed)
                    }
                    Some(producer) => {
                        let own = enlisted.get(&id).filter(|(asked, _)| *asked == producer);
                        own.map(|&(_, enlisted)| enlisted).transpose()
                    }
                };
                let sequence = batch::Header::parse(&batch).ok().and_then(batch::Header::sequence);
                let mut outcome = topic.map_err(Refusal::from).and_then(|topic| {
                    let (partition, batch, acks) =
                        admit(&view, topic, index, batch, acks, header.version, wall)?;
                    let enlistment = enlistment?;
                    let claimed = self.store.space.claim(batch.size());
                    claimed.map_err(|full| Refusal::new(ResponseError::KafkaStorageError, full))?;
                    let bytes = batch.size() as u64;
                    let ticket = partition.update(|it| it.append(batch, acks, enlistment, wall))?;
                    let records = (ticket.placed.end.0 - ticket.placed.base.0) as u64;
                    self.traffic.produced_records.fetch_add(records, Relaxed);
                    self.traffic.produced_bytes.fetch_add(bytes, Relaxed);
                    Ok((partition.clone(), ticket))
                });
                if let Some(sequence) = sequence
                    && topic.is_ok_and(|topic| topic.partition(index).is_some())
                {
                    let took_over = || view.partitions.get(&id)?.inspect(Replica::took_over_at);
                    let age = || Some(arrived.into_std().saturating_duration_since(took_over()?));
                    setbacks.review(id, sequence, age, &mut outcome);
                }
                partitions.push(Appended { id, outcome });
            }
        }
        if acks == 0 {
            // Hanging up is the only way to make such a producer look for the leader again.
            if let Some(refusal) =
                partitions.iter().find_map(|appended| appended.outcome.as_ref().err())
            {
                bail!("a batch sent with acks=0 was refused: {} {refusal}", refusal.error());
            }
            return Ok(None);
        }
        let doubted = partitions.iter().any(Appended::is_misfit).then(|| Arc::clone(&view));
        Ok(Some(Production { envelope, partitions, settled: 0, doubted }))
    }
}

fn admit<'a>(
    view: &'a View,
    topic: &Topic,
    index: i32,
    batch: BytesMut,
    acks: i16,
    version: i16,
    now: Timestamp,
) -> Result<(&'a Arc<Partition>, Admitted, Acks), Refusal> {
    let acks = match acks {
        -1 => Acks::All,
        0 | 1 => Acks::Leader,
        _ => refuse!(InvalidRequiredAcks, "acks must be 0, 1 or -1, not {acks}"),
    };
    if topic.is_internal() {
        refuse!(InvalidTopicException, "only the brokers write to {}", topic.name);
    }
    let partition = view.find_replica(topic, index)?;
    let batch = view.topic_settings[&topic.id].admission.admit(batch, version >= 7, now)?;
    Ok((partition, batch, acks))
}

impl Production {
    pub fn deadline(&self) -> Instant {
        self.envelope.deadline
    }

    /// Waits on one partition at a time, since the answer needs them all.
    pub fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        while !self.is_finished() {
            if let Ok((partition, ticket)) = &self.partitions[self.settled].outcome {
                let outcome = ready!(partition.poll_ack(cx, ticket, false));
                self.settle_next(outcome);
            }
        }
        Poll::Ready(())
    }

    pub fn is_finished(&mut self) -> bool {
        self.settle_known(None);
        self.settled == self.partitions.len()
    }

    pub fn time_out(&mut self) {
        self.settle_known(Some(Err(ResponseError::RequestTimedOut)));
    }

    /// Stops at the first open outcome, unless `otherwise` decides it.
    fn settle_known(&mut self, otherwise: Option<Result<(), ResponseError>>) {
        while let Some(Appended { outcome, .. }) = self.partitions.get(self.settled) {
            let known = match outcome {
                Ok((partition, ticket)) => partition.inspect(|replica| replica.outcome(ticket)),
                Err(_) => Some(Ok(())),
            };
            let Some(outcome) = known.or(otherwise) else { return };
            self.settle_next(outcome);
        }
    }

    fn settle_next(&mut self, outcome: Result<(), ResponseError>) {
        if let Err(error) = outcome {
            self.partitions[self.settled].outcome = Err(error.into());
        }
        self.settled += 1;
    }

    /// Sends a misfit's producer on to the leader, unless that is surely this broker.
    pub async fn resolve_doubt(&mut self, server: &Server) {
        let Some(judged) = self.doubted.take() else { return };
        let held = Box::pin(server.store.confirm_terms(judged, self.envelope.arrived)).await;
        for unsure in self.partitions.iter_mut().filter(|it| it.is_misfit() && !held(it.id)) {
            unsure.outcome = Err(ResponseError::NotLeaderOrFollower.into());
        }
    }

    pub fn respond(self, server: &Server, listener: &str, out: &mut Gather) -> anyhow::Result<()> {
        let Envelope { header, arrived, throttle_ms, topics, .. } = self.envelope;
        server.traffic.produce_time.note(arrived.elapsed());
        let mut response = ProduceResponse::default().with_throttle_time_ms(throttle_ms);
        let mut partitions = self.partitions.into_iter();
        for (mut topic, count) in topics {
            topic.partition_responses.reserve_exact(count);
            for Appended { id, outcome } in partitions.by_ref().take(count) {
                let mut answer =
                    outcome_as!(PartitionProduceResponse, outcome).with_index(id.index);
                match outcome {
                    Ok((_, Ticket { placed, log_start, .. })) => {
                        answer.base_offset = placed.base.0;
                        answer.log_append_time_ms =
                            placed.log_append_time.unwrap_or(Timestamp::NONE).0;
                        answer.log_start_offset = log_start.0;
                    }
                    Err(refusal) => {
                        server.traffic.refused_batches.fetch_add(1, Relaxed);
                        answer.base_offset = -1;
                        let culprit =
                            |&index| BatchIndexAndErrorMessage::default().with_batch_index(index);
                        answer.record_errors = refusal.culprits.iter().map(culprit).collect();
                        let redirect = server.store.view().redirect(refusal.error(), id, listener);
                        if let Some((node, epoch)) = redirect.filter(|_| header.version >= 10) {
                            answer.current_leader = LeaderIdAndEpoch::default()
                                .with_leader_id(node.id)
                                .with_leader_epoch(epoch.0);
                            if response.node_endpoints.iter().all(|known| known.node_id != node.id)
                            {
                                response.node_endpoints.push(node_as!(NodeEndpoint, node_id, node));
                            }
                        }
                    }
                }
                topic.partition_responses.push(answer);
            }
            response.responses.push(topic);
        }
        header.respond(&response, out)
    }
}
