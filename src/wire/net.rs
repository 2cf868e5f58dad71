//! Opening connections, from either end, with or without TLS.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsStream;

use super::tls::{Acceptor, Connector};

/// For each port, so that no kind of caller can crowd out another.
pub const MAX_CONNECTIONS: usize = 20_000;
/// From one address, before they have shown who they are.
const MAX_STRANGERS: usize = 512;

/// TLS buffers what is written, so flush before waiting for the other end.
pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// Opens connections; by default without TLS.
#[derive(Clone, Default)]
pub struct Dialer(pub Option<Arc<Connector>>);

/// Counts the connections of a port that have yet to authenticate.
#[derive(Clone, Default)]
pub struct Doorway(Arc<Mutex<HashMap<IpAddr, usize>>>);

/// A place in a [`Doorway`], until it is dropped.
pub struct Entry(Doorway, IpAddr);

impl Doorway {
    pub fn enter(&self, peer: SocketAddr) -> Option<Entry> {
        let mut waiting = self.0.lock();
        let count = waiting.entry(peer.ip()).or_default();
        if *count == MAX_STRANGERS {
            tracing::debug!(%peer, "refusing a connection: {MAX_STRANGERS} from there are unauthenticated");
            return None;
        }
        *count += 1;
        Some(Entry(self.clone(), peer.ip()))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut waiting = self.0.0.lock();
        if let Some(count @ 2..) = waiting.remove(&self.1) {
            waiting.insert(self.1, count - 1);
        }
    }
}

pub async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// How many eighths of the process's file descriptors may be in use for a port to take another
/// connection. The rest are for files, since a server that cannot open one has to stop.
#[derive(Clone, Copy)]
pub enum Callers {
    Clients = 6,
    Peers = 7,
}

impl Callers {
    /// The kernel gives out the lowest free number.
    fn may_keep(self, stream: &TcpStream) -> bool {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        (stream.as_raw_fd() as u64) < limit / 8 * self as u64
    }
}

/// Waits for the next connection, riding out errors.
pub async fn accept(listener: &TcpListener, callers: Callers) -> (TcpStream, SocketAddr) {
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) if !callers.may_keep(&stream) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%peer, "refusing connections: too many file descriptors are in use");
                }
            }
            Ok((stream, peer)) if stream.set_nodelay(true).is_ok() => return (stream, peer),
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Connects to `host:port`; the timeout covers the name lookup too.
pub async fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let stream = tokio::time::timeout(timeout, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

impl Dialer {
    /// The timeout covers the handshake too.
    pub async fn connect(&self, address: &str, timeout: Duration) -> io::Result<Stream> {
        let deadline = tokio::time::Instant::now() + timeout;
        let stream = connect(address, timeout).await?;
        match &self.0 {
            None => Ok(Stream::Plain(stream)),
            Some(tls) => tokio::time::timeout_at(deadline, tls.connect(stream)).await?,
        }
    }
}

impl From<Connector> for Dialer {
    fn from(connector: Connector) -> Self {
        Self(Some(connector.into()))
    }
}

macro_rules! on_either {
    ($stream:expr, $method:ident($($argument:expr),*)) => {
        match $stream {
            Stream::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Tls(stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl Stream {
    /// Does the server's half of the handshake, if the port has TLS.
    pub async fn accept(stream: TcpStream, tls: Option<&Acceptor>) -> io::Result<Self> {
        match tls {
            None => Ok(Self::Plain(stream)),
            Some(tls) => tls.accept(stream).await,
        }
    }

    /// The other end's certificate, which the handshake has verified.
    pub fn peer_certificate(&self) -> Option<&CertificateDer<'static>> {
        let Self::Tls(stream) = self else { return None };
        stream.get_ref().1.peer_certificates()?.first()
    }

    /// Writes all of it, and flushes.
    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes).await?;
        self.flush().await
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut task::Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        on_either!(self.get_mut(), poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut task::Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        on_either!(self.get_mut(), poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut task::Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        on_either!(self.get_mut(), poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut task::Context) -> Poll<io::Result<()>> {
        on_either!(self.get_mut(), poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut task::Context) -> Poll<io::Result<()>> {
        on_either!(self.get_mut(), poll_shutdown(cx))
    }
}
