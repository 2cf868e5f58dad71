//! The resources that one `klamm dev` can run.

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;

use crate::api::bundle::title;
use crate::api::common::require;
use crate::api::{
    BrokerCluster, Bundle, ConsumerGroup, CoordinatorEnsemble, Problem, Reported, Topic,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifests {
    pub ensemble: Option<CoordinatorEnsemble>,
    pub cluster: Option<BrokerCluster>,
    pub topics: Vec<Topic>,
    pub groups: Vec<ConsumerGroup>,
}

fn sole<K: Reported>(mut all: Vec<K>) -> anyhow::Result<Option<K>> {
    if let Some(second) = all.get(1) {
        let (title, kind) = (title(second), K::kind(&()));
        bail!("{title}: one klamm dev runs one {kind}; give this one a file of its own");
    }
    Ok(all.pop())
}

impl Manifests {
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let Bundle { ensembles, clusters, topics, groups, .. } =
            crate::cli::manifests::parse(bytes, "default")?;
        let manifests =
            Self { ensemble: sole(ensembles)?, cluster: sole(clusters)?, topics, groups };
        manifests.check().map(|()| manifests)
    }

    /// Faults in Topics and ConsumerGroups are left to their status, as on Kubernetes.
    fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.ensemble.is_some() || self.cluster.is_some(),
            "there is no CoordinatorEnsemble or BrokerCluster to run"
        );
        if let Some(ensemble) = &self.ensemble {
            ensemble.check().with_context(|| title(ensemble))?;
        }
        if let Some(cluster) = &self.cluster {
            let checked = cluster.check().and_then(|()| self.check_coordinator_ref(cluster));
            checked.with_context(|| title(cluster))?;
        }
        Ok(())
    }

    fn check_coordinator_ref(&self, cluster: &BrokerCluster) -> Result<(), Problem> {
        let Some(wanted) = &cluster.spec.coordinator_ref else { return Ok(()) };
        let is_it = |ensemble: &CoordinatorEnsemble| {
            ensemble.name_any() == wanted.name && ensemble.namespace() == cluster.namespace()
        };
        require(
            self.ensemble.as_ref().is_some_and(is_it),
            "spec.coordinatorRef",
            format!("the file has no CoordinatorEnsemble {:?} in this namespace", wanted.name),
        )
    }
}

#[cfg(test)]
mod tests;
