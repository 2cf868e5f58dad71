//! `klamm bench consume`.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::Instant;

use bytes::Bytes;
use futures::future::try_join_all;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, TopicName};

use super::meter::{Meter, Output};
use super::topic::{Leader, Target, check};
use crate::broker::batch::Header;
use crate::wire::kafka::client::Connection;

/// The last that names topics.
const NEWEST_VERSION: i16 = 12;
/// The Java client's defaults.
const PARTITION_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 50 << 20;
const WAIT_MS: i32 = 500;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Each reads everything
    #[arg(long, value_name = "N", default_value = "1")]
    consumers: NonZeroU16,
    #[command(flatten)]
    output: Output,
}

/// With Kafka's codes.
#[derive(Clone, Copy)]
pub enum Edge {
    Start = -2,
    End = -1,
}

/// Reads the partitions of one leader.
pub struct Reader {
    connection: Connection,
    topic: TopicName,
    positions: BTreeMap<i32, i64>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (leaders, mut readers, mut total) = (args.target.leaders().await?, Vec::new(), 0);
    for leader in (0..args.consumers.get()).flat_map(|_| &leaders) {
        let (reader, end) =
            (Reader::at(leader, Edge::Start).await?, Reader::at(leader, Edge::End).await?);
        total += end.positions.values().sum::<i64>() - reader.positions.values().sum::<i64>();
        readers.push((reader, end.positions));
    }
    let meter = Meter::start("records read");
    let work = try_join_all(readers.into_iter().map(|(reader, ends)| reader.read_to(ends, &meter)));
    meter.watch(|| meter.count() as f64 / total as f64, work).await?;
    Ok(meter.report(&args.output)?)
}

impl Reader {
    pub async fn at(leader: &Leader, edge: Edge) -> anyhow::Result<Self> {
        let ask = |&index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(edge as i64)
        };
        let topic = ListOffsetsTopic::default().with_name(leader.topic.clone());
        let topics = vec![topic.with_partitions(leader.partitions.iter().map(ask).collect())];
        let request =
            ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics);
        let (mut connection, mut positions) = (leader.connect().await?, BTreeMap::new());
        for found in
            connection.call(&request).await?.topics.into_iter().flat_map(|it| it.partitions)
        {
            check(found.error_code)?;
            positions.insert(found.partition_index, found.offset);
        }
        Ok(Self { connection, topic: leader.topic.clone(), positions })
    }

    async fn read_to(mut self, ends: BTreeMap<i32, i64>, meter: &Meter) -> anyhow::Result<()> {
        loop {
            self.positions.retain(|index, position| ends.get(index) > Some(position));
            if self.positions.is_empty() {
                return Ok(());
            }
            let asked = Instant::now();
            for batch in self.fetch().await?.iter().filter(|batch| !Header::of(batch).is_control())
            {
                meter.record(Header::of(batch).record_count().try_into()?, batch.len(), asked);
            }
        }
    }

    pub async fn fetch(&mut self) -> anyhow::Result<Vec<Bytes>> {
        let ask = |(&index, &offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(PARTITION_BYTES)
        };
        let topic = FetchTopic::default().with_topic(self.topic.clone());
        let request = FetchRequest::default()
            .with_max_wait_ms(WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![topic.with_partitions(self.positions.iter().map(ask).collect())]);
        let version = self.connection.version_of::<FetchRequest>()?.min(NEWEST_VERSION);
        let (response, mut batches) =
            (self.connection.call_at(version, &request).await?, Vec::new());
        check(response.error_code)?;
        for fetched in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            check(fetched.error_code)?;
            let mut rest = fetched.records.unwrap_or_default();
            // Kafka may cut the last batch short.
            while let Some(header) = Header::parse(&rest).ok().filter(|it| it.size() <= rest.len())
            {
                self.positions.insert(fetched.partition_index, header.end_offset().0);
                batches.push(rest.split_to(header.size()));
            }
        }
        Ok(batches)
    }
}
