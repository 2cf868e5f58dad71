//! Carrying this member's batches to the leader, and noticing when the leader has died.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use openraft::RaftMetrics;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::upkeep::{TICK, ticker, unix_millis};
use super::{CONTACT, Local};
use crate::coordinator::raft::peer::{Link, PATIENCE, Purpose, Receiver, Sender};
use crate::coordinator::raft::{Types, Vote};
use crate::coordinator::state::Batch;
use crate::wire::ensemble::{Member, NodeId};
use crate::wire::zookeeper::{SessionId, Zxid};

/// Followers that find the leader dead stand for election this far apart, lowest ordinal first.
const CANDIDATE_SPACING: Duration = Duration::from_millis(40);
const FIRST_RETRY: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
enum Forwarded {
    Batch(Batch),
    /// The sessions that have shown life. A leader with a majority answers with its zxid.
    Beat(Vec<SessionId>),
}

impl Local {
    pub async fn carry_batches(self: Arc<Self>) {
        let mut changes = self.raft.server_metrics();
        loop {
            let current = || {
                let metrics = self.raft.server_metrics();
                let metrics = metrics.borrow_watched();
                let leader = metrics.current_leader?;
                Some((metrics.vote, metrics.membership_config.get_node(&leader)?.clone()))
            };
            let leadership = current();
            let replaced = async {
                while current() == leadership {
                    if changes.changed().await.is_err() {
                        std::future::pending::<()>().await;
                    }
                }
            };
            let carry = async {
                let Some((vote, leader)) = &leadership else { return std::future::pending().await };
                tracing::info!(term = vote.leader_id.term, "member {} leads", leader.ordinal);
                match leader.node == self.node() {
                    true => self.lead().await,
                    false => self.follow(*vote, leader).await,
                }
            };
            tokio::select! { () = replaced => {}, () = carry => {} }
        }
    }

    async fn next_batch(&self) -> Batch {
        loop {
            let ready = {
                let mut hub = self.hub.lock();
                match hub.outbox.next_to_send() {
                    Some(batch) => return batch,
                    None => hub.outbox_ready.clone(),
                }
            };
            ready.notified().await;
        }
    }

    async fn lead(&self) {
        self.hub.lock().send_again();
        loop {
            self.propose(self.next_batch().await).await;
        }
    }

    /// A batch that gets nowhere is not reported: its member sends it again.
    async fn propose(&self, batch: Batch) {
        if self.confirmed_as_leader().is_none() {
            // Raft refuses writes until a majority has answered a new leader's first message.
            let is_settled = |it: &RaftMetrics<Types>| {
                !it.state.is_leader() || self.confirmation_age(it).is_some()
            };
            let _ = self.raft.wait(Some(CONTACT)).metrics(is_settled, "").await;
        }
        let _ = self.raft.client_write_ff(Batch { time: unix_millis(), ..batch }, None).await;
    }

    async fn follow(&self, vote: Vote, leader: &Member) {
        let mut pause = FIRST_RETRY;
        loop {
            match self.network.dial(leader, &Purpose::Forward(self.node())).await {
                Ok(Link { mut receiver, mut sender }) => {
                    let began = Instant::now();
                    self.hub.lock().send_again();
                    let ended =
                        tokio::try_join!(self.send_on(&mut sender), self.hear_on(&mut receiver));
                    tracing::debug!(?ended, "the link to the leader ended");
                    if began.elapsed() > TICK {
                        pause = FIRST_RETRY;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    self.replace_dead_leader(vote, leader).await;
                }
                Err(error) => tracing::debug!(%error, "cannot reach the leader"),
            }
            sleep(pause).await;
            pause = (pause * 2).min(TICK);
        }
    }

    async fn send_on(&self, sender: &mut Sender) -> io::Result<()> {
        let mut beats = ticker();
        loop {
            let message = tokio::select! {
                biased;
                _ = beats.tick() => Forwarded::Beat(self.hub.lock().take_touched()),
                batch = self.next_batch() => Forwarded::Batch(batch),
            };
            sender.send(&message).await?;
        }
    }

    async fn hear_on(&self, receiver: &mut Receiver) -> io::Result<()> {
        loop {
            let zxid: Zxid = timeout(PATIENCE, receiver.receive()).await??;
            self.hub.lock().hear_from_leader(zxid, Instant::now());
        }
    }

    /// Stops waiting for the leader's lease to run out, and calls a pre-vote. Only members that have
    /// done the same will grant it, so one wrong suspicion changes nothing. No read relies on leases.
    async fn replace_dead_leader(&self, vote: Vote, leader: &Member) {
        // Handing over to the dead leader itself ends the lease here, and elects nobody.
        let _ = self
            .raft
            .handle_transfer_leader(TransferLeaderRequest::new(vote, leader.node, None))
            .await;
        let own = self.identity.member.ordinal;
        let voters = self.status().membership.voters;
        let ahead = voters.iter().filter(|voter| voter.ordinal < own && voter.node != leader.node);
        sleep(CANDIDATE_SPACING * ahead.count() as u32).await;
        if self.metrics(|metrics| metrics.vote == vote) {
            let _ = self.raft.trigger().elect(true).await;
        }
    }

    pub(super) async fn serve_follower(&self, mut link: Link, from: NodeId) -> anyhow::Result<()> {
        loop {
            let message = timeout(PATIENCE, link.receiver.receive()).await??;
            let is_member = self.metrics(|it| it.membership_config.get_node(&from).is_some());
            ensure!(is_member, "node {from} is not a member");
            match message {
                Forwarded::Batch(batch) => self.propose(batch).await,
                Forwarded::Beat(sessions) => {
                    sessions.into_iter().for_each(|session| self.expiry.lock().touch(session));
                    if self.confirmed_as_leader().is_some() {
                        let zxid = self.hub.lock().state.zxid();
                        link.sender.send(&zxid).await?;
                    }
                }
            }
        }
    }
}
