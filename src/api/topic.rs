//! `Topic`.

use std::collections::BTreeMap;

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{reported, require};
use super::config::Config;
use super::{ClusterRef, DeletionPolicy, Problem, Progress};
use crate::wire::kafka::settings::Scope;

/// The topic that you want.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "klamm.dev",
    version = "v1alpha1",
    kind = "Topic",
    doc = "A topic of a BrokerCluster. One that exists already is adopted.",
    namespaced,
    category = "klamm",
    status = "TopicStatus",
    derive = "PartialEq",
    validation = Rule::new(
        "(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == \
         (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : self.metadata.name)"
    )
    .message("spec.topicName cannot be changed; create a new Topic instead"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "Partitions", type_ = "integer", json_path = ".status.partitions"),
    printcolumn(name = "Replication", type_ = "integer", json_path = ".status.replicationFactor")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TopicSpec {
    /// The cluster that holds the topic. Immutable.
    pub cluster_ref: ClusterRef,
    /// The name that clients use; by default metadata.name. Immutable.
    /// It may not start with two underscores.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 249), pattern(r"^[a-zA-Z0-9._-]+$"))]
    pub topic_name: Option<String>,
    /// The number of partitions, which can only grow. Unset, a new topic gets the cluster's
    /// num.partitions and an existing one keeps its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000), extend("x-kubernetes-validations" = [
        {"rule": "self >= oldSelf", "message": "can only grow, because records are not moved"}
    ]))]
    pub partitions: Option<i32>,
    /// The number of copies of each partition. Unset, a new topic gets one for each broker, up to
    /// 3, and an existing one keeps its own. Changing it adds or removes replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub replication_factor: Option<i32>,
    /// The topic's settings under Kafka's names, as strings, numbers or booleans. Overrides made
    /// elsewhere are removed, except those that keep records longer than the cluster would.
    #[serde(default, skip_serializing_if = "Config::is_empty")]
    pub config: Config,
    /// Whether the topic and its records are kept (Retain) or deleted (Delete) with this resource.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

/// The topic as last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// The ID that the cluster gave the topic. Set once this resource has created or adopted it.
    pub topic_id: Option<String>,
    /// The number of partitions.
    pub partitions: Option<i32>,
    /// The number of copies of each partition. It changes once the new ones are in sync.
    pub replication_factor: Option<i32>,
    /// What is left to copy, while the replication factor changes.
    pub bytes_remaining: Option<i64>,
    /// The settings that came from spec.config. One that is taken out of there returns to the
    /// cluster's value, even if that deletes records sooner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applied_settings: Vec<String>,
}

reported!(Topic, TopicStatus);

impl Topic {
    pub fn topic_name(&self) -> String {
        self.spec.topic_name.clone().unwrap_or_else(|| self.name_any())
    }

    pub fn check(&self) -> Result<(), Problem> {
        let spec = &self.spec;
        check_topic_name("spec.topicName", &self.topic_name())?;
        let within = |value: Option<i32>, max| value.is_none_or(|n| (1..=max).contains(&n));
        require(
            within(spec.partitions, 1_000_000),
            "spec.partitions",
            "must be from 1 to 1000000",
        )?;
        require(
            within(spec.replication_factor, 1000),
            "spec.replicationFactor",
            "must be from 1 to 1000",
        )?;
        spec.settings().map(drop)
    }
}

impl TopicSpec {
    pub fn settings(&self) -> Result<BTreeMap<String, String>, Problem> {
        self.config.checked(Scope::Topic)
    }
}

pub(super) fn check_topic_name(field: &str, name: &str) -> Result<(), Problem> {
    require(
        (1..=249).contains(&name.len())
            && !matches!(name, "." | "..")
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)),
        field,
        "must have 1 to 249 letters, digits, dots, underscores and hyphens",
    )?;
    require(
        !name.starts_with("__"),
        field,
        "names that start with __ are kept for internal topics; choose another",
    )
}
