//! `klamm dev`: runs manifests on this machine, with child processes for pods.

mod board;
mod engines;
mod layout;
mod manifests;
mod resources;
mod session;
mod source;
mod supervisor;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use self::layout::Layout;
use self::session::Session;
use self::source::Source;
use self::supervisor::{Supervisor, reserve};
use crate::stored::lock_folder;

const QUICK_START: &str = include_str!("../../../examples/plaintext.yaml");
/// The processes of a run that was just killed take a moment to let go of ports and folders.
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);
/// Enough for a line on each resource of the largest file, and the ready line after them.
const MAX_UNREAD_LINES: usize = 100_000;

#[derive(clap::Args)]
pub struct Args {
    /// The manifests to run, and to apply again when saved [default: the built-in quick start]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Where the members keep their data, logs and process IDs
    #[arg(long, value_name = "DIR", default_value = ".klamm")]
    data_dir: PathBuf,
    /// The port of broker 0; broker n takes this plus n
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The port of coordinator 0; coordinator n takes this plus n
    #[arg(
        long,
        value_name = "PORT",
        default_value_t = 2181,
        value_parser = clap::value_parser!(u16).range(1..)
    )]
    coordinator_port: u16,
    /// How long a member that died stays down
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = humantime::parse_duration)]
    restart_delay: Duration,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let data_dir = &args.data_dir;
    let (source, manifests) = Source::open(args.file)?;
    let layout = Layout::of(&manifests, args.port, args.coordinator_port)?;
    let _lock = patiently(|| lock_folder(data_dir)).await?;
    let mut reservations = Vec::new();
    for members in [&layout.coordinators, &layout.brokers] {
        members.check_none_is_left_out(data_dir)?;
        reservations.extend(patiently(|| reserve(members, data_dir)).await?);
    }

    let supervisor = Supervisor::new(data_dir, args.restart_delay, stop.clone())?;
    let session = Session::new(&layout, &supervisor, data_dir);
    let brokers_stopped = CancellationToken::new();
    let brokers = async {
        if stop.run_until_cancelled(session.ensemble_is_up()).await.is_some() {
            supervisor.run(&layout.brokers, &stop).await;
        }
        stop.cancelled().await;
        brokers_stopped.cancel();
    };
    let coordinators = supervisor.run(&layout.coordinators, &brokers_stopped);
    let operate = async {
        if let Some(error) = stop.run_until_cancelled(session.run(source, manifests)).await {
            supervisor.fail(error);
        }
    };
    tokio::join!(coordinators, brokers, operate);
    drop(session);
    supervisor.outcome()
}

async fn patiently<T>(attempt: impl Fn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let deadline = Instant::now() + RELEASE_PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Prints a line. A reader that stalls or leaves must not keep members from restarting or stopping.
fn say(line: fmt::Arguments) {
    static LINES: LazyLock<SyncSender<String>> = LazyLock::new(|| {
        let (sender, lines) = sync_channel(MAX_UNREAD_LINES);
        thread::spawn(|| lines.into_iter().try_for_each(|line| writeln!(io::stdout(), "{line}")));
        sender
    });
    let _ = LINES.try_send(line.to_string());
}

/// A reader sees the old content or the new, never a part.
fn replace_file(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let draft = path.with_added_extension("new");
    fs::write(&draft, content)
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
