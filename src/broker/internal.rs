//! How one broker opens a connection to another.
//!
//! The internal port speaks Kafka's protocol too. A first frame that names no Kafka API, the
//! greeting, switches the connection to one of Klamm's own.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ids::{BrokerEpoch, BrokerId, ClusterId, Incarnation};
use super::metadata::Member;
use super::socket::Socket;
use crate::stored::Format;
use crate::wire::frame::take_message;
use crate::wire::net::Dialer;
use crate::wire::spares::Spares;

/// Read as a Kafka request, its magic is a negative API key.
pub const GREETING: Format = Format { magic: *b"\xffKLB", version: 1 };
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// It names the receiver, because an address can pass to another pod.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub cluster: ClusterId,
    pub receiver: BrokerId,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Purpose {
    Replicate {
        follower: BrokerId,
        epoch: BrokerEpoch,
    },
    /// Requests to the controller, one after another.
    Control,
    /// Errands for transactions, one after another.
    Transact,
}

pub async fn dial(
    dialer: &Dialer,
    cluster: ClusterId,
    to: &Member,
    purpose: Purpose,
    max_frame_bytes: usize,
) -> io::Result<Socket> {
    let stream = dialer.connect(&to.direct.to_string(), CONNECT_TIMEOUT).await?;
    let mut socket = Socket::new(stream, max_frame_bytes);
    socket.send_frame(&GREETING.encode(&Greeting { cluster, receiver: to.id, purpose })).await?;
    Ok(socket)
}

/// Puts questions of one purpose to other brokers. Each must be safe to repeat.
pub struct Asker {
    purpose: Purpose,
    spares: Spares<Incarnation, Socket>,
}

impl Asker {
    pub fn new(purpose: Purpose) -> Self {
        Self { purpose, spares: Spares::default() }
    }

    pub async fn ask<Answer: DeserializeOwned>(
        &self,
        dialer: &Dialer,
        cluster: ClusterId,
        to: &Member,
        question: &impl Serialize,
    ) -> io::Result<Answer> {
        // Boxed, because a handshake's state is large and seldom needed.
        let open =
            async { Box::pin(dial(dialer, cluster, to, self.purpose, MAX_ANSWER_BYTES)).await };
        let exchange = |mut socket: Socket| async move {
            socket.send_message(question).await?;
            let answer = take_message(&mut socket.frames.expect().await?)?;
            Ok((socket, answer))
        };
        self.spares.lend(to.incarnation, open, exchange).await
    }
}
