//! The writes that bring the objects into line, and that disturb no running member.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ApiResource;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::state::{has_ended, is_running};
use super::{Blueprint, Fleet, Members};
use crate::api::quantity::Quantity;
use crate::operator::cache::is_deleting;
use crate::operator::names;

/// In the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Policy,
    Service,
    Budget,
    Volume,
    Pod,
}

impl Kind {
    pub(super) fn resource(self) -> ApiResource {
        match self {
            Self::Policy => ApiResource::erase::<NetworkPolicy>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::Budget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Self::Volume => ApiResource::erase::<PersistentVolumeClaim>(&()),
            Self::Pod => ApiResource::erase::<Pod>(&()),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Change {
    pub kind: Kind,
    pub name: String,
    pub write: Write,
}

#[derive(Debug, PartialEq)]
pub enum Write {
    /// Unless something has the name already.
    Create(Value),
    Apply(Value),
    /// A merge patch, for objects whose spec is mostly immutable.
    Patch(Value),
    /// Only if the object is still at this version.
    Delete(Option<String>),
}

impl Fleet {
    /// Takes a pod that is being deleted out of its Services, which then refuse connections. They
    /// would otherwise lead to its address after that has gone, and a client that connects just then
    /// hangs until its own timeout, even once the member is back.
    pub fn withdraw(&self, member: i32) -> Option<Change> {
        let pod = self.pods.get(&member)?;
        let patch = json!({"metadata": {"uid": pod.uid(), "labels": {names::SERVING: null}}});
        let change = Change { kind: Kind::Pod, name: pod.name_any(), write: Write::Patch(patch) };
        (is_deleting(&**pod) && pod.labels().contains_key(names::SERVING)).then_some(change)
    }
}

impl Blueprint<'_> {
    /// Without `pods`, it leaves them as they are.
    pub fn upkeep(&self, pods: Option<&Members>) -> Vec<Change> {
        let fleet = self.fleet;
        let mut changes = Vec::new();
        let mut add = |kind, name, write| changes.push(Change { kind, name, write });

        let wanted = self.others();
        for ((kind, name), object) in &wanted {
            match fleet.others.get(&(*kind, name.clone())) {
                None => add(*kind, name.clone(), Write::Create(object.clone())),
                Some(actual) if covers(actual, object) => {}
                Some(_) => add(*kind, name.clone(), Write::Apply(object.clone())),
            }
        }
        for (key, actual) in fleet.others.iter().filter(|(key, _)| !wanted.contains_key(key)) {
            // A stopping member still has to be reachable.
            let metadata = &actual["metadata"];
            let member = metadata["labels"][names::MEMBER].as_str().and_then(|n| n.parse().ok());
            let in_use =
                member.is_some_and(|n| fleet.pods.contains_key(&n) && !self.members.contains(&n));
            if !in_use && metadata["ownerReferences"][0]["uid"] == fleet.owner.uid {
                let version = metadata["resourceVersion"].as_str().map(str::to_owned);
                add(key.0, key.1.clone(), Write::Delete(version));
            }
        }
        for &member in &self.members {
            for write in self.volume_writes(member) {
                add(Kind::Volume, fleet.volume_name(member), write);
            }
            if let Some(write) = pods.and_then(|pods| self.pod_write(member, pods)) {
                add(Kind::Pod, fleet.pod_name(member), write);
            }
        }
        for (member, pod) in &fleet.pods {
            if !self.members.contains(member) && !is_deleting(&**pod) {
                add(Kind::Pod, pod.name_any(), Write::Delete(pod.resource_version()));
            }
        }
        changes
    }

    /// Growth is a write of its own, because a class that cannot grow refuses it.
    fn volume_writes(&self, member: i32) -> Vec<Write> {
        let wanted = self.volume(member);
        let Some(volume) = self.fleet.volumes.get(&member) else {
            return vec![Write::Create(wanted)];
        };
        let (actual, mut writes) = (json!(volume), Vec::new());
        if is_deleting(&**volume) {
            return writes;
        }
        let mut metadata = wanted["metadata"].clone();
        if !covers(&actual["metadata"], &metadata)
            || volume.annotations().contains_key(names::RETIRED)
        {
            metadata["annotations"][names::RETIRED] = Value::Null;
            metadata["resourceVersion"] = json!(volume.resource_version());
            writes.push(Write::Patch(json!({"metadata": metadata})));
        }
        let size = Quantity::from(actual["spec"]["resources"]["requests"]["storage"].clone());
        if actual["status"]["phase"] == "Bound" && size.amount() < self.size().amount() {
            writes.push(Write::Patch(json!({"spec": {"resources": wanted["spec"]["resources"]}})));
        }
        writes
    }

    fn pod_write(&self, member: i32, pods: &Members) -> Option<Write> {
        let fleet = self.fleet;
        let Some(pod) = fleet.pods.get(&member) else {
            let exists = |kind, name| fleet.others.contains_key(&(kind, name));
            let prepared = exists(Kind::Policy, fleet.stem())
                && self
                    .ports
                    .iter()
                    .all(|port| exists(Kind::Service, port.service_name(&fleet.pod_name(member))))
                && fleet.volumes.get(&member).is_some_and(|volume| !is_deleting(&**volume));
            return prepared.then(|| Write::Create(pods.wanted[&member].clone()));
        };
        if is_deleting(&**pod) {
            None
        } else if has_ended(pod) || (pods.is_outdated(member) && !is_running(pod)) {
            Some(Write::Delete(pod.resource_version()))
        } else {
            let owned = pod.owner_references().iter().any(|owner| owner.uid == fleet.owner.uid);
            let metadata = json!({"uid": pod.meta().uid, "ownerReferences": [fleet.owner]});
            (!owned).then(|| Write::Patch(json!({"metadata": metadata})))
        }
    }
}

/// Whether `actual` has all that `wanted` has. It may have more, such as defaults.
fn covers(actual: &Value, wanted: &Value) -> bool {
    match (actual, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, field)| covers(&actual[key], field)),
        (Value::Array(actual), Value::Array(wanted)) => {
            wanted.iter().all(|wanted| actual.iter().any(|actual| covers(actual, wanted)))
        }
        _ => actual == wanted,
    }
}
