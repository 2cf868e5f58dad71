//! Fetch, for consumers.

mod response;
mod session;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, timeout_at};

use self::response::Response;
pub use self::session::Session;
use self::session::Wanted;
use super::apis::Header;
use super::connection::Client;
use super::{READ_COMMITTED, Server};
use crate::broker::auth::{Meter, Rights};
use crate::broker::gather::Gather;
use crate::broker::ids::{BrokerId, Offset};
use crate::broker::log::{Aborted, Budget, EpochEnd, Slice};
use crate::broker::machine::Outcome;
use crate::broker::replica::{Replica, View};
use crate::wire::kafka::acl::Operation;

const MAX_RESPONSE_BYTES: usize = 55 << 20;
const MAX_WAIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
struct Marks {
    log_start: Offset,
    last_stable: Offset,
    high_watermark: Offset,
}

struct Fetched {
    marks: Marks,
    slice: Slice,
    /// Only for `read_committed`.
    aborted: Option<Vec<Aborted>>,
    detour: Option<Detour>,
}

/// Why a consumer gets no records.
#[derive(Clone, Copy)]
enum Detour {
    Diverged(EpochEnd),
    NearerReplica(BrokerId),
}

struct Reader<'a> {
    view: &'a View,
    me: BrokerId,
    client: &'a Client<'a>,
    request: &'a FetchRequest,
}

impl Server {
    pub(super) async fn fetch(
        &self,
        client: &Client<'_>,
        meter: Option<Meter>,
        header: Header,
        mut request: FetchRequest,
        out: &mut Gather,
    ) -> anyhow::Result<()> {
        let resumed = Session::resume(&mut client.fetch_session.lock(), &request, header.version);
        let mut session = match resumed {
            Ok(session) => session,
            Err(error) => {
                return header
                    .respond(&FetchResponse::default().with_error_code(error.code()), out);
            }
        };
        if let Some(meter) = &meter {
            request.max_bytes = meter.bytes_per_second.min(request.max_bytes.max(0) as u64) as i32;
        }
        let deadline =
            Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(MAX_WAIT);
        let mut last_chance = request.max_wait_ms <= 0;
        let (mut results, doubted) = loop {
            {
                let (view, me) = (&self.store.view(), self.store.me);
                let reader = Reader { view, me, client, request: &request };
                let (results, sufficient) = reader.read_all(&session.wanted);
                if sufficient || last_chance {
                    let mut errors = results.iter().filter_map(|it| it.as_ref().err());
                    let is_lost = errors.any(|it| *it == ResponseError::OffsetOutOfRange);
                    let doubted = is_lost.then(|| Arc::clone(view));
                    break (results, doubted);
                }
            }
            last_chance = timeout_at(deadline, client.wake.notified()).await.is_err();
        };
        if let Some(judged) = doubted {
            Box::pin(self.resolve_overshoots(judged, &session.wanted, &mut results)).await;
        }
        let bytes: usize = results.iter().flatten().map(|fetched| fetched.slice.bytes).sum();
        self.traffic.fetched_bytes.fetch_add(bytes as u64, Relaxed);
        let throttle_ms = meter.map_or(0, |it| it.charge(bytes, Instant::now().into_std()));
        let served = results.iter().map(|it| it.as_ref().is_ok_and(|it| it.slice.bytes > 0));
        let served: Vec<_> = served.collect();
        let news = session.wanted.iter_mut().zip(results).filter_map(|(wanted, result)| {
            let marks = result.as_ref().ok().map(|fetched| fetched.marks);
            let is_same = std::mem::replace(&mut wanted.reported, marks) == marks;
            let is_quiet = matches!(&result, Ok(it) if it.slice.bytes == 0 && it.detour.is_none());
            (!(is_same && is_quiet)).then_some((&*wanted, result))
        });
        let (view, listener) = (&self.store.view(), client.listener);
        let response = Response { view, listener, header, throttle_ms, session: session.id };
        response.write(news.collect(), out)?;
        if session.id != 0 {
            session.rotate(served);
            *client.fetch_session.lock() = Some(session);
        }
        Ok(())
    }

    /// Sends a consumer that is past the end on to the leader, unless that is surely this broker.
    async fn resolve_overshoots(
        &self,
        judged: Arc<View>,
        wanted: &[Wanted],
        results: &mut [Outcome<Fetched>],
    ) {
        let overshoots = wanted.iter().zip(results).filter_map(|(wanted, result)| {
            result.as_ref().err().filter(|it| **it == ResponseError::OffsetOutOfRange)?;
            let topic = judged.find_topic(&Rights::All, Operation::Read, wanted.topic.key());
            let partition = judged.find_replica(topic.ok()?, wanted.index).ok()?;
            // What lies before the start is gone under any leader.
            (wanted.from >= partition.inspect(Replica::first_visible))
                .then_some((partition.id, result))
        });
        let overshoots: Vec<_> = overshoots.collect();
        if overshoots.is_empty() {
            return;
        }
        let held = self.store.confirm_terms(judged, Instant::now()).await;
        for (_, unsure) in overshoots.into_iter().filter(|(id, _)| !held(*id)) {
            *unsure = Err(ResponseError::NotLeaderOrFollower);
        }
    }
}

