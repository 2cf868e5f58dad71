//! A client that sends exactly the bytes that a test gives it.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use klamm::wire::frame::FrameReader;
use klamm::wire::zookeeper::op;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::eventually;

pub fn int(value: i32) -> Vec<u8> {
    value.to_be_bytes().into()
}

pub fn text(value: impl AsRef<[u8]>) -> Vec<u8> {
    [&int(value.as_ref().len() as i32), value.as_ref()].concat()
}

pub fn request(op: i32, fields: &[Vec<u8>]) -> Vec<u8> {
    text([int(1), int(op), fields.concat()].concat())
}

/// `flags` is 0 for a persistent znode and 1 for an ephemeral one.
pub fn create(path: &str, flags: i32) -> Vec<u8> {
    let acl = [int(1), int(31), text("world"), text("anyone")].concat();
    request(op::CREATE, &[text(path), text(""), acl, int(flags)])
}

pub fn get(path: &str, watch: bool) -> Vec<u8> {
    request(op::GET_DATA, &[text(path), vec![watch.into()]])
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    pub last_zxid: i64,
    pub timeout_millis: i32,
    pub session: i64,
    pub password: Vec<u8>,
}

#[derive(Debug)]
pub struct Reply {
    pub xid: i32,
    pub zxid: i64,
    pub code: i32,
    pub body: BytesMut,
}

pub struct Raw {
    frames: FrameReader<TcpStream>,
    pub granted: Terms,
}

impl Raw {
    /// `None` if the member closes the connection without an answer.
    pub async fn greet(address: &str, terms: &Terms) -> Option<Self> {
        let frames = FrameReader::new(TcpStream::connect(address).await.ok()?, 32 << 20);
        let mut raw = Self { frames, granted: Terms::default() };
        let [zxid, session] = [terms.last_zxid, terms.session].map(|n| n.to_be_bytes().to_vec());
        let fields = [int(0), zxid, int(terms.timeout_millis), session, text(&terms.password)];
        raw.send(&text(fields.concat())).await;
        let mut reply = raw.frame().await?.split_off(4);
        (raw.granted.timeout_millis, raw.granted.session) = (reply.get_i32(), reply.get_i64());
        raw.granted.password = reply[4..20].to_vec();
        Some(raw)
    }

    pub async fn resume(address: &str, terms: &Terms) -> Self {
        eventually("a greeting", async || Self::greet(address, terms).await.ok_or("refused")).await
    }

    pub async fn open(address: &str, timeout_millis: i32) -> Self {
        Self::resume(address, &Terms { timeout_millis, ..Terms::default() }).await
    }

    /// A closed connection shows in the next read.
    pub async fn send(&mut self, bytes: &[u8]) {
        let _ = self.frames.get_mut().write_all(bytes).await;
    }

    async fn frame(&mut self) -> Option<BytesMut> {
        let next = tokio::time::timeout(Duration::from_secs(30), self.frames.next());
        next.await.expect("the member neither answers nor closes").ok()?
    }

    /// `None` once the connection is closed.
    pub async fn next(&mut self) -> Option<Reply> {
        let mut body = self.frame().await?;
        Some(Reply { xid: body.get_i32(), zxid: body.get_i64(), code: body.get_i32(), body })
    }

    pub async fn call(&mut self, request: &[u8]) -> Reply {
        self.send(request).await;
        self.next().await.expect("a reply")
    }
}

/// Sends `question` on a new connection, and returns all that comes back.
pub async fn ask(address: &str, question: impl AsRef<[u8]>) -> String {
    let mut stream = eventually("an open port", async || TcpStream::connect(address).await).await;
    stream.write_all(question.as_ref()).await.unwrap();
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer).await;
    String::from_utf8_lossy(&answer).into_owned()
}
