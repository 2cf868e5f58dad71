//! What all controllers share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

use super::admin::Admin;
use super::cache::{Cache, Cached, is_deleting};
use super::cluster;
use super::names::{self, MANAGER};
use super::outcome::{Outcome, State};
use super::pki::{Issuer, Purpose};
use crate::api::cluster::INTERNAL_PORT;
use crate::api::{BrokerCluster, BrokerUser, ConsumerGroup, CoordinatorEnsemble, Reported, Topic};

pub const FINALIZER: &str = "klamm.dev/deletion-policy";

/// How the operator itself is installed.
#[derive(Clone, Debug)]
pub struct Installation {
    /// For members whose resource names no image.
    pub image: String,
    pub namespace: String,
}

pub struct Context {
    pub client: Client,
    pub installation: Installation,
    pub ensembles: Cache<CoordinatorEnsemble>,
    pub clusters: Cache<BrokerCluster>,
    pub topics: Cache<Topic>,
    pub groups: Cache<ConsumerGroup>,
    pub users: Cache<BrokerUser>,
    /// Of their status, only the addresses.
    pub nodes: Cache<Node>,
    // Of the kinds below, only the objects that carry our label.
    pub pods: Cache<Pod>,
    pub volumes: Cache<PersistentVolumeClaim>,
    pub services: Cache<Service>,
    pub secrets: Cache<Secret>,
    pub budgets: Cache<PodDisruptionBudget>,
    pub policies: Cache<NetworkPolicy>,
    /// By namespace and name of the cluster, each with a digest of whom it trusts.
    admins: Mutex<BTreeMap<(String, String), (String, Admin)>>,
}

impl Context {
    /// Returns once every cache is filled. Without any `watched` namespace, it watches all.
    pub async fn start(
        client: Client,
        installation: Installation,
        watched: &BTreeSet<String>,
    ) -> anyhow::Result<Arc<Self>> {
        let all = watcher::Config::default;
        let ours = || all().labels(&format!("{}={MANAGER}", names::MANAGED_BY));
        let context = Self {
            ensembles: cache(&client, watched, all()),
            clusters: cache(&client, watched, all()),
            topics: cache(&client, watched, all()),
            groups: cache(&client, watched, all()),
            nodes: Cache::start(vec![Api::all(client.clone())], all(), |node: &mut Node| {
                let addresses = node.status.take().and_then(|status| status.addresses);
                node.status.get_or_insert_default().addresses = addresses;
            }),
            pods: cache(&client, watched, ours()),
            volumes: cache(&client, watched, ours()),
            services: cache(&client, watched, ours()),
            secrets: cache(&client, watched, ours()),
            users: cache(&client, watched, all()),
            budgets: cache(&client, watched, ours()),
            policies: cache(&client, watched, ours()),
            admins: Mutex::default(),
            client,
            installation,
        };
        tokio::try_join!(
            context.ensembles.filled(),
            context.clusters.filled(),
            context.topics.filled(),
            context.groups.filled(),
            context.nodes.filled(),
            context.pods.filled(),
            context.volumes.filled(),
            context.services.filled(),
            context.secrets.filled(),
            context.users.filled(),
            context.budgets.filled(),
            context.policies.filled(),
        )?;
        Ok(Arc::new(context))
    }

    pub fn api<K: Reported>(&self, resource: &K) -> Api<K> {
        Api::namespaced(self.client.clone(), &names::namespace(resource))
    }

    /// `None` if it is gone or going.
    pub fn cluster(&self, namespace: &str, name: &str) -> Option<Arc<BrokerCluster>> {
        self.clusters.get(namespace, name).filter(|cluster| !is_deleting(&**cluster))
    }

    /// A client of the cluster, once that is up and has its settings.
    pub fn connect(&self, namespace: &str, name: &str) -> Result<Admin, Outcome> {
        let is_up = |cluster: &Arc<BrokerCluster>| {
            cluster.status.as_ref().is_some_and(|status| status.controller.is_some())
        };
        let cluster = self.cluster(namespace, name).filter(is_up).ok_or_else(|| {
            Outcome::reconciling("WaitingForCluster", format!("BrokerCluster {name} is not up"))
        })?;
        let authority = cluster::authority_name(name, Purpose::Internal);
        self.admin(&cluster, &Issuer::find(self, namespace, &authority, &cluster.spec.members)?)
    }

