//! The custom resources and their generated CRDs.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

fn files(folder: &Path) -> BTreeMap<String, String> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap())
    };
    fs::read_dir(folder).unwrap().map(read).collect()
}

fn klamm_crds() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_klamm"));
    command.arg("crds");
    command
}

#[test]
fn the_generated_crds_are_current() {
    let fresh = tempfile::tempdir().unwrap();
    assert!(klamm_crds().arg("--out").arg(fresh.path()).status().unwrap().success());
    for folder in ["crds", "charts/klamm/templates/crds"] {
        let kept = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
        assert!(kept == files(fresh.path()), "{folder} is out of date; run scripts/generate.sh");
    }
}

#[test]
fn the_printed_crds_read_back_as_they_were() {
    let printed = String::from_utf8(klamm_crds().output().unwrap().stdout).unwrap();
    let crds: Vec<Value> = serde_saphyr::from_multiple(&printed).unwrap();
    assert_eq!(crds, klamm::api::crds::all());
    assert!(!printed.contains("{{"), "Helm would take it for a template");
}

/// The path of every field of each kind, with whether it has a description.
fn fields(path: &str, schema: &Value, found: &mut Vec<(String, bool)>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        found.push((path.clone(), field["description"].is_string()));
        if name != "conditions" {
            fields(&path, field.get("items").unwrap_or(field), found);
        }
    }
}

#[test]
fn every_field_is_described() {
    let mut found = Vec::new();
    for crd in klamm::api::crds::all() {
        fields("", &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &mut found);
    }
    for (path, described) in found {
        assert!(described, "{path} has no description");
    }
}
