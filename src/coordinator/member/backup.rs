//! The member's end of a backup and of a restore.

use std::io::{self, Seek};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use openraft::{EntryPayload, RaftLogReader};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Local;
use crate::coordinator::raft::peer::Link;
use crate::coordinator::raft::{SnapshotMeta, blocking, snapshot};
use crate::coordinator::server::Hub;
use crate::coordinator::state::{Command, Image, Progress, State};

const STEP_PATIENCE: Duration = Duration::from_secs(30);
const STEPS_IN_FLIGHT: u64 = 8;

impl Local {
    pub(super) fn check_backup(&self) -> anyhow::Result<()> {
        ensure!(self.identity.ensemble().is_some(), "this member is empty");
        ensure!(self.hub.lock().state.image.restoring().is_none(), "a restore is not finished");
        Ok(())
    }

    /// It includes the log's unapplied end. A member without a quorum cannot tell which of those
    /// writes were acknowledged, and the others were at least asked for.
    async fn newest_image(&self) -> io::Result<Image> {
        let from = self.metrics(|metrics| metrics.last_applied).map_or(0, |id| id.index + 1);
        let (mut state, mut log) =
            (State::from(self.hub.lock().state.image.clone()), self.log.clone());
        let mut entries = pin!(log.entries_stream(from..).await);
        while let Some(entry) = entries.try_next().await? {
            if let EntryPayload::Normal(batch) = entry.payload
                && state.admit(&batch)
            {
                for command in batch.commands() {
                    state.apply(&command, entry.log_id.leader_id.term, &mut Vec::new());
                }
            }
        }
        Ok(state.image)
    }

    pub(super) async fn send_backup(&self, mut link: Link) -> anyhow::Result<()> {
        let (image, mut file) = (self.newest_image().await?, self.snapshots.scratch()?);
        let file = blocking(move || {
            snapshot::write(&file, &SnapshotMeta::default(), &image)?;
            file.rewind().map(|()| file)
        });
        Ok(link.sender.send_file(file.await?).await?)
    }

    pub(super) fn check_restore(&self) -> anyhow::Result<()> {
        let hub = self.hub.lock();
        ensure!(hub.is_serving(), "the ensemble is not ready");
        ensure!(
            hub.state.image.may_be_restored(),
            "the ensemble has znodes; restore into a new one"
        );
        Ok(())
    }

    pub(super) async fn receive_backup(&self, mut link: Link) -> anyhow::Result<()> {
        let outcome = async {
            let file = link.receiver.receive_file(&self.snapshots).await?;
            let read = blocking(move || snapshot::read(&file)).await;
            self.restore(read.context("the backup is unusable")?.1.image).await
        };
        let outcome = outcome.await.map_err(|error| format!("{error:#}"));
        Ok(link.sender.send(&outcome).await?)
    }

    async fn restore(&self, backup: Image) -> anyhow::Result<()> {
        self.check_restore()?;
        let (sender, mut steps) = mpsc::channel(1);
        tokio::task::spawn_blocking(move || {
            backup.for_each_step(|step| sender.blocking_send(step).map_err(io::Error::other))
        });
        let mut from = Progress { attempt: rand::random(), steps: 0 };
        while let Some(step) = steps.recv().await {
            let is_near = |at: Progress| {
                at.attempt == from.attempt && at.steps + STEPS_IN_FLIGHT > from.steps
            };
            if from.steps > 0 {
                self.until(|hub| hub.state.image.restoring().is_some_and(is_near)).await?;
            }
            self.hub.lock().propose(&Command::Restore(from, step));
            from.steps += 1;
        }
        self.until(|hub| hub.state.image.was_restored_by(from.attempt)).await?;
        tracing::info!("restored a backup");
        Ok(())
    }

    async fn until(&self, condition: impl Fn(&Hub) -> bool) -> anyhow::Result<()> {
        let wait = async {
            while !condition(&self.hub.lock()) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(STEP_PATIENCE, wait).await.ok().context("the restore was interrupted; run it again")
    }
}
