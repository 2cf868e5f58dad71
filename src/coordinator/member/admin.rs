//! The peer port: the operator's calls, and links from other members.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use openraft::{ChangeMembers, Precondition};
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::Local;
use crate::coordinator::raft::peer::{Link, PATIENCE, Purpose};
use crate::wire::ensemble::{self, Change, EnsembleId, PROTOCOL_VERSION, Reply, Request};
use crate::wire::frame::take_message;
use crate::wire::net::{self, Doorway, Stream};
use crate::wire::tls::Acceptor;

const CANDIDATE_PATIENCE: Duration = Duration::from_millis(500);
const HANDOVER_PATIENCE: Duration = Duration::from_millis(1500);

impl Local {
    pub async fn serve_peers(self: Arc<Self>, listener: TcpListener, tls: Option<Acceptor>) {
        let (tls, doorway) = (Arc::new(tls), Doorway::default());
        loop {
            let (stream, peer) = net::accept(&listener, net::Callers::Peers).await;
            let Some(entry) = doorway.enter(peer) else { continue };
            let (local, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                let served = async {
                    let stream = Stream::accept(stream, Option::as_ref(&tls)).await?;
                    drop(entry);
                    local.serve_peer(Link::new(stream)).await
                };
                if let Err(error) = served.await {
                    tracing::debug!(%peer, %error, "a peer connection ended");
                }
            });
        }
    }

    async fn serve_peer(&self, mut link: Link) -> anyhow::Result<()> {
        let mut frame = timeout(PATIENCE, link.receiver.0.expect()).await??;
        let version: u16 = take_message(&mut frame)?;
        if version != PROTOCOL_VERSION {
            let refusal = format!("this member speaks version {PROTOCOL_VERSION}, not {version}");
            return Ok(link.sender.send(&Reply::Err(refusal)).await?);
        }
        let request = take_message(&mut frame)?;
        let outcome = self.carry_out(&request).await;
        let reply: Reply = outcome.map(|()| self.status()).map_err(|error| format!("{error:#}"));
        link.sender.send(&reply).await?;
        match request {
            Request::Peer { ensemble, .. } if reply.is_ok() => {
                self.serve_link(link, ensemble).await
            }
            Request::Backup | Request::Restore if reply.is_ok() => {
                timeout(PATIENCE, link.receiver.receive::<()>()).await??;
                match request {
                    Request::Backup => self.send_backup(link).await,
                    _ => self.receive_backup(link).await,
                }
            }
            _ => Ok(()),
        }
    }

    async fn carry_out(&self, request: &Request) -> anyhow::Result<()> {
        match request {
            Request::Status => Ok(()),
            Request::Backup => self.check_backup(),
            Request::Restore => self.check_restore(),
            Request::Found(members) => self.found(members).await,
            Request::Readdress(members) => self.identity.readdress(members),
            Request::Change(ensemble, change) => {
                self.identity.check(*ensemble)?;
                self.change_members(change).await
            }
            Request::TransferLeader => self.hand_over().await,
            Request::Peer { ensemble, to } => {
                ensure!(*to == self.node(), "this is node {}, not {to}", self.node());
                self.identity.check(*ensemble)
            }
        }
    }

    /// An empty member joins the first ensemble that sends it data: its node ID is random, so only
    /// one that was told to include it can name it. A vote binds nobody, which lets the others
    /// start over if the founder loses its disk before they have anything.
    async fn serve_link(&self, mut link: Link, ensemble: EnsembleId) -> anyhow::Result<()> {
        let raft = &self.raft;
        match timeout(PATIENCE, link.receiver.receive()).await?? {
            Purpose::Vote(request) => link.sender.send(&raft.vote(request).await?).await?,
            Purpose::PreVote(request) => link.sender.send(&raft.pre_vote(request).await?).await?,
            Purpose::TransferLeader(request) => {
                link.sender.send(&raft.handle_transfer_leader(request).await?).await?;
            }
            Purpose::Append => {
                self.identity.bind(ensemble, &[])?;
                link.serve_appends(raft).await?;
            }
            Purpose::Snapshot(vote, meta) => {
                self.identity.bind(ensemble, &[])?;
                link.serve_snapshot(raft, &self.snapshots, vote, meta).await.inspect_err(
                    |error| tracing::warn!(%error, "cannot receive a snapshot from the leader"),
                )?;
            }
            Purpose::Forward(from) => self.serve_follower(link, from).await?,
        }
        Ok(())
    }

    async fn change_members(&self, change: &Change) -> anyhow::Result<()> {
        ensure!(self.confirmed_as_leader().is_some(), "this member is not the leader");
        let stored = self.metrics(|metrics| metrics.membership_config.clone());
        let config = stored.membership();
        let mut voters = config.get_joint_config().last().cloned().unwrap_or_default();
        let edit = match change {
            Change::AddLearner(member) => {
                ChangeMembers::AddNodes(BTreeMap::from([(member.node, member.clone())]))
            }
            Change::Remove(member) if !voters.contains(&member.node) => {
                ChangeMembers::RemoveNodes(BTreeSet::from([member.node]))
            }
            Change::Remove(member) => ChangeMembers::RemoveVoters(BTreeSet::from([member.node])),
            Change::Promote(member) => {
                voters.retain(|node| {
                    config.get_node(node).is_some_and(|it| it.ordinal != member.ordinal)
                });
                voters.insert(member.node);
                ChangeMembers::ReplaceAllVoters(voters)
            }
            Change::Finish => ChangeMembers::ReplaceAllVoters(voters),
        };
        let unchanged =
            Precondition::LastMembershipLogId { last_membership_log_id: *stored.log_id() };
        timeout(PATIENCE, self.raft.change_membership_if(edit, false, [unchanged])).await??;
        tracing::info!(?change, "changed the members");
        Ok(())
    }

    /// Passes leadership to the lowest voter that is caught up, since members leave from the top.
    pub async fn hand_over(&self) -> anyhow::Result<()> {
        let (own, mut voters) = (self.node(), self.status().membership.voters);
        if !self.raft.is_leader() {
            return Ok(());
        }
        voters.retain(|voter| voter.node != own);
        voters.sort_by_key(|voter| voter.ordinal);
        let mut answers = FuturesOrdered::new();
        for voter in &voters {
            answers.push_back(timeout(
                CANDIDATE_PATIENCE,
                ensemble::status(&self.network.dialer, &voter.address),
            ));
        }
        while let Some(answer) = answers.next().await {
            let Ok(Ok(status)) = answer else { continue };
            if status.caught_up && status.membership.voters.contains(&status.member) {
                self.raft.trigger().transfer_leader(status.member.node).await?;
                let wait = self.raft.wait(Some(HANDOVER_PATIENCE));
                let handed_over =
                    wait.metrics(|it| it.current_leader.is_some_and(|node| node != own), "");
                return handed_over
                    .await
                    .ok()
                    .map(drop)
                    .context("no other member took over in time");
            }
        }
        bail!("no other voter is caught up")
    }
}
