//! Where the state meets this member's clients.
//!
//! One lock covers it all, so a change, its watch events, its reply and the reads behind it reach
//! each connection's output in that order.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::sync::Notify;

use super::client::{Client, Phase, Traffic};
use super::outbox::Outbox;
use super::sasl::Users;
use super::watches::Watches;
use super::words::Latency;
use crate::coordinator::session::{ConnectionId, MAX_TIMEOUT_MILLIS, MIN_TIMEOUT_MILLIS, Session};
use crate::coordinator::state::{Batch, Command, Outcome, State};
use crate::coordinator::tree::Event;
use crate::coordinator::tree::acl::Caller;
use crate::wire::zookeeper::reply::{Connected, put_event};
use crate::wire::zookeeper::request::Connect;
use crate::wire::zookeeper::{Password, Permissions, SessionId, Zxid};

/// How long clients are served without word from a leader: enough to sit out an election.
const MAX_SILENCE: Duration = Duration::from_secs(2);
/// An idle connection keeps no larger buffer.
const KEPT_BUFFER_BYTES: usize = 16 * 1024;

/// What a connection's task does next.
#[derive(PartialEq, Eq)]
pub enum Turn {
    ReadAndWrite,
    Write,
    WriteAndClose,
    Drop,
}

pub struct Hub {
    pub state: State,
    pub outbox: Outbox,
    pub users: Users,
    /// Tells whoever carries batches to the leader that there is one.
    pub outbox_ready: Arc<Notify>,
    pub(super) clients: BTreeMap<ConnectionId, Box<Client>>,
    pub(super) watches: Watches,
    /// Of the connections that have ended.
    past_traffic: Traffic,
    pub(super) latency: Latency,
    next_connection: ConnectionId,
    events: Vec<Event>,
    is_stopping: bool,
    /// When the state was last known to be current. `None` until this run's first batch applies.
    current_at: Option<Instant>,
    /// What the leader had applied at some time, if this member has yet to get there.
    leader_was_at: Option<(Zxid, Instant)>,
}

impl Hub {
    pub fn new(outbox: Outbox, first_connection: ConnectionId) -> Self {
        Self {
            state: State::default(),
            outbox,
            users: Users::default(),
            outbox_ready: Arc::default(),
            clients: BTreeMap::new(),
            watches: Watches::default(),
            past_traffic: Traffic::default(),
            latency: Latency::default(),
            next_connection: first_connection,
            events: Vec::new(),
            is_stopping: false,
            current_at: None,
            leader_was_at: None,
        }
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.clients.values().fold(self.past_traffic, |sum, client| sum + client.traffic)
    }

    pub fn is_serving(&self) -> bool {
        self.current_at.is_some()
    }

    /// Takes no more connections or requests, because the process is about to end.
    pub fn stop_reading(&mut self) {
        self.is_stopping = true;
    }

    pub fn is_drained(&self) -> bool {
        !self.is_serving() || self.outbox.is_empty()
    }

    /// Takes on a connection, unless the member is not serving. `fresh` is for a new session.
    pub fn connect(
        &mut self,
        request: &Connect,
        address: SocketAddr,
        caller: Caller,
        fresh: Password,
    ) -> Option<(ConnectionId, Arc<Notify>)> {
        self.current_at.filter(|_| !self.is_stopping)?;
        let owner = self.next_connection;
        self.next_connection.0 = owner.0.wrapping_add(1);
        let terms = Session {
            // A password of the wrong length is just a wrong password.
            password: request.session.and(request.password.try_into().ok()).unwrap_or(fresh),
            timeout_millis: request.timeout_millis.clamp(MIN_TIMEOUT_MILLIS, MAX_TIMEOUT_MILLIS),
            owner,
        };
        let known = request.session.and_then(|session| self.state.image.sessions.get(&session));
        self.propose(&Command::Connect {
            resume: request.session,
            replaces: known.map(|session| session.owner),
            terms,
            last_zxid: request.last_zxid,
        });
        let client = Client::new(owner, address, caller, terms.timeout());
        let wake = client.wake.clone();
        self.clients.insert(owner, Box::new(client));
        Some((owner, wake))
    }

