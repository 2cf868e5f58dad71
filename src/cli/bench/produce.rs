//! `klamm bench produce`.

use std::collections::VecDeque;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use tokio::time::{sleep_until, timeout};

use super::PATIENCE;
use super::consume::{Edge, Reader};
use super::meter::{Meter, Output};
use super::topic::{Leader, Target, check};
use crate::broker::batch::{BatchBuilder, visit_records};
use crate::broker::ids::Timestamp;
use crate::wire::kafka::client::Connection;

/// The last that names topics.
const NEWEST_VERSION: i16 = 11;
const MAX_BATCH_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Each has a connection to every leader
    #[arg(long, value_name = "N", default_value = "1")]
    producers: NonZeroU16,
    /// At least 8, for the time at which it is due
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(8..))]
    record_bytes: u32,
    /// A request holds one batch
    #[arg(long, value_name = "N", default_value = "100")]
    batch_records: NonZeroU32,
    /// Requests on each connection
    #[arg(long, value_name = "N", default_value = "5")]
    in_flight: NonZeroU16,
    /// Records a second, in all. Latency then counts from when a record was due [default: no limit]
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// Each reads all that is written, which gives end-to-end latency
    #[arg(long, value_name = "N", default_value_t = 0)]
    consumers: u16,
    /// How long to go on
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    #[command(flatten)]
    output: Output,
}

struct Run<'a> {
    args: &'a Args,
    written: Meter,
    /// Between two batches on one connection.
    interval: Option<Duration>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let batch_bytes = u64::from(args.record_bytes) * u64::from(args.batch_records.get());
    ensure!(batch_bytes <= MAX_BATCH_BYTES, "--record-bytes times --batch-records is over 64 MiB");
    let leaders = args.target.leaders().await?;
    let each = |copies: u16| (0..copies).flat_map(|_| &leaders);
    let connections = try_join_all(each(args.producers.get()).map(Leader::connect)).await?;
    let readers = try_join_all(each(args.consumers).map(|it| Reader::at(it, Edge::End))).await?;

    let count = connections.len();
    let round = count as f64 * f64::from(args.batch_records.get());
    let interval = args.rate.map(|rate| Duration::from_secs_f64(round / f64::from(rate.get())));
    let run = Run { args: &args, written: Meter::start("records written"), interval };
    let read = Meter::start("records read");
    let writers = connections.into_iter().zip(each(args.producers.get())).enumerate();
    let writing = async {
        try_join_all(writers.map(|(n, (to, leader))| run.write(to, leader, n, count))).await?;
        let drained = async {
            while read.count() < run.written.count() * u64::from(args.consumers) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(PATIENCE, drained).await.context("the consumers have not read everything")
    };
    let reading = try_join_all(readers.into_iter().map(|reader| run.follow(reader, &read)));
    let work = async {
        tokio::select! {
            written = writing => written,
            Err(error) = reading => Err(error),
        }
    };
    run.written.watch(|| run.written.share_of(args.duration), work).await?;
    run.written.report(&args.output)?;
    if args.consumers > 0 {
        read.report(&args.output)?;
    }
    Ok(())
}

impl Run<'_> {
    /// As the `number`th of `count` connections, which take turns.
    async fn write(
        &self,
        mut to: Connection,
        leader: &Leader,
        number: usize,
        count: usize,
    ) -> anyhow::Result<()> {
        let (args, started) = (self.args, self.written.started);
        let version = to.version_of::<ProduceRequest>()?.min(NEWEST_VERSION);
        let mut partitions = leader.partitions.iter().cycle().skip(number);
        let mut value = Vec::from_iter(rand::random_iter().take(args.record_bytes as usize));
        let mut due =
            started + self.interval.unwrap_or_default().mul_f64(number as f64 / count as f64);
        let mut unanswered = VecDeque::new();
        loop {
            let is_over = started.elapsed().max(due - started) >= args.duration;
            let may_send = !is_over && unanswered.len() < args.in_flight.get().into();
            if may_send && (self.interval.is_none() || due <= Instant::now()) {
                let since = self.interval.map_or_else(Instant::now, |_| due);
                value[..8].copy_from_slice(&((since - started).as_nanos() as u64).to_be_bytes());
                let partition = *partitions.next().expect("a leader has partitions");
                to.send(version, &self.request(leader, partition, &value)?).await?;
                unanswered.push_back(since);
                due += self.interval.unwrap_or_default();
                continue;
            }
            tokio::select! {
                reply = timeout(PATIENCE, to.receive::<ProduceRequest>(version)), if !unanswered.is_empty() => {
                    let (_, reply) = reply.context("a broker does not answer")??;
                    let mut partitions = reply.responses.iter().flat_map(|it| &it.partition_responses);
                    partitions.try_for_each(|partition| check(partition.error_code))?;
                    let (records, since) = (args.batch_records.get(), unanswered.pop_front().expect("one is owed"));
                    self.written.record(records.into(), value.len() * records as usize, since);
                }
                () = sleep_until(due.into()), if may_send => {}
                else => return Ok(()),
            }
        }
    }

    fn request(
        &self,
        leader: &Leader,
        partition: i32,
        value: &[u8],
    ) -> anyhow::Result<ProduceRequest> {
        let mut batch =
            BatchBuilder::new(Timestamp(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64));
        (0..self.args.batch_records.get()).for_each(|_| batch.push(None, Some(value)));
        let data = PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(batch.finish().freeze()));
        let topic = TopicProduceData::default()
            .with_name(leader.topic.clone())
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]);
        Ok(request.with_timeout_ms(PATIENCE.as_millis() as i32))
    }

    async fn follow(&self, mut reader: Reader, read: &Meter) -> anyhow::Result<()> {
        loop {
            for batch in reader.fetch().await? {
                let (mut count, mut bytes, mut nanos) = (0, 0, None);
                visit_records(&batch, |record| {
                    let value = record.value.unwrap_or_default();
                    (count, bytes) = (count + 1, bytes + value.len());
                    nanos = value.first_chunk().copied().map(u64::from_be_bytes);
                })?;
                let since =
                    nanos.and_then(|it| self.written.started.checked_add(Duration::from_nanos(it)));
                let since = since.filter(|&since| since <= Instant::now());
                read.record(count, bytes, since.context("something else writes to the topic")?);
            }
        }
    }
}
