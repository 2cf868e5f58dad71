//! Finds a topic's leaders.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::try_join_all;
use kafka_protocol::error::{ParseResponseErrorCode, ResponseError};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{MetadataRequest, TopicName};

use super::PATIENCE;
use super::consume::{Edge, Reader};
use crate::broker::Endpoint;
use crate::wire::kafka::client::Connection;
use crate::wire::net::Dialer;

const RETRY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Target {
    /// Any broker, on a listener without TLS or a login
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    bootstrap: String,
    /// It must exist
    #[arg(long)]
    topic: String,
}

/// A broker, with the topic's partitions that it leads.
pub struct Leader {
    address: String,
    pub topic: TopicName,
    pub partitions: Vec<i32>,
}

pub fn check(code: i16) -> anyhow::Result<()> {
    code.err().map_or(Ok(()), |error| Err(anyhow::Error::new(error).context("a broker refused")))
}

impl Target {
    /// A new topic reaches the brokers one by one, so it waits until each knows that it leads.
    pub async fn leaders(&self) -> anyhow::Result<Vec<Leader>> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let leaders = self.look_up().await?;
            let error = match try_join_all(leaders.iter().map(|it| Reader::at(it, Edge::End))).await
            {
                Ok(_) => return Ok(leaders),
                Err(error) => error,
            };
            let is_passing = error.downcast_ref().is_some_and(ResponseError::is_retriable);
            if !is_passing || Instant::now() > deadline {
                return Err(error);
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn look_up(&self) -> anyhow::Result<Vec<Leader>> {
        let topic = TopicName(self.topic.clone().into());
        let wanted = vec![MetadataRequestTopic::default().with_name(Some(topic.clone()))];
        let request = MetadataRequest::default()
            .with_topics(Some(wanted))
            .with_allow_auto_topic_creation(false);
        let ask = async |address: &str| {
            Connection::open(&Dialer::default(), address, PATIENCE).await?.call(&request).await
        };
        let mut metadata = ask(&self.bootstrap).await?;
        for broker in metadata.brokers.clone() {
            if metadata.topics.iter().any(|topic| topic.error_code != 0) {
                metadata = ask(&address_of(&broker)?).await?;
            }
        }
        let found = metadata.topics.first().context("the broker named no topic")?;
        check(found.error_code)
            .with_context(|| format!("cannot use the topic {:?}", self.topic))?;
        let mut leaders = BTreeMap::new();
        for partition in &found.partitions {
            let index = partition.partition_index;
            let broker =
                metadata.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
            let broker = broker.with_context(|| format!("partition {index} has no leader"))?;
            let address = address_of(broker)?;
            let new = || Leader { address, topic: topic.clone(), partitions: Vec::new() };
            leaders.entry(broker.node_id).or_insert_with(new).partitions.push(index);
        }
        Ok(leaders.into_values().collect())
    }
}

fn address_of(broker: &MetadataResponseBroker) -> anyhow::Result<String> {
    Ok(Endpoint { host: broker.host.to_string(), port: broker.port.try_into()? }.to_string())
}

impl Leader {
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        Connection::open(&Dialer::default(), &self.address, PATIENCE).await
    }
}