    pub fn disconnect(&mut self, id: ConnectionId) {
        let Some(client) = self.clients.remove(&id) else { return };
        self.watches.remove_all(id);
        self.past_traffic = self.past_traffic + client.traffic;
        client.wake.notify_one();
    }

    fn disconnect_all(&mut self) {
        while let Some((&id, _)) = self.clients.first_key_value() {
            self.disconnect(id);
        }
    }

    /// Takes as many requests from `next_frame` as there is room for, and refills `sending` if it
    /// is empty.
    pub fn exchange(
        &mut self,
        id: ConnectionId,
        mut next_frame: impl FnMut() -> io::Result<Option<BytesMut>>,
        sending: &mut BytesMut,
        now: Instant,
    ) -> io::Result<Turn> {
        let Some(client) = self.clients.get_mut(&id) else { return Ok(Turn::Drop) };
        client.answer_queries(&self.state, &mut self.watches);
        let mut wants_more = false;
        while !wants_more && !self.is_stopping && client.wants_input(&self.outbox) {
            match next_frame()? {
                Some(frame) => client.receive(
                    frame,
                    now,
                    &self.state,
                    &mut self.watches,
                    &mut self.outbox,
                    &self.users,
                ),
                None => wants_more = true,
            }
        }
        if sending.is_empty() {
            if client.output.is_empty() && sending.try_reclaim(KEPT_BUFFER_BYTES) {
                *sending = BytesMut::new();
            }
            std::mem::swap(sending, &mut client.output);
            // Taking replies is a sign of life too, from a client whose requests have to wait.
            client.touched |= !wants_more && !sending.is_empty();
        }
        let turn = match client.phase {
            Phase::Closing if client.output.is_empty() => Turn::WriteAndClose,
            _ if wants_more => Turn::ReadAndWrite,
            _ => Turn::Write,
        };
        self.announce_outbox();
        Ok(turn)
    }

    pub fn propose(&mut self, command: &Command) {
        self.outbox.push(command);
        self.announce_outbox();
    }

    pub fn send_again(&mut self) {
        self.outbox.send_again();
        self.announce_outbox();
    }

    fn announce_outbox(&self) {
        if self.outbox.can_send() {
            self.outbox_ready.notify_one();
        }
    }

    /// Applies a committed batch, whose log entry has `term`.
    pub fn apply(&mut self, batch: &Batch, term: u64, now: Instant) {
        if !self.state.admit(batch) {
            return;
        }
        if self.outbox.settle(batch) && self.current_at.is_none() {
            self.current_at = Some(now);
            tracing::info!(zxid = self.state.zxid().0, "serving clients");
        }
        for command in batch.commands() {
            self.apply_command(&command, term, now);
        }
        self.announce_outbox();
    }

