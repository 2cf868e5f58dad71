//! What Topics and ConsumerGroups share: each manages one named thing inside a broker cluster.
//!
//! Only [`kubernetes`] and [`preview`] need an API server, so `klamm dev` runs the rest unchanged.

mod claims;
pub mod kubernetes;
mod preview;

use std::time::Duration;

pub use self::claims::{Claims, Key, check_names, cluster_key, key, may_delete, resolve};
use self::claims::{check_admissible, check_owner, signature};
pub use self::preview::Rivals;
use super::admin::{Admin, Refusal};
use super::controller::Report;
use super::outcome::{Outcome, Remark};
use crate::api::{BrokerCluster, ClusterRef, DeletionPolicy, Problem, Reported};

/// Leaders and coordinators move all the time, and that should not show in a status.
const ATTEMPTS: u32 = 4;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(150);
const WHILE_IN_CONFLICT: Duration = Duration::from_secs(2);

pub trait Managed: Reported {
    /// The field that names the thing in the cluster.
    const NAME_FIELD: &str;
    /// The longest time between two passes. Brokers do not tell us of changes.
    const INTERVAL: Duration;

    fn cluster_ref(&self) -> &ClusterRef;
    fn deletion_policy(&self) -> DeletionPolicy;
    /// Its name in the cluster.
    fn subject(&self) -> String;
    /// Whether the status shows that this resource has taken charge of its subject.
    fn has_adopted(&self) -> bool;

    /// Every other name in the cluster that it uses, with the field.
    fn other_names(&self) -> Vec<(String, &str)> {
        Vec::new()
    }

    fn remarks(&self, _status: &Self::Status) -> Vec<Remark> {
        Vec::new()
    }

    /// Observes, plans and acts. What it learns stays in `status` even after an error.
    fn converge(
        &self,
        cluster: &BrokerCluster,
        admin: &Admin,
        status: &mut Self::Status,
    ) -> impl Future<Output = anyhow::Result<Outcome>> + Send;

    /// Deletes its subject, or says what stands in the way.
    fn delete(&self, admin: &Admin) -> impl Future<Output = Result<(), Outcome>> + Send;
}

/// One pass over a resource that is not being deleted.
///
/// `claimants` are all that name its subject. `connect` is only called for a resource that is admitted.
pub async fn reconcile<K: Managed>(
    resource: &K,
    claimants: &[&K],
    cluster: Option<&BrokerCluster>,
    connect: impl FnOnce() -> Result<Admin, Outcome>,
) -> Report<K> {
    let Some(cluster) = cluster else {
        return Report::keeping_status(no_cluster(&cluster_key(resource)), resource);
    };
    let refused =
        |why| Report { again_in: WHILE_IN_CONFLICT, ..Report::new(why, Default::default()) };
    if let Err(refusal) = check_admissible(resource, cluster) {
        return refused(refusal);
    }

    let mut status = resource.status().cloned().unwrap_or_default();
    let outcome = match connect() {
        Ok(admin) => match claim(resource, claimants, cluster, &admin).await {
            Ok(Ok(())) => converge(resource, cluster, &admin, &mut status).await,
            Ok(Err(conflict)) => return refused(conflict),
            Err(error) => retrying(error),
        },
        Err(waiting) => waiting,
    };
    let remarks = resource.remarks(&status);
    let report = Report::<K>::new(outcome, status);
    Report { remarks, again_in: report.again_in.min(K::INTERVAL), ..report }
}

pub fn no_cluster((namespace, name): &Key) -> Outcome {
    let advice = format!(
        "there is no BrokerCluster {name:?} in namespace {namespace:?}; create it, or refer to another"
    );
    Outcome::reconciling(NO_CLUSTER, Problem::new("spec.clusterRef", advice))
}

/// Deletes the subject, and the record of its owner.
pub async fn delete(resource: &impl Managed, admin: &Admin) -> Result<(), Outcome> {
    resource.delete(admin).await?;
    admin.write_note(owner_key(resource), None).await.map_err(retrying)
}

fn owner_key<K: Managed>(resource: &K) -> String {
    format!("owner/{}/{}", K::kind(&()), resource.subject())
}

/// The brokers keep the owner's name, since a restored resource has lost its age and its status.
async fn claim<K: Managed>(
    resource: &K,
    claimants: &[&K],
    cluster: &BrokerCluster,
    admin: &Admin,
) -> anyhow::Result<Result<(), Outcome>> {
    let on_record = if claimants.len() > 1 { admin.note(owner_key(resource)).await? } else { None };
    let owns = check_owner(resource, claimants, cluster, on_record.as_deref());
    if owns.is_ok() && !resource.has_adopted() {
        admin.write_note(owner_key(resource), Some(signature(resource))).await?;
    }
    Ok(owns)
}

/// Reasons for waiting on something that only the user can create.
pub const NO_CLUSTER: &str = "WaitingForCluster";
pub const NO_TOPIC: &str = "WaitingForTopic";

async fn converge<K: Managed>(
    resource: &K,
    cluster: &BrokerCluster,
    admin: &Admin,
    status: &mut K::Status,
) -> Outcome {
    let mut attempts = 1;
    loop {
        match resource.converge(cluster, admin, status).await {
            Ok(outcome) => return outcome,
            Err(error) => {
                let passing = Refusal::behind(&error).is_some_and(|code| code.is_retriable());
                if !passing || attempts == ATTEMPTS {
                    return retrying(error);
                }
            }
        }
        attempts += 1;
        tokio::time::sleep(BETWEEN_ATTEMPTS).await;
    }
}

pub(super) fn retrying(error: anyhow::Error) -> Outcome {
    Outcome::reconciling("Retrying", error)
}
