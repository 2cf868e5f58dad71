//! The controller of a [`Managed`] kind: finds the cluster and the rivals, and keeps the finalizer.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use kube::runtime::reflector::ObjectRef;
use parking_lot::Mutex;
use tokio::task::unconstrained;
use tokio::time::sleep;

use super::{Claims, Managed, cluster_key, delete, may_delete, reconcile};
use crate::api::DeletionPolicy;
use crate::operator::cache::{Cache, is_deleting};
use crate::operator::context::{Context, has_finalizer};
use crate::operator::controller::{self, Report};
use crate::operator::outcome::Outcome;

/// Resources arrive one by one. Those that start together share the brokers' metadata writes.
const START_BEAT_MILLIS: u64 = 200;

pub async fn run<K: Managed>(context: Arc<Context>, resources: &Cache<K>) {
    let index = Mutex::new(Index {
        resources: resources.clone(),
        changes: resources.own_triggers().boxed(),
        claims: Claims::default(),
    });
    let pass = |resource: Arc<K>, context| {
        let claimants = index.lock().claimants(&resource);
        pass(resource, claimants, context)
    };
    // A resource that waits for its cluster looks again every second, so it needs no trigger.
    controller::run(context, resources, Vec::new(), pass).await;
}

struct Index<K: Managed> {
    resources: Cache<K>,
    changes: BoxStream<'static, ObjectRef<K>>,
    claims: Claims,
}

impl<K: Managed> Index<K> {
    /// It first takes in every change so far, so no resource acts before an older one is known.
    fn claimants(&mut self, resource: &K) -> Vec<Arc<K>> {
        while let Some(Some(changed)) = unconstrained(self.changes.next()).now_or_never() {
            let key = (changed.namespace.unwrap_or_default(), changed.name);
            match self.resources.get(&key.0, &key.1) {
                Some(resource) => self.claims.insert(&*resource),
                None => self.claims.remove(&key),
            }
        }
        let mut claimants = Vec::new();
        for key in self.claims.claimants(resource).to_vec() {
            match self.resources.get(&key.0, &key.1) {
                Some(claimant) => claimants.push(claimant),
                // It went while the watch was interrupted.
                None => self.claims.remove(&key),
            }
        }
        claimants
    }
}

async fn pass<K: Managed>(
    resource: Arc<K>,
    claimants: Vec<Arc<K>>,
    context: Arc<Context>,
) -> anyhow::Result<Report<K>> {
    let resource = &*resource;
    let claimants: Vec<&K> = claimants.iter().map(Arc::as_ref).collect();
    // Whether the cluster lets this namespace in is checked before it is used.
    let (home, name) = cluster_key(resource);
    let cluster = context.cluster(&home, &name);
    let connect = || context.connect(&home, &name);

    if is_deleting(resource) {
        let deletes = has_finalizer(resource)
            && cluster.is_some_and(|cluster| may_delete(resource, &claimants, &cluster));
        if deletes && let Err(obstacle) = async { delete(resource, &connect()?).await }.await {
            return Ok(Report::keeping_status(obstacle, resource));
        }
        context.set_finalizer(resource, false).await?;
        let outcome = Outcome::reconciling("Deleting", "the resource is being deleted");
        return Ok(Report::keeping_status(outcome, resource));
    }

    let wanted = resource.deletion_policy() == DeletionPolicy::Delete;
    if has_finalizer(resource) != wanted {
        context.set_finalizer(resource, wanted).await?;
        let outcome = Outcome::reconciling("Starting", "recording the deletion policy");
        return Ok(Report::keeping_status(outcome, resource));
    }
    if resource.progress().is_none_or(|progress| progress.conditions.is_empty()) {
        let now = jiff::Timestamp::now().as_millisecond().unsigned_abs();
        sleep(Duration::from_millis(START_BEAT_MILLIS - now % START_BEAT_MILLIS)).await;
    }
    Ok(reconcile(resource, &claimants, cluster.as_deref(), connect).await)
}
