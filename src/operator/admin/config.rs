//! Reading and changing the settings of a topic or of the whole cluster.

use std::collections::BTreeMap;

use anyhow::Context;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::{Admin, accepted, only, text};
use crate::wire::kafka::settings::Scope;

/// Values by setting name.
pub type Config = BTreeMap<String, String>;
/// New values by setting name; `None` returns a setting to its default.
pub type ConfigChanges = BTreeMap<String, Option<String>>;

/// Something that has settings, in the protocol's codes.
#[derive(Clone, Copy)]
struct Resource<'a> {
    kind: i8,
    name: &'a str,
    /// The source of a value that was set on this very resource.
    own_source: i8,
}

const CLUSTER: Resource = Resource { kind: 4, name: "", own_source: 3 };
const SET: i8 = 0;
const DELETE: i8 = 1;

fn topic(name: &str) -> Resource<'_> {
    Resource { kind: 2, name, own_source: 1 }
}

/// The fewest changes that turn `actual` into `wanted`.
pub fn config_changes(actual: &Config, wanted: &Config) -> ConfigChanges {
    let names = actual.keys().chain(wanted.keys());
    let differing = names.filter(|&name| actual.get(name) != wanted.get(name));
    differing.map(|name| (name.clone(), wanted.get(name).cloned())).collect()
}

impl Admin {
    /// Makes `wanted` the only cluster-wide overrides, and returns what that changed.
    pub async fn sync_cluster_config(&self, wanted: &Config) -> anyhow::Result<ConfigChanges> {
        let mut checked = Config::new();
        for (name, value) in wanted {
            checked.insert(name.clone(), Scope::Broker.check(name, value)?);
        }
        let changes = config_changes(&self.cluster_config().await?, &checked);
        if !changes.is_empty() {
            self.alter(CLUSTER, &changes).await.context("cannot change the cluster's settings")?;
        }
        Ok(changes)
    }

    /// The cluster-wide overrides, without defaults.
    pub async fn cluster_config(&self) -> anyhow::Result<Config> {
        self.overrides(CLUSTER).await.context("cannot read the cluster's settings")
    }

    /// The topic's own overrides, without what it inherits.
    pub async fn topic_config(&self, name: &str) -> anyhow::Result<Config> {
        self.overrides(topic(name)).await.context("cannot read the topic's settings")
    }

    pub async fn alter_topic_config(
        &self,
        name: &str,
        changes: &ConfigChanges,
    ) -> anyhow::Result<()> {
        self.alter(topic(name), changes).await.context("cannot change the topic's settings")
    }

    async fn overrides(&self, resource: Resource<'_>) -> anyhow::Result<Config> {
        let described = DescribeConfigsResource::default()
            .with_resource_type(resource.kind)
            .with_resource_name(text(resource.name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![described]);
        let result = only(self.call(&request).await?.results)?;
        accepted(result.error_code, result.error_message)?;
        let own = result.configs.into_iter().filter(|c| c.config_source == resource.own_source);
        Ok(own.map(|c| (c.name.to_string(), c.value.unwrap_or_default().to_string())).collect())
    }

    async fn alter(&self, resource: Resource<'_>, changes: &ConfigChanges) -> anyhow::Result<()> {
        let configs = changes.iter().map(|(name, value)| {
            AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.as_deref().map(text))
        });
        let altered = AlterConfigsResource::default()
            .with_resource_type(resource.kind)
            .with_resource_name(text(resource.name))
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![altered]);
        let result = only(self.call(&request).await?.responses)?;
        Ok(accepted(result.error_code, result.error_message)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_change_is_needed_and_together_they_suffice(
            mut actual in btree_map("[a-d]", "[01]", 0..4),
            wanted in btree_map("[a-d]", "[01]", 0..4),
        ) {
            for (name, value) in config_changes(&actual, &wanted) {
                let before = match value.clone() {
                    Some(value) => actual.insert(name, value),
                    None => actual.remove(&name),
                };
                prop_assert_ne!(before, value);
            }
            prop_assert_eq!(actual, wanted);
        }
    }
}