impl Reader<'_> {
    /// Also tells whether the results are worth sending without a wait.
    fn read_all(&self, wanted: &[Wanted]) -> (Vec<Outcome<Fetched>>, bool) {
        let Self { view, client, request, .. } = self;
        let max_bytes = (request.max_bytes.max(0) as usize).min(MAX_RESPONSE_BYTES);
        let (mut results, mut total, mut pressing) = (Vec::with_capacity(wanted.len()), 0, false);
        // Brokers replicate through the internal port, in a protocol of their own.
        let poses_as_replica = request.replica_id.0.max(request.replica_state.replica_id.0) >= 0;
        let rights = client.rights(view);
        for run in wanted.chunk_by(|a, b| a.topic == b.topic) {
            let topic = match poses_as_replica {
                true => Err(ResponseError::TopicAuthorizationFailed),
                false => view.find_topic(&rights, Operation::Read, run[0].topic.key()),
            };
            results.extend(run.iter().map(|wanted| {
                let bytes = wanted.max_bytes.min(max_bytes.saturating_sub(total));
                let budget = Budget { bytes, at_least_one: total == 0 };
                let partition = topic.and_then(|topic| view.find_replica(topic, wanted.index));
                let result = partition.and_then(|partition| {
                    partition.consume(&client.wake, |replica| self.read(replica, wanted, budget))
                });
                match &result {
                    Ok(Fetched { slice, detour: None, marks, .. }) => {
                        total += slice.bytes;
                        // Waiting cannot add to a read that stopped short of what is readable.
                        pressing |= slice.bytes > 0 && slice.next < self.limit(*marks);
                    }
                    _ => pressing = true,
                }
                result
            }));
        }
        let sufficient = pressing || results.is_empty() || total as i64 >= request.min_bytes.into();
        (results, sufficient)
    }

    fn reads_committed(&self) -> bool {
        self.request.isolation_level == READ_COMMITTED
    }

    fn limit(&self, marks: Marks) -> Offset {
        if self.reads_committed() { marks.last_stable } else { marks.high_watermark }
    }

    fn is_near(&self, broker: BrokerId) -> bool {
        let rack = self.view.image.live_broker(broker).and_then(|it| it.member.rack.as_deref());
        rack == Some(self.request.rack_id.as_str())
    }

    fn read(&self, replica: &mut Replica, wanted: &Wanted, budget: Budget) -> Outcome<Fetched> {
        let marks = Marks {
            log_start: replica.first_visible(),
            last_stable: replica.last_stable(),
            high_watermark: replica.high_watermark(),
        };
        let (from, is_readable) =
            (wanted.from, (marks.log_start..=replica.log.end()).contains(&wanted.from));
        let diverged = match wanted.last_epoch.filter(|_| from >= marks.log_start) {
            None => Ok(None),
            Some(last) => (replica.end_of_epoch(last).ok_or(ResponseError::OffsetOutOfRange))
                .map(|shared| (shared.epoch < last || shared.end < from).then_some(shared)),
        };
        let detour = match replica.check_leader(wanted.leader_epoch) {
            // Only the leader may tell a consumer that its position is wrong.
            Err(ResponseError::NotLeaderOrFollower)
                if is_readable
                    && diverged == Ok(None)
                    && replica.is_in_sync()
                    && self.is_near(self.me) =>
            {
                None
            }
            Err(error) => return Err(error),
            Ok(_) if let Some(shared) = diverged? => Some(Detour::Diverged(shared)),
            Ok(_) if !is_readable => return Err(ResponseError::OffsetOutOfRange),
            Ok(_) if self.request.rack_id.is_empty() || self.is_near(self.me) => None,
            Ok(_) => {
                replica.followers_at(from).find(|&id| self.is_near(id)).map(Detour::NearerReplica)
            }
        };
        let slice = match detour {
            None => replica.log.read(from, self.limit(marks), budget).map_err(super::unreadable)?,
            Some(_) => Slice::default(),
        };
        let aborted = self.reads_committed().then(|| match slice.bytes {
            0 => Vec::new(),
            _ => replica.log.history().transactions.aborted_in(from, slice.next),
        });
        Ok(Fetched { marks, slice, aborted, detour })
    }
}
