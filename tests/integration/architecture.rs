//! Guards the direction of imports, and keeps I/O out of the modules that decide.

use std::fs;
use std::path::{Path, PathBuf};

const KUBERNETES: [&str; 2] = ["kube::", "k8s_openapi"];

/// Each folder under `src`, with the others that it may use.
const LAYERS: [(&str, &[&str]); 6] = [
    ("api", &["wire"]),
    ("operator", &["api", "wire"]),
    ("broker", &["wire", "stored"]),
    ("coordinator", &["wire", "stored"]),
    ("wire", &["stored"]),
    ("stored", &[]),
];

const DECISIONS: &[&str] = &[
    "broker/batch",
    "broker/controller",
    "broker/group/classic",
    "broker/group/consumer",
    "broker/group/shard",
    "broker/journal/files.rs",
    "broker/journal/leftovers.rs",
    "broker/log",
    "broker/machine/runner.rs",
    "broker/metadata",
    "broker/replica/feeder.rs",
    "broker/replica/leader.rs",
    "broker/replica/puller.rs",
    "broker/replica/state",
    "broker/transaction",
    "coordinator/session",
    "coordinator/state",
    "coordinator/tree",
    "operator/cluster/plan.rs",
    "operator/ensemble/plan.rs",
    "operator/group/plan.rs",
    "operator/topic/plan.rs",
];

/// Without the tests, which may use anything.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.file_stem().is_some_and(|stem| stem == "tests" || stem == "simulation") {
        Vec::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect()
    } else {
        let text = fs::read_to_string(path).unwrap();
        vec![(path.to_owned(), text.split("mod tests {").next().unwrap().to_owned())]
    }
}

fn forbid(under: &str, words: &[impl AsRef<str>], advice: &str) {
    for (path, text) in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(under)) {
        for word in words.iter().map(AsRef::as_ref) {
            assert!(!text.contains(word), "{} uses {word}; {advice}", path.display());
        }
    }
}

#[test]
fn imports_point_one_way() {
    for (layer, allowed) in LAYERS {
        let others = LAYERS.iter().map(|(other, _)| *other).chain(["cli"]);
        let barred = others.filter(|other| *other != layer && !allowed.contains(other));
        let barred: Vec<_> = barred.map(|other| format!("crate::{other}")).collect();
        forbid(layer, &barred, "roles meet only over the network, through `wire`");
    }
    for engine in ["broker", "coordinator", "wire", "stored"] {
        forbid(engine, &KUBERNETES, "the engines also run without Kubernetes");
    }
}

#[test]
fn decisions_do_no_io_and_read_no_clock() {
    for module in DECISIONS {
        let impure =
            ["tokio", "::now()", ".elapsed()", "clock::", "std::fs", "rand::random", "new_v4"];
        forbid(module, &impure, "take it as an input, and leave the I/O to a driver");
    }
}
