//! Resources of every kind, as one file may hold them.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{BrokerCluster, BrokerUser, ConsumerGroup, CoordinatorEnsemble, Reported, Topic};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub ensembles: Vec<CoordinatorEnsemble>,
    pub clusters: Vec<BrokerCluster>,
    pub topics: Vec<Topic>,
    pub groups: Vec<ConsumerGroup>,
    pub users: Vec<BrokerUser>,
}

/// How kubectl would name it, with the namespace unless that is the default.
pub fn title<K: Reported>(resource: &K) -> String {
    let title = format!("{}/{}", K::kind(&()).to_lowercase(), resource.name_any());
    match resource.meta().namespace.as_deref() {
        None | Some("default") => title,
        Some(namespace) => format!("{title} in {namespace}"),
    }
}
