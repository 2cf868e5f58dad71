//! A connection between two members, and the receiving end of Raft's messages.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures::{FutureExt, StreamExt, stream};
use openraft::raft::{
    AppendEntriesRequest, StreamAppendResult, TransferLeaderRequest, VoteRequest,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::{Raft, Snapshot, SnapshotMeta, Snapshots, Types, Vote, blocking, snapshot};
use crate::wire::ensemble::NodeId;
use crate::wire::frame::{FrameReader, put_frame, put_message, take_message};
use crate::wire::net::Stream;

const MAX_FRAME_BYTES: usize = 16 * 1024 * 1024;
/// A peer that owes something and makes no progress for this long is given up.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// The first message after the greeting. It says what the connection is for.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Requests follow, each answered in turn, until one is rejected.
    Append,
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Chunks follow, a frame each, and then an empty frame.
    Snapshot(Vote, SnapshotMeta),
    /// This member sends its batches and its sessions' signs of life to the leader.
    Forward(NodeId),
}

pub struct Receiver(pub FrameReader<ReadHalf<Stream>>);

impl Receiver {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        take_message(&mut self.0.expect().await?)
    }

    /// A snapshot's next chunk, checked, or `None` after the last.
    pub async fn receive_chunk(&mut self) -> io::Result<Option<BytesMut>> {
        let chunk = self.0.expect().await?;
        if !chunk.is_empty() {
            snapshot::CHUNK.unseal(&chunk)?;
        }
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }

    pub async fn receive_file(&mut self, snapshots: &Snapshots) -> io::Result<File> {
        let file = Arc::new(snapshots.scratch()?);
        while let Some(chunk) = timeout(PATIENCE, self.receive_chunk()).await?? {
            let file = file.clone();
            blocking(move || snapshot::write_chunk(&file, &chunk)).await?;
        }
        file.try_clone()
    }
}

pub struct Sender {
    socket: WriteHalf<Stream>,
    queued: BytesMut,
    /// TLS may still hold some of what was written.
    is_flushing: bool,
}

impl Sender {
    pub fn queue(&mut self, message: &impl Serialize) {
        put_frame(&mut self.queued, |out| put_message(out, message));
    }

    pub fn queue_raw(&mut self, frame: &[u8]) {
        put_frame(&mut self.queued, |out| out.extend_from_slice(frame));
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued.len()
    }

    pub fn is_flushed(&self) -> bool {
        self.queued.is_empty() && !self.is_flushing
    }

    /// Cancelling it loses nothing.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.is_flushing = true;
        self.socket.write_all_buf(&mut self.queued).await?;
        self.socket.flush().await?;
        self.is_flushing = false;
        Ok(())
    }

    /// Sends a snapshot's chunks from the file's position on.
    pub async fn send_file(&mut self, file: File) -> io::Result<()> {
        let file = Arc::new(file);
        loop {
            let file = file.clone();
            let chunk = blocking(move || snapshot::read_chunk(&file)).await?;
            self.queue_raw(chunk.as_deref().unwrap_or_default());
            timeout(PATIENCE, self.flush()).await??;
            if chunk.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.queue(message);
        self.flush().await
    }
}

pub struct Link {
    pub receiver: Receiver,
    pub sender: Sender,
}

impl Link {
    pub fn new(stream: Stream) -> Self {
        let (source, socket) = tokio::io::split(stream);
        let receiver = Receiver(FrameReader::new(source, MAX_FRAME_BYTES));
        Self { receiver, sender: Sender { socket, queued: BytesMut::new(), is_flushing: false } }
    }

    pub async fn serve_appends(self, raft: &Raft) -> io::Result<()> {
        let Self { receiver, mut sender } = self;
        let requests = stream::unfold(receiver, |mut receiver| async {
            Some((receiver.receive::<AppendEntriesRequest<Types>>().await.ok()?, receiver))
        });
        let mut results = std::pin::pin!(raft.stream_append(requests).fuse());
        while let Some(first) = results.next().await {
            let mut next = Some(first);
            while let Some(result) = next {
                let result: StreamAppendResult<Types> =
                    result.map_err(io::Error::other)?.map_err(Into::into);
                sender.queue(&result);
                next = results.next().now_or_never().flatten();
            }
            sender.flush().await?;
        }
        Ok(())
    }

    pub async fn serve_snapshot(
        mut self,
        raft: &Raft,
        snapshots: &Snapshots,
        vote: Vote,
        meta: SnapshotMeta,
    ) -> io::Result<()> {
        let snapshot = Snapshot { meta, snapshot: self.receiver.receive_file(snapshots).await? };
        let mut install = std::pin::pin!(raft.install_full_snapshot(vote, snapshot));
        // A large one takes long to load, so `None` tells the leader to keep waiting.
        loop {
            let installed = timeout(PATIENCE / 4, &mut install).await.ok();
            let response = installed.transpose().map_err(io::Error::other)?;
            self.sender.send(&response).await?;
            if response.is_some() {
                return Ok(());
            }
        }
    }
}
