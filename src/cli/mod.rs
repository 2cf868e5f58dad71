//! The command line: one subcommand for each role.

mod backup;
mod bench;
mod broker;
mod coordinator;
mod crds;
mod dev;
mod manifests;
mod operator;
mod plugin;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
#[command(name = "klamm", version, about)]
enum Command {
    /// Run manifests on this machine, without Kubernetes
    Dev(dev::Args),
    /// Show the members, partitions at risk, moves and lag in a namespace
    Status(plugin::status::Args),
    /// Tell what applying a file would restart, move, delete or be blocked by
    Plan(plugin::plan::Args),
    /// Restart a cluster or an ensemble without downtime, and show the progress
    Restart(plugin::restart::Args),
    /// Run the Kubernetes operator
    Operator(operator::Args),
    /// Run one Kafka-compatible broker
    Broker(Box<broker::Args>),
    /// Run one member of a ZooKeeper-compatible ensemble
    Coordinator(coordinator::Args),
    /// Save the znodes of a running ensemble
    Backup(backup::Args),
    /// Put a backup into a new ensemble
    Restore(backup::Args),
    /// Put load on any Kafka or ZooKeeper endpoint, and report rates and latencies
    #[command(subcommand)]
    Bench(bench::Workload),
    /// Print the CustomResourceDefinitions
    Crds(crds::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    // Huge pages double the resident memory, and make nothing faster. A sandbox may refuse this.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    start_logging();
    abort_on_panic();
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("klamm: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // A coordinator's write passes through a dozen tasks, and waking those across threads costs
    // more than their work.
    let mut runtime = match command {
        Command::Broker(_) | Command::Operator(_) | Command::Dev(_) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(async {
        let stop = stop_on_signal()?;
        match command {
            Command::Dev(args) => dev::run(args, stop).await,
            Command::Operator(args) => operator::run(args, stop).await,
            Command::Broker(args) => broker::run(*args, stop).await,
            Command::Coordinator(args) => coordinator::run(args, stop).await,
            Command::Backup(args) => unless_stopped(backup::save(args), &stop).await,
            Command::Restore(args) => unless_stopped(backup::restore(args), &stop).await,
            Command::Bench(workload) => unless_stopped(bench::run(workload), &stop).await,
            Command::Status(args) => unless_stopped(plugin::status::run(args), &stop).await,
            Command::Plan(args) => unless_stopped(plugin::plan::run(args), &stop).await,
            Command::Restart(args) => unless_stopped(plugin::restart::run(args), &stop).await,
            Command::Crds(args) => crds::run(args),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "klamm", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
    });
    // A name lookup that is still blocking must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn unless_stopped(
    work: impl Future<Output = anyhow::Result<()>>,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(anyhow::anyhow!("interrupted")))
}

fn start_logging() {
    let filter = EnvFilter::try_from_env("KLAMM_LOG")
        .unwrap_or_else(|_| EnvFilter::new("error,klamm=info,openraft=off,zookeeper_client=off"));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // Reporting that a full disk took no log line would panic.
        .log_internal_errors(false);
    match std::env::var("KLAMM_LOG_FORMAT").as_deref() {
        Ok("json") => logger.json().flatten_event(true).init(),
        _ => logger.init(),
    }
}

/// A panic is a broken invariant. Recovering from disk is safer than running on without a task.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