    /// It knows only the Services that exist, because DNS remembers a miss for a while.
    pub(super) fn admin(&self, cluster: &BrokerCluster, issuer: &Issuer) -> Result<Admin, Outcome> {
        let (namespace, name) = (names::namespace(cluster), cluster.name_any());
        let services = self.services.filter(&namespace, |service| {
            service.labels().get(names::CLUSTER) == Some(&name)
                && service
                    .labels()
                    .get(names::MEMBER)
                    .is_some_and(|n| service.name_any() == format!("{name}-broker-{n}"))
        });
        let address = |service: &Arc<Service>| {
            format!("{}:{INTERNAL_PORT}", names::host(&service.name_any(), &namespace))
        };
        let mut seeds: Vec<_> = services.iter().map(address).collect();
        seeds.sort();

        let mut admins = self.admins.lock();
        let (key, trust) = ((namespace, name), issuer.trust());
        if admins.get(&key).is_none_or(|(known, admin)| *known != trust || admin.seeds() != seeds) {
            let dialer =
                issuer.dialer().map_err(|error| Outcome::reconciling("Retrying", error))?;
            admins.insert(key.clone(), (trust, Admin::through(dialer, seeds)));
        }
        Ok(admins[&key].1.clone())
    }

    /// The pods of clusters that are being deleted or gone, each with the client that it had.
    pub(super) fn abandoned_brokers(&self) -> Vec<(Arc<Pod>, Admin)> {
        let mut abandoned = Vec::new();
        self.admins.lock().retain(|(namespace, name), (_, admin)| {
            if self.cluster(namespace, name).is_some() {
                return true;
            }
            let pods =
                self.pods.filter(namespace, |pod| pod.labels().get(names::CLUSTER) == Some(name));
            abandoned.extend(pods.iter().map(|pod| (pod.clone(), admin.clone())));
            !pods.is_empty()
        });
        abandoned
    }

    /// Adds or removes our finalizer, unless it is as wanted. Another pass follows a change.
    pub async fn set_finalizer<K: Reported>(&self, resource: &K, wanted: bool) -> kube::Result<()> {
        if has_finalizer(resource) == wanted {
            return Ok(());
        }
        let others = resource.finalizers().iter().map(String::as_str).filter(|&f| f != FINALIZER);
        let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": resource.resource_version(), "finalizers": finalizers},
        }));
        let parameters = PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() };
        self.api(resource).patch(&resource.name_any(), &parameters, &patch).await.map(drop)
    }

    /// Logs it and publishes it as an Event. A change of outcome gets one without this call.
    pub async fn announce<K: Reported>(&self, resource: &K, outcome: &Outcome) {
        let (kind, namespace, name) =
            (K::kind(&()), names::namespace(resource), resource.name_any());
        tracing::info!("{kind} {namespace}/{name}: {}: {:?}", outcome.reason, outcome.message);
        let stalled = outcome.state == State::Stalled;
        let event = Event {
            type_: if stalled { EventType::Warning } else { EventType::Normal },
            reason: outcome.reason.to_owned(),
            note: Some(outcome.message.clone()),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        // A recorder that is kept would fold Events of one reason into the first one's note.
        let recorder = Recorder::new(self.client.clone(), MANAGER.into());
        if let Err(error) = recorder.publish(&event, &resource.object_ref(&())).await {
            tracing::debug!(%error, "cannot publish an Event");
        }
    }
}

fn cache<K: Cached<Scope = NamespaceResourceScope>>(
    client: &Client,
    namespaces: &BTreeSet<String>,
    config: watcher::Config,
) -> Cache<K> {
    let each = namespaces.iter().map(|namespace| Api::namespaced(client.clone(), namespace));
    let all = namespaces.is_empty().then(|| Api::all(client.clone()));
    Cache::start(each.chain(all).collect(), config, |_| ())
}

pub fn has_finalizer(resource: &impl kube::Resource) -> bool {
    resource.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}
