//! Creating, growing and deleting topics, by way of the controller.

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteTopicsRequest, DeleteTopicsResponse,
};
use uuid::Uuid;

use super::{Server, TopicKey, broker_ids, topic_name};
use crate::broker::auth::Rights;
use crate::broker::controller::{Answer, Command, Layout, NewTopic, TopicRef};
use crate::broker::ids::TopicId;
use crate::broker::metadata::{PartitionState, Topic};
use crate::broker::refusal::{Outcome, Refusal, refuse};
use crate::wire::kafka::acl::Operation;
use crate::wire::kafka::settings::Scope;

impl Server {
    pub(super) async fn create_topics(
        &self,
        rights: &Rights,
        request: CreateTopicsRequest,
    ) -> CreateTopicsResponse {
        let ids: Vec<_> = request.topics.iter().map(|_| TopicId(Uuid::new_v4())).collect();
        let commands = request
            .topics
            .iter()
            .zip(&ids)
            .map(|(topic, &id)| (&topic.name, new_topic(rights, id, topic)));
        let answers =
            self.forward(commands.collect(), request.validate_only, request.timeout_ms).await;
        let view = self.store.view();
        let results = request.topics.iter().zip(ids).zip(answers).map(|((topic, id), answer)| {
            let result = outcome_as!(CreatableTopicResult, answer).with_name(topic.name.clone());
            let Ok(Answer::Created { partitions, replication_factor, settings }) = answer else {
                return result;
            };
            let result =
                result.with_topic_id(if request.validate_only { Uuid::nil() } else { id.0 });
            if let Err(error) = rights.check_topic(Operation::DescribeConfigs, &topic.name) {
                return result.with_topic_config_error_code(error.code());
            }
            // A dry run leaves no topic to describe, so describe one like it.
            let state = PartitionState {
                replicas: vec![Default::default(); replication_factor],
                ..Default::default()
            };
            let likeness =
                Topic { partitions: vec![state], ..Topic::new(id, Default::default(), settings) };
            let configs = Scope::Topic.settings().map(|(name, setting)| {
                let (value, source) = view.image.setting(setting, Some(&likeness));
                CreatableTopicConfigs::default()
                    .with_name(name.into())
                    .with_value(Some(value.into()))
                    .with_config_source(source as i8)
            });
            result
                .with_num_partitions(partitions as i32)
                .with_replication_factor(replication_factor as i16)
                .with_configs(Some(configs.collect()))
        });
        CreateTopicsResponse::default().with_topics(results.collect())
    }

    pub(super) async fn create_partitions(
        &self,
        rights: &Rights,
        request: CreatePartitionsRequest,
    ) -> CreatePartitionsResponse {
        let commands = request.topics.iter().map(|topic| {
            let replicas = topic
                .assignments
                .as_ref()
                .map(|all| all.iter().map(|one| broker_ids(&one.broker_ids)).collect());
            let grow = Command::GrowTopic {
                name: topic.name.to_string(),
                partitions: topic.count,
                replicas,
            };
            let permitted = rights.check_topic(Operation::Alter, &topic.name);
            (&topic.name, permitted.map(|()| grow).map_err(Refusal::from))
        });
        let answers =
            self.forward(commands.collect(), request.validate_only, request.timeout_ms).await;
        let results = request.topics.iter().zip(answers).map(|(topic, answer)| {
            outcome_as!(CreatePartitionsTopicResult, answer).with_name(topic.name.clone())
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }

    pub(super) async fn delete_topics(
        &self,
        rights: &Rights,
        request: DeleteTopicsRequest,
    ) -> DeleteTopicsResponse {
        let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
        let named: Vec<_> = by_name
            .chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id)))
            .collect();
        let commands = named.iter().map(|key| {
            let permit = |name: &str| {
                rights
                    .check_cluster(Operation::Delete)
                    .or_else(|_| rights.check_topic(Operation::Delete, name))
            };
            let view = self.store.view();
            let command = || match key {
                (Some(name), id) if id.is_nil() => {
                    permit(name)?;
                    Ok(Command::DeleteTopic(TopicRef::Name(name.to_string())))
                }
                (None, id) if !id.is_nil() => {
                    permit(
                        &view.find_topic(&Rights::All, Operation::Delete, TopicKey::Id(*id))?.name,
                    )?;
                    Ok(Command::DeleteTopic(TopicRef::Id(TopicId(*id))))
                }
                _ => refuse!(InvalidRequest, "give either a topic's name or its ID"),
            };
            (key, command())
        });
        let answers = self.forward(commands.collect(), false, request.timeout_ms).await;
        let results = named.into_iter().zip(answers).map(|((name, id), answer)| {
            let result = outcome_as!(DeletableTopicResult, answer);
            match answer {
                Ok(Answer::Deleted { id, name }) => {
                    result.with_name(Some(topic_name(&name))).with_topic_id(id.0)
                }
                _ => result.with_name(name).with_topic_id(id),
            }
        });
        DeleteTopicsResponse::default().with_responses(results.collect())
    }
}

fn new_topic(rights: &Rights, id: TopicId, topic: &CreatableTopic) -> Result<Command, Refusal> {
    rights.check_creation(&topic.name)?;
    let partitions = Some(topic.num_partitions).filter(|&count| count != -1);
    let replication_factor = Some(topic.replication_factor).filter(|&factor| factor != -1);
    let layout = if topic.assignments.is_empty() {
        Layout::Counts { partitions, replication_factor }
    } else if partitions.is_some() || replication_factor.is_some() {
        refuse!(
            InvalidRequest,
            "give either an assignment, or partitions and a replication factor"
        );
    } else {
        let mut assignments: Vec<_> = topic.assignments.iter().collect();
        assignments.sort_by_key(|assignment| assignment.partition_index);
        if assignments
            .iter()
            .zip(0..)
            .any(|(assignment, index)| assignment.partition_index != index)
        {
            refuse!(InvalidReplicaAssignment, "partitions must be numbered from 0, without gaps");
        }
        Layout::Replicas(
            assignments.iter().map(|assignment| broker_ids(&assignment.broker_ids)).collect(),
        )
    };
    let settings = topic
        .configs
        .iter()
        .map(|config| (config.name.to_string(), config.value.as_ref().map(ToString::to_string)));
    Ok(Command::CreateTopic(NewTopic {
        id,
        name: topic.name.to_string(),
        layout,
        settings: settings.collect(),
    }))
}
