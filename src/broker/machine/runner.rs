//! A machine joined to its log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;

use super::{Machine, Outcome, World};
use crate::broker::ids::Timestamp;
use crate::broker::state_log::{StateLog, StateRecord};

#[derive(Clone, Copy, PartialEq)]
enum Write {
    Append,
    Rewrite,
}

pub struct Runner<M: Machine, L: StateLog> {
    pub machine: M,
    log: L,
    cluster: Arc<M::Cluster>,
    /// Appends do not wait for each other, so that many share one sync.
    writes: VecDeque<(Write, L::Commit)>,
    is_rewriting: bool,
}

pub async fn load<M: Machine>(log: &impl StateLog) -> anyhow::Result<M::Store> {
    let mut store = M::Store::default();
    let mut applied = Ok(());
    log.replay(|record| {
        if applied.is_ok() {
            applied = M::replay(&mut store, &record);
        }
    })
    .await?;
    applied.map(|()| store)
}

impl<M: Machine, L: StateLog> Runner<M, L> {
    pub fn new(machine: M, log: L, cluster: Arc<M::Cluster>) -> Self {
        Self { machine, log, cluster, writes: VecDeque::new(), is_rewriting: false }
    }

    pub fn step(&mut self, now: Timestamp, input: impl FnOnce(&mut M, &mut World<M::Cluster>)) {
        let append = &mut |records: &[StateRecord]| {
            self.writes.push_back((Write::Append, self.log.append(records, now)?));
            Ok(())
        };
        input(&mut self.machine, &mut World { now, cluster: &*self.cluster, append });
    }

    /// Ready when the oldest write has committed, or with an error when the term is over.
    pub fn poll_commit(&mut self, context: &mut Context, now: Timestamp) -> Poll<Outcome> {
        let Some((write, commit)) = self.writes.front_mut() else { return Poll::Pending };
        ready!(commit.poll_unpin(context))?;
        if *write == Write::Rewrite {
            self.is_rewriting = false;
        } else {
            self.machine.handle_commit();
        }
        self.writes.pop_front();
        // If it is refused, the next commit tries again.
        if !self.is_rewriting
            && self.log.wants_rewrite()
            && let Ok(commit) = self.log.rewrite(&self.machine.snapshot(), now)
        {
            self.writes.push_back((Write::Rewrite, commit));
            self.is_rewriting = true;
        }
        Poll::Ready(Ok(()))
    }
}
