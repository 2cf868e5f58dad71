//! The labels, annotations and host names that the operator gives out.

use aws_lc_rs::digest::SHA256;
use kube::ResourceExt;

/// The field manager, and the value of [`MANAGED_BY`].
pub const MANAGER: &str = "klamm";

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const ENSEMBLE: &str = "klamm.dev/ensemble";
pub const CLUSTER: &str = "klamm.dev/cluster";
/// The `n` of a member.
pub const MEMBER: &str = "klamm.dev/member";
/// On a pod, for as long as its own Services should lead to it.
pub const SERVING: &str = "klamm.dev/serving";
/// On a cluster's objects: the ensemble that holds its metadata.
pub const COORDINATOR: &str = "klamm.dev/coordinator";

/// A digest of the object as we wrote it, since the API server adds defaults.
pub const DIGEST: &str = "klamm.dev/digest";
/// On a broker's pod, which reads it through the downward API.
pub const RACK: &str = "klamm.dev/rack";
/// Likewise: the address at which clients outside reach its node.
pub const NODE_ADDRESS: &str = "klamm.dev/node-address";
/// On a pod. A change makes the kubelet refresh its Secrets now, and not in a minute or so.
pub const CERTIFICATES: &str = "klamm.dev/certificates";
/// On a Secret: the resource that it is for, which may have been created anew since.
pub const OWNER: &str = "klamm.dev/owner";
/// On a Secret: the authority that it depends on, and a digest of whom it trusts.
pub const AUTHORITY: &str = "klamm.dev/authority";
pub const TRUST: &str = "klamm.dev/trust";
/// On the volume of a member that has left, and so needs no pod.
pub const RETIRED: &str = "klamm.dev/retired";
/// On a coordinator's volume, so that the record outlives the resource.
pub const ENSEMBLE_ID: &str = "klamm.dev/ensemble-id";
/// On a broker's volume: where the metadata that belongs to it is.
pub const CHROOT: &str = "klamm.dev/chroot";

/// It ends at `svc`, so that it resolves whatever the cluster's domain is.
pub fn host(service: &str, namespace: &str) -> String {
    format!("{service}.{namespace}.svc")
}

pub fn namespace(object: &impl kube::Resource) -> String {
    object.namespace().unwrap_or_default()
}

pub fn digest(text: &str) -> String {
    hex::encode(&aws_lc_rs::digest::digest(&SHA256, text.as_bytes()).as_ref()[..8])
}
