//! The fields that ensembles and clusters share: how their members' pods and volumes are made.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common::{is_dns_label, require};
use super::quantity::Quantity;
use super::{DeletionPolicy, Problem};

/// Leaves room for `-coordinator-6` in the 63 characters of a Service's name.
const MAX_NAME_LENGTH: usize = 48;
const NAME_ADVICE: &str = "must start with a letter and have at most 48 lower-case letters, digits \
                           and hyphens, because Services are named after it";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberSpec {
    /// The image of the pods. Unset, it follows the operator's; set it to hold a version.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// The volume of each pod.
    #[serde(default)]
    pub storage: Storage,
    /// The CPU and memory of each pod. It replaces the default as a whole: requests of 50m and 64Mi
    /// for a coordinator, and of 100m and 256Mi for a broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Merged over each generated pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<PodTemplate>,
    /// Any new value starts a rolling restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub restarted_at: Option<String>,
    /// The certificates that the operator issues.
    #[serde(default)]
    pub certificates: Certificates,
    /// While true, the operator reports status and changes nothing. It does not even replace a
    /// deleted pod, or renew a certificate.
    #[serde(default)]
    pub paused: bool,
    /// Whether the volumes and certificate authorities are kept (Retain) or deleted (Delete) with this resource.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.className) \
                 ? has(oldSelf.className) && self.className == oldSelf.className \
                 : !has(oldSelf.className)",
    "message": "className cannot be changed, because volumes cannot change class",
}]))]
pub struct Storage {
    /// The least size; raising it grows the volumes. By default 2Gi for a coordinator and 10Gi
    /// for a broker. Ready does not wait for the storage driver to finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Quantity>,
    /// The StorageClass; by default the Kubernetes cluster's own default. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub class_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Certificates {
    /// How long a certificate is valid, from 1m to 1000d; by default 365d. It is renewed half way.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub lifetime: Option<String>,
    /// Any new value replaces the certificate authorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub rotated_at: Option<String>,
    /// How long a replaced authority is still trusted, from 10s to 1000d; by default 30d. Every pod
    /// and client must read its Secret again within this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub overlap: Option<String>,
}

impl Certificates {
    pub fn lifetime(&self) -> Result<Duration, Problem> {
        duration("spec.certificates.lifetime", self.lifetime.as_deref().unwrap_or("365d"), 60)
    }

    pub fn overlap(&self) -> Result<Duration, Problem> {
        duration("spec.certificates.overlap", self.overlap.as_deref().unwrap_or("30d"), 10)
    }
}

fn duration(field: &str, text: &str, least_seconds: u64) -> Result<Duration, Problem> {
    let allowed = Duration::from_secs(least_seconds)..=Duration::from_hours(24_000);
    let advice =
        || format!("must be a duration from {least_seconds}s to 1000d, such as 90d or 12h");
    let parsed = humantime::parse_duration(text).ok().filter(|parsed| allowed.contains(parsed));
    parsed.ok_or_else(|| Problem::new(field, advice()))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    /// What the scheduler sets aside.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    /// The most that the pod may use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PodTemplate {
    /// Added to the pod's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<PodMetadata>,
    /// Part of a PodSpec. Objects merge by key, and lists of named items by name; other lists
    /// replace the generated ones. The container is named klamm.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub spec: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PodMetadata {
    /// Labels for each pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for each pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn name_rule() -> kube::core::Rule {
    let rest = MAX_NAME_LENGTH - 1;
    kube::core::Rule::new(format!("self.metadata.name.matches('^[a-z][-a-z0-9]{{0,{rest}}}$')"))
        .message(format!("metadata.name {NAME_ADVICE}").as_str())
}

impl MemberSpec {
    pub(super) fn check(&self, name: &str) -> Result<(), Problem> {
        require(is_dns_label(name, MAX_NAME_LENGTH), "metadata.name", NAME_ADVICE)?;
        self.certificates.lifetime().and(self.certificates.overlap())?;
        let positive = |size: &Quantity| size.amount().is_some_and(|bytes| bytes > 0.0);
        require(
            self.storage.size.as_ref().is_none_or(positive),
            "spec.storage.size",
            "must be an amount above zero, such as 10Gi",
        )
    }
}
