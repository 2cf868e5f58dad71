//! Carrying out a plan.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::upkeep::Write;
use super::{Change, Fleet, Kind, Plan, Step};
use crate::api::{DeletionPolicy, Reported};
use crate::operator::context::{Context, has_finalizer};
use crate::operator::controller::is_stale;
use crate::operator::names::{self, MANAGER};
use crate::operator::outcome::{Outcome, State};

/// What stood in the way.
type Refusal = Option<Outcome>;

/// The members themselves, as opposed to their objects.
pub trait Engine: Sync {
    type Order: Send;

    fn order(&self, order: Self::Order) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// The last thing before a member's pod is deleted. It may say why that must not happen.
    fn clear(&self, member: i32) -> impl Future<Output = anyhow::Result<Refusal>> + Send;
}

/// Returns the plan's outcome, unless something stood in its way.
pub async fn carry_out<E: Engine>(
    context: &Context,
    fleet: &Fleet,
    engine: &E,
    plan: Plan<E::Order>,
) -> anyhow::Result<Outcome> {
    if fleet.spec.paused {
        let converged = plan.upkeep.is_empty() && plan.outcome.state == State::Ready;
        let pending = match plan.upkeep.first() {
            Some(change) => format!("a change to {}", change.name),
            None => plan.outcome.message.clone(),
        };
        let paused =
            Outcome::reconciling("Paused", format!("spec.paused is true; pending: {pending}"));
        return Ok(if converged || plan.outcome.state == State::Stalled {
            plan.outcome
        } else {
            paused
        });
    }
    let writer = Writer { context, fleet };
    // One refusal does not hold up the rest: a volume that cannot grow still gets its pod.
    let mut refusal = None;
    for change in &plan.upkeep {
        refusal = refusal.or(writer.write(change).await?);
    }
    let refused_step = match plan.step {
        // The change that the cache lacks starts another pass.
        Some(_) if !writer.has_current_pods().await? => None,
        Some(Step::Restart(replacements)) => writer.restart(engine, replacements).await?,
        Some(Step::Retire(member)) => {
            let write =
                Write::Patch(json!({"metadata": {"annotations": {names::RETIRED: "true"}}}));
            writer
                .write(&Change { kind: Kind::Volume, name: fleet.volume_name(member), write })
                .await?
        }
        Some(Step::Order(order)) => engine.order(order).await.map(|()| None)?,
        None => None,
    };
    Ok(refusal.or(refused_step).unwrap_or(plan.outcome))
}

/// Gives each pod what `more` has for it, and tells the kubelet when its certificates have changed.
pub async fn annotate_pods(
    context: &Context,
    fleet: &Fleet,
    more: impl Fn(&Pod) -> Vec<(&'static str, String)>,
) -> kube::Result<()> {
    let mounted = context
        .secrets
        .filter(&fleet.namespace, |it| fleet.includes(it) && it.name_any().ends_with("-tls"));
    let versions: BTreeSet<_> = mounted.iter().map(|secret| secret.resource_version()).collect();
    let certificates = (names::CERTIFICATES, names::digest(&format!("{versions:?}")));
    let writer = Writer { context, fleet };
    for pod in fleet.pods.values().filter(|pod| !fleet.spec.paused && is_scheduled(pod)) {
        let mut wanted: BTreeMap<_, _> =
            more(pod).into_iter().chain([certificates.clone()]).collect();
        wanted.retain(|&key, value| pod.annotations().get(key) != Some(value));
        if !wanted.is_empty() {
            let write =
                Write::Patch(json!({"metadata": {"uid": pod.uid(), "annotations": wanted}}));
            writer.write(&Change { kind: Kind::Pod, name: pod.name_any(), write }).await?;
        }
    }
    Ok(())
}

fn is_scheduled(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())
}

/// Lets a resource that is being deleted go. Its volumes and authorities go too if the policy says
/// so, unless `needed`. The garbage collector removes the rest.
pub async fn release(
    context: &Context,
    resource: &impl Reported,
    fleet: &Fleet,
    needed: bool,
) -> anyhow::Result<Outcome> {
    if has_finalizer(resource) && fleet.spec.deletion_policy == DeletionPolicy::Delete && !needed {
        if fleet.spec.paused {
            let message = "spec.paused: set it to false, so that the volumes can be deleted";
            return Ok(Outcome::stalled("Paused", message));
        }
        let writer = Writer { context, fleet };
        let volumes = writer.api(Kind::Volume);
        for volume in volumes.list(&writer.selection()).await? {
            volumes.delete(&volume.name_any(), &DeleteParams::default()).await?;
        }
        let secrets = Api::<Secret>::namespaced(context.client.clone(), &fleet.namespace);
        for secret in secrets.list_metadata(&writer.selection()).await? {
            if secret.owner_references().is_empty() {
                secrets.delete(&secret.name_any(), &DeleteParams::default()).await?;
            }
        }
    }
    context.set_finalizer(resource, false).await?;
    Ok(Outcome::reconciling("Deleting", "the resource is being deleted"))
}

