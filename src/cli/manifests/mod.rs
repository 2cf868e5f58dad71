//! Reads the resources in a file, as `kubectl apply` and the API server would.

mod schema;

use std::collections::BTreeSet;
use std::io::{self, Read};

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde_json::{Value, json};
use serde_saphyr::UserMessageFormatter;

use self::schema::{conform, nearest};
use crate::api::bundle::title;
use crate::api::common::require;
use crate::api::{Bundle, Problem, Reported, Topic, crds};

pub const MAX_FILE_BYTES: usize = 16 << 20;

/// Stops just past the limit, which [`parse`] then refuses.
pub fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// `namespace` is for the resources that name none.
pub fn parse(mut bytes: &[u8], namespace: &str) -> anyhow::Result<Bundle> {
    ensure!(bytes.len() <= MAX_FILE_BYTES, "the file is over {} MiB", MAX_FILE_BYTES >> 20);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_documents: 100_000,
            max_nodes: 1_000_000,
            max_events: 2_000_000,
            max_merge_keys: 50_000,
            enforce_alias_anchor_ratio: false,
        },
        // Names such as 007 and 2027_01 must keep their spelling.
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let mut reader = Reader::new(namespace);
    for (index, document) in serde_saphyr::read_with_options(&mut bytes, options).enumerate() {
        let document = document
            .map_err(|error| anyhow!(error.render_with_formatter(&UserMessageFormatter)))?;
        reader.add(document, &format!("document {}", index + 1))?;
    }
    Ok(reader.bundle)
}

struct Reader {
    /// The schema of each kind.
    schemas: Vec<(String, Value)>,
    titles: BTreeSet<String>,
    namespace: String,
    bundle: Bundle,
}

impl Reader {
    fn new(namespace: &str) -> Self {
        // Only the name and the namespace matter here, so the other fields may hold anything.
        let mut metadata = json!(schemars::schema_for!(ObjectMeta));
        for (name, field) in metadata["properties"].as_object_mut().into_iter().flatten() {
            if !matches!(name.as_str(), "name" | "namespace") {
                *field = json!({});
            }
        }
        let schema = |crd: Value| {
            let spec =
                &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
            let fields = json!({"apiVersion": {}, "kind": {}, "metadata": metadata, "spec": spec, "status": {}});
            let kind = crd["spec"]["names"]["kind"].as_str().unwrap_or_default();
            (kind.to_owned(), json!({"properties": fields}))
        };
        let schemas = crds::all().into_iter().map(schema).collect();
        Self {
            schemas,
            titles: BTreeSet::new(),
            namespace: namespace.to_owned(),
            bundle: Bundle::default(),
        }
    }

    fn add(&mut self, mut document: Value, place: &str) -> anyhow::Result<()> {
        let text = |field: &str| document[field].as_str().map(str::to_owned);
        let (Some(version), Some(kind)) = (text("apiVersion"), text("kind")) else {
            bail!("{place} is not a resource: it needs an apiVersion and a kind");
        };
        if kind.ends_with("List")
            && let Some(Value::Array(items)) = document.get_mut("items").map(Value::take)
        {
            let mut items = items.into_iter().zip(1..);
            return items.try_for_each(|(item, n)| self.add(item, &format!("item {n} of {place}")));
        }
        // A slip in the group's name must not make the resource look like someone else's.
        let group = format!("{:.100}", version.split('/').next().unwrap_or_default());
        if strsim::damerau_levenshtein(&group, &Topic::group(&())) > 2 {
            return Ok(());
        }
        let name = document["metadata"]["name"].as_str();
        let place = name.map_or(place.to_owned(), |name| {
            format!("{:.100}/{name:.253}", kind.to_lowercase()).escape_debug().to_string()
        });
        let ours = Topic::api_version(&());
        ensure!(version == ours, "{place}: apiVersion: must be {ours}");
        self.add_resource(document, &kind).context(place)
    }

    fn add_resource(&mut self, mut document: Value, kind: &str) -> anyhow::Result<()> {
        let Some((_, schema)) = self.schemas.iter().find(|(known, _)| known == kind) else {
            let known = self.schemas.iter().map(|(known, _)| known.as_str());
            bail!("kind: no such kind; the nearest is {}", nearest(kind, known));
        };
        conform(&mut document, schema, "")?;
        let metadata = &document["metadata"];
        let namespace = metadata["namespace"].as_str().filter(|name| !name.is_empty());
        let (name, namespace) = (metadata["name"].as_str(), namespace.unwrap_or(&self.namespace));
        check_name("metadata.name", name.unwrap_or_default())?;
        check_name("metadata.namespace", namespace)?;
        let spec = document.get("spec").cloned().unwrap_or(json!({}));
        let document = json!({"metadata": {"name": name, "namespace": namespace}, "spec": spec});

        let (bundle, titles) = (&mut self.bundle, &mut self.titles);
        match kind {
            "CoordinatorEnsemble" => bundle.ensembles.push(typed(document, titles)?),
            "BrokerCluster" => bundle.clusters.push(typed(document, titles)?),
            "Topic" => bundle.topics.push(typed(document, titles)?),
            "ConsumerGroup" => bundle.groups.push(typed(document, titles)?),
            _ => bundle.users.push(typed(document, titles)?),
        }
        Ok(())
    }
}

fn typed<K: Reported>(document: Value, titles: &mut BTreeSet<String>) -> anyhow::Result<K> {
    let resource: K = serde_path_to_error::deserialize(document)
        .map_err(|error| Problem::new(error.path().to_string(), error.inner()))?;
    ensure!(titles.insert(title(&resource)), "the file defines it twice; remove one");
    Ok(resource)
}

fn check_name(field: &str, name: &str) -> Result<(), Problem> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    require(
        name.len() <= 253 && name.split('.').all(is_label),
        field,
        "must have 1 to 253 lower-case letters, digits, hyphens and dots, with a letter or digit \
         at each end",
    )
}
