//! Keeps the members' processes running.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use futures::future::join_all;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, getpid, getppid, kill_process};
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::layout::{Member, Members};
use super::{replace_file, say};
use crate::stored::lock_folder;

/// After this long, a member that was asked to stop is killed.
const STOP_PATIENCE: Duration = Duration::from_secs(4);

pub struct Supervisor {
    program: PathBuf,
    data_dir: PathBuf,
    restart_delay: Duration,
    was_ready: AtomicBool,
    failure: Mutex<Option<anyhow::Error>>,
    stop: CancellationToken,
}

/// Checks that the members' ports and folders are free, and returns sockets that are bound but
/// never listen. While those live, the kernel picks the ports for no other socket, not even while
/// a member restarts; the members bind beside them with `SO_REUSEADDR`.
pub fn reserve(members: &Members, data_dir: &Path) -> anyhow::Result<Vec<TcpSocket>> {
    let bind = |address: SocketAddr| -> io::Result<TcpSocket> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(socket)
    };
    let mut sockets = Vec::new();
    for member in &members.all {
        for address in [member.public(), member.internal(), member.health()] {
            match bind(address) {
                Ok(socket) => sockets.push(socket),
                Err(error) => bail!(
                    "{} cannot listen on {address}: {error}; choose another {}",
                    member.name,
                    members.port_option
                ),
            }
        }
        let folder = data_dir.join(&member.name);
        lock_folder(&folder)?;
        // A run that was killed leaves an ID that may be another process's by now.
        let _ = fs::remove_file(folder.with_added_extension("pid"));
    }
    Ok(sockets)
}

impl Supervisor {
    pub fn new(
        data_dir: &Path,
        restart_delay: Duration,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            program: std::env::current_exe().context("cannot find the klamm program")?,
            data_dir: data_dir.to_owned(),
            restart_delay,
            was_ready: AtomicBool::new(false),
            failure: Mutex::new(None),
            stop,
        })
    }

    /// Until now a member that gives up ends the run, since trying again would not help.
    pub fn mark_ready(&self) {
        self.was_ready.store(true, Ordering::Relaxed);
    }

    /// Ends the run. The first error is its outcome.
    pub fn fail(&self, error: anyhow::Error) {
        self.failure.lock().get_or_insert(error);
        self.stop.cancel();
    }

    pub fn outcome(self) -> anyhow::Result<()> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    /// Returns once `stop` is cancelled and the members are gone.
    ///
    /// Poll it on the main thread: the kernel kills a child when the thread that started it ends.
    pub async fn run(&self, members: &Members, stop: &CancellationToken) {
        let keep = async |member| {
            if let Err(error) = self.keep_running(member, stop).await {
                self.fail(error);
            }
        };
        join_all(members.all.iter().map(keep)).await;
    }

    async fn keep_running(&self, member: &Member, stop: &CancellationToken) -> anyhow::Result<()> {
        let name = &member.name;
        let (pid_file, log) = (self.file(member, "pid"), self.file(member, "log"));
        while !stop.is_cancelled() {
            let mut child =
                self.spawn(member, &log).with_context(|| format!("cannot start {name}"))?;
            let pid = child.id().expect("a child has an ID until it is waited for");
            replace_file(&pid_file, format!("{pid}\n").as_bytes())?;
            let exit = stop.run_until_cancelled(child.wait()).await;
            if exit.is_none() {
                interrupt(&mut child).await;
            }
            // The ID may soon be another process's.
            let _ = fs::remove_file(&pid_file);
            let Some(status) = exit.transpose()? else { break };

            let gave_up = status.code().is_some_and(|code| code != 0);
            let cause = if gave_up { last_words(&log) } else { status.to_string() };
            if gave_up && !self.was_ready.load(Ordering::Relaxed) {
                bail!("{name} cannot start: {cause} (its log is {})", log.display());
            }
            let delay = humantime::format_duration(self.restart_delay);
            say(format_args!("pod/{name} stopped ({cause}); starting it again in {delay}"));
            stop.run_until_cancelled(sleep(self.restart_delay)).await;
        }
        Ok(())
    }

    fn file(&self, member: &Member, extension: &str) -> PathBuf {
        self.data_dir.join(&member.name).with_added_extension(extension)
    }

    fn spawn(&self, member: &Member, log: &Path) -> io::Result<Child> {
        let log = File::options().create(true).append(true).open(log)?;
        let mut command = Command::new(&self.program);
        command
            .args(&member.args)
            .arg("--data-dir")
            .arg(std::path::absolute(self.data_dir.join(&member.name))?)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            // Ctrl-C must reach only us, so that the members stop in order.
            .process_group(0)
            .kill_on_drop(true);
        let parent = getpid();
        let die_with_parent = move || {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(die_with_parent) }.spawn()
    }
}

async fn interrupt(child: &mut Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        // Someone may have frozen it to see what happens.
        let _ = kill_process(pid, Signal::INT).and_then(|()| kill_process(pid, Signal::CONT));
    }
    if timeout(STOP_PATIENCE, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}

/// A member that gives up says why on its last line.
fn last_words(log: &Path) -> String {
    let log = fs::read(log).unwrap_or_default();
    let line = log.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    String::from_utf8_lossy(line).trim_start_matches("klamm: ").to_owned()
}