struct Writer<'a> {
    context: &'a Context,
    fleet: &'a Fleet,
}

impl Writer<'_> {
    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.context.client.clone(), &self.fleet.namespace, &kind.resource())
    }

    fn labels(&self) -> String {
        let fleet = self.fleet;
        format!("{}={MANAGER},{}={}", names::MANAGED_BY, fleet.role.label, fleet.owner.name)
    }

    fn selection(&self) -> ListParams {
        ListParams::default().labels(&self.labels())
    }

    async fn write(&self, change: &Change) -> kube::Result<Refusal> {
        let (api, name) = (self.api(change.kind), &change.name);
        if let Write::Create(_) = change.write
            && let Some(existing) = api.get_opt(name).await?
        {
            return Ok((!self.fleet.includes(&existing)).then(|| self.taken(change)));
        }
        let written = match &change.write {
            Write::Create(object) | Write::Apply(object) => {
                let parameters = PatchParams::apply(MANAGER).force();
                api.patch(name, &parameters, &Patch::Apply(object)).await.map(drop)
            }
            Write::Patch(patch) => {
                api.patch(name, &PatchParams::apply(MANAGER), &Patch::Merge(patch)).await.map(drop)
            }
            Write::Delete(version) => {
                let unchanged = Preconditions { resource_version: version.clone(), uid: None };
                api.delete(name, &DeleteParams::default().preconditions(unchanged)).await.map(drop)
            }
        };
        refusal(change.kind, name, written)
    }

    fn taken(&self, change: &Change) -> Outcome {
        let message = format!(
            "metadata.name: {} {} exists and is not Klamm's; choose another name, delete it, or \
             hand it over with the labels {}",
            change.kind.resource().kind,
            change.name,
            self.labels()
        );
        Outcome::stalled("NameTaken", message)
    }

    /// The first member must go; the others go with it if they can.
    async fn restart(
        &self,
        engine: &impl Engine,
        replacements: Vec<(i32, Value)>,
    ) -> anyhow::Result<Refusal> {
        for (turn, (member, replacement)) in replacements.into_iter().enumerate() {
            let name = self.fleet.pod_name(member);
            let mut refusal = self.try_out(&name, replacement).await?;
            if refusal.is_none() {
                refusal = engine.clear(member).await?;
            }
            if refusal.is_none() {
                let write = Write::Delete(self.fleet.pods[&member].resource_version());
                refusal = self.write(&Change { kind: Kind::Pod, name, write }).await?;
            }
            if refusal.is_some() && turn == 0 {
                return Ok(refusal);
            }
        }
        Ok(None)
    }

    async fn try_out(&self, name: &str, mut pod: Value) -> kube::Result<Refusal> {
        let trial = format!("{name}-trial");
        pod["metadata"]["name"] = json!(trial);
        let dry_run = PatchParams::apply(MANAGER).dry_run();
        match self.api(Kind::Pod).patch(&trial, &dry_run, &Patch::Apply(pod)).await {
            // The old pod counts against the quota until it is deleted.
            Err(kube::Error::Api(status)) if status.message.contains("exceeded quota") => Ok(None),
            tried => refusal(Kind::Pod, name, tried.map(drop)),
        }
    }

    async fn has_current_pods(&self) -> kube::Result<bool> {
        let pods = Api::<Pod>::namespaced(self.context.client.clone(), &self.fleet.namespace);
        let live = pods.list_metadata(&self.selection()).await?;
        let live: BTreeMap<_, _> =
            live.iter().map(|p| (p.name_any(), p.resource_version())).collect();
        let is_current = |pod: &Pod| live.get(&pod.name_any()) == Some(&pod.resource_version());
        Ok(self.fleet.pods.values().all(|pod| is_current(pod)))
    }
}

fn refusal(kind: Kind, name: &str, written: kube::Result<()>) -> kube::Result<Refusal> {
    match written {
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
            let fields = match kind {
                Kind::Pod => "spec.podTemplate, spec.resources or spec.image: ",
                Kind::Volume => "spec.storage: ",
                Kind::Service => "spec.listeners: ",
                Kind::Policy | Kind::Budget => "",
            };
            let (kind, why) = (kind.resource().kind, status.message);
            let message = format!("{fields}Kubernetes refuses {kind} {name}: {why}");
            Ok(Some(Outcome::stalled("Refused", message)))
        }
        // The change that made the cache stale starts another pass.
        Err(error) if is_stale(&error) => Ok(None),
        other => other.map(|()| None),
    }
}
