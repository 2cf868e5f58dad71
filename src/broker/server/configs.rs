//! Reading and changing settings. Broker settings are always those of the whole cluster.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::*;

use super::Server;
use crate::broker::auth::Rights;
use crate::broker::controller::Command;
use crate::broker::metadata::{Image, Source, Topic};
use crate::broker::refusal::{Outcome, Refusal, refuse};
use crate::wire::kafka::acl::Operation;
use crate::wire::kafka::settings::{self, Kind, Scope, Setting, is_kafka_throttle};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

type Changes = Vec<(String, Option<String>)>;

/// The two ways to alter settings answer in the same shape, under different types.
macro_rules! altered {
    ($module:ident::$response:ident, $request:expr, $answers:expr) => {{
        let results = $request.resources.iter().zip($answers).map(|(resource, answer)| {
            outcome_as!($module::AlterConfigsResourceResponse, answer)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
        });
        $response::default().with_responses(results.collect())
    }};
}

impl Server {
    pub(super) fn describe_configs(
        &self,
        rights: &Rights,
        request: DescribeConfigsRequest,
    ) -> DescribeConfigsResponse {
        let (view, mut seen) = (self.store.view(), BTreeSet::new());
        let distinct = request
            .resources
            .iter()
            .filter(|resource| seen.insert((resource.resource_type, &resource.resource_name)));
        let results = distinct.map(|resource| {
            let key = (resource.resource_type, resource.resource_name.as_str());
            let configs = permit(rights, Operation::DescribeConfigs, key)
                .and_then(|()| describe(&view.image, resource, &request));
            outcome_as!(DescribeConfigsResult, configs)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_configs(configs.unwrap_or_default())
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }

    pub(super) fn list_config_resources(
        &self,
        rights: &Rights,
        version: i16,
        request: ListConfigResourcesRequest,
    ) -> ListConfigResourcesResponse {
        let response = ListConfigResourcesResponse::default();
        if let Err(error) = rights.check_cluster(Operation::DescribeConfigs) {
            return response.with_error_code(error.code());
        }
        let (image, kinds) = (&self.store.view().image, request.resource_types);
        let topics = image.topic_ids.keys().map(|name| (TOPIC, name.to_string()));
        let all = topics.chain(image.brokers.keys().map(|id| (BROKER, id.to_string())));
        // Version 0 lists only subscriptions to client metrics, and there are none.
        let wanted =
            all.filter(|(kind, _)| version > 0 && (kinds.is_empty() || kinds.contains(kind)));
        let resources = wanted.map(|(kind, name)| {
            list_config_resources_response::ConfigResource::default()
                .with_resource_type(kind)
                .with_resource_name(name.into())
        });
        response.with_config_resources(resources.collect())
    }

    pub(super) async fn alter_configs(
        &self,
        rights: &Rights,
        request: AlterConfigsRequest,
    ) -> AlterConfigsResponse {
        let commands = request.resources.iter().map(|resource| {
            let changes = resource
                .configs
                .iter()
                .map(|config| change(&config.name, SET, config.value.as_deref()));
            let key = (resource.resource_type, resource.resource_name.as_str());
            (key, configure(rights, key, changes.collect(), true))
        });
        let answers = self.forward(commands.collect(), request.validate_only, 0).await;
        altered!(alter_configs_response::AlterConfigsResponse, request, answers)
    }

    pub(super) async fn incremental_alter_configs(
        &self,
        rights: &Rights,
        request: IncrementalAlterConfigsRequest,
    ) -> IncrementalAlterConfigsResponse {
        let commands = request.resources.iter().map(|resource| {
            let key = (resource.resource_type, resource.resource_name.as_str());
            let changes = resource.configs.iter().map(|config| {
                match (config.config_operation, config.value.as_deref()) {
                    (operation @ (APPEND | SUBTRACT), Some(items)) => {
                        edit_list(&self.store.view().image, key, &config.name, operation, items)
                    }
                    (operation, value) => change(&config.name, operation, value),
                }
            });
            (key, configure(rights, key, changes.collect(), false))
        });
        let answers = self.forward(commands.collect(), request.validate_only, 0).await;
        altered!(
            incremental_alter_configs_response::IncrementalAlterConfigsResponse,
            request,
            answers
        )
    }
}

fn change(
    name: &str,
    operation: i8,
    value: Option<&str>,
) -> Result<(String, Option<String>), Refusal> {
    match (operation, value) {
        (SET, Some(value)) => Ok((name.to_owned(), Some(value.to_owned()))),
        (SET, None) => refuse!(InvalidRequest, "{name:?} has no value"),
        (DELETE, _) => Ok((name.to_owned(), None)),
        _ => refuse!(InvalidRequest, "{name:?} has no value, or an unknown operation"),
    }
}

fn edit_list(
    image: &Image,
    (kind, resource): (i8, &str),
    name: &str,
    operation: i8,
    items: &str,
) -> Result<(String, Option<String>), Refusal> {
    let scope = if kind == TOPIC { Scope::Topic } else { Scope::Broker };
    let Some(setting) = scope.find(name).ok().filter(|it| matches!(it.kind, Kind::List(_))) else {
        refuse!(InvalidConfig, "{name:?} is not a list, so it can only be set or deleted");
    };
    let topic = image.topic(resource).filter(|_| kind == TOPIC);
    let (current, _) = image.setting(setting, topic.map(|topic| &**topic));
    let (current, named): (BTreeSet<_>, _) =
        (settings::items(&current).collect(), settings::items(items).collect());
    let edited = if operation == APPEND { &current | &named } else { &current - &named };
    Ok((name.to_owned(), Some(Vec::from_iter(edited).join(","))))
}

fn permit(rights: &Rights, operation: Operation, resource: (i8, &str)) -> Result<(), Refusal> {
    Ok(match resource {
        (TOPIC, name) => rights.check_topic(operation, name),
        _ => rights.check_cluster(operation),
    }?)
}

fn configure(
    rights: &Rights,
    resource: (i8, &str),
    changes: Result<Changes, Refusal>,
    replace: bool,
) -> Result<Command, Refusal> {
    permit(rights, Operation::AlterConfigs, resource)?;
    let topic = match resource {
        (TOPIC, name) => Some(name.to_owned()),
        (BROKER, "") => None,
        // Kafka's reassignment tool sets and clears its throttles broker by broker.
        (BROKER, _) if !replace && changes.iter().flatten().all(|it| is_kafka_throttle(&it.0)) => {
            None
        }
        (BROKER, _) => {
            refuse!(InvalidRequest, "settings apply to all brokers; name none (--entity-default)")
        }
        (kind, _) => refuse!(InvalidRequest, "resources of type {kind} have no settings"),
    };
    Ok(Command::Configure { topic, changes: changes?, replace })
}

fn describe(
    image: &Image,
    resource: &DescribeConfigsResource,
    request: &DescribeConfigsRequest,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let name = resource.resource_name.as_str();
    let is_broker = |name: &str| {
        name.parse().is_ok_and(|id| image.brokers.contains_key(&crate::broker::ids::BrokerId(id)))
    };
    let (scope, topic) = match resource.resource_type {
        TOPIC if image.topic(name).is_none() => {
            refuse!(UnknownTopicOrPartition, "there is no topic {name:?}")
        }
        TOPIC => (Scope::Topic, image.topic(name).map(|topic| &**topic)),
        BROKER if name.is_empty() || is_broker(name) => (Scope::Broker, None),
        BROKER => refuse!(InvalidRequest, "there is no broker {name:?}"),
        kind => refuse!(InvalidRequest, "resources of type {kind} have no settings"),
    };
    let keys = resource.configuration_keys.as_ref().filter(|keys| !keys.is_empty());
    let wanted = scope
        .settings()
        .filter(|(key, _)| keys.is_none_or(|keys| keys.iter().any(|wanted| wanted == *key)));
    let described = wanted.map(|(key, setting)| {
        let (value, source) = value_of(image, key, setting, topic);
        let synonym = DescribeConfigsSynonym::default()
            .with_name(key.into())
            .with_value(value.clone().map(Into::into))
            .with_source(source as i8);
        DescribeConfigsResourceResult::default()
            .with_name(key.into())
            .with_value(value.map(Into::into))
            .with_config_source(source as i8)
            .with_synonyms(Vec::from_iter(request.include_synonyms.then_some(synonym)))
            .with_config_type(match setting.kind {
                Kind::Flag => 1,
                Kind::Choice(_) => 2,
                Kind::Int { .. } => 3,
                Kind::Long { .. } => 5,
                Kind::Ratio => 6,
                Kind::List(_) => 7,
            })
            .with_documentation(request.include_documentation.then(|| setting.meaning.into()))
    });
    // As in Kafka, the nameless broker has only what was set through this API.
    Ok(described
        .filter(|config| !name.is_empty() || config.config_source == Source::LiveCluster as i8)
        .collect())
}

/// A setting with several broker names is reported under the name that it was given.
fn value_of(
    image: &Image,
    key: &str,
    setting: &Setting,
    topic: Option<&Topic>,
) -> (Option<String>, Source) {
    if topic.is_none() {
        let mut layers = image.cluster_layers().into_iter();
        if let Some((value, source)) =
            layers.find_map(|(layer, source)| Some((layer.get(key)?, source)))
        {
            return (Some(value.clone()), source);
        }
    }
    match image.setting(setting, topic) {
        (value, source)
            if topic.is_some()
                || (source == Source::Default && setting.broker_names[0].0 == key) =>
        {
            (Some(value), source)
        }
        _ => (None, Source::Default),
    }
}
