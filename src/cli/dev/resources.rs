//! Stands in for the API server and the controller, for Topics or for ConsumerGroups.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::ensure;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use serde_json::json;

use super::board::Board;
use crate::api::bundle::title;
use crate::api::{BrokerCluster, Reported};
use crate::operator::admin::Admin;
use crate::operator::cache::is_deleting;
use crate::operator::controller::Report;
use crate::operator::managed::{
    Claims, Key, Managed, cluster_key, delete, key, may_delete, reconcile,
};

const CONCURRENT_PASSES: usize = 32;
/// Someone is watching, and no API server has to be spared.
const SPEED_UP: u32 = 5;

pub struct Resources<K> {
    entries: BTreeMap<Key, Entry<K>>,
    claims: Claims,
}

struct Entry<K> {
    resource: K,
    due: Instant,
}

enum Pass<K: Reported> {
    Stays(Report<K>),
    Gone(&'static str),
}

/// Gives `saved` the age, generation and status that it would have after an apply.
pub fn carry_over<K: Reported>(saved: &mut K, before: Option<&K>) {
    let Some(before) = before else {
        saved.meta_mut().creation_timestamp = Some(Time(Timestamp::now()));
        saved.meta_mut().generation = Some(1);
        return;
    };
    let changed = json!(saved)["spec"] != json!(before)["spec"];
    saved.meta_mut().creation_timestamp = before.meta().creation_timestamp.clone();
    saved.meta_mut().generation = before.meta().generation.map(|n| n + i64::from(changed));
    *saved.status_mut() = before.status().cloned();
}

impl<K: Managed> Resources<K> {
    pub fn new(saved: Vec<K>) -> Self {
        let mut resources = Self { entries: BTreeMap::new(), claims: Claims::default() };
        resources.apply(saved);
        resources
    }

    /// Refuses changes to the fields that are immutable.
    pub fn check(&self, saved: &[K]) -> anyhow::Result<()> {
        for resource in saved {
            let Some(before) = self.entries.get(&key(resource)) else { continue };
            let before = &before.resource;
            // One that never took hold, as after a typing error, has nothing to leave behind.
            let same = (cluster_key(before), before.subject())
                == (cluster_key(resource), resource.subject());
            ensure!(
                same || !before.has_adopted(),
                "{}: {} and spec.clusterRef cannot be changed; use a new metadata.name as well",
                title(resource),
                K::NAME_FIELD
            );
        }
        Ok(())
    }

    /// Resources that `saved` no longer lists are deleted.
    pub fn apply(&mut self, saved: Vec<K>) {
        let listed: BTreeSet<Key> = saved.iter().map(key).collect();
        for (key, entry) in &mut self.entries {
            if !listed.contains(key) {
                entry.resource.meta_mut().deletion_timestamp = Some(Time(Timestamp::now()));
                entry.due = Instant::now();
            }
        }
        for mut resource in saved {
            let key = key(&resource);
            carry_over(&mut resource, self.entries.get(&key).map(|entry| &entry.resource));
            self.claims.insert(&resource);
            self.entries.insert(key, Entry { resource, due: Instant::now() });
        }
    }

    pub async fn run_due_passes(
        &mut self,
        cluster: Option<&BrokerCluster>,
        admin: &Admin,
        board: &Mutex<Board>,
    ) {
        let now = Instant::now();
        let due = self.entries.values().filter(|entry| entry.due <= now);
        let pass = async |Entry { resource, .. }: &Entry<K>| {
            (key(resource), self.pass(resource, cluster, admin).await)
        };
        let passes = stream::iter(due).map(pass).buffer_unordered(CONCURRENT_PASSES);
        for (key, pass) in passes.collect::<Vec<_>>().await {
            let Some(Entry { mut resource, .. }) = self.entries.remove(&key) else { continue };
            match pass {
                Pass::Stays(report) => {
                    let due = Instant::now() + report.again_in / SPEED_UP;
                    board.lock().post(&mut resource, report);
                    self.entries.insert(key, Entry { resource, due });
                }
                Pass::Gone(farewell) => {
                    self.claims.remove(&key);
                    board.lock().remove(&resource, farewell);
                }
            }
        }
    }

    async fn pass(&self, resource: &K, cluster: Option<&BrokerCluster>, admin: &Admin) -> Pass<K> {
        let cluster = cluster.filter(|&cluster| key(cluster) == cluster_key(resource));
        let claimants = self.claims.claimants(resource).iter();
        let claimants: Vec<&K> = claimants.map(|key| &self.entries[key].resource).collect();
        if !is_deleting(resource) {
            return Pass::Stays(
                reconcile(resource, &claimants, cluster, || Ok(admin.clone())).await,
            );
        }
        if !cluster.is_some_and(|cluster| may_delete(resource, &claimants, cluster)) {
            return Pass::Gone("is removed; its data stays");
        }
        match delete(resource, admin).await {
            Ok(()) => Pass::Gone("is deleted, with its data"),
            Err(obstacle) => Pass::Stays(Report::keeping_status(obstacle, resource)),
        }
    }
}
