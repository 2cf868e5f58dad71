//! `klamm bench znodes`.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt, stream};

use super::meter::{Meter, Output};
use super::session::{self, Session};

/// Servers limit the connections that are in their handshake.
const CONNECTING_AT_ONCE: usize = 32;
const MAX_BYTES_IN_FLIGHT: u64 = 1 << 30;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Operation {
    /// Each session changes a znode of its own
    Write,
    /// Each session reads a znode of its own
    Read,
    /// Every session watches one znode, which keeps changing
    Watch,
}

#[derive(clap::Args)]
pub struct Args {
    operation: Operation,
    /// Members without TLS. The sessions are spread over them
    #[arg(
        long,
        value_name = "HOST:PORT,...",
        default_value = "127.0.0.1:2181",
        value_delimiter = ','
    )]
    connect: Vec<String>,
    /// Each has a connection, and an ephemeral znode under /
    #[arg(long, value_name = "N", default_value = "3")]
    sessions: NonZeroU16,
    /// Reads or writes in each session
    #[arg(long, value_name = "N", default_value = "256")]
    in_flight: NonZeroU16,
    /// Of a znode's data
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    bytes: u32,
    /// How long to go on
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let requests = u64::from(args.sessions.get()) * u64::from(args.in_flight.get());
    anyhow::ensure!(
        !matches!(args.operation, Operation::Write)
            || requests * u64::from(args.bytes) <= MAX_BYTES_IN_FLIGHT,
        "over {} MiB would be in flight; lower --sessions, --in-flight or --bytes",
        MAX_BYTES_IN_FLIGHT >> 20
    );
    let data = vec![b'x'; args.bytes as usize];
    let hosts = args.connect.iter().cycle().take(args.sessions.get().into());
    let opening = stream::iter(hosts).map(|host| Session::open(host, &data));
    let mut sessions: Vec<_> = opening.buffered(CONNECTING_AT_ONCE).try_collect().await?;
    let meter = Meter::start(match args.operation {
        Operation::Write => "writes",
        Operation::Read => "reads",
        Operation::Watch => "events",
    });
    let work = async {
        if let Operation::Watch = args.operation {
            let mut writer = Session::open(&args.connect[0], &data).await?;
            while meter.count() == 0 || meter.started.elapsed() < args.duration {
                notify(&mut writer, &mut sessions, &data, &meter).await?;
            }
            return writer.close().await;
        }
        all(sessions.iter_mut().map(|session| repeat(session, &args, &data, &meter))).await
    };
    meter.watch(|| meter.share_of(args.duration), work).await?;
    all(sessions.into_iter().map(Session::close)).await?;
    Ok(meter.report(&args.output)?)
}

async fn all(work: impl Iterator<Item: Future<Output = anyhow::Result<()>>>) -> anyhow::Result<()> {
    FuturesUnordered::from_iter(work).try_collect().await
}

async fn repeat(
    session: &mut Session,
    args: &Args,
    data: &[u8],
    meter: &Meter,
) -> anyhow::Result<()> {
    let request = match args.operation {
        Operation::Write => session::write(&session.path, data),
        _ => session::read(&session.path, false),
    };
    let mut room = args.in_flight.get().into();
    // When each burst was sent, and how many of its replies are owed.
    let mut bursts = VecDeque::from([(session.send(&request.repeat(room)).await?, room)]);
    while !bursts.is_empty() {
        room = session.receive().await?;
        let mut replies = room;
        while let Some((since, owed)) = bursts.front_mut().filter(|_| replies > 0) {
            let count = replies.min(*owed);
            meter.record(count as u64, count * data.len(), *since);
            (replies, *owed) = (replies - count, *owed - count);
            bursts.pop_front_if(|(_, owed)| *owed == 0);
        }
        if meter.started.elapsed() < args.duration {
            bursts.push_back((session.send(&request.repeat(room)).await?, room));
        }
    }
    Ok(())
}

/// Times each watcher from the moment at which the change is sent.
async fn notify(
    writer: &mut Session,
    watchers: &mut [Session],
    data: &[u8],
    meter: &Meter,
) -> anyhow::Result<()> {
    let watch = &session::read(&watchers[0].path, true);
    let change = session::write(&watchers[0].path, data);
    all(watchers.iter_mut().map(|watcher| watcher.call(watch))).await?;
    let since = writer.send(&change).await?;
    all(watchers
        .iter_mut()
        .map(async |watcher| watcher.receive().await.map(|_| meter.record(1, 0, since))))
    .await?;
    writer.receive().await.map(drop)
}
