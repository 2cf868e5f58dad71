//! Plays the operator for one run: keeps the resources converged, and applies each save.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::board::Board;
use super::engines::{tend_cluster, tend_ensemble};
use super::layout::Layout;
use super::manifests::Manifests;
use super::resources::{Resources, carry_over};
use super::say;
use super::source::Source;
use super::supervisor::Supervisor;
use crate::api::bundle::title;
use crate::api::{BrokerCluster, ConsumerGroup, CoordinatorEnsemble, Topic};
use crate::operator::admin::Admin;
use crate::operator::managed::{NO_CLUSTER, NO_TOPIC};
use crate::operator::outcome::{Outcome, State};

const TICK: Duration = Duration::from_millis(100);
const ENGINE_INTERVAL: Duration = Duration::from_secs(1);
/// A start that takes longer shows what it is waiting for.
const QUIET_START: Duration = Duration::from_secs(10);

pub struct Session<'a> {
    layout: &'a Layout,
    supervisor: &'a Supervisor,
    board: Mutex<Board>,
    ensemble_up: CancellationToken,
}

/// What the last good save left.
struct Applied {
    ensemble: Option<CoordinatorEnsemble>,
    cluster: Option<BrokerCluster>,
    topics: Resources<Topic>,
    groups: Resources<ConsumerGroup>,
}

impl<'a> Session<'a> {
    pub fn new(layout: &'a Layout, supervisor: &'a Supervisor, data_dir: &Path) -> Self {
        let board = Mutex::new(Board::new(data_dir));
        Self { layout, supervisor, board, ensemble_up: CancellationToken::new() }
    }

    pub async fn ensemble_is_up(&self) {
        self.ensemble_up.cancelled().await;
    }

    /// Only returns if the run cannot start.
    pub async fn run(&self, source: Source, manifests: Manifests) -> anyhow::Error {
        tokio::select! {
            error = self.keep_ensemble(manifests.ensemble.clone()) => error,
            never = self.keep_the_rest(source, manifests) => never,
        }
    }

    async fn keep_ensemble(&self, ensemble: Option<CoordinatorEnsemble>) -> anyhow::Error {
        let Some(mut ensemble) = ensemble else {
            self.ensemble_up.cancel();
            return std::future::pending().await;
        };
        carry_over(&mut ensemble, None);
        let mut on_record = None;
        loop {
            let report = tend_ensemble(&self.layout.coordinators, &mut on_record).await;
            let state = report.outcome.state;
            if state == State::Stalled && !self.ensemble_up.is_cancelled() {
                return anyhow!("{}: {}", title(&ensemble), report.outcome);
            }
            self.board.lock().post(&mut ensemble, report);
            if state == State::Ready {
                self.ensemble_up.cancel();
            }
            sleep(if state == State::Ready { ENGINE_INTERVAL } else { TICK }).await;
        }
    }

    async fn keep_the_rest(&self, mut source: Source, manifests: Manifests) -> anyhow::Error {
        let brokers = &self.layout.brokers;
        let admin = Admin::new(brokers.all.iter().map(|it| it.internal().to_string()).collect());
        let ready_line = self.ready_line(&manifests);
        let mut applied = Applied::new(manifests);
        let started = Instant::now();
        let mut cluster_due = started;
        let (mut was_up, mut was_ready) = (false, false);
        loop {
            if let Some((path, saved)) = source.poll() {
                match saved.and_then(|saved| applied.apply(saved)) {
                    Ok(()) => say(format_args!("applied {}", path.display())),
                    Err(error) => say(format_args!("not applied: {}: {error:#}", path.display())),
                }
                cluster_due = Instant::now();
            }
            if let Some(cluster) =
                applied.cluster.as_mut().filter(|_| cluster_due <= Instant::now())
            {
                let report = tend_cluster(cluster, brokers, &admin).await;
                if report.outcome.state == State::Ready {
                    cluster_due = Instant::now() + ENGINE_INTERVAL;
                }
                self.board.lock().post(cluster, report);
            }
            let cluster = applied.cluster.as_ref();
            was_up |= self.ensemble_up.is_cancelled() && cluster.is_none_or(is_up);
            if was_up {
                applied.topics.run_due_passes(cluster, &admin, &self.board).await;
                applied.groups.run_due_passes(cluster, &admin, &self.board).await;
            }

            let is_ready = was_ready || (was_up && self.board.lock().outcomes().all(is_settled));
            self.board.lock().save();
            if is_ready || started.elapsed() > QUIET_START {
                self.board.lock().print_changes();
            }
            if is_ready && !was_ready {
                self.supervisor.mark_ready();
                say(format_args!("{ready_line}"));
                was_ready = true;
            }
            sleep(TICK).await;
        }
    }

    fn ready_line(&self, manifests: &Manifests) -> String {
        let Layout { coordinators, brokers } = self.layout;
        let roles = [("brokers", brokers), ("coordinators", coordinators)];
        let running = roles.iter().filter(|(_, members)| !members.all.is_empty());
        let addresses: Vec<_> =
            running.map(|(role, it)| format!("{role} {}", it.addresses())).collect();
        // The line is pasted into a shell, so only a valid name goes in.
        let topic = manifests.topics.iter().find(|topic| topic.check().is_ok());
        let topic = topic.map_or("greetings".to_owned(), Topic::topic_name);
        let command = match brokers.all.first() {
            Some(broker) => format!("echo hello | kcat -P -b {} -t {topic}", broker.public()),
            None => format!("zkCli.sh -server {}", coordinators.addresses()),
        };
        format!("ready: {} - try: {command}", addresses.join(" "))
    }
}

/// Whether every broker serves, under the cluster's settings.
fn is_up(cluster: &BrokerCluster) -> bool {
    let status = cluster.status.as_ref();
    status.is_some_and(|it| it.controller.is_some() && it.ready_replicas == it.replicas)
}

/// Whether more waiting would change nothing.
fn is_settled(outcome: &Outcome) -> bool {
    outcome.state != State::Reconciling || [NO_CLUSTER, NO_TOPIC].contains(&outcome.reason)
}

impl Applied {
    fn new(Manifests { ensemble, mut cluster, topics, groups }: Manifests) -> Self {
        cluster.iter_mut().for_each(|cluster| carry_over(cluster, None));
        Self { ensemble, cluster, topics: Resources::new(topics), groups: Resources::new(groups) }
    }

    /// Changes everything or nothing.
    fn apply(&mut self, mut saved: Manifests) -> anyhow::Result<()> {
        ensure!(
            processes(&saved.ensemble, &saved.cluster) == processes(&self.ensemble, &self.cluster),
            "the names, replicas or coordinator of the CoordinatorEnsemble and BrokerCluster have \
             changed; restart klamm dev to apply that"
        );
        self.topics.check(&saved.topics)?;
        self.groups.check(&saved.groups)?;

        saved.cluster.iter_mut().for_each(|cluster| carry_over(cluster, self.cluster.as_ref()));
        self.cluster = saved.cluster;
        self.topics.apply(saved.topics);
        self.groups.apply(saved.groups);
        Ok(())
    }
}

/// All that the members' command lines depend on.
fn processes(
    ensemble: &Option<CoordinatorEnsemble>,
    cluster: &Option<BrokerCluster>,
) -> impl PartialEq + use<> {
    (
        ensemble.as_ref().map(|it| (title(it), it.spec.replicas)),
        cluster
            .as_ref()
            .map(|it| (title(it), it.spec.replicas, it.spec.external_coordinator.clone())),
    )
}
