//! Processes, ports and waiting.

pub mod cluster;
pub mod records;

use std::fmt::Debug;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

/// Generous, because it only matters when a test fails.
const PATIENCE: Duration = Duration::from_secs(60);
const MEMORY_CAP_BYTES: u64 = 2 << 30;

/// Retries until `attempt` succeeds, and panics with its last error when patience runs out.
pub async fn eventually<T, E: Debug>(
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "waiting for {what}: {error:?}"),
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Both in the middle of what the file holds, which zeros may follow.
pub const HARMS: [fn(&Path); 2] = [
    |file| flip(file, middle(file)),
    |file| fs::write(file, &fs::read(file).unwrap()[..middle(file)]).unwrap(),
];

fn middle(file: &Path) -> usize {
    fs::read(file).unwrap().iter().rposition(|&byte| byte != 0).unwrap() / 2
}

pub fn flip(file: &Path, byte: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[byte] ^= 1;
    fs::write(file, bytes).unwrap();
}

/// A block of consecutive loopback ports that no other test, in any process, is given.
pub struct Ports {
    first: u16,
    _claim: TcpListener,
}

impl Ports {
    pub const COUNT: u16 = 49;

    /// The blocks lie below the kernel's range for outgoing connections, so a port stays free
    /// while its server restarts.
    pub fn claim() -> Self {
        let bind = |port| TcpListener::bind(("127.0.0.1", port)).ok();
        (20_000..32_000)
            .step_by(usize::from(Self::COUNT) + 1)
            .find_map(|port: u16| {
                let ports = Self { first: port + 1, _claim: bind(port)? };
                (0..Self::COUNT).all(|n| bind(ports.get(n)).is_some()).then_some(ports)
            })
            .expect("a free block of ports")
    }

    pub fn get(&self, index: u16) -> u16 {
        assert!(index < Self::COUNT);
        self.first + index
    }

    pub fn address(&self, index: u16) -> String {
        format!("127.0.0.1:{}", self.get(index))
    }
}

/// A running `klamm`. Dropping it kills it, and prints its output if the test is failing.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Both output streams are appended to `log`.
    pub fn start(log: &Path, args: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        let output = File::options().create(true).append(true).open(log).unwrap();
        let child = Command::new(env!("CARGO_BIN_EXE_klamm"))
            .args(args)
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        let cap = Rlimit { current: Some(MEMORY_CAP_BYTES), maximum: Some(MEMORY_CAP_BYTES) };
        // It fails if the process has already ended.
        let _ = prlimit(Some(Pid::from_child(&child)), Resource::Data, cap);
        Self { child, log: log.to_owned() }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("the process to exit", async || self.child.try_wait().unwrap().ok_or("running"))
            .await
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.output());
        }
    }
}
