//! `klamm plan`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Number, Value, json};

use super::{Connection, Output, cell};
use crate::api::Reported;
use crate::cli::manifests;
use crate::operator::managed::key;
use crate::operator::preview::{Effect, Finding, Notes, Proposal, port};

/// Commands set these, so a file that leaves them out does not remove them.
const TRIGGERS: [&[&str]; 2] = [&["restartedAt"], &["certificates", "rotatedAt"]];
const DRY_RUN: PostParams = PostParams { dry_run: true, field_manager: None };
const RETRIES_AFTER_CONFLICT: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// The manifests; - reads standard input
    #[arg(short, long, value_name = "FILE")]
    filename: PathBuf,
    /// Take what the file's namespaces hold beyond it as deleted
    #[arg(long)]
    prune: bool,
    /// Where the operator runs [default: look in all namespaces]
    #[arg(long, value_name = "NAMESPACE")]
    operator_namespace: Option<String>,
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

struct Comparison {
    client: Client,
    namespaces: BTreeSet<String>,
    findings: Vec<Finding>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, name) = (args.connection.open().await?, args.filename.display());
    let path = args.filename.clone();
    // On a thread of its own, or a terminal that sends nothing would keep Ctrl-C from working.
    let bytes = tokio::task::spawn_blocking(move || match path.to_str() {
        Some("-") => manifests::read(std::io::stdin()),
        _ => File::open(path).and_then(manifests::read),
    });
    let bytes = bytes.await?.with_context(|| name.to_string())?;
    let file =
        manifests::parse(&bytes, client.default_namespace()).with_context(|| name.to_string())?;
    let namespaces: BTreeSet<_> = (file.ensembles.iter().map(key))
        .chain(file.clusters.iter().map(key))
        .chain(file.topics.iter().map(key))
        .chain(file.groups.iter().map(key))
        .chain(file.users.iter().map(key))
        .map(|(namespace, _)| namespace)
        .collect();
    ensure!(!namespaces.is_empty(), "{name} has no resource of Klamm's");

    let mut it = Comparison { client, namespaces, findings: Vec::new() };
    let Proposal { mut applied, mut removed } = Proposal::default();
    (applied.ensembles, removed.ensembles) = it.compare(file.ensembles).await?;
    (applied.clusters, removed.clusters) = it.compare(file.clusters).await?;
    (applied.topics, removed.topics) = it.compare(file.topics).await?;
    (applied.groups, removed.groups) = it.compare(file.groups).await?;
    (applied.users, removed.users) = it.compare(file.users).await?;
    let proposal =
        Proposal { applied, removed: if args.prune { removed } else { Default::default() } };
    let mut findings = it.findings;
    findings.extend(port::ask(&it.client, args.operator_namespace.as_deref(), &proposal).await?);
    findings.sort_by(|a, b| (&a.resource, a.effect).cmp(&(&b.resource, b.effect)));

    let lines = findings.iter().map(|Finding { resource, effect, detail, bytes }| {
        let bytes = bytes.map(|it| format!(", {}", HumanBytes(it as u64))).unwrap_or_default();
        format!("{resource}\t{effect:?}\t{}{bytes}\n", cell(detail))
    });
    let text =
        if findings.is_empty() { "Nothing would change.\n".to_owned() } else { lines.collect() };
    args.output.print(&findings, &text)?;
    ensure!(findings.iter().all(|it| it.effect != Effect::Block), "something would block");
    Ok(())
}

