//! A partition of an internal topic, as the state machine on top of it sees it.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{Acks, Partition, Replica, Ticket};
use crate::broker::batch::{self, BatchBuilder, visit_records};
use crate::broker::ids::{LeaderEpoch, Offset, Timestamp};
use crate::broker::journal::Journal;
use crate::broker::log::{Budget, Placed};
use crate::broker::state_log::{StateLog, StateRecord};

const BATCH_BYTES: usize = 1 << 20;
/// History smaller than this is not worth dropping.
const MIN_REWRITE_BYTES: u64 = 4 << 20;

pub struct InternalLog {
    partition: Arc<Partition>,
    journal: Arc<Journal>,
    epoch: LeaderEpoch,
    /// Since the last rewrite began, and in it.
    appended_bytes: AtomicU64,
    rewritten_bytes: AtomicU64,
    pub min_rewrite_bytes: u64,
}

pub struct Commit {
    partition: Arc<Partition>,
    ticket: Ticket,
    obsoletes_before: Offset,
}

impl Future for Commit {
    type Output = Result<(), ResponseError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        ready!(self.partition.poll_ack(cx, &self.ticket, true))?;
        self.partition.update(|replica| replica.mark_obsolete(self.obsoletes_before));
        Poll::Ready(Ok(()))
    }
}

impl InternalLog {
    pub fn new(partition: Arc<Partition>, journal: Arc<Journal>, epoch: LeaderEpoch) -> Self {
        let appended_bytes = partition.inspect(|replica| replica.log.bytes()).into();
        Self {
            partition,
            journal,
            epoch,
            appended_bytes,
            rewritten_bytes: 0.into(),
            min_rewrite_bytes: MIN_REWRITE_BYTES,
        }
    }

    fn in_term<T>(
        &self,
        act: impl FnOnce(&mut Replica) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        self.partition.update(|replica| {
            replica
                .check_leader(Some(self.epoch))
                .map_err(|_| ResponseError::NotLeaderOrFollower)?;
            act(replica)
        })
    }

    /// Waits for all that the log holds now.
    fn commit_all(&self, obsoletes_before: Offset) -> Result<Commit, ResponseError> {
        let (log_start, end) =
            self.in_term(|replica| Ok((replica.log.start(), replica.log.end())))?;
        let placed = Placed { base: end, end, log_append_time: None };
        let ticket = Ticket { epoch: self.epoch, acks: Acks::All, placed, log_start };
        Ok(Commit { partition: self.partition.clone(), ticket, obsoletes_before })
    }

    fn append_batch(
        &self,
        records: &[StateRecord],
        now: Timestamp,
    ) -> Result<Ticket, ResponseError> {
        let mut batch = BatchBuilder::new(now);
        records.iter().for_each(|record| batch.push(Some(&record.key), record.value.as_deref()));
        let ticket = self.in_term(|replica| {
            replica.append(batch.into(), Acks::All, None, now).map_err(|refusal| refusal.error())
        })?;
        self.journal.commit();
        self.appended_bytes.fetch_add(
            stored_bytes(records) as u64 + batch::HEADER_BYTES as u64,
            Ordering::Relaxed,
        );
        Ok(ticket)
    }

    fn unreadable(&self, error: impl std::fmt::Display) -> ResponseError {
        tracing::error!(log = %self.partition.id, %error, "cannot read an internal topic");
        ResponseError::KafkaStorageError
    }
}

fn stored_bytes(records: &[StateRecord]) -> usize {
    records
        .iter()
        .map(|record| record.key.len() + record.value.as_ref().map_or(0, Bytes::len))
        .sum()
}

impl StateLog for InternalLog {
    type Commit = Commit;

    async fn replay(&self, mut apply: impl FnMut(StateRecord) + Send) -> Result<(), ResponseError> {
        let commit = self.commit_all(Offset(0))?;
        let (mut next, end) = (Offset(0), commit.ticket.placed.end);
        commit.await?;
        while next < end {
            let slice = self.in_term(|replica| {
                let budget = Budget { bytes: BATCH_BYTES, at_least_one: true };
                // Whatever is dropped meanwhile has been written again further on.
                let from = next.max(replica.log.start());
                replica.log.read(from, end, budget).map_err(|error| self.unreadable(error))
            })?;
            next = slice.next;
            for piece in slice.pieces {
                for batch in batch::split(piece.load().map_err(|error| self.unreadable(error))?) {
                    let visited = batch.and_then(|batch| {
                        visit_records(&batch, |record| {
                            let key = Bytes::copy_from_slice(record.key.unwrap_or_default());
                            apply(StateRecord {
                                key,
                                value: record.value.map(Bytes::copy_from_slice),
                            });
                        })
                    });
                    visited.map_err(|error| self.unreadable(error))?;
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn append(&self, records: &[StateRecord], now: Timestamp) -> Result<Commit, ResponseError> {
        if records.is_empty() {
            return self.commit_all(Offset(0));
        }
        if stored_bytes(records) > 32 * BATCH_BYTES {
            return Err(ResponseError::MessageTooLarge);
        }
        let ticket = self.append_batch(records, now)?;
        Ok(Commit { partition: self.partition.clone(), ticket, obsoletes_before: Offset(0) })
    }

    fn wants_rewrite(&self) -> bool {
        let worthwhile =
            self.min_rewrite_bytes.max(3 * self.rewritten_bytes.load(Ordering::Relaxed));
        self.appended_bytes.load(Ordering::Relaxed) > worthwhile
    }

    fn rewrite(&self, mut state: &[StateRecord], now: Timestamp) -> Result<Commit, ResponseError> {
        let first = self.in_term(|replica| {
            replica.log.roll().map_err(|_| ResponseError::KafkaStorageError)?;
            Ok(replica.log.end())
        })?;
        self.appended_bytes.store(0, Ordering::Relaxed);
        self.rewritten_bytes.store(stored_bytes(state) as u64, Ordering::Relaxed);
        while !state.is_empty() {
            let mut bytes = 0;
            let full = state.iter().position(|record| {
                bytes += stored_bytes(std::slice::from_ref(record));
                bytes >= BATCH_BYTES
            });
            let (batch, rest) = state.split_at(full.map_or(state.len(), |last| last + 1));
            self.append_batch(batch, now)?;
            state = rest;
        }
        self.commit_all(first)
    }
}
