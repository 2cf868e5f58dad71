//! Which resources of a plan would get to manage their subjects.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::claims::{Subject, check_admissible, check_owner, subject};
use super::{Key, Managed, cluster_key, key, no_cluster, owner_key};
use crate::api::BrokerCluster;
use crate::operator::cache::Cache;
use crate::operator::context::Context;

/// The live resources of a kind, and those admitted since, by what they name.
pub struct Rivals<K>(BTreeMap<Subject, Vec<Arc<K>>>);

impl<K: Managed> Rivals<K> {
    pub fn among(cache: &Cache<K>) -> Self {
        let mut rivals = Self(BTreeMap::new());
        cache.filter_all(|_| true).into_iter().for_each(|resource| rivals.add(resource));
        rivals
    }

    fn add(&mut self, resource: Arc<K>) {
        self.0.entry(subject(&*resource)).or_default().push(resource);
    }

    /// The other resources that name the same subject.
    pub fn of(&self, resource: &K) -> Vec<&K> {
        let claimants = self.0.get(&subject(resource)).into_iter().flatten();
        claimants.map(Arc::as_ref).filter(|&other| key(other) != key(resource)).collect()
    }

    /// The cluster that would take the resource, which is not told. A refusal is an `Outcome`.
    pub async fn admit<'a>(
        &mut self,
        context: &Context,
        resource: &K,
        clusters: &'a BTreeMap<Key, BrokerCluster>,
    ) -> anyhow::Result<&'a BrokerCluster> {
        let (home, mut claimants) = (cluster_key(resource), self.of(resource));
        let cluster = clusters.get(&home).ok_or_else(|| no_cluster(&home))?;
        check_admissible(resource, cluster)?;
        let mut on_record = None;
        if !claimants.is_empty() && context.cluster(&home.0, &home.1).is_some() {
            on_record = context.connect(&home.0, &home.1)?.note(owner_key(resource)).await?;
        }
        claimants.push(resource);
        check_owner(resource, &claimants, cluster, on_record.as_deref())?;
        self.add(Arc::new(resource.clone()));
        Ok(cluster)
    }
}
