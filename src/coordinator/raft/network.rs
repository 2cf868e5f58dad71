//! The sending end of Raft's messages.

use std::fs::File;
use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use openraft::RaftNetworkFactory;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

use super::peer::{Link, PATIENCE, Purpose};
use super::{Snapshot, Snapshots, Types, Vote};
use crate::coordinator::identity::Identity;
use crate::stored::is_damage;
use crate::wire::ensemble::{self, Member, NodeId, Request};
use crate::wire::net::Dialer;

/// Limits on what may be on its way to one follower, and so on what waits for its disk.
const MAX_UNANSWERED: usize = 16;
const MAX_QUEUED_BYTES: usize = 256 * 1024;

type RpcResult<T> = Result<T, RPCError<Types>>;

#[derive(Clone)]
pub struct Network {
    pub identity: Arc<Identity>,
    pub dialer: Dialer,
    pub snapshots: Arc<Snapshots>,
}

impl Network {
    /// Opens a link to a member, if it is that very node and belongs to no other ensemble.
    pub async fn dial(&self, target: &Member, purpose: &Purpose) -> io::Result<Link> {
        let ensemble = self.identity.ensemble();
        let ensemble = ensemble.ok_or_else(|| io::Error::other("this member is empty"))?;
        let (address, greeting) =
            (self.identity.locate(target).address, Request::Peer { ensemble, to: target.node });
        let opened = ensemble::open(&self.dialer, &address, &greeting);
        let mut link = Link::new(timeout(PATIENCE, opened).await??.0);
        link.sender.queue(purpose);
        Ok(link)
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, _: NodeId, target: &Member) -> Peer {
        Peer { network: self.clone(), target: target.clone(), idle: None }
    }
}

pub struct Peer {
    network: Network,
    target: Member,
    /// A link for appends, kept between streams only when nothing is owed on it.
    idle: Option<Link>,
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl Peer {
    async fn ask<T: DeserializeOwned>(&self, question: Purpose) -> RpcResult<T> {
        let ask = async {
            let mut link = self.network.dial(&self.target, &question).await?;
            link.sender.flush().await?;
            timeout(PATIENCE, link.receiver.receive()).await?
        };
        Ok(ask.await.map_err(unreachable)?)
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: Snapshot,
    ) -> io::Result<SnapshotResponse<Types>> {
        let purpose = Purpose::Snapshot(vote, snapshot.meta);
        let mut link = self.network.dial(&self.target, &purpose).await?;
        link.sender.send_file(snapshot.snapshot).await.inspect_err(|error| {
            if is_damage(error) {
                tracing::warn!(%error, "cannot read the snapshot; writing a new one");
                self.network.snapshots.renew();
            }
        })?;
        loop {
            if let Some(response) = timeout(PATIENCE, link.receiver.receive()).await?? {
                return Ok(response);
            }
        }
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.ask(Purpose::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.ask(Purpose::PreVote(request)).await
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        self.ask(Purpose::TransferLeader(request)).await
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = File;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot) => Ok(sent.map_err(unreachable)?),
            closed = cancel => Err(closed.into()),
        }
    }
}

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let link = match self.idle.take() {
                Some(link) => link,
                None => {
                    self.network.dial(&self.target, &Purpose::Append).await.map_err(unreachable)?
                }
            };
            let pipeline =
                Pipeline { link, input: input.fuse(), unanswered: 0, deadline: Instant::now() };
            let results = stream::unfold(Some((pipeline, self)), |state| async {
                let (mut pipeline, peer) = state?;
                match pipeline.next().await {
                    Ok(Some(Ok(matched))) => Some((Ok(Ok(matched)), Some((pipeline, peer)))),
                    Ok(Some(Err(rejection))) => Some((Ok(Err(rejection.into())), None)),
                    Err(error) => Some((Err(unreachable(error).into()), None)),
                    Ok(None) => {
                        peer.idle = Some(pipeline.link);
                        None
                    }
                }
            });
            Ok(results.boxed())
        })
    }
}

/// Sends appends without waiting for the answers to earlier ones.
struct Pipeline<S> {
    link: Link,
    input: stream::Fuse<S>,
    unanswered: usize,
    /// For the next answer, while one is owed.
    deadline: Instant,
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<S> {
    /// The next answer, or `None` once the input has ended and all of it is answered.
    async fn next(&mut self) -> io::Result<Option<StreamAppendResult<Types>>> {
        while !self.input.is_done() || self.unanswered > 0 {
            let (has_room, is_flushed) = (self.has_room(), self.link.sender.is_flushed());
            tokio::select! {
                biased;
                request = self.input.next(), if has_room => {
                    let Some(request) = request else { continue };
                    if self.unanswered == 0 {
                        self.deadline = Instant::now() + PATIENCE;
                    }
                    self.link.sender.queue(&request);
                    self.unanswered += 1;
                }
                flushed = self.link.sender.flush(), if !is_flushed => flushed?,
                answer = self.link.receiver.receive() => {
                    self.unanswered = self.unanswered.saturating_sub(1);
                    self.deadline = Instant::now() + PATIENCE;
                    return answer.map(Some);
                }
                () = sleep_until(self.deadline), if self.unanswered > 0 => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
        }
        Ok(None)
    }

    fn has_room(&self) -> bool {
        !self.input.is_done()
            && self.unanswered < MAX_UNANSWERED
            && self.link.sender.queued_bytes() < MAX_QUEUED_BYTES
    }
}
