//! Lets a plan's tests move a [`Fleet`] on.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::upkeep::Write;
use super::{Change, Fleet, Kind, Plan, Step, template};
use crate::operator::context::Installation;
use crate::operator::names;

pub fn installation() -> Installation {
    Installation { image: "klamm:1".to_owned(), namespace: "system".to_owned() }
}

pub fn resource<K: DeserializeOwned>(name: &str, spec: Value) -> K {
    let labels = json!({"app.kubernetes.io/instance": "argo"});
    let metadata = json!({"name": name, "namespace": "ns", "uid": "0123456789", "labels": labels});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn edit<K: DeserializeOwned + serde::Serialize>(object: Option<&Arc<K>>, patch: &Value) -> Arc<K> {
    let mut object = json!(object);
    template::merge(&mut object, patch);
    serde_json::from_value(object).unwrap()
}

impl Fleet {
    /// Performs plans until one asks for no write. New pods are ready at once.
    pub fn settle<O: std::fmt::Debug>(&mut self, plan: impl Fn(&Self) -> Plan<O>) -> Plan<O> {
        for _ in 0..10 {
            let next = plan(self);
            if let Some(Step::Retire(member)) = next.step {
                let retired = json!({"metadata": {"annotations": {names::RETIRED: "true"}}});
                self.volumes.insert(member, edit(self.volumes.get(&member), &retired));
            } else if next.upkeep.is_empty() {
                return next;
            }
            next.upkeep.into_iter().for_each(|change| self.perform(change));
        }
        panic!("the upkeep never ends: {:#?}", plan(self));
    }

    fn perform(&mut self, Change { kind, name, write }: Change) {
        let member = name.rsplit('-').next().unwrap().parse().unwrap_or(-1);
        let (Write::Create(object) | Write::Apply(object) | Write::Patch(object)) = write else {
            match kind {
                Kind::Pod => assert!(self.pods.remove(&member).is_some()),
                _ => assert!(self.others.remove(&(kind, name)).is_some()),
            }
            return;
        };
        match kind {
            Kind::Pod => {
                self.pods.insert(member, edit(self.pods.get(&member), &object));
                self.set_pod(member, json!({"running": {}}), true);
            }
            Kind::Volume => {
                let volume = edit(self.volumes.get(&member), &object);
                self.volumes
                    .insert(member, edit(Some(&volume), &json!({"status": {"phase": "Bound"}})));
            }
            _ => drop(self.others.insert((kind, name), object)),
        }
    }

    pub fn set_pod(&mut self, member: i32, state: Value, ready: bool) {
        let mut pod = json!(self.pods[&member]);
        pod["status"] = json!({
            "podIP": "ip",
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
            "containerStatuses": [{"name": "klamm", "image": "bad", "state": state}],
        });
        self.pods.insert(member, serde_json::from_value(pod).unwrap());
    }
}

impl<O> Plan<O> {
    pub fn restarts(&self) -> Vec<i32> {
        match &self.step {
            Some(Step::Restart(replacements)) => replacements.iter().map(|(n, _)| *n).collect(),
            _ => Vec::new(),
        }
    }
}
