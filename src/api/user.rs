//! `BrokerUser`.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{reported, require};
use super::quantity::Quantity;
use super::topic::check_topic_name;
use super::{ClusterRef, Problem, Progress};

/// The user that you want.
#[expect(clippy::duplicated_attributes, reason = "two columns have the same type")]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "klamm.dev",
    version = "v1alpha1",
    kind = "BrokerUser",
    doc = "An application's credentials for a BrokerCluster, in a Secret of the same name, and what \
           it may do with them.",
    namespaced,
    category = "klamm",
    status = "UserStatus",
    derive = "PartialEq",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "Authentication", type_ = "string", json_path = ".spec.authentication")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UserSpec {
    /// The cluster. Immutable.
    pub cluster_ref: ClusterRef,
    /// Whether it gets a password (Scram) or a certificate (MutualTLS).
    /// The cluster needs a listener with the same.
    #[serde(default)]
    pub authentication: Credential,
    /// The listener that its Secret points to; by default the first with this authentication.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15))]
    pub listener: Option<String>,
    /// What it may do. Everything else is denied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub access: Vec<Grant>,
    /// Its limits on each broker.
    #[serde(default)]
    pub quotas: Quotas,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Credential {
    #[default]
    Scram,
    #[serde(rename = "MutualTLS")]
    MutualTls,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.topic), has(self.group), has(self.transactionalId)].exists_one(it, it)",
    "message": "set exactly one of topic, group and transactionalId",
}]))]
pub struct Grant {
    /// A topic. Like the other names, it may end in *.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub topic: Option<String>,
    /// A consumer group that it may join and commit offsets for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub group: Option<String>,
    /// A transactional.id that it may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub transactional_id: Option<String>,
    /// For a topic: Produce, Consume, or Manage, which creates, changes and deletes it. For a group,
    /// Manage also deletes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub allow: Vec<Use>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Use {
    Produce,
    Consume,
    Manage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quotas {
    /// Bytes per second that it may write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub produce: Option<Quantity>,
    /// Bytes per second that it may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume: Option<Quantity>,
}

/// The user as last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// Its name in ACLs.
    pub principal: Option<String>,
}

reported!(BrokerUser, UserStatus);

impl BrokerUser {
    pub fn username(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    pub fn check(&self) -> Result<(), Problem> {
        for (index, grant) in self.spec.access.iter().enumerate() {
            grant.check(&format!("spec.access[{index}]"))?;
        }
        let Quotas { produce, consume } = &self.spec.quotas;
        [("spec.quotas.produce", produce), ("spec.quotas.consume", consume)]
            .into_iter()
            .try_for_each(|(field, rate)| {
                let is_valid = rate.as_ref().is_none_or(|rate| rate.amount() >= Some(1.0));
                require(is_valid, field, "must be an amount of at least 1, such as 10Mi")
            })
    }
}

impl Grant {
    /// The names that are set, each with its field.
    pub fn names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("topic", &self.topic),
            ("group", &self.group),
            ("transactionalId", &self.transactional_id),
        ];
        all.into_iter().filter_map(|(field, name)| Some((field, name.as_deref()?)))
    }

    fn check(&self, path: &str) -> Result<(), Problem> {
        let [(field, name)] = self.names().collect::<Vec<_>>()[..] else {
            return Err(Problem::new(path, "set exactly one of topic, group and transactionalId"));
        };
        let (field, stem) = (format!("{path}.{field}"), name.strip_suffix('*').unwrap_or(name));
        require(!stem.contains('*'), &field, "may have a * only at its end")?;
        let allow = format!("{path}.allow");
        if self.topic.is_some() {
            check_topic_name(&field, &name.replace('*', "x"))?;
            return require(!self.allow.is_empty(), &allow, "list Produce, Consume or Manage");
        }
        let fits =
            |it: &Use| if self.group.is_some() { *it != Use::Produce } else { *it == Use::Produce };
        require(self.allow.iter().all(fits), &allow, "does not fit this kind of name; remove it")
    }
}
