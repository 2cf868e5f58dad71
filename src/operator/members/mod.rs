//! What ensembles and clusters have in common: numbered members, each with a pod, a volume and a
//! Service.
//!
//! A pass observes them as a [`Fleet`]. Its kind draws a [`Blueprint`] of what should exist and
//! makes a [`Plan`]: the upkeep, which disturbs nothing that runs, and at most one [`Step`].

mod act;
mod blueprint;
#[cfg(test)]
pub mod fixture;
mod pod;
mod preview;
mod state;
mod template;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::runtime::reflector::ObjectRef;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

pub use self::act::{Engine, annotate_pods, carry_out, release};
pub use self::blueprint::{Blueprint, Port, pods_labelled};
pub use self::pod::{Workload, tls_folder};
pub use self::state::{Members, is_ready};
pub use self::upkeep::{Change, Kind};
use super::cache::{Cache, Cached, is_deleting};
use super::context::Context;
use super::names;
use super::outcome::Outcome;
use super::pki::Place;
use crate::api::Reported;
use crate::api::members::MemberSpec;

pub struct Role {
    /// The subcommand, which also names the pods.
    pub name: &'static str,
    /// Its value is the name of the resource.
    pub label: &'static str,
    pub default_size: &'static str,
    pub default_cpu: &'static str,
    pub default_memory: &'static str,
}

/// A resource's members, as the caches show them.
pub struct Fleet {
    pub role: &'static Role,
    pub owner: OwnerReference,
    pub namespace: String,
    pub replicas: i32,
    pub spec: MemberSpec,
    pub pods: BTreeMap<i32, Arc<Pod>>,
    pub volumes: BTreeMap<i32, Arc<PersistentVolumeClaim>>,
    /// The Services, the PodDisruptionBudget and the NetworkPolicy.
    pub others: BTreeMap<(Kind, String), Value>,
}

/// `O` is an order to the members themselves.
#[derive(Debug, PartialEq)]
pub struct Plan<O> {
    pub upkeep: Vec<Change>,
    pub step: Option<Step<O>>,
    pub outcome: Outcome,
}

/// Something that is safe only in the state that it was planned for.
#[derive(Debug, PartialEq)]
pub enum Step<O> {
    /// Deletes running pods, if the API server would accept these replacements.
    Restart(Vec<(i32, Value)>),
    /// Marks the volume of a member that is no longer needed; the upkeep then removes the rest.
    Retire(i32),
    Order(O),
}

pub type Next<O> = (Option<Step<O>>, Outcome);

impl<O> Plan<O> {
    /// Changes nothing.
    pub fn report(outcome: impl Into<Outcome>) -> Self {
        Self { upkeep: Vec::new(), step: None, outcome: outcome.into() }
    }
}

impl Fleet {
    pub fn new(
        role: &'static Role,
        resource: &impl Reported,
        replicas: i32,
        spec: &MemberSpec,
    ) -> Self {
        let owner = resource.controller_owner_ref(&()).unwrap_or_default();
        Self {
            role,
            owner: OwnerReference { block_owner_deletion: Some(true), ..owner },
            namespace: names::namespace(resource),
            replicas,
            spec: spec.clone(),
            pods: BTreeMap::new(),
            volumes: BTreeMap::new(),
            others: BTreeMap::new(),
        }
    }

    pub fn observe(mut self, context: &Context) -> Self {
        self.pods = self.numbered(&context.pods);
        self.volumes = self.numbered(&context.volumes);
        self.include(Kind::Service, &context.services);
        self.include(Kind::Budget, &context.budgets);
        self.include(Kind::Policy, &context.policies);
        self
    }

    fn numbered<K: Cached>(&self, cache: &Cache<K>) -> BTreeMap<i32, Arc<K>> {
        let number = |object: Arc<K>| {
            let name = object.name_any();
            let member = name.rsplit_once('-')?.1.parse().ok()?;
            [self.pod_name(member), self.volume_name(member)]
                .contains(&name)
                .then_some((member, object))
        };
        let objects = cache.filter(&self.namespace, |object| self.includes(object));
        objects.into_iter().filter_map(number).collect()
    }

    fn include<K: Cached + serde::Serialize>(&mut self, kind: Kind, cache: &Cache<K>) {
        for object in cache.filter(&self.namespace, |object| self.includes(object)) {
            self.others.insert((kind, object.name_any()), json!(object));
        }
    }

