//! What all kinds share.

use std::fmt::{Debug, Display};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Something in a resource that only its author can put right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {advice}")]
pub struct Problem {
    /// A path such as `spec.listeners[0].tls`.
    pub field: String,
    /// What is wrong, and how to fix it.
    pub advice: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, advice: impl Display) -> Self {
        Self { field: field.into(), advice: advice.to_string() }
    }
}

pub fn require(holds: bool, field: &str, advice: impl Display) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(field, advice)) }
}

/// Whether `name` can name a Service or a port, and has at most `max_length` characters.
pub fn is_dns_label(name: &str, max_length: usize) -> bool {
    name.len() <= max_length
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "cannot be changed; create a new resource instead"}
]))]
pub struct ClusterRef {
    /// The name of the BrokerCluster.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Its namespace; by default this resource's own. Another must list ours in allowedNamespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
}

// The part of a status that every kind has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The generation that this status describes; -1 until the operator has seen the resource.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// Ready means converged. Reconciling means under way, and Stalled that it needs your help.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

fn unobserved() -> i64 {
    -1
}

impl Progress {
    /// Whether it describes the resource's latest spec.
    pub fn is_about(&self, resource: &impl Reported) -> bool {
        resource.meta().generation == Some(self.observed_generation)
    }

    /// Ready, Reconciling or Stalled.
    pub fn state(&self, resource: &impl Reported) -> &'static str {
        let holds = |kind: &&str| self.condition(kind).is_some_and(|it| it.status == "True");
        let state = ["Ready", "Stalled"].into_iter().find(holds);
        state.filter(|_| self.is_about(resource)).unwrap_or("Reconciling")
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}

/// One of our kinds, whose status holds a [`Progress`].
pub trait Reported:
    kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + kube::core::object::HasStatus<
        Status: AsMut<Progress> + Clone + Default + Serialize + Send + Sync,
    > + Clone
    + Debug
    + DeserializeOwned
    + Serialize
    + Send
    + Sync
    + 'static
{
    fn progress(&self) -> Option<&Progress>;
}

macro_rules! reported {
    ($kind:ty, $status:ty) => {
        impl AsMut<$crate::api::Progress> for $status {
            fn as_mut(&mut self) -> &mut $crate::api::Progress {
                &mut self.progress
            }
        }

        impl $crate::api::Reported for $kind {
            fn progress(&self) -> Option<&$crate::api::Progress> {
                self.status.as_ref().map(|status| &status.progress)
            }
        }
    };
}
pub(super) use reported;
