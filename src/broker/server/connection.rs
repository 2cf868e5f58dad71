//! One client's connection.
//!
//! Requests take effect and are answered in order. Produce requests overlap, so that they share
//! syncs and system calls; any other request waits for those before it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::ensure;
use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

use super::Server;
use super::apis::{self, Call};
use super::fetch::Session;
use super::produce::{Offer, Production};
use super::setbacks::Setbacks;
use crate::broker::auth::{Identity, Meter, Rights};
use crate::broker::gather::Gather;
use crate::broker::metadata::Direction;
use crate::broker::replica::View;
use crate::broker::socket::Socket;

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_UNANSWERED: usize = 256;

/// Who is asking.
pub struct Client<'a> {
    pub listener: &'a str,
    pub host: IpAddr,
    pub identity: Identity,
    /// Notified when a partition that it fetched has news.
    pub wake: Arc<Notify>,
    pub fetch_session: parking_lot::Mutex<Option<Session>>,
}

impl Client<'_> {
    pub fn rights(&self, view: &View) -> Rights {
        self.identity.rights(&view.image.security, self.host)
    }
}

struct Connection<'a> {
    server: &'a Server,
    client: Client<'a>,
    socket: Socket,
    unanswered: VecDeque<Production>,
    setbacks: Setbacks,
    has_produced: bool,
    out: Gather,
}

pub async fn serve(
    server: &Server,
    client: Client<'_>,
    socket: Socket,
    first: BytesMut,
) -> anyhow::Result<()> {
    let mut connection = Connection {
        server,
        client,
        socket,
        unanswered: VecDeque::new(),
        setbacks: Setbacks::default(),
        has_produced: false,
        out: Gather::default(),
    };
    let outcome = connection.run(first).await;
    // What was appended before a failure is not left waiting for somebody else's commit.
    server.store.journal.commit();
    outcome
}

impl Connection<'_> {
    async fn run(&mut self, first: BytesMut) -> anyhow::Result<()> {
        let mut next = Some(first);
        let mut last_request = Instant::now();
        // One timer, moved only when it is too late or has fired: moving it is costly.
        let mut timer = pin!(sleep_until(last_request + IDLE_TIMEOUT));
        loop {
            if next.is_some() {
                last_request = Instant::now();
            }
            while let Some(frame) = next {
                self.handle(Call::parse(frame)?, &mut last_request).await?;
                next = if self.has_room() { self.socket.frames.buffered()? } else { None };
            }
            self.server.store.journal.commit();
            self.send_finished().await?;
            // Readers are not held up by a disk that is behind.
            if std::mem::take(&mut self.has_produced) {
                self.server.store.journal.room().await;
            }

            let deadline =
                self.unanswered.front().map_or(last_request + IDLE_TIMEOUT, Production::deadline);
            if deadline < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(deadline);
            }
            let (has_room, unanswered) = (self.has_room(), &mut self.unanswered);
            tokio::select! {
                biased;
                frame = self.socket.frames.next(), if has_room => match frame? {
                    None => return Ok(()),
                    frame => next = frame,
                },
                () = poll_fn(|cx| unanswered.front_mut().map_or(Poll::Pending, |first| first.poll(cx))) => {}
                () = &mut timer => match unanswered.front_mut() {
                    _ if Instant::now() < deadline => {}
                    Some(first) => first.time_out(),
                    None => return Ok(()),
                },
            }
        }
    }

    fn has_room(&self) -> bool {
        self.unanswered.len() < MAX_UNANSWERED
    }

    /// `now` moves on if the client has to wait for its quota.
    async fn handle(&mut self, call: Call, now: &mut Instant) -> anyhow::Result<()> {
        let meter = self.admit(&call, *now)?;
        if let Some(delay) =
            meter.as_ref().map(|it| it.delay(now.into_std())).filter(|it| !it.is_zero())
        {
            self.finish_productions().await?;
            sleep_until(*now + delay).await;
            *now = Instant::now();
        }
        if call.header.api == ApiKey::Produce {
            self.has_produced = true;
            let mut offer = Offer::read(call, meter, *now)?;
            if offer.is_transactional() {
                Box::pin(self.server.enlist_offer(&self.client, &mut offer)).await;
            }
            self.unanswered.extend(self.server.produce(&self.client, &mut self.setbacks, offer)?);
            return Ok(());
        }
        self.finish_productions().await?;
        // Boxed, so that a connection does not carry the state of every handler.
        Box::pin(apis::answer(self.server, &self.client, meter, call, &mut self.out)).await?;
        self.send_finished().await
    }

    /// Returns the quota that the request counts against.
    fn admit(&self, call: &Call, now: Instant) -> anyhow::Result<Option<Meter>> {
        let (security, identity) =
            (&self.server.store.view().image.security, &self.client.identity);
        ensure!(!identity.is_revoked(security), "the client's password is no longer valid");
        let direction = match call.header.api {
            _ if security.quotas.is_empty() => return Ok(None),
            ApiKey::Produce => Direction::Produce,
            ApiKey::Fetch => Direction::Consume,
            _ => return Ok(None),
        };
        Ok(self.server.meters.lock().find(
            security,
            (identity, &call.client_id),
            direction,
            now.into_std(),
        ))
    }

    async fn finish_productions(&mut self) -> anyhow::Result<()> {
        while let Some(first) = self.unanswered.front_mut() {
            self.server.store.journal.commit();
            if tokio::time::timeout_at(first.deadline(), poll_fn(|cx| first.poll(cx)))
                .await
                .is_err()
            {
                first.time_out();
            }
            self.send_finished().await?;
        }
        Ok(())
    }

    async fn send_finished(&mut self) -> anyhow::Result<()> {
        while let Some(mut first) = self.unanswered.pop_front_if(Production::is_finished) {
            first.resolve_doubt(self.server).await;
            first.respond(self.server, self.client.listener, &mut self.out)?;
        }
        if self.out.is_empty() {
            return Ok(());
        }
        Ok(timeout(IDLE_TIMEOUT, self.socket.send(&mut self.out)).await??)
    }
}