    /// Labels decide, not owner references, so what an earlier resource left behind is adopted.
    fn includes(&self, object: &impl Resource) -> bool {
        let label = |key| object.labels().get(key).map(String::as_str);
        label(names::MANAGED_BY) == Some(names::MANAGER)
            && label(self.role.label) == Some(&self.owner.name)
    }

    /// The name of what the members share, and the start of their own.
    pub fn stem(&self) -> String {
        format!("{}-{}", self.owner.name, self.role.name)
    }

    pub fn pod_name(&self, member: i32) -> String {
        format!("{}-{member}", self.stem())
    }

    pub fn volume_name(&self, member: i32) -> String {
        format!("data-{}", self.pod_name(member))
    }

    /// The Secret with the members' certificate for one purpose.
    pub fn certificate_name(&self, purpose: &str) -> String {
        format!("{}-{purpose}-tls", self.stem())
    }

    /// As [`Workload::certificates`] takes it.
    pub fn certificate_mount(&self, purpose: &str) -> (String, Value) {
        (purpose.to_owned(), json!([{"secret": {"name": self.certificate_name(purpose)}}]))
    }

    pub fn secret(&self, name: String) -> Place<'_> {
        let (namespace, owner, label) = (&self.namespace, &self.owner, Some(self.role.label));
        Place { namespace, name, owner, label, outlives_owner: false, is_paused: self.spec.paused }
    }

    /// The names under which any member's Service is reached, and the one for all of them.
    pub fn service_hosts(&self, front: &str) -> [String; 4] {
        let (front, namespace) = (format!("{}-{front}", self.owner.name), &self.namespace);
        let any = names::host("*", namespace);
        [format!("{any}.cluster.local"), any, format!("{front}.{namespace}"), front]
    }

    pub fn host(&self, member: i32) -> String {
        names::host(&self.pod_name(member), &self.namespace)
    }

    /// The members that must run: those asked for, and those that have yet to be retired.
    pub fn staying(&self) -> BTreeSet<i32> {
        let active = self.volumes.iter().filter(|(_, volume)| {
            !volume.annotations().contains_key(names::RETIRED) && !is_deleting(&***volume)
        });
        let running = self.pods.keys().filter(|member| {
            let volume = self.volumes.get(member);
            volume.is_some_and(|volume| !volume.annotations().contains_key(names::RETIRED))
        });
        (0..self.replicas)
            .chain(active.map(|(&member, _)| member))
            .chain(running.copied())
            .collect()
    }

    /// An annotation of the first volume that has it and is not being deleted.
    pub fn recorded(&self, key: &str) -> Option<&String> {
        let mut kept = self.volumes.values().filter(|volume| !is_deleting(&***volume));
        kept.find_map(|volume| volume.annotations().get(key))
    }

    /// Asking before then would only teach DNS that the members' names do not exist.
    pub fn has_running_pod(&self) -> bool {
        self.pods.values().any(|pod| state::is_running(pod))
    }

    pub fn is_running(&self, member: i32) -> bool {
        self.pods.get(&member).is_some_and(|pod| state::is_running(pod))
    }

    /// The number of pods, and of those that are ready.
    pub fn counts(&self) -> (Option<i32>, Option<i32>) {
        let ready = self.pods.values().filter(|pod| state::is_ready(pod)).count();
        (self.pods.len().try_into().ok(), ready.try_into().ok())
    }
}

/// A pass for each change to an object that is labelled as one of the resource's.
pub fn triggers<K: Reported>(
    context: &Context,
    resources: &Cache<K>,
    role: &'static Role,
) -> Vec<BoxStream<'static, ObjectRef<K>>> {
    fn on<C: Cached, K: Reported>(
        children: &Cache<C>,
        resources: &Cache<K>,
        label: &'static str,
    ) -> BoxStream<'static, ObjectRef<K>> {
        children.triggers(resources, move |child, resource| {
            child.labels().get(label) == resource.meta().name.as_ref()
        })
    }
    vec![
        on(&context.pods, resources, role.label),
        on(&context.volumes, resources, role.label),
        on(&context.services, resources, role.label),
        on(&context.secrets, resources, role.label),
        on(&context.budgets, resources, role.label),
        on(&context.policies, resources, role.label),
    ]
}
