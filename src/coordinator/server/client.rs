//! One connection's requests and replies, kept in order.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use tokio::sync::Notify;

use super::outbox::Outbox;
use super::query::Reader;
use super::sasl::{self, Users};
use super::watches::Watches;
use crate::coordinator::session::ConnectionId;
use crate::coordinator::state::{Command, State};
use crate::coordinator::tree::acl::Caller;
use crate::wire::zookeeper::reply::{Updated, put_reply};
use crate::wire::zookeeper::request::{Auth, Request, sasl_token};
use crate::wire::zookeeper::{ErrorCode, Result, SessionId, Xid, Zxid, op};

/// Past any of these three, the client is not read from until it has caught up.
const MAX_WAITING_REQUESTS: usize = 8192;
const MAX_WAITING_BYTES: usize = 4 * 1024 * 1024;
const OUTPUT_PAUSE_BYTES: usize = 128 * 1024;
/// Events, and reads that lie between writes, cannot wait. Past this the client is dropped.
const MAX_OUTPUT_BYTES: usize = 64 * 1024 * 1024;

enum Waiting {
    Update {
        xid: Xid,
        bytes: usize,
        since: Instant,
    },
    /// It must see the updates before it, and none after it.
    Query(BytesMut),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Connecting,
    Open(SessionId),
    /// Its session has attached elsewhere, which the next request is told.
    Moved,
    /// It ends once its output is sent.
    Closing,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
}

impl std::ops::Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { received: self.received + other.received, sent: self.sent + other.sent }
    }
}

pub struct Client {
    pub id: ConnectionId,
    pub address: SocketAddr,
    pub caller: Caller,
    pub phase: Phase,
    pub timeout: Duration,
    /// How long it has been in a phase other than `Open`.
    pub lingered: Duration,
    /// It has shown life since the leader was last told.
    pub touched: bool,
    pub traffic: Traffic,
    pub output: BytesMut,
    /// Tells its task that there is output, room for input, or an end.
    pub wake: Arc<Notify>,
    /// Of a SASL login that is under way.
    nonce: Option<String>,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
}

impl Client {
    pub fn new(id: ConnectionId, address: SocketAddr, caller: Caller, timeout: Duration) -> Self {
        Self {
            id,
            address,
            caller,
            phase: Phase::Connecting,
            timeout,
            lingered: Duration::ZERO,
            touched: false,
            traffic: Traffic::default(),
            output: BytesMut::new(),
            wake: Arc::default(),
            nonce: None,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
        }
    }

    pub fn outstanding(&self) -> usize {
        self.waiting.len()
    }

    pub fn awaits_update(&self) -> bool {
        matches!(self.waiting.front(), Some(Waiting::Update { .. }))
    }

    pub fn wants_input(&self, outbox: &Outbox) -> bool {
        matches!(self.phase, Phase::Open(_) | Phase::Moved)
            && (self.waiting.is_empty() || !outbox.is_full())
            && self.waiting.len() < MAX_WAITING_REQUESTS
            && self.waiting_bytes < MAX_WAITING_BYTES
            && self.output.len() < OUTPUT_PAUSE_BYTES
    }

    /// Appends one frame to the output, unless the connection is closing.
    pub fn send(&mut self, put: impl FnOnce(&mut BytesMut)) {
        if self.phase == Phase::Closing {
            return;
        }
        self.wake.notify_one();
        put(&mut self.output);
        self.note_sent();
    }

    fn note_sent(&mut self) {
        self.traffic.sent += 1;
        if self.output.len() > MAX_OUTPUT_BYTES {
            tracing::warn!(client = %self.address, "dropping a client that does not read its replies");
            self.output = BytesMut::new();
            self.close();
        }
    }

    pub fn close(&mut self) {
        self.phase = Phase::Closing;
        self.wake.notify_one();
    }

