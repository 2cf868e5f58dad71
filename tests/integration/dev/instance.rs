//! A folder and ports for `klamm dev`, and manifests to run there.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use klamm::operator::admin::Admin;
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Ports, Process, eventually};

pub fn resource(kind: &str, name: &str, spec: &str) -> String {
    let head = format!("apiVersion: klamm.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}");
    format!("---\n{head}\nspec: {{{spec}}}\n")
}

pub fn ensemble(replicas: u16) -> String {
    resource("CoordinatorEnsemble", "coord", &format!("replicas: {replicas}"))
}

/// One coordinator, and a cluster with this much more in its spec.
pub fn cluster(spec: &str) -> String {
    let spec = format!("coordinatorRef: {{name: coord}}, {spec}");
    ensemble(1) + &resource("BrokerCluster", "events", &spec)
}

pub fn topic(name: &str, spec: &str) -> String {
    resource("Topic", name, &format!("clusterRef: {{name: events}}, {spec}"))
}

pub fn group(name: &str, spec: &str) -> String {
    resource("ConsumerGroup", name, &format!("clusterRef: {{name: events}}, {spec}"))
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn is_listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

pub struct Instance {
    process: Option<Process>,
    pub port: u16,
    pub coordinator_port: u16,
    pub ports: Ports,
    folder: TempDir,
}

impl Instance {
    /// Without manifests it runs the built-in quick start.
    pub fn new(manifests: Option<&str>) -> Self {
        let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
        let (port, coordinator_port) = (ports.get(0), ports.get(10));
        let instance = Self { process: None, port, coordinator_port, ports, folder };
        manifests.into_iter().for_each(|text| instance.write(text));
        instance
    }

    pub async fn running(manifests: &str) -> Self {
        let mut instance = Self::new(Some(manifests));
        instance.start().await;
        instance
    }

    pub fn data(&self, name: &str) -> PathBuf {
        self.folder.path().join("data").join(name)
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("klamm.yaml")
    }

    pub fn write(&self, manifests: &str) {
        fs::write(self.file(), manifests).unwrap();
    }

    /// Starts a process that the instance does not keep.
    pub fn launch(&self) -> Process {
        let mut args = vec![
            "dev".to_owned(),
            format!("--data-dir={}", self.data("").display()),
            format!("--port={}", self.port),
            format!("--coordinator-port={}", self.coordinator_port),
            "--restart-delay=200ms".to_owned(),
        ];
        args.extend(self.file().exists().then(|| format!("--file={}", self.file().display())));
        Process::start(&self.folder.path().join(uuid::Uuid::new_v4().to_string()), &args)
    }

    /// Returns the ready line.
    pub async fn start(&mut self) -> String {
        self.process = Some(self.launch());
        self.line("ready").await
    }

    pub async fn stop(&mut self, signal: Signal) -> std::process::ExitStatus {
        let process = self.process.as_mut().unwrap();
        process.signal(signal);
        process.exited().await
    }

    /// The one line that a run which cannot start prints.
    pub async fn refusal(&self) -> String {
        let mut process = self.launch();
        assert_eq!(process.exited().await.code(), Some(1));
        let output = process.output();
        assert_eq!(output.lines().count(), 1);
        output
    }

    pub fn lines(&self, start: &str) -> Vec<String> {
        let output = self.process.as_ref().unwrap().output();
        output.lines().filter(|line| line.starts_with(start)).map(str::to_owned).collect()
    }

    pub async fn line(&self, start: &str) -> String {
        eventually(start, async || self.lines(start).pop().ok_or("no such line")).await
    }

    /// Returns the line that says whether the save was applied.
    pub async fn try_save(&self, manifests: &str) -> String {
        let verdicts = || {
            let lines = self.lines("").into_iter();
            lines.filter(|line| line.trim_start_matches("not ").starts_with("applied"))
        };
        let before = verdicts().count();
        self.write(manifests);
        eventually("the save", async || verdicts().nth(before).ok_or("not noticed")).await
    }

    pub async fn save(&self, manifests: &str) {
        let verdict = self.try_save(manifests).await;
        assert!(verdict.starts_with("applied"), "{verdict}");
    }

    pub fn pid(&self, pod: &str) -> Option<Pid> {
        let text = fs::read_to_string(self.data(&format!("{pod}.pid"))).ok()?;
        Pid::from_raw(text.trim().parse().unwrap())
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn admin(&self) -> Admin {
        Admin::new(vec![self.address()])
    }

    /// Null if there is no such resource.
    pub fn status(&self, kind: &str, name: &str) -> Value {
        let list: Value =
            serde_json::from_slice(&fs::read(self.data("status.json")).unwrap()).unwrap();
        let mut items = list["items"].as_array().unwrap().iter();
        let item = items.find(|item| item["kind"] == kind && item["metadata"]["name"] == name);
        item.map_or(Value::Null, |item| item["status"].clone())
    }

    pub async fn until(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let attempt = async || {
            let status = self.status(kind, name);
            if holds(&status) { Ok(status) } else { Err(status.to_string()) }
        };
        eventually(&format!("the status of {kind} {name}"), attempt).await
    }

    /// Waits for this reason in the Ready condition, and returns the message.
    pub async fn reason(&self, kind: &str, name: &str, reason: &str) -> String {
        let status = self.until(kind, name, |it| condition(it, "Ready")["reason"] == reason).await;
        condition(&status, "Ready")["message"].as_str().unwrap().to_owned()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for entry in fs::read_dir(self.data("")).into_iter().flatten().flatten() {
                if entry.path().extension().is_some_and(|extension| extension == "log") {
                    let log = fs::read_to_string(entry.path()).unwrap_or_default();
                    eprintln!("--- {}\n{log}", entry.path().display());
                }
            }
        }
    }
}
