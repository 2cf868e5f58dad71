//! A ZooKeeper session that sends one request over and over. A full client would cost more than
//! the server that it measures.

use std::time::Instant;

use anyhow::{Context, ensure};
use bytes::{BufMut, BytesMut};
use tokio::time::timeout;

use super::PATIENCE;
use crate::wire::frame::{FrameReader, put_frame};
use crate::wire::net::{Dialer, Stream};
use crate::wire::zookeeper::reply::{put_bytes, put_grant};
use crate::wire::zookeeper::{Grant, MAX_FRAME_BYTES, Permissions, op};

const EPHEMERAL: i32 = 1;
const ANY_VERSION: i32 = -1;
/// In a reply, after the xid and the zxid.
const ERROR_AT: usize = 12;

pub struct Session {
    frames: FrameReader<Stream>,
    /// Of its ephemeral znode.
    pub path: String,
}

fn request(op: i32, body: impl FnOnce(&mut BytesMut)) -> BytesMut {
    let mut out = BytesMut::new();
    put_frame(&mut out, |out| {
        out.put_i32(1);
        out.put_i32(op);
        body(out);
    });
    out
}

pub fn write(path: &str, data: &[u8]) -> BytesMut {
    request(op::SET_DATA, |out| {
        put_bytes(out, path);
        put_bytes(out, data);
        out.put_i32(ANY_VERSION);
    })
}

pub fn read(path: &str, watch: bool) -> BytesMut {
    request(op::GET_DATA, |out| {
        put_bytes(out, path);
        out.put_u8(watch.into());
    })
}

impl Session {
    pub async fn open(host: &str, data: &[u8]) -> anyhow::Result<Self> {
        let stream = Dialer::default().connect(host, PATIENCE).await;
        let stream = stream.with_context(|| format!("cannot connect to {host}"))?;
        let path = format!("/klamm-bench-{:x}", rand::random::<u64>());
        let (mut frames, mut greeting) =
            (FrameReader::new(stream, MAX_FRAME_BYTES), BytesMut::new());
        put_frame(&mut greeting, |out| {
            // No protocol version or last zxid before the timeout, and no session after it.
            out.put_bytes(0, 12);
            out.put_u32(PATIENCE.as_millis() as u32);
            out.put_u64(0);
            put_bytes(out, [0; 16]);
        });
        frames.get_mut().send(&greeting).await?;
        let welcome = timeout(PATIENCE, frames.expect()).await.unwrap_or_else(|e| Err(e.into()));
        welcome.with_context(|| format!("{host} grants no session"))?;
        let create = request(op::CREATE, |out| {
            put_bytes(out, &path);
            put_bytes(out, data);
            out.put_u32(1);
            put_grant(out, Grant { permissions: Permissions::ALL, scheme: "world", id: "anyone" });
            out.put_i32(EPHEMERAL);
        });
        let mut session = Self { frames, path };
        session.call(&create).await?;
        Ok(session)
    }

    pub async fn close(mut self) -> anyhow::Result<()> {
        self.call(&request(op::CLOSE_SESSION, |_| ())).await
    }

    pub async fn call(&mut self, request: &[u8]) -> anyhow::Result<()> {
        self.send(request).await?;
        self.receive().await.map(drop)
    }

    /// Returns when it began to.
    pub async fn send(&mut self, requests: &[u8]) -> anyhow::Result<Instant> {
        let since = Instant::now();
        self.frames.get_mut().send(requests).await?;
        Ok(since)
    }

    /// Waits for a reply or an event, and tells how many have come.
    pub async fn receive(&mut self) -> anyhow::Result<usize> {
        let first = timeout(PATIENCE, self.frames.expect()).await;
        let first = first.context("a server does not answer")?.context("a session has ended")?;
        let (mut next, mut count) = (Some(first), 0);
        while let Some(frame) = next {
            let code = frame.get(ERROR_AT..).and_then(<[u8]>::first_chunk).copied();
            let code = i32::from_be_bytes(code.context("a reply is cut short")?);
            ensure!(code == 0, "the server answered with error {code}");
            (next, count) = (self.frames.buffered()?, count + 1);
        }
        Ok(count)
    }
}
