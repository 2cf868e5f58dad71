//! How the operator steers a broker cluster, beyond what Kafka's admin protocol can say.
//!
//! An order goes to the internal port of any broker, which has the controller decide it. Each may
//! be sent again when its reply is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{fmt, io};

use bytes::BytesMut;
use futures::TryFutureExt;
use serde::{Deserialize, Serialize};

use super::frame::{FrameReader, put_frame};
use super::net::{Dialer, Stream};
use super::spares::Spares;
use crate::stored::Format;

/// Read as a Kafka request, its magic is a negative API key.
pub const ORDER: Format = Format { magic: *b"\xffKLO", version: 1 };
pub const REPLY: Format = Format { magic: *b"KLOR", version: 1 };
/// How long a broker waits for the controller before it refuses an order.
pub const CONTROLLER_PATIENCE: Duration = Duration::from_secs(3);
/// For a note's key and value together.
pub const MAX_NOTE_BYTES: usize = 2048;
/// How many partitions a report lists for each broker.
pub const BLOCKERS_LISTED: usize = 5;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Report,
    Intend(Intent),
    /// Grants the broker a restart permit, unless a partition blocks it. The report tells which.
    Permit {
        broker: i32,
        epoch: u64,
    },
    /// Gives a permit back, unless the broker has since begun to stop.
    Release {
        broker: i32,
    },
    /// Starts, redirects or reverses the moves that give a topic this many replicas.
    Replicate {
        topic: String,
        factor: usize,
    },
    /// Keeps a value with the cluster's metadata, or removes it.
    WriteNote {
        key: String,
        value: Option<String>,
    },
    ReadNote {
        key: String,
    },
    /// For the receiver alone: the cluster is being deleted, so it need not wait for a permit.
    Dismiss,
    /// For the receiver alone, which does nothing.
    Ping,
    /// Asks what these changes would lead to, and makes none.
    Forecast(Edit),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// For `Report`, and for `Intend`, `Permit` and `Release` with their effects.
    Report(Report),
    Note(Option<String>),
    /// The order is wrong as things stand; the text names the cause.
    Refused(String),
    /// Nobody decided it. Try again.
    NoController,
    Forecast(Forecast),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub intent: Intent,
    /// For the cluster; `None` is the default.
    pub settings: BTreeMap<String, Option<String>>,
    /// Replication factors, by topic.
    pub factors: Vec<(String, usize)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forecast {
    /// Just after the edit.
    pub report: Report,
    /// By topic: the partitions that get new or borrowed replicas, and how many.
    pub copies: BTreeMap<String, Vec<(i32, usize)>>,
}

/// What the operator is about to do. It lasts until the next one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    /// The brokers are to be 0 to `size - 1`. Others take no new replicas, are emptied, and are
    /// unregistered once empty and stopped. Once all of the wanted ones run, replicas are evened
    /// out over them.
    pub size: Option<usize>,
    /// Brokers that will soon stop. Their partitions without a spare replica borrow one, and keep
    /// it until they are off this list and back in sync. Leadership does not return to them.
    pub expected_down: BTreeSet<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub controller: Option<i32>,
    pub intent: Intent,
    /// All that are registered, running or not.
    pub brokers: BTreeMap<i32, BrokerReport>,
    pub partitions: usize,
    pub offline: usize,
    /// How often a partition has lost its leader or too many in-sync replicas to take writes.
    pub outages: u64,
    /// With one of their own replicas out of sync; those being filled or borrowed do not count.
    pub under_replicated: usize,
    /// With replicas being moved. Loans are not moves.
    pub moving: usize,
    pub borrowing: usize,
    /// Whose preferred replica is about to get its leadership back.
    pub returning_leaders: usize,
    /// Replicas have yet to be evened out over the intended brokers.
    pub rebalance_pending: bool,
    /// A topic with more replicas than the intended size, and their number. While there is one,
    /// no broker is emptied.
    pub misfit: Option<(String, usize)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerReport {
    pub epoch: u64,
    pub alive: bool,
    pub rack: Option<String>,
    /// The IP address or host at which this run of the broker is reached directly.
    pub host: String,
    pub permit: Permit,
    /// Including those being filled, left or lent.
    pub replicas: usize,
    pub leaders: usize,
    /// Its own replicas that have a leader and are not in sync with it.
    pub behind: usize,
    /// The partitions for whose sake it would be refused a permit now.
    pub blocked_by: usize,
    /// The first few of those.
    pub blockers: Vec<Blocker>,
}

/// It ends when the broker's next run registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Permit {
    #[default]
    None,
    /// The broker has been told to stop, and waits for one.
    Wanted,
    /// The operator took it, and may give it back.
    Held,
    /// The broker knows of it, and is stopping.
    InUse,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocker {
    pub topic: String,
    pub partition: i32,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// It needs one of these replicas in sync first.
    Lagging(Vec<i32>),
    /// It has no spare replica, and is borrowing one or will once the broker is expected down.
    Borrowing,
    /// It has no spare replica, and there is no broker to borrow one from.
    NoLender,
    /// It has no spare replica, and the cluster is set to wait for that to change.
    NoSpare,
}

impl Permit {
    pub fn is_granted(self) -> bool {
        matches!(self, Self::Held | Self::InUse)
    }
}

impl BrokerReport {
    /// Names the partitions that block a permit, if any do.
    pub fn describe_blockers(&self) -> Option<String> {
        let named: Vec<_> = self.blockers.iter().map(Blocker::to_string).collect();
        let more = match self.blocked_by - named.len() {
            0 => String::new(),
            more => format!("; and {more} more partitions"),
        };
        (!named.is_empty()).then(|| named.join("; ") + &more)
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{} ", self.topic, self.partition)?;
        match &self.cause {
            Cause::Lagging(brokers) => {
                let brokers: Vec<_> = brokers.iter().map(i32::to_string).collect();
                write!(f, "waits for broker {} to catch up", brokers.join(" or "))
            }
            Cause::Borrowing => f.write_str("has to borrow a spare replica"),
            Cause::NoLender => f.write_str("has no spare replica, and no broker to borrow from"),
            Cause::NoSpare => f.write_str("has no spare replica"),
        }
    }
}

/// Connections for orders, by address.
#[derive(Default)]
pub struct Lines(Spares<String, FrameReader<Stream>>);

impl Lines {
    pub async fn send(&self, order: &Order, dialer: &Dialer, address: &str) -> io::Result<Reply> {
        let mut frame = BytesMut::new();
        put_frame(&mut frame, |out| out.extend_from_slice(&ORDER.encode(order)));
        let open = dialer.connect(address, CONNECT_TIMEOUT);
        let open = open.map_ok(|stream| FrameReader::new(stream, MAX_REPLY_BYTES));
        let frame = &frame;
        let exchange = self.0.lend(address.to_owned(), open, |mut line| async move {
            line.get_mut().send(frame).await?;
            let reply = REPLY.decode(&line.expect().await?)?;
            Ok((line, reply))
        });
        tokio::time::timeout(CONTROLLER_PATIENCE + CONNECT_TIMEOUT, exchange).await?
    }
}

impl Order {
    /// On a new connection, which also shows that the address leads to a broker now.
    pub async fn send(&self, dialer: &Dialer, address: &str) -> io::Result<Reply> {
        Lines::default().send(self, dialer, address).await
    }
}
