//! The objects that should exist, other than pods.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Fleet, Kind};
use crate::api::cluster::{HEALTH_PORT, ServiceType};
use crate::api::quantity::Quantity;
use crate::operator::context::Installation;
use crate::operator::controller::without_nulls;
use crate::operator::names;

/// What a kind decides about its members.
pub struct Blueprint<'a> {
    pub fleet: &'a Fleet,
    pub installation: &'a Installation,
    pub members: BTreeSet<i32>,
    /// Beside those that every object has. The resource's own are never copied, since tools such
    /// as Argo CD would take the children for theirs.
    pub labels: BTreeMap<&'static str, String>,
    /// What each member listens on.
    pub ports: Vec<Port>,
    /// The end of the name of the Service for all members, and its ports.
    pub front: (&'static str, Vec<Port>),
    /// An annotation to keep on every volume.
    pub record: Option<(&'static str, String)>,
    pub min_available: usize,
}

#[derive(Clone)]
pub struct Port {
    pub name: String,
    pub number: i32,
    /// NetworkPolicy peers; `None` admits everyone.
    pub admits: Option<Vec<Value>>,
    /// ClusterIP ports share their Services. Each other port has its own.
    pub service_type: ServiceType,
    pub service_annotations: BTreeMap<String, String>,
}

impl Port {
    pub fn open(name: &str, number: i32) -> Self {
        let (service_type, service_annotations) = Default::default();
        Self { name: name.to_owned(), number, admits: None, service_type, service_annotations }
    }

    /// For probes and metrics. It tells no names and takes no input.
    pub fn health() -> Self {
        Self::open("health", HEALTH_PORT)
    }

    /// `stem` names the Service that ClusterIP ports share.
    pub fn service_name(&self, stem: &str) -> String {
        match self.service_type {
            ServiceType::ClusterIp => stem.to_owned(),
            _ => format!("{stem}-{}", self.name),
        }
    }

    pub fn internal(name: &str, number: i32, admits: Vec<Value>) -> Self {
        Self { admits: Some(admits), ..Self::open(name, number) }
    }
}

/// The NetworkPolicy peer for pods of the same namespace.
pub fn pods_labelled(key: &str, value: &str) -> Value {
    json!({"podSelector": {"matchLabels": {key: value}}})
}

impl Installation {
    /// The NetworkPolicy peer for the operator, which the chart gives these labels.
    pub fn peer(&self) -> Value {
        json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
            "podSelector": {"matchLabels": {
                "app.kubernetes.io/name": "klamm",
                "app.kubernetes.io/component": "operator",
            }},
        })
    }
}

impl Blueprint<'_> {
    pub(super) fn selector(&self, member: Option<i32>) -> BTreeMap<&'static str, String> {
        let owner = (self.fleet.role.label, self.fleet.owner.name.clone());
        let manager = (names::MANAGED_BY, names::MANAGER.to_owned());
        [owner, manager].into_iter().chain(member.map(|n| (names::MEMBER, n.to_string()))).collect()
    }

    pub(super) fn labels_of(&self, member: Option<i32>) -> BTreeMap<&'static str, String> {
        let mut labels = self.selector(member);
        labels.insert("app.kubernetes.io/name", "klamm".to_owned());
        labels.insert("app.kubernetes.io/component", self.fleet.role.name.to_owned());
        labels.extend(self.labels.clone());
        labels
    }

    pub(super) fn object(&self, kind: Kind, name: &str, member: Option<i32>, spec: Value) -> Value {
        let resource = kind.resource();
        without_nulls(json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": name, "labels": self.labels_of(member)},
            "spec": spec,
        }))
    }

    /// Adds the digest, and then the owner: a new owner is no reason to restart a pod.
    pub(super) fn seal(&self, mut object: Value) -> Value {
        object["metadata"]["annotations"][names::DIGEST] =
            json!(names::digest(&object.to_string()));
        object["metadata"]["ownerReferences"] = json!([self.fleet.owner]);
        object
    }

    /// The NetworkPolicy, the Services and the PodDisruptionBudget.
    pub(super) fn others(&self) -> BTreeMap<(Kind, String), Value> {
        let (stem, mut objects) = (self.fleet.stem(), BTreeMap::new());
        for (kind, spec) in [(Kind::Policy, self.policy()), (Kind::Budget, self.budget())] {
            objects.insert((kind, stem.clone()), self.seal(self.object(kind, &stem, None, spec)));
        }
        let front = (format!("{}-{}", self.fleet.owner.name, self.front.0), None, &self.front.1);
        let members = self.members.iter().map(|&n| (self.fleet.pod_name(n), Some(n), &self.ports));
        for (stem, member, ports) in members.chain([front]) {
            let mut services = BTreeMap::<_, Vec<_>>::new();
            ports
                .iter()
                .for_each(|port| services.entry(port.service_name(&stem)).or_default().push(port));
            for (name, ports) in services {
                objects.insert((Kind::Service, name.clone()), self.service(&name, member, &ports));
            }
        }
        objects
    }

    /// Ports are targeted by name, so a pod that does not listen on one gets no traffic for it.
    fn service(&self, name: &str, member: Option<i32>, ports: &[&Port]) -> Value {
        let port = |port: &&Port| json!({"name": port.name, "port": port.number, "targetPort": port.name, "protocol": "TCP"});
        let mut selector = self.selector(member);
        selector.extend(member.map(|_| (names::SERVING, "true".to_owned())));
        let spec = json!({
            "type": ports[0].service_type,
            "selector": selector,
            "ports": ports.iter().map(port).collect::<Vec<_>>(),
            // Members must meet before they can be ready.
            "publishNotReadyAddresses": member.map(|_| true),
        });
        let mut service = self.object(Kind::Service, name, member, spec);
        let annotations: BTreeMap<_, _> =
            ports.iter().flat_map(|port| &port.service_annotations).collect();
        service["metadata"]["annotations"] = json!(annotations);
        self.seal(service)
    }

    fn policy(&self) -> Value {
        let rule = |port: &Port| json!({"ports": [{"port": port.number, "protocol": "TCP"}], "from": port.admits});
        json!({
            "podSelector": {"matchLabels": self.selector(None)},
            "policyTypes": ["Ingress"],
            "ingress": self.ports.iter().map(rule).collect::<Vec<_>>(),
        })
    }

    fn budget(&self) -> Value {
        json!({
            "selector": {"matchLabels": self.selector(None)},
            "minAvailable": self.min_available,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        })
    }

    pub(super) fn size(&self) -> Quantity {
        let default = || Quantity(self.fleet.role.default_size.to_owned());
        self.fleet.spec.storage.size.clone().unwrap_or_else(default)
    }

    /// It has no owner, so that it outlives the resource.
    pub(super) fn volume(&self, member: i32) -> Value {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": self.fleet.spec.storage.class_name,
            "resources": {"requests": {"storage": self.size()}},
        });
        let name = self.fleet.volume_name(member);
        let mut volume = self.object(Kind::Volume, &name, Some(member), spec);
        if let Some((key, value)) = &self.record {
            volume["metadata"]["annotations"][key] = json!(value);
        }
        volume
    }
}