    fn apply_command(&mut self, command: &Command, term: u64, now: Instant) {
        let origin = match *command {
            Command::Connect { terms, .. } => Some(terms.owner),
            Command::Update { connection, .. } => Some(connection),
            Command::Expire { .. } | Command::Reap | Command::Restore(..) => None,
        };
        if let Some(client) = origin.and_then(|id| self.clients.get_mut(&id)) {
            client.prepare_for_update(&self.state, &mut self.watches);
        }
        let outcome = self.state.apply(command, term, &mut self.events);
        match outcome {
            // The client learns of its expiry on reconnecting, and not from its own znodes' events.
            Outcome::Expired(owner) => self.disconnect(owner),
            Outcome::Emptied => self.disconnect_all(),
            Outcome::Connected { replaces: Some(old), .. } => {
                if let Some(old) =
                    self.clients.get_mut(&old).filter(|it| it.phase != Phase::Closing)
                {
                    old.phase = Phase::Moved;
                    self.watches.remove_all(old.id);
                }
            }
            _ => {}
        }
        self.fire_watches();
        let Some(client) = origin.and_then(|id| self.clients.get_mut(&id)) else { return };
        match outcome {
            Outcome::Connected { reply, .. } => {
                client.send(|out| reply.put(out));
                (client.phase, client.lingered) = (Phase::Open(reply.session), Duration::ZERO);
            }
            Outcome::NoSuchSession => {
                client.send(|out| Connected::default().put(out));
                client.close();
            }
            Outcome::Overtaken => client.close(),
            Outcome::ClientIsAhead => {
                tracing::warn!(client = %client.address, "refusing a client that has seen a later zxid");
                client.close();
            }
            Outcome::Updated(result) => {
                if let Some(arrived) = client.finish_update(self.state.zxid(), result) {
                    self.latency.note(now.saturating_duration_since(arrived));
                }
                client.answer_queries(&self.state, &mut self.watches);
            }
            Outcome::Expired(_) | Outcome::Emptied | Outcome::Nothing => {}
        }
    }

    fn fire_watches(&mut self) {
        let zxid = self.state.zxid();
        for Event { kind, path, acl } in self.events.drain(..) {
            for id in self.watches.fire(kind, &path) {
                let client = self.clients.get_mut(&id).expect("watches end with their connection");
                if acl.allows(&client.caller, Permissions::READ) {
                    client.send(|out| put_event(out, zxid, kind, &path));
                }
            }
        }
    }

    /// Jumps to a snapshot, and returns the old state. Clients must reconnect to learn what they missed.
    pub fn replace_state(&mut self, state: State) -> State {
        self.stop_serving();
        std::mem::replace(&mut self.state, state)
    }

    /// Drops every client. Serving resumes once a new run's first batch has been through the log.
    pub fn stop_serving(&mut self) {
        self.disconnect_all();
        (self.current_at, self.leader_was_at) = (None, None);
        self.outbox.start_new_run();
        self.announce_outbox();
    }

    /// The sessions that have shown life here since the last call.
    pub fn take_touched(&mut self) -> Vec<SessionId> {
        let touched = |client: &mut Box<Client>| {
            let is_alive = std::mem::take(&mut client.touched) || client.awaits_update();
            match client.phase {
                Phase::Open(session) if is_alive => Some(session),
                _ => None,
            }
        };
        self.clients.values_mut().filter_map(touched).collect()
    }

    /// Notes that a leader with a quorum had applied up to `zxid` at the time `at`.
    pub fn hear_from_leader(&mut self, zxid: Zxid, at: Instant) {
        self.note_progress();
        self.leader_was_at.get_or_insert((zxid, at));
        self.note_progress();
    }

    fn note_progress(&mut self) {
        if let Some((_, at)) = self.leader_was_at.take_if(|(zxid, _)| *zxid <= self.state.zxid()) {
            self.current_at = self.current_at.map(|current_at| current_at.max(at));
        }
    }

    /// Drops the clients that should look for another member. `step` is the time since the last call.
    pub fn tick(&mut self, now: Instant, step: Duration) {
        self.note_progress();
        let Some(current_at) = self.current_at else { return };
        let silence = now.saturating_duration_since(current_at);
        if silence > MAX_SILENCE {
            tracing::warn!("out of touch with any leader; dropping clients until there is one");
            return self.stop_serving();
        }
        let mut dropped = Vec::new();
        for client in self.clients.values_mut() {
            if !matches!(client.phase, Phase::Open(_)) {
                client.lingered += step;
            }
            // A client must know that it is cut off before a leader can expire its session.
            if silence > client.timeout / 2 || client.lingered > client.timeout {
                dropped.push(client.id);
            }
        }
        dropped.into_iter().for_each(|id| self.disconnect(id));
    }
}
