//! Starting an ensemble.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use openraft::errors::{InitializeError, RaftError};

use super::Local;
use crate::wire::ensemble::{self, Change, EnsembleId, Expected, Member, Step};

const RETRY: Duration = Duration::from_millis(100);

impl Local {
    pub(super) async fn found(&self, members: &[Member]) -> anyhow::Result<()> {
        let first = members.first().map(|member| member.node);
        ensure!(first == Some(self.node()), "only the first of the members may found an ensemble");
        let ordinals: BTreeSet<_> = members.iter().map(|member| member.ordinal).collect();
        ensure!(ordinals.len() == members.len(), "two of the members have the same ID");
        if self.identity.ensemble().is_none() {
            let is_blank = !self.raft.is_initialized().await?;
            ensure!(is_blank, "this member has voted in another ensemble");
            if self.identity.ensemble().is_none() {
                let ensemble = EnsembleId::new_v4();
                self.identity.bind(ensemble, members)?;
                tracing::info!(%ensemble, members = members.len(), "founding an ensemble");
            }
        }
        ensure!(self.identity.founders() == members, "this member already belongs to an ensemble");
        self.complete_founding().await
    }

    pub(super) async fn complete_founding(&self) -> anyhow::Result<()> {
        let founders = self.identity.founders().into_iter().map(|member| (member.node, member));
        let founders: BTreeMap<_, _> = founders.collect();
        if founders.is_empty() {
            return Ok(());
        }
        match self.raft.initialize(founders).await {
            Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
            started => Ok(started?),
        }
    }

    /// Does the operator's work for `--found`, until all of `expected` vote. It removes no other
    /// member, since a command line may be out of date.
    pub async fn assemble(self: Arc<Self>, expected: Expected) {
        let mut reported = None;
        loop {
            let seen = ensemble::observe(&self.network.dialer, &expected).await;
            let step = ensemble::next_step(&expected, &seen, self.identity.ensemble());
            match &step {
                Step::Done | Step::TransferLeader { .. } => return,
                Step::Change { change: Change::Remove(member), .. }
                    if !expected.contains_key(&member.ordinal) =>
                {
                    if self.status().membership.voters.contains(&self.identity.member) {
                        return;
                    }
                }
                _ => {
                    if reported.replace(step.clone()).as_ref() != Some(&step) {
                        tracing::info!("{step}");
                    }
                    if let Err(error) = step.carry_out(&self.network.dialer).await {
                        tracing::debug!(%error, "that step failed");
                    }
                }
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}
