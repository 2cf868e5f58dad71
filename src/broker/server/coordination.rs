//! Ties groups and transactions to the partitions of the internal topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use uuid::Uuid;

use super::{Node, Server};
use crate::broker::auth::Rights;
use crate::broker::controller::Command;
use crate::broker::group::{self, GroupSettings};
use crate::broker::ids::{LeaderEpoch, MetadataPosition, PartitionId, TopicId};
use crate::broker::machine::partition_for;
use crate::broker::metadata::{INTERNAL_TOPICS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::broker::refusal::{Outcome, Refusal, refuse};
use crate::broker::replica::{InternalLog, Partition, Store, View};
use crate::broker::transaction;
use crate::wire::kafka::acl::{Kind, Operation};
use crate::wire::kafka::settings;

const CREATION_PATIENCE: Duration = Duration::from_secs(3);

impl View {
    fn partition_count(&self, topic: &str) -> Option<i32> {
        self.image.topic(topic).map(|topic| topic.partitions.len() as i32)
    }

    /// The partition of an internal topic that holds a group or a transactional ID.
    pub(super) fn home_of(&self, topic: &str, key: &str) -> Option<PartitionId> {
        let topic = self.image.topic(topic)?;
        Some(PartitionId {
            topic: topic.id,
            index: partition_for(key, topic.partitions.len() as i32),
        })
    }
}

fn kind_of_key(key_type: i8) -> Option<(&'static str, Kind)> {
    match key_type {
        0 => Some((OFFSETS_TOPIC, Kind::Group)),
        1 => Some((TRANSACTIONS_TOPIC, Kind::TransactionalId)),
        _ => None,
    }
}

impl Server {
    /// Keeps this broker coordinating what is in the partitions that it leads.
    pub async fn coordinate(self: &Arc<Self>) -> ! {
        let mut views = self.store.watch();
        let (mut led, mut topics) = (BTreeMap::new(), imbl::OrdMap::new());
        loop {
            let view = views.borrow_and_update().clone();
            for topic in INTERNAL_TOPICS.iter().filter_map(|name| view.image.topic(name)) {
                for (id, state) in topic.states() {
                    let own =
                        view.partitions.get(&id).filter(|_| state.leader == Some(self.store.me));
                    let term = own.map(|_| state.leader_epoch);
                    if led.insert(id, term).flatten() != term {
                        self.change_term(&topic.name, id.index, own.zip(term));
                    }
                }
            }
            let before = std::mem::replace(&mut topics, view.image.topic_ids.clone());
            if before.diff(&topics).any(|change| !matches!(change, imbl::ordmap::DiffItem::Add(..)))
            {
                self.groups.topics_deleted();
            }
            drop(view);
            views.changed().await.expect("the store outlives the server");
        }
    }

    fn change_term(
        self: &Arc<Self>,
        topic: &str,
        index: i32,
        led: Option<(&Arc<Partition>, LeaderEpoch)>,
    ) {
        let log = led.map(|(partition, term)| {
            (InternalLog::new(partition.clone(), self.store.journal.clone(), term), term)
        });
        match (topic, log) {
            (OFFSETS_TOPIC, Some((log, _))) => self.groups.lead(index, log),
            (OFFSETS_TOPIC, None) => self.groups.resign(index),
            (_, Some((log, term))) => {
                let line = self.transactions.lead(index, log, self.store.clone());
                tokio::spawn(self.clone().write_markers(line, term));
            }
            (_, None) => self.transactions.resign(index),
        }
    }

    pub(super) async fn ensure_internal_topic(&self, name: &str) {
        if self.store.view().image.topic(name).is_none() {
            let create = Command::CreateInternalTopic(TopicId(Uuid::new_v4()), name.to_owned());
            let _ = self.controller.ask_one(create, CREATION_PATIENCE).await;
        }
    }

    pub(super) async fn find_coordinator(
        &self,
        rights: &Rights,
        listener: &str,
        version: i16,
        request: FindCoordinatorRequest,
    ) -> FindCoordinatorResponse {
        let keys = match version {
            4.. => &request.coordinator_keys[..],
            _ => std::slice::from_ref(&request.key),
        };
        if let Some((topic, kind)) = kind_of_key(request.key_type)
            && keys.iter().any(|key| rights.may(Operation::Describe, kind, key))
        {
            self.ensure_internal_topic(topic).await;
        }
        let describe = |key: kafka_protocol::protocol::StrBytes| {
            let found = self.coordinator_of(rights, request.key_type, &key, listener);
            let answer = outcome_as!(Coordinator, found).with_key(key);
            match found {
                Ok(node) => answer.with_node_id(node.id).with_host(node.host).with_port(node.port),
                Err(_) => answer.with_node_id((-1).into()).with_port(-1),
            }
        };
        let response = FindCoordinatorResponse::default();
        if version >= 4 {
            return response.with_coordinators(keys.iter().cloned().map(describe).collect());
        }
        let Coordinator { node_id, host, port, error_code, error_message, .. } =
            describe(request.key.clone());
        response
            .with_node_id(node_id)
            .with_host(host)
            .with_port(port)
            .with_error_code(error_code)
            .with_error_message(error_message)
    }

    fn coordinator_of(
        &self,
        rights: &Rights,
        key_type: i8,
        key: &str,
        listener: &str,
    ) -> Result<Node, Refusal> {
        let Some((topic, kind)) = kind_of_key(key_type) else {
            refuse!(InvalidRequest, "only groups and transactional IDs have a coordinator");
        };
        rights.check(Operation::Describe, kind, key)?;
        let view = self.store.view();
        let Some(home) = view.home_of(topic, key) else {
            refuse!(CoordinatorNotAvailable, "{topic} needs a controller and enough brokers");
        };
        match view.image.partition(home).and_then(|state| view.reach(state.leader?, listener)) {
            Some(node) => Ok(node),
            None => refuse!(CoordinatorNotAvailable, "its partition of {topic} has no leader"),
        }
    }
}

impl transaction::Cluster for Store {
    fn id_retention(&self) -> Duration {
        let millis = self.view().image.number(&settings::TRANSACTIONAL_ID_EXPIRATION_MS, None);
        Duration::from_millis(millis as u64)
    }
}

impl group::Cluster for Store {
    fn offsets_partitions(&self) -> Option<i32> {
        self.view().partition_count(OFFSETS_TOPIC)
    }

    fn position(&self) -> MetadataPosition {
        self.view().image.position
    }

    fn topic_names(&self) -> Vec<Arc<str>> {
        self.view().image.topic_ids.keys().cloned().collect()
    }

    fn settings(&self) -> GroupSettings {
        let view = self.view();
        let number = |setting| view.image.number(setting, None) as u64;
        let span = |setting| Duration::from_millis(number(setting));
        GroupSettings {
            initial_rebalance_delay: span(&settings::GROUP_INITIAL_REBALANCE_DELAY_MS),
            min_session_timeout: span(&settings::GROUP_MIN_SESSION_TIMEOUT_MS),
            max_session_timeout: span(&settings::GROUP_MAX_SESSION_TIMEOUT_MS),
            consumer_session_timeout: span(&settings::GROUP_CONSUMER_SESSION_TIMEOUT_MS),
            consumer_heartbeat_interval: span(&settings::GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS),
            offsets_retention: Duration::from_mins(number(&settings::OFFSETS_RETENTION_MINUTES)),
        }
    }

    fn topic_by_name(&self, name: &str) -> Option<(Uuid, i32)> {
        self.view().image.topic(name).map(|topic| (topic.id.0, topic.partitions.len() as i32))
    }

    fn topic_name(&self, id: Uuid) -> Option<String> {
        self.view().image.topics.get(&TopicId(id)).map(|topic| topic.name.to_string())
    }
}
