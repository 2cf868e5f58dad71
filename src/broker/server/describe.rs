//! Describing the cluster and its topics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeTopicPartitionsRequest,
    DescribeTopicPartitionsResponse, MetadataRequest, MetadataResponse,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Node, Server, TopicKey, text, topic_name, wire_ids};
use crate::broker::auth::Rights;
use crate::broker::controller::{Command, Layout, NewTopic, Request, check_topic_name};
use crate::broker::ids::{BrokerId, TopicId};
use crate::broker::metadata::{INTERNAL_TOPICS, PartitionState, Topic};
use crate::broker::replica::View;
use crate::wire::kafka::acl::{CLUSTER, Kind, Operation};

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;
const MAX_DESCRIBED_PARTITIONS: i32 = 2000;
const AUTO_CREATION_PATIENCE: Duration = Duration::from_secs(3);

impl Server {
    pub(super) async fn metadata(
        &self,
        rights: &Rights,
        listener: &str,
        version: i16,
        request: MetadataRequest,
    ) -> MetadataResponse {
        // In version 0 there is no null, and an empty list means all.
        let wanted = request.topics.as_ref().filter(|topics| version > 0 || !topics.is_empty());
        let mut seen = BTreeSet::new();
        let wanted: Option<Vec<_>> = wanted.map(|topics| {
            let keys = topics.iter().map(|topic| match &topic.name {
                Some(name) if topic.topic_id.is_nil() => TopicKey::Name(name),
                _ => TopicKey::Id(topic.topic_id),
            });
            keys.filter(|&key| seen.insert(key)).collect()
        });
        let refused = match wanted.as_ref().filter(|_| request.allow_auto_topic_creation) {
            Some(wanted) => self.create_missing(rights, wanted).await,
            None => BTreeMap::new(),
        };

        let view = self.store.view();
        let describe = |topic: &Topic| {
            let described = describe_topic(&view, topic, listener);
            if request.include_topic_authorized_operations {
                described
                    .with_topic_authorized_operations(rights.operations(Kind::Topic, &topic.name))
            } else {
                described
            }
        };
        let topics = match wanted {
            None => visible_topics(&view, rights).map(describe).collect(),
            Some(wanted) => wanted
                .into_iter()
                .map(|key| match view.find_topic(rights, Operation::Describe, key) {
                    Ok(topic) => describe(topic),
                    Err(error) => {
                        missing_topic(key, refused.get(&key).copied().unwrap_or(error), version)
                    }
                })
                .collect(),
        };
        let brokers = view.image.brokers.keys().filter_map(|&id| view.reach(id, listener));
        let mut response = MetadataResponse::default()
            .with_brokers(
                brokers.map(|node| node_as!(MetadataResponseBroker, node_id, node)).collect(),
            )
            .with_cluster_id(Some(cluster_id(&view)))
            .with_controller_id(self.controller_id(&view))
            .with_topics(topics);
        if request.include_cluster_authorized_operations {
            response.cluster_authorized_operations = cluster_operations(rights);
        }
        response
    }

