//! Runs the passes of one kind, and publishes what each found.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::ObjectRef;
use serde_json::{Value, json};

use super::cache::Cache;
use super::context::Context;
use super::names::MANAGER;
use super::outcome::{Outcome, Remark, State};
use crate::api::Reported;

const CONCURRENT_PASSES: u16 = 32;
/// Time for the cache to catch up with a write that beat ours.
const AFTER_CONFLICT: Duration = Duration::from_millis(200);
const AFTER_ERROR: Duration = Duration::from_secs(2);

/// What a pass found.
pub struct Report<K: Reported> {
    pub outcome: Outcome,
    /// Its `progress` is filled in from the outcome and the remarks.
    pub status: K::Status,
    pub remarks: Vec<Remark>,
    /// The time to the next pass, unless something changes first.
    pub again_in: Duration,
}

impl<K: Reported> Report<K> {
    pub fn new(outcome: Outcome, status: K::Status) -> Self {
        let seconds = if outcome.state == State::Reconciling { 1 } else { 10 };
        Self { outcome, status, remarks: Vec::new(), again_in: Duration::from_secs(seconds) }
    }

    /// For a pass that learnt nothing new about the rest of the status.
    pub fn keeping_status(outcome: Outcome, resource: &K) -> Self {
        Self::new(outcome, resource.status().cloned().unwrap_or_default())
    }
}

/// Calls `pass` for each resource that is new, changed, triggered or due. It never returns.
///
/// An error of a pass is reported as Reconciling, and the pass is repeated.
pub async fn run<K, Pass>(
    context: Arc<Context>,
    resources: &Cache<K>,
    triggers: Vec<BoxStream<'static, ObjectRef<K>>>,
    pass: impl Fn(Arc<K>, Arc<Context>) -> Pass,
) where
    K: Reported,
    Pass: Future<Output = anyhow::Result<Report<K>>> + Send + 'static,
{
    let reconcile = |resource: Arc<K>, context: Arc<Context>| {
        let report = pass(Arc::clone(&resource), Arc::clone(&context));
        async move { Ok::<_, !>(Action::requeue(conclude(&context, &*resource, report.await).await)) }
    };
    Controller::for_stream(stream::pending(), resources.store())
        .reconcile_on(resources.own_triggers())
        .reconcile_on(stream::select_all(triggers))
        .with_config(controller::Config::default().concurrency(CONCURRENT_PASSES))
        .run(reconcile, |_, never, _| *never, context)
        // The only error left is a trigger for a resource that is gone.
        .for_each(|_| future::ready(()))
        .await;
}

/// Returns the time to the next pass.
async fn conclude<K: Reported>(
    context: &Context,
    resource: &K,
    report: anyhow::Result<Report<K>>,
) -> Duration {
    let report = match report {
        Ok(report) => report,
        Err(error) if error.downcast_ref().is_some_and(is_stale) => return AFTER_CONFLICT,
        Err(error) => match error.downcast() {
            Ok(outcome) => Report::keeping_status(outcome, resource),
            Err(error) => Report {
                again_in: AFTER_ERROR,
                ..Report::keeping_status(Outcome::reconciling("Retrying", error), resource)
            },
        },
    };
    match publish(context, resource, &report).await {
        Ok(()) => report.again_in,
        Err(error) if is_stale(&error) => AFTER_CONFLICT,
        Err(error) => {
            tracing::warn!(%error, "cannot write the status of {}", ObjectRef::from_obj(resource));
            AFTER_ERROR
        }
    }
}

/// Whether a write failed because the object is no longer what the cache showed.
pub(super) fn is_stale(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_conflict() || status.is_not_found())
}

async fn publish<K: Reported>(
    context: &Context,
    resource: &K,
    report: &Report<K>,
) -> kube::Result<()> {
    let (before, generation) = (resource.progress(), resource.meta().generation.unwrap_or(0));
    let mut status = report.status.clone();
    *status.as_mut() =
        report.outcome.progress(&report.remarks, generation, before, Timestamp::now());
    let status = without_nulls(json!(status));
    if status == without_nulls(json!(resource.status())) {
        return Ok(());
    }
    // The version keeps a pass that read an old status from writing over a newer one.
    let patch = Patch::Apply(json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": {"resourceVersion": resource.resource_version()},
        "status": status,
    }));
    let parameters = PatchParams::apply(MANAGER).force();
    context.api(resource).patch_status(&resource.name_any(), &parameters, &patch).await?;

    let ready = before.and_then(|before| before.condition("Ready"));
    if ready.is_none_or(|ready| ready.reason != report.outcome.reason) {
        context.announce(resource, &report.outcome).await;
    }
    Ok(())
}

/// An applied null would be stored, where a field that is left out is removed.
pub(super) fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => fields.retain(|_, field| {
            *field = without_nulls(field.take());
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_nulls(item.take())),
        _ => {}
    }
    value
}
