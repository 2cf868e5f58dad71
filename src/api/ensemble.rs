//! `CoordinatorEnsemble`.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{reported, require};
use super::members::{MemberSpec, name_rule};
use super::{Problem, Progress};

/// The ensemble that you want.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "klamm.dev",
    version = "v1alpha1",
    kind = "CoordinatorEnsemble",
    doc = "A replicated, ZooKeeper-compatible coordination service.",
    namespaced,
    category = "klamm",
    shortname = "ensemble",
    status = "EnsembleStatus",
    derive = "PartialEq",
    validation = name_rule(),
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Up", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Leader", type_ = "integer", json_path = ".status.leader")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EnsembleSpec {
    /// The number of members: 1, 3, 5 or 7.
    #[serde(default = "three")]
    #[schemars(extend("enum" = [1, 3, 5, 7]))]
    pub replicas: i32,
    /// How applications may use the ensemble as ZooKeeper, on port 2181: with the certificate in
    /// the Secret <name>-client (MutualTLS), or from any pod without credentials (Plaintext).
    #[serde(default)]
    pub client_access: ClientAccess,
    /// A Secret of those who may log in with SASL DIGEST-MD5. Each key is a user, and its value
    /// the password.
    pub sasl_users_secret: Option<String>,
    #[serde(flatten)]
    pub members: MemberSpec,
}

pub(super) fn three() -> i32 {
    3
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClientAccess {
    #[default]
    #[serde(rename = "MutualTLS")]
    MutualTls,
    Plaintext,
}

/// The ensemble as last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnsembleStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// The number of pods.
    pub replicas: Option<i32>,
    /// The number of pods that are ready.
    pub ready_replicas: Option<i32>,
    /// The number of the member that leads.
    pub leader: Option<i32>,
    /// The ID that the ensemble got when it was founded. With one on record, it is never founded
    /// again.
    pub ensemble_id: Option<String>,
    /// The connect string for applications.
    pub connect: Option<String>,
}

reported!(CoordinatorEnsemble, EnsembleStatus);

impl CoordinatorEnsemble {
    pub fn check(&self) -> Result<(), Problem> {
        let odd = [1, 3, 5, 7].contains(&self.spec.replicas);
        require(odd, "spec.replicas", "must be 1, 3, 5 or 7")?;
        self.spec.members.check(&self.name_any())
    }

    pub fn pod_name(&self, member: i32) -> String {
        format!("{}-coordinator-{member}", self.name_any())
    }
}
