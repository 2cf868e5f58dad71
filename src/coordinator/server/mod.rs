//! The client port.

mod client;
mod hub;
mod metrics;
mod outbox;
mod query;
mod sasl;
mod watches;
mod words;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use super::session::ConnectionId;
use super::tree::acl::Caller;
use crate::wire::frame::{FrameReader, invalid};
use crate::wire::net::{self, Doorway, MAX_CONNECTIONS, Stream};
use crate::wire::tls::{self, Acceptor};
use crate::wire::zookeeper::MAX_FRAME_BYTES;
use crate::wire::zookeeper::request::Connect;
pub use hub::Hub;
use hub::Turn;
pub use outbox::Outbox;
pub use sasl::Users;
pub use words::Mode;

const GREETING_PATIENCE: Duration = Duration::from_secs(10);
const FAREWELL_PATIENCE: Duration = Duration::from_secs(1);

pub type SharedHub = Arc<Mutex<Hub>>;

/// `mode` gives this member's present role, for monitoring tools.
pub async fn serve(
    listener: TcpListener,
    tls: Option<Acceptor>,
    hub: SharedHub,
    mode: impl Fn() -> Mode + Clone + Send + 'static,
) {
    let (tls, doorway) = (Arc::new(tls), Doorway::default());
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (stream, address) = net::accept(&listener, net::Callers::Clients).await;
        let Some(entry) = doorway.enter(address) else { continue };
        let Ok(place) = places.clone().try_acquire_owned() else { continue };
        let (hub, mode, tls) = (hub.clone(), mode.clone(), tls.clone());
        tokio::spawn(async move {
            let stream = Stream::accept(stream, Option::as_ref(&tls)).await;
            let (_place, Ok(stream), ()) = (place, stream, drop(entry)) else { return };
            match converse(stream, address, &hub, mode).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::warn!(client = %address, %error, "dropping a client");
                }
                _ => {}
            }
        });
    }
}

async fn converse(
    stream: Stream,
    address: SocketAddr,
    hub: &SharedHub,
    mode: impl Fn() -> Mode,
) -> io::Result<()> {
    let caller = Caller::new(address.ip(), stream.peer_certificate().and_then(tls::subject));
    let (mut source, mut sink) = tokio::io::split(stream);
    let mut start = [0; 4];
    timeout(GREETING_PATIENCE, source.read_exact(&mut start)).await??;
    let farewell = if start.iter().all(u8::is_ascii_lowercase) {
        words::answer(&start, &hub.lock(), mode()).as_bytes().into()
    } else {
        let mut frames = FrameReader::new((&start[..]).chain(&mut source), MAX_FRAME_BYTES);
        let greeting = timeout(GREETING_PATIENCE, frames.expect()).await??;
        let request = Connect::decode(&greeting).map_err(|_| invalid("a malformed greeting"))?;
        let Some((id, wake)) = hub.lock().connect(&request, address, caller, rand::random()) else {
            return Ok(());
        };
        let ended = relay(&mut frames, &mut sink, hub, id, &wake).await;
        hub.lock().disconnect(id);
        match ended? {
            Some(farewell) => farewell,
            None => return Ok(()),
        }
    };
    // Closing with input unread would reset the connection, and could destroy the last reply.
    let part = async {
        sink.write_all(&farewell).await?;
        sink.shutdown().await?;
        tokio::io::copy(&mut source, &mut tokio::io::sink()).await.map(drop)
    };
    timeout(FAREWELL_PATIENCE, part).await?
}

/// Carries frames both ways until the connection ends, and returns any last bytes to send.
async fn relay(
    frames: &mut FrameReader<impl AsyncRead + Unpin>,
    sink: &mut (impl AsyncWrite + Unpin),
    hub: &SharedHub,
    id: ConnectionId,
    wake: &Notify,
) -> io::Result<Option<BytesMut>> {
    let (mut arrived, mut sending) = (None, BytesMut::new());
    // TLS may still hold some of what was written.
    let mut is_flushed = true;
    loop {
        let next_frame =
            || arrived.take().map_or_else(|| frames.buffered(), |frame| Ok(Some(frame)));
        let turn = hub.lock().exchange(id, next_frame, &mut sending, Instant::now())?;
        match turn {
            Turn::Drop => return Ok(None),
            Turn::WriteAndClose => return Ok(Some(sending)),
            Turn::Write | Turn::ReadAndWrite => {}
        }
        tokio::select! {
            biased;
            written = write_some(sink, &mut sending), if !(sending.is_empty() && is_flushed) => is_flushed = written?,
            frame = frames.next(), if turn == Turn::ReadAndWrite => match frame? {
                Some(frame) => arrived = Some(frame),
                None => return Ok(None),
            },
            () = wake.notified() => {}
        }
    }
}

/// Tells whether all that has been written is on its way. Cancelling it loses nothing.
async fn write_some(
    sink: &mut (impl AsyncWrite + Unpin),
    sending: &mut BytesMut,
) -> io::Result<bool> {
    if sending.is_empty() {
        return sink.flush().await.map(|()| true);
    }
    sink.write_buf(sending).await?;
    Ok(sink.flush().now_or_never().transpose()?.is_some())
}