impl Comparison {
    /// The resources that would be new or different, as the API server would store them, and those
    /// that the file lacks.
    async fn compare<K: Reported>(&mut self, file: Vec<K>) -> anyhow::Result<(Vec<K>, Vec<K>)> {
        let api = |namespace: &str| Api::<K>::namespaced(self.client.clone(), namespace);
        let mut live = BTreeMap::new();
        for namespace in &self.namespaces {
            let listed = api(namespace).list(&ListParams::default()).await;
            let listed = listed.with_context(|| format!("cannot list {}", K::plural(&())))?;
            live.extend(listed.into_iter().map(|it| (key(&it), it)));
        }
        let mut applied = Vec::new();
        for mut resource in file {
            let (api, before) = (api(&key(&resource).0), live.remove(&key(&resource)));
            let mut notes = Notes::on(&resource, &mut self.findings);
            let stored = match before {
                None => {
                    notes.add(Effect::Create, "the resource");
                    api.create(&DRY_RUN, &resource).await
                }
                Some(before) => {
                    resource = with_spec_of(&before, &resource)?;
                    let changes =
                        differences("spec", &json!(before)["spec"], &json!(resource)["spec"]);
                    if changes.is_empty() {
                        continue;
                    }
                    changes.into_iter().for_each(|it| _ = notes.add(Effect::Change, it));
                    try_replacing(&api, &mut resource).await
                }
            };
            match stored {
                Ok(stored) => applied.push(stored),
                Err(kube::Error::Api(status)) if status.is_invalid() => {
                    notes.add(Effect::Block, status.message);
                }
                // The same merge may bring its namespace.
                Err(kube::Error::Api(status)) if status.is_not_found() => applied.push(resource),
                Err(error) => return Err(error).context("cannot try the change as a dry run"),
            }
        }
        Ok((applied, live.into_values().collect()))
    }
}

/// Each status that the operator has written since the listing outdates the resource's version.
async fn try_replacing<K: Reported>(api: &Api<K>, resource: &mut K) -> kube::Result<K> {
    let name = resource.name_any();
    for _ in 0..RETRIES_AFTER_CONFLICT {
        match api.replace(&name, &DRY_RUN, resource).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            tried => return tried,
        }
        // A `get` would need one more right.
        let live =
            api.list(&ListParams::default().fields(&format!("metadata.name={name}"))).await?;
        resource.meta_mut().resource_version = live.iter().find_map(K::resource_version);
    }
    api.replace(&name, &DRY_RUN, resource).await
}

fn with_spec_of<K: Reported>(live: &K, wanted: &K) -> serde_json::Result<K> {
    let (mut resource, mut spec) = (json!(live), json!(wanted)["spec"].take());
    for path in TRIGGERS {
        let kept = path.iter().fold(&resource["spec"], |value, name| &value[name]);
        if !kept.is_null() {
            let field = path.iter().fold(&mut spec, |value, name| &mut value[name]);
            *field = if field.is_null() { kept.clone() } else { field.take() };
        }
    }
    resource["spec"] = spec;
    serde_json::from_value(resource)
}

/// A setting means the same whether or not its number or boolean is quoted.
fn show(value: &Value) -> String {
    let is_scalar = |text: &str| text.parse::<Number>().is_ok() || text.parse::<bool>().is_ok();
    match value {
        Value::Null => "unset".to_owned(),
        Value::String(text) if is_scalar(text) => text.clone(),
        _ => value.to_string(),
    }
}

fn differences(path: &str, before: &Value, after: &Value) -> Vec<String> {
    let names = [before, after].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
    let names: BTreeSet<_> = names.collect();
    if show(before) == show(after) {
        Vec::new()
    } else if names.is_empty() {
        vec![format!("{path}: {} -> {}", show(before), show(after))]
    } else {
        let below =
            |name: &String| differences(&format!("{path}.{name}"), &before[name], &after[name]);
        names.into_iter().flat_map(below).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_around_a_number_or_a_boolean_are_no_difference() {
        let before = json!({"a": 1, "b": "true", "c": 1, "d": "x"});
        let after = json!({"a": "1", "b": true, "c": "2", "d": "y\n"});
        let expected = ["spec.c: 1 -> 2", r#"spec.d: "x" -> "y\n""#];
        assert_eq!(differences("spec", &before, &after), expected);
    }
}