    pub fn receive(
        &mut self,
        frame: BytesMut,
        now: Instant,
        state: &State,
        watches: &mut Watches,
        outbox: &mut Outbox,
        users: &Users,
    ) {
        self.touched = true;
        self.traffic.received += 1;
        let Ok(request) = Request::decode(&frame) else { return self.close() };
        let (xid, zxid, bytes) = (request.xid, state.zxid(), frame.len());
        match (self.phase, request.op) {
            (Phase::Open(_), op::PING) => self.reply(xid, zxid, Ok(None)),
            (Phase::Open(_), op::AUTH) => {
                let result =
                    Auth::decode(request.body).and_then(|it| self.caller.authenticate(&it));
                self.reply(xid, Zxid(0), result.map(|()| None).map_err(|_| ErrorCode::AuthFailed));
            }
            (Phase::Open(_), op::SASL) => match self.log_in(request.body, users) {
                Some(token) => self.send(|out| {
                    put_reply(out, xid, Zxid(0), |out| {
                        out.put_u32(token.len() as u32);
                        out.put_slice(token.as_bytes());
                        Ok(())
                    });
                }),
                None => self.reply(xid, Zxid(0), Err(ErrorCode::AuthFailed)),
            },
            (Phase::Open(session), op) if request.is_update() => {
                let (connection, caller) = (self.id, Cow::Borrowed(&self.caller));
                outbox.push(&Command::Update {
                    session,
                    connection,
                    caller,
                    op,
                    body: request.body,
                });
                self.waiting.push_back(Waiting::Update { xid, bytes, since: now });
                self.waiting_bytes += bytes;
            }
            (Phase::Open(_), _) => {
                self.waiting.push_back(Waiting::Query(frame));
                self.waiting_bytes += bytes;
                self.answer_queries(state, watches);
            }
            // An update in flight will bring the same answer, in its turn.
            _ if !self.waiting.is_empty() => {}
            _ => self.reply(xid, zxid, Err(ErrorCode::SessionMoved)),
        }
    }

    /// Takes one step of a SASL login, and returns the answer.
    fn log_in(&mut self, body: &[u8], users: &Users) -> Option<String> {
        let Some(nonce) = self.nonce.take() else {
            return Some(sasl::challenge(
                self.nonce.insert(hex::encode(rand::random::<[u8; 16]>())),
            ));
        };
        let (user, proof) = sasl::verify(&nonce, sasl_token(body).ok()?, |it| users.password(it))?;
        self.caller.user = Some(user);
        Some(proof)
    }

    /// Answers the queries that are next in line, while the client keeps up with the output.
    pub fn answer_queries(&mut self, state: &State, watches: &mut Watches) {
        while self.output.len() < OUTPUT_PAUSE_BYTES && self.answer_next_query(state, watches) {}
    }

    /// Answers every query that came before the update that is about to be applied.
    pub fn prepare_for_update(&mut self, state: &State, watches: &mut Watches) {
        while self.answer_next_query(state, watches) {}
    }

    fn answer_next_query(&mut self, state: &State, watches: &mut Watches) -> bool {
        let is_query = |next: &mut Waiting| matches!(next, Waiting::Query(_));
        let Some(Waiting::Query(frame)) = self.waiting.pop_front_if(is_query) else { return false };
        self.waiting_bytes -= frame.len();
        let request = Request::decode(&frame).expect("it was decoded on arrival");
        if let Phase::Open(session) = self.phase {
            let (connection, caller) = (self.id, &self.caller);
            Reader { state, watches, connection, session, caller }
                .answer(request, &mut self.output);
            self.note_sent();
        } else {
            self.reply(request.xid, state.zxid(), Err(ErrorCode::SessionMoved));
        }
        true
    }

    /// Returns when the request arrived.
    pub fn finish_update(&mut self, zxid: Zxid, result: Result<Updated>) -> Option<Instant> {
        let Some(Waiting::Update { xid, bytes, since }) = self.waiting.pop_front() else {
            self.close();
            return None;
        };
        self.waiting_bytes -= bytes;
        self.reply(xid, zxid, result.map(Some));
        Some(since)
    }

    fn reply(&mut self, xid: Xid, zxid: Zxid, result: Result<Option<Updated>>) {
        use ErrorCode::{AuthFailed, SessionExpired, SessionMoved};
        let is_last = matches!(
            result,
            Ok(Some(Updated::SessionClosed)) | Err(AuthFailed | SessionExpired | SessionMoved)
        );
        self.send(|out| {
            put_reply(out, xid, zxid, |out| {
                result.map(|body| body.iter().for_each(|body| body.put(out)))
            });
        });
        if is_last {
            self.close();
        }
    }
}
