use serde_json::{Value, json};

use super::*;
use crate::cli::dev::QUICK_START;
use crate::cli::manifests::MAX_FILE_BYTES;

const SECOND_ENSEMBLE: &str =
    "{apiVersion: klamm.dev/v1alpha1, kind: CoordinatorEnsemble, metadata: {name: second}}";

fn parse(text: &str) -> Manifests {
    Manifests::parse(text.as_bytes()).unwrap()
}

fn refusal(text: &str) -> String {
    format!("{:#}", Manifests::parse(text.as_bytes()).unwrap_err())
}

fn edited(from: &str, to: &str) -> String {
    assert!(QUICK_START.contains(from));
    QUICK_START.replacen(from, to, 1)
}

#[test]
fn the_same_resources_read_the_same_however_they_are_saved() {
    let clean = parse(QUICK_START);
    assert_eq!(clean.topics[0].spec.partitions, Some(6));

    let items: Vec<Value> = serde_saphyr::from_multiple(QUICK_START).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let strangers = "---\napiVersion: v1\nkind: ConfigMap\ndata: {a: .inf, 1: ~}\n\
                     ---\napiVersion: pubsub.example/v1\nkind: Topic\n\
                     ---\napiVersion: klamm.dev/v1alpha1\nkind: BrokerUser\n\
                     metadata: {name: ann}\nspec: {clusterRef: {name: events}}\n";
    let variants = [
        QUICK_START.replace('\n', "\r\n"),
        format!("\u{feff}{QUICK_START}"),
        format!("---\n---\n# nothing\n---\n{QUICK_START}---\n"),
        format!("{QUICK_START}{strangers}"),
        list.to_string(),
        format!("{list:#}").replace("  ", "\t"),
        edited("partitions: 6", "partitions: \"6\"  # six"),
        edited("partitions: 6", "partitions: 6.0\n  config:"),
        edited("tls: false", "tls: no"),
        edited("name: orders\nspec:", "name: orders\n  labels: {v: 1.10}\nstatus: {a: 1}\nspec:"),
        edited(
            "name: orders\nspec:\n  clusterRef: {name: events}",
            "name: orders\n  labels: &ref {name: events}\nspec:\n  clusterRef: {<<: *ref}",
        ),
    ];
    for variant in variants {
        assert_eq!(parse(&variant), clean, "{variant}");
    }

    let utf16 = format!("\u{feff}{QUICK_START}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Manifests::parse(&utf16).unwrap(), clean);
}

#[test]
fn a_name_that_looks_like_a_number_keeps_its_spelling() {
    for name in ["42", "007", "2027_01"] {
        let text = edited("topics: [orders]", &format!("topics: [{name}]"));
        assert_eq!(parse(&text).groups[0].spec.topics, [name]);
    }
}

#[test]
fn a_setting_that_helm_renders_as_a_float_is_no_change() {
    let with =
        |ms: &str| parse(&edited("partitions: 6", &format!("config: {{retention.ms: {ms}}}")));
    assert_eq!(with("6.048e+08"), with("604800000"));
}

#[test]
fn a_refusal_names_the_resource_the_field_and_the_fix() {
    let cases = [
        (
            edited("partitions:", "partitons:"),
            "topic/orders: spec.partitons: no such field; the nearest is partitions",
        ),
        (
            edited("tls: false", "tsl: false"),
            "brokercluster/events: spec.listeners[0].tsl: no such field; the nearest is tls",
        ),
        (
            edited("replicas: 3", "stroage: {}"),
            "coordinatorensemble/coord: spec.stroage: no such field; the nearest is storage",
        ),
        (edited("name: orders", "name: orders\n  namspace: a"), "the nearest is namespace"),
        (edited("kind: Topic", "kind: Topik"), "kind: no such kind; the nearest is Topic"),
        (edited("klamm.dev", "klam.dev"), "apiVersion: must be klamm.dev/v1alpha1"),
        (edited("kind: Topic\n", ""), "document 3 is not a resource"),
        (edited("partitions: 6", "partitions: six"), "topic/orders: spec.partitions: invalid type"),
        (edited("partitions: 6", "partitions: 6.5"), "topic/orders: spec.partitions: invalid type"),
        (edited("[orders]", "[1.10]"), "spec.topics[0]: must be text; put it in quotes"),
        (edited("  clusterRef: {name: events}\n", ""), "missing field `clusterRef`"),
        (edited("replicas: 3", "replicas: 2"), "spec.replicas: must be 1, 3, 5 or 7"),
        (edited("name: coord\n", "name: ../coord\n"), "metadata.name: must have"),
        (edited("{name: coord}", "{name: other}"), "has no CoordinatorEnsemble \"other\""),
        (edited("partitions: 6", "partitions: 6\n  partitions: 7"), "line 26"),
        (edited("[orders]", "[orders"), "line"),
        (format!("{QUICK_START}---\n{QUICK_START}"), "the file defines it twice"),
        (
            format!("{QUICK_START}---\n{SECOND_ENSEMBLE}"),
            "one klamm dev runs one CoordinatorEnsemble",
        ),
        (String::new(), "there is no CoordinatorEnsemble or BrokerCluster"),
    ];
    for (text, expected) in cases {
        let refusal = refusal(&text);
        assert!(refusal.contains(expected) && !refusal.contains('\n'), "{expected}: {refusal}");
    }
}

#[test]
fn input_past_the_limits_is_refused() {
    assert!(refusal(&"#".repeat(MAX_FILE_BYTES + 1)).contains("over 16 MiB"));
    refusal(&"[".repeat(100_000));
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    assert!(!refusal(&format!("a0: &a0 x\n{}", String::from_iter(doubling))).contains("resource"));
}