    /// Returns why topics could not be created.
    async fn create_missing<'a>(
        &self,
        rights: &Rights,
        wanted: &[TopicKey<'a>],
    ) -> BTreeMap<TopicKey<'a>, ResponseError> {
        let (mut keys, mut commands) = (Vec::new(), Vec::new());
        let view = self.lasting_view();
        let mut refused = BTreeMap::new();
        let is_missing = |&&key: &&TopicKey| {
            view.find_topic(rights, Operation::Describe, key).err()
                == Some(ResponseError::UnknownTopicOrPartition)
        };
        for &key in wanted.iter().filter(|key| view.settings.auto_create_topics && is_missing(key))
        {
            let (TopicKey::Name(name), id) = (key, TopicId(Uuid::new_v4())) else { continue };
            if let Err(error) = rights.check_creation(name) {
                refused.insert(key, error);
                continue;
            }
            let layout = Layout::Counts { partitions: None, replication_factor: None };
            keys.push(key);
            commands.push(match name {
                _ if INTERNAL_TOPICS.contains(&name) => {
                    Command::CreateInternalTopic(id, name.to_owned())
                }
                _ => Command::CreateTopic(NewTopic {
                    id,
                    name: name.to_owned(),
                    layout,
                    settings: Vec::new(),
                }),
            });
        }
        let answers =
            self.controller.ask(Request { commands, dry_run: false }, AUTO_CREATION_PATIENCE).await;
        let errors =
            answers.into_iter().map(|answer| match answer.map_err(|refusal| refusal.error()) {
                Ok(_) | Err(ResponseError::RequestTimedOut | ResponseError::TopicAlreadyExists) => {
                    ResponseError::LeaderNotAvailable
                }
                Err(error) => error,
            });
        keys.into_iter().zip(errors).chain(refused).collect()
    }

    /// Clients send admin calls there, and any broker can take them.
    fn controller_id(&self, view: &View) -> kafka_protocol::messages::BrokerId {
        view.image.controller.unwrap_or(self.store.me).0.into()
    }

    pub(super) fn describe_cluster(
        &self,
        rights: &Rights,
        listener: &str,
        request: DescribeClusterRequest,
    ) -> DescribeClusterResponse {
        let mut response = DescribeClusterResponse::default();
        if request.endpoint_type != BROKER_ENDPOINTS {
            let message = Some(text("there are no controllers apart from the brokers"));
            let error = match request.endpoint_type {
                CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
                _ => ResponseError::UnsupportedEndpointType,
            };
            return response.with_error_code(error.code()).with_error_message(message);
        }
        let view = self.store.view();
        for broker in view
            .image
            .brokers
            .values()
            .filter(|broker| broker.alive || request.include_fenced_brokers)
        {
            let described = Node::of(&broker.member, listener)
                .map(|node| node_as!(DescribeClusterBroker, broker_id, node));
            response
                .brokers
                .extend(described.map(|described| described.with_is_fenced(!broker.alive)));
        }
        if request.include_cluster_authorized_operations {
            response.cluster_authorized_operations = cluster_operations(rights);
        }
        response.with_cluster_id(cluster_id(&view)).with_controller_id(self.controller_id(&view))
    }

    pub(super) fn describe_topic_partitions(
        &self,
        rights: &Rights,
        request: DescribeTopicPartitionsRequest,
    ) -> DescribeTopicPartitionsResponse {
        let view = self.store.view();
        let names: BTreeSet<&str> = match request.topics.is_empty() {
            true => visible_topics(&view, rights).map(|topic| &*topic.name).collect(),
            false => request.topics.iter().map(|topic| topic.name.as_str()).collect(),
        };
        let (from_name, from_index) = request
            .cursor
            .as_ref()
            .map_or(("", 0), |cursor| (&cursor.topic_name, cursor.partition_index));
        let mut room = request.response_partition_limit.clamp(1, MAX_DESCRIBED_PARTITIONS) as usize;
        let mut response = DescribeTopicPartitionsResponse::default();
        for &name in names.range(from_name..) {
            let mut described =
                DescribeTopicPartitionsResponseTopic::default().with_name(Some(topic_name(name)));
            let topic = match view.find_topic(rights, Operation::Describe, TopicKey::Name(name)) {
                Ok(topic) => topic,
                Err(error) => {
                    let code = missing_topic(TopicKey::Name(name), error, 0).error_code;
                    if error == ResponseError::UnknownTopicOrPartition {
                        described.topic_authorized_operations =
                            rights.operations(Kind::Topic, name);
                    }
                    response.topics.push(described.with_error_code(code));
                    continue;
                }
            };
            let mut rest =
                topic.states().skip(if name == from_name { from_index.max(0) as usize } else { 0 });
            described.partitions.extend(rest.by_ref().take(room).map(|(id, state)| {
                DescribeTopicPartitionsResponsePartition::default()
                    .with_partition_index(id.index)
                    .with_leader_id(leader_id(state))
                    .with_leader_epoch(state.leader_epoch.0)
                    .with_replica_nodes(wire_ids(&state.replicas))
                    .with_isr_nodes(wire_ids(&state.isr))
                    .with_eligible_leader_replicas(Some(wire_ids(&state.eligible)))
                    .with_last_known_elr(Some(wire_ids(&state.suspect)))
                    .with_offline_replicas(offline_replicas(&view, state))
            }));
            if room > 0 {
                room -= described.partitions.len();
                let described =
                    described.with_topic_id(topic.id.0).with_is_internal(topic.is_internal());
                response.topics.push(
                    described.with_topic_authorized_operations(
                        rights.operations(Kind::Topic, &topic.name),
                    ),
                );
            }
            if let Some((next, _)) = rest.next() {
                response.next_cursor = Some(
                    Cursor::default()
                        .with_topic_name(topic_name(name))
                        .with_partition_index(next.index),
                );
                break;
            }
        }
        response
    }
}

/// By name.
fn visible_topics<'a>(view: &'a View, rights: &Rights) -> impl Iterator<Item = &'a Topic> {
    let topics = view.image.topic_ids.values().map(|id| &*view.image.topics[id]);
    topics.filter(|topic| rights.may(Operation::Describe, Kind::Topic, &topic.name))
}

fn cluster_operations(rights: &Rights) -> i32 {
    rights
        .check_cluster(Operation::Describe)
        .map_or(0, |()| rights.operations(Kind::Cluster, CLUSTER))
}

fn cluster_id(view: &View) -> StrBytes {
    view.cluster.0.simple().to_string().into()
}

fn leader_id(state: &PartitionState) -> kafka_protocol::messages::BrokerId {
    state.leader.unwrap_or(BrokerId(-1)).0.into()
}

fn offline_replicas(
    view: &View,
    state: &PartitionState,
) -> Vec<kafka_protocol::messages::BrokerId> {
    let offline = state.replicas.iter().filter(|&&id| view.image.live_broker(id).is_none());
    offline.map(|id| id.0.into()).collect()
}

fn describe_topic(view: &View, topic: &Topic, listener: &str) -> MetadataResponseTopic {
    let partitions = topic.states().map(|(id, state)| {
        let error = match state.leader.and_then(|leader| view.image.live_broker(leader)) {
            None => ResponseError::LeaderNotAvailable.code(),
            Some(leader) if !leader.member.listeners.contains_key(listener) => {
                ResponseError::ListenerNotFound.code()
            }
            Some(_) => 0,
        };
        MetadataResponsePartition::default()
            .with_error_code(error)
            .with_partition_index(id.index)
            .with_leader_id(if error == 0 { leader_id(state) } else { (-1).into() })
            .with_leader_epoch(state.leader_epoch.0)
            .with_replica_nodes(wire_ids(&state.replicas))
            .with_isr_nodes(wire_ids(&state.isr))
            .with_offline_replicas(offline_replicas(view, state))
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

fn missing_topic(key: TopicKey, error: ResponseError, version: i16) -> MetadataResponseTopic {
    let topic = MetadataResponseTopic::default().with_error_code(error.code());
    match key {
        TopicKey::Id(id) => {
            topic.with_topic_id(id).with_name((version < 12).then(Default::default))
        }
        TopicKey::Name(name) => {
            let code = check_topic_name(name).err().map_or(error.code(), |refusal| refusal.code);
            topic.with_name(Some(topic_name(name))).with_error_code(code)
        }
    }
}
