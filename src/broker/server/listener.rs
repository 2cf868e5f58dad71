//! Accepts connections, finds out who is calling, and tells clients from other brokers.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::BytesMut;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::connection::{self, Client, IDLE_TIMEOUT};
use super::{INTERNAL_LISTENER, Server, login};
use crate::broker::auth::Identity;
use crate::broker::internal::{GREETING, Greeting, Purpose};
use crate::broker::replica::feed;
use crate::broker::socket::Socket;
use crate::wire::frame::take_message;
use crate::wire::net::{self, Callers, Doorway, Entry, MAX_CONNECTIONS, Stream};
use crate::wire::steering::{ORDER, REPLY};
use crate::wire::tls::{self, Acceptor, Clients};

const MAX_REQUEST_BYTES: usize = 100 << 20;
const MAX_LOGIN_BYTES: usize = 4 << 10;
/// For the large requests that are arriving on one listener.
const ARRIVING_BYTES: usize = 512 << 20;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const REGISTRATION_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authentication {
    None,
    Scram,
    MutualTls,
}

impl FromStr for Authentication {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        match text {
            "None" => Ok(Self::None),
            "Scram" => Ok(Self::Scram),
            "MutualTLS" => Ok(Self::MutualTls),
            _ => bail!("{text:?} is not None, Scram or MutualTLS"),
        }
    }
}

/// What a listener asks of those who connect.
pub struct Port {
    name: String,
    tls: Option<Acceptor>,
    authentication: Authentication,
    arriving: Arc<Semaphore>,
}

impl Port {
    pub fn new(
        name: String,
        tls: Option<&Path>,
        authentication: Authentication,
    ) -> anyhow::Result<Self> {
        let clients = match authentication {
            _ if name == INTERNAL_LISTENER => Clients::Peers,
            Authentication::MutualTls => Clients::Certified,
            _ => Clients::Anyone,
        };
        ensure!(
            tls.is_some() || clients != Clients::Certified,
            "listener {name} needs --listener-tls"
        );
        let tls = tls.map(|folder| Acceptor::follow(folder, clients)).transpose()?;
        Ok(Self { name, tls, authentication, arriving: Semaphore::new(ARRIVING_BYTES).into() })
    }
}

/// Dropping it ends its connections too.
pub async fn listen(server: Arc<Server>, port: Port, listener: TcpListener) -> ! {
    let callers = if port.name == INTERNAL_LISTENER { Callers::Peers } else { Callers::Clients };
    let (port, doorway, mut connections) = (Arc::new(port), Doorway::default(), JoinSet::new());
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            (stream, peer) = net::accept(&listener, callers) => {
                let (server, port) = (server.clone(), port.clone());
                if let Some(entry) = doorway.enter(peer).filter(|_| connections.len() < MAX_CONNECTIONS) {
                    connections.spawn(async move {
                        server.traffic.connections.fetch_add(1, Relaxed);
                        serve(&server, &port, stream, peer, entry).await.unwrap_or_else(|error| log_end(peer, &error));
                        server.traffic.connections.fetch_sub(1, Relaxed);
                    });
                }
            }
        }
    }
}

fn log_end(peer: SocketAddr, error: &anyhow::Error) {
    if error.downcast_ref().is_some_and(|io: &io::Error| io.kind() != io::ErrorKind::InvalidData) {
        tracing::debug!(%peer, "a connection ended: {error:#}");
    } else {
        tracing::warn!(%peer, "closing a connection: {error:#}");
    }
}

async fn serve(
    server: &Server,
    port: &Port,
    stream: TcpStream,
    peer: SocketAddr,
    entry: Entry,
) -> anyhow::Result<()> {
    let stream = Stream::accept(stream, port.tls.as_ref()).await?;
    let certified = stream.peer_certificate().and_then(tls::common_name);
    let mut socket = Socket::new(stream, MAX_LOGIN_BYTES);
    let identity = match port.authentication {
        _ if port.name == INTERNAL_LISTENER => Identity::Peer,
        Authentication::None => Identity::Anonymous,
        Authentication::MutualTls => {
            Identity::user(certified.context("the certificate has no common name")?, None)
        }
        Authentication::Scram => {
            await_metadata(server).await?;
            let login = timeout(LOGIN_TIMEOUT, Box::pin(login::scram(server, &mut socket))).await;
            login.map_err(io::Error::from)??
        }
    };
    drop(entry);
    let is_peer = matches!(identity, Identity::Peer);
    socket.frames.raise_limit(MAX_REQUEST_BYTES, (!is_peer).then(|| port.arriving.clone()));
    let Some(first) = next_request(&mut socket).await? else { return Ok(()) };
    await_metadata(server).await?;
    if is_peer && first.starts_with(&ORDER.magic) {
        serve_orders(server, socket, first).await
    } else if is_peer && first.starts_with(&GREETING.magic) {
        serve_broker(server, socket, first).await
    } else {
        let client = Client {
            listener: &port.name,
            host: peer.ip(),
            identity,
            wake: Arc::default(),
            fetch_session: Default::default(),
        };
        connection::serve(server, client, socket, first).await
    }
}

/// Without metadata it could only mislead; hanging up sends the client to another broker.
async fn await_metadata(server: &Server) -> io::Result<()> {
    timeout(REGISTRATION_WAIT, server.store.view_when(|view| view.own_epoch.is_some())).await?;
    Ok(())
}

async fn serve_orders(server: &Server, mut socket: Socket, first: BytesMut) -> anyhow::Result<()> {
    let mut next = Some(first);
    while let Some(frame) = next {
        let reply = server.steer(ORDER.decode(&frame).context("cannot read an order")?).await;
        socket.send_frame(&REPLY.encode(&reply)).await?;
        next = next_request(&mut socket).await?;
    }
    Ok(())
}

/// `None` once the other end has hung up, or been idle for too long.
async fn next_request(socket: &mut Socket) -> io::Result<Option<BytesMut>> {
    timeout(IDLE_TIMEOUT, socket.frames.next()).await.unwrap_or(Ok(None))
}

async fn serve_broker(server: &Server, mut socket: Socket, first: BytesMut) -> anyhow::Result<()> {
    let cluster = server.store.view().cluster;
    let greeting: Greeting = GREETING.decode(&first).context("cannot read a broker's greeting")?;
    ensure!(
        (greeting.cluster, greeting.receiver) == (cluster, server.store.me),
        "it is meant for another broker"
    );
    match greeting.purpose {
        Purpose::Replicate { follower, epoch } => {
            feed(&server.store, (follower, epoch), &mut socket).await?
        }
        Purpose::Transact => server.serve_errands(&mut socket).await?,
        Purpose::Control => {
            while let Some(mut frame) = next_request(&mut socket).await? {
                let reply = tokio::select! {
                    reply = server.inbox.submit(take_message(&mut frame)?) => reply,
                    _ = socket.frames.next() => break,
                };
                socket.send_message(&reply.ok_or(io::Error::other("deposed"))?).await?;
            }
        }
    }
    Ok(())
}
