//! A Kafka admin client: all that the operator asks of a broker cluster, and tells it.

mod config;
mod groups;
mod moves;
mod offsets;
mod pool;
mod security;
mod steering;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use parking_lot::Mutex;

pub use self::config::{Config, ConfigChanges, config_changes};
pub use self::groups::{Group, GroupDescription};
pub use self::offsets::{Offset, Offsets, TopicPartition};
use self::pool::Pool;
pub use self::security::{Password, Rates};
pub use self::topics::{PartitionLayout, TopicLayout};
use crate::wire::net::Dialer;
use crate::wire::steering::Lines;

/// A client of one cluster. Clones share their connections, which open on first use.
#[derive(Clone)]
pub struct Admin(Arc<Shared>);

struct Shared {
    seeds: Vec<String>,
    pool: Pool,
    lines: Lines,
    routes: Mutex<Routes>,
}

/// What the last Metadata response said.
#[derive(Default)]
struct Routes {
    brokers: BTreeMap<BrokerId, String>,
    /// The controller, which sees its own writes first; failing that, whoever answered last.
    preferred: Option<String>,
}

/// A broker answered with an error. Any other error of an [`Admin`] means that none answered.
#[derive(Debug, thiserror::Error)]
#[error("{}", .message.clone().unwrap_or_else(|| .error.to_string()))]
pub struct Refusal {
    pub error: ResponseError,
    pub message: Option<String>,
}

impl Refusal {
    /// The broker's error code, if that is what `error` came from.
    pub fn behind(error: &anyhow::Error) -> Option<ResponseError> {
        error.downcast_ref::<Self>().map(|refusal| refusal.error)
    }
}

impl Admin {
    /// `seeds` are the `host:port` of each broker, or of some of them.
    pub fn new(seeds: Vec<String>) -> Self {
        Self::through(Dialer::default(), seeds)
    }

    pub fn through(dialer: Dialer, seeds: Vec<String>) -> Self {
        let (lines, routes) = Default::default();
        Self(Arc::new(Shared { seeds, pool: Pool::new(dialer), lines, routes }))
    }

    pub fn seeds(&self) -> &[String] {
        &self.0.seeds
    }

    /// Asks the first broker that answers. The request must be safe to repeat.
    pub async fn call<R: Request>(&self, request: &R) -> anyhow::Result<R::Response> {
        let mut failure = anyhow!("the cluster has no brokers");
        for address in self.addresses() {
            match self.0.pool.call(&address, request).await {
                Ok(response) => {
                    self.0.routes.lock().preferred = Some(address);
                    return Ok(response);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure.context("no broker answers"))
    }

    /// In the order in which to try them.
    fn addresses(&self) -> Vec<String> {
        let preferred = self.0.routes.lock().preferred.clone();
        let others = self.0.seeds.iter().filter(|seed| Some(*seed) != preferred.as_ref());
        preferred.iter().chain(others).cloned().collect()
    }

    /// Asks one of the brokers that the last Metadata response listed.
    pub async fn call_broker<R: Request>(
        &self,
        broker: BrokerId,
        request: &R,
    ) -> anyhow::Result<R::Response> {
        let address = self.0.routes.lock().brokers.get(&broker).cloned();
        let address = address.with_context(|| format!("broker {} is down", broker.0))?;
        self.0.pool.call(&address, request).await
    }

    /// `None` asks for every topic. It never creates one.
    async fn metadata(&self, topics: Option<&[&str]>) -> anyhow::Result<MetadataResponse> {
        let named = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.call(&request).await?;
        accepted(response.error_code, None)?;

        let brokers = response.brokers.iter();
        let mut routes = self.0.routes.lock();
        routes.brokers = brokers.map(|b| (b.node_id, address(&b.host, b.port))).collect();
        if let Some(controller) = routes.brokers.get(&response.controller_id) {
            routes.preferred = Some(controller.clone());
        }
        drop(routes);
        Ok(response)
    }
}

fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn accepted(code: i16, message: Option<StrBytes>) -> Result<(), Refusal> {
    let message = message.filter(|text| !text.is_empty()).map(|text| text.to_string());
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(Refusal { error, message }))
}

/// The result for the one thing that a request named.
fn only<T>(results: Vec<T>) -> anyhow::Result<T> {
    results.into_iter().next().context("the broker's answer is empty")
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}
