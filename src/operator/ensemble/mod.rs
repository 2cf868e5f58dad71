//! Reconciles CoordinatorEnsembles.

mod plan;

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::cache::is_deleting;
use super::context::{Context, has_finalizer};
use super::controller::{self, Report};
use super::members::{self, Engine, Fleet, Role};
use super::names;
use super::outcome::Outcome;
use super::pki::{self, Issuer, Profile, Purpose};
use super::preview::Notes;
use crate::api::ensemble::EnsembleStatus;
use crate::api::{BrokerCluster, CoordinatorEnsemble, DeletionPolicy};
use crate::wire::ensemble;
use crate::wire::net::Dialer;

/// The ZooKeeper protocol, for applications.
const CLIENT_PORT: i32 = 2181;
/// The ZooKeeper protocol, for brokers.
pub const BROKER_PORT: i32 = 2182;
/// Raft, and the operator's calls.
const PEER_PORT: i32 = 2888;

static ROLE: Role = Role {
    name: "coordinator",
    label: names::ENSEMBLE,
    default_size: "2Gi",
    default_cpu: "50m",
    default_memory: "64Mi",
};

struct Coordinators(Dialer);

impl Engine for Coordinators {
    type Order = ensemble::Step;

    async fn order(&self, order: ensemble::Step) -> anyhow::Result<()> {
        Ok(order.carry_out(&self.0).await?)
    }

    /// A leader hands over by itself when it is told to stop.
    async fn clear(&self, _: i32) -> anyhow::Result<Option<Outcome>> {
        Ok(None)
    }
}

pub async fn run(context: Arc<Context>) {
    let triggers = members::triggers(&context, &context.ensembles, &ROLE);
    controller::run(Arc::clone(&context), &context.ensembles, triggers, pass).await;
}

async fn pass(
    resource: Arc<CoordinatorEnsemble>,
    context: Arc<Context>,
) -> anyhow::Result<Report<CoordinatorEnsemble>> {
    let (resource, spec) = (&*resource, &resource.spec);
    let fleet = Fleet::new(&ROLE, resource, spec.replicas, &spec.members).observe(&context);
    if is_deleting(resource) {
        return Ok(Report::keeping_status(delete(&context, resource, &fleet).await?, resource));
    }
    context.set_finalizer(resource, spec.members.deletion_policy == DeletionPolicy::Delete).await?;

    resource.check().map_err(Outcome::from)?;
    let [internal, client] = keep_certificates(&context, &fleet).await?;
    members::annotate_pods(&context, &fleet, |_| Vec::new()).await?;

    let coordinators = Coordinators(internal.dialer()?);
    // Asking the others would only teach DNS that their names do not exist.
    let mut running = plan::expected(&fleet);
    running.retain(|n, _| fleet.is_running(n.cast_signed()));
    let seen = ensemble::observe(&coordinators.0, &running).await;
    let plan = plan::plan(resource, &context.installation, &fleet, &seen);
    let outcome = members::carry_out(&context, &fleet, &coordinators, plan).await?;

    let (replicas, ready_replicas) = fleet.counts();
    let client_host = names::host(&format!("{}-client", resource.name_any()), &fleet.namespace);
    let status = EnsembleStatus {
        replicas,
        ready_replicas,
        leader: seen.leader().map(|leader| leader.member.ordinal.cast_signed()),
        ensemble_id: plan::ensemble_id(resource, &fleet, &seen).map(|id| id.to_string()),
        connect: Some(format!("{client_host}:{CLIENT_PORT}")),
        ..EnsembleStatus::default()
    };
    Ok(Report {
        remarks: vec![pki::rotation(&context, [&internal, &client])],
        ..Report::new(outcome, status)
    })
}

/// What would become of the pods under another spec.
pub fn preview(
    context: &Context,
    resource: &CoordinatorEnsemble,
    notes: &mut Notes,
) -> Result<(), Outcome> {
    let spec = &resource.spec;
    let fleet = Fleet::new(&ROLE, resource, spec.replicas, &spec.members).observe(context);
    let members = plan::members(resource, &plan::blueprint(&context.installation, &fleet, None))?;
    members.preview(resource.status.as_ref().and_then(|status| status.leader), notes);
    Ok(())
}

/// The authority that certifies the ensemble's members, and the brokers that use it.
pub fn internal_authority_name(ensemble: &str) -> String {
    pki::authority_name(&format!("{ensemble}-{}", ROLE.name), Purpose::Internal)
}

async fn keep_certificates(context: &Context, fleet: &Fleet) -> anyhow::Result<[Issuer; 2]> {
    let internal = Issuer::keep(context, fleet, Purpose::Internal).await?;
    let client = Issuer::keep(context, fleet, Purpose::Client).await?;
    let (name, hosts) = (fleet.stem(), fleet.service_hosts("client"));
    let peer = Profile::peer(&name, hosts.clone());
    internal.certify(context, fleet, fleet.certificate_name("internal"), &peer).await?;
    let server = Profile { name, hosts: hosts.into(), is_client: false };
    client.certify(context, fleet, fleet.certificate_name("client"), &server).await?;

    let name = format!("{}-client", fleet.owner.name);
    let (place, application) = (fleet.secret(name.clone()), Profile::client(&name));
    let kept = place.keep(context, |before| {
        let mut content = client.content(Some(&application), before)?;
        // ZooKeeper's Java client takes the key and the chain from one file.
        content.set("keystore.pem", [content.get("tls.key"), content.get("tls.crt")].concat());
        Ok(content)
    });
    kept.await.map(|_| [internal, client])
}

/// Brokers' records are of no use without their metadata, so the volumes stay while needed.
/// It asks the API server, because a cache that lags could cost data.
async fn delete(
    context: &Context,
    resource: &CoordinatorEnsemble,
    fleet: &Fleet,
) -> anyhow::Result<Outcome> {
    if !has_finalizer(resource) || fleet.spec.deletion_policy == DeletionPolicy::Retain {
        return members::release(context, resource, fleet, true).await;
    }
    let (client, name) = (&context.client, resource.name_any());
    let clusters = Api::<BrokerCluster>::namespaced(client.clone(), &fleet.namespace);
    let clusters = clusters.list(&ListParams::default()).await?;
    if let Some(cluster) = clusters.iter().find(|cluster| cluster.ensemble() == Some(&name)) {
        let message = format!(
            "BrokerCluster {} keeps its metadata here; delete it too, or set spec.deletionPolicy \
             to Retain",
            cluster.name_any()
        );
        return Ok(Outcome::reconciling("InUse", message));
    }

    let volumes = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &fleet.namespace);
    let dependent = ListParams::default().labels(&format!("{}={name}", names::COORDINATOR));
    let volumes = volumes.list_metadata(&dependent).await?;
    let kept = volumes.iter().find(|volume| !is_deleting(*volume));
    if let Some(volume) = kept {
        let message = format!("keeping the volumes, because {} depends on them", volume.name_any());
        context.announce(resource, &Outcome::stalled("VolumesKept", message)).await;
    }
    members::release(context, resource, fleet, kept.is_some()).await
}
