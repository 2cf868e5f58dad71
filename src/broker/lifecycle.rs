//! Starting a broker, and stopping it without harm.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::task::JoinSet;
use tokio::time::sleep;
use uuid::Uuid;

use super::cluster::{Access, ControllerLink, Inbox, Session};
use super::controller::Command;
use super::data_folder::DataFolder;
use super::ids::{BrokerId, Incarnation};
use super::metadata::{Endpoint, Member, Overrides};
use super::replica::{Store, View, pull_from_leaders, report_isr_changes, report_logs};
use super::server::{self, Authentication, INTERNAL_LISTENER, Port, Server};
use super::{clock, journal};
use crate::stored::{self, disk::SystemDisk};
use crate::wire::net::Dialer;
use crate::wire::tls::Connector;
use crate::wire::{health, net};

/// Without a controller for this long, the whole cluster is most likely being stopped.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);
const PERMIT_RETRY: Duration = Duration::from_millis(200);

pub struct Config {
    pub id: BrokerId,
    pub data_dir: PathBuf,
    pub coordinator: String,
    /// A folder of certificates, as is a listener's `tls`.
    pub coordinator_tls: Option<PathBuf>,
    /// By name; the internal one included.
    pub listeners: BTreeMap<String, Listener>,
    pub direct: Endpoint,
    pub health: Option<SocketAddr>,
    pub rack: Option<String>,
    pub cluster_size: usize,
    pub settings: Overrides,
}

#[derive(Clone)]
pub struct Listener {
    pub bind: SocketAddr,
    pub advertised: Endpoint,
    pub tls: Option<PathBuf>,
    pub authentication: Authentication,
}

pub struct Stop<G, N> {
    /// Asks for a restart permit first, for up to `patience`.
    pub gracefully: G,
    pub patience: Duration,
    /// With the permit: time for clients to be told the new leaders.
    pub farewell: Duration,
    pub now: N,
}

pub async fn run(config: Config, stop: Stop<impl Future, impl Future>) -> anyhow::Result<()> {
    let access = Access::new(&config.coordinator, config.coordinator_tls.as_deref())?;
    let internal_tls = config.listeners[INTERNAL_LISTENER].tls.as_deref();
    let dialer = Dialer(internal_tls.map(Connector::follow).transpose()?.map(Arc::new));
    // The disk's threads outlive this task, so only the end of the process may unlock it.
    std::mem::forget(stored::lock_folder(&config.data_dir)?);
    let (folder, identity) = DataFolder::open(Arc::new(SystemDisk), &config.data_dir, config.id)?;
    // No port opens before recovery ends: others take an open port as a sign of life.
    let (store, last_run) = tokio::task::block_in_place(|| {
        Store::open(config.id, folder, dialer, journal::FILE_BYTES, clock::wall())
    })?;
    let me = Member {
        id: config.id,
        incarnation: Incarnation(Uuid::new_v4()),
        directory: identity.directory,
        rack: config.rack,
        listeners: config
            .listeners
            .iter()
            .map(|(name, listener)| (name.clone(), listener.advertised.clone()))
            .collect(),
        direct: config.direct,
        cluster_size: config.cluster_size,
        last_run,
    };
    let inbox = Arc::<Inbox>::default();
    let session = Session::new(access, me, config.settings, identity, store.clone(), inbox.clone());
    let controller = Arc::new(session.link());
    let server = Arc::new(Server::new(store.clone(), controller.clone(), inbox));

    let mut listeners = JoinSet::new();
    for (name, listener) in config.listeners {
        let port = Port::new(name, listener.tls.as_deref(), listener.authentication)?;
        listeners.spawn(server::listen(server.clone(), port, net::listen(listener.bind).await?));
    }
    let ready = Arc::new(AtomicBool::new(false));
    if let Some(address) = config.health {
        let (ready, server) = (ready.clone(), server.clone());
        let readiness =
            move || ready.load(Ordering::Relaxed).then_some(()).ok_or("catching up".to_owned());
        let listener = net::listen(address).await?;
        tokio::spawn(health::serve(listener, readiness, move |page| server.measure(page)));
    }
    store.start_threads()?;

    let become_ready = async {
        store.view_when(|view| has_caught_up(view, config.id)).await;
        tracing::info!(broker = %config.id, "ready");
        ready.store(true, Ordering::Relaxed);
        std::future::pending().await
    };
    let stop_gracefully = async {
        stop.gracefully.await;
        tokio::select! {
            () = await_permit(&store, &controller, stop.farewell) => {}
            () = server.dismissed.notified() => {}
            () = sleep(stop.patience) => tracing::warn!("stopping without a restart permit"),
        }
    };
    let outcome = tokio::select! {
        Err(error) = session.run() => Err(error),
        error = store.failed() => return Err(error),
        never = pull_from_leaders(&store) => never,
        never = report_isr_changes(&store, &controller) => never,
        never = report_logs(&store, &controller) => never,
        never = server.coordinate() => never,
        () = become_ready => Ok(()),
        () = stop_gracefully => Ok(()),
        _ = stop.now => Ok(()),
    };
    listeners.shutdown().await;
    let closed = tokio::task::block_in_place(|| store.close());
    outcome.and(closed)
}

/// It is in sync wherever it can be, apart from replicas that are being moved to it.
pub fn has_caught_up(view: &View, me: BrokerId) -> bool {
    view.image.live_broker(me).is_some()
        && view.image.states().all(|state| state.leader.is_none() || !state.is_behind(&me))
}

async fn await_permit(store: &Store, controller: &ControllerLink, farewell: Duration) {
    let mut last_reason = None;
    loop {
        let view = Arc::clone(&store.view());
        let Some(epoch) = view.own_epoch.filter(|_| view.image.brokers.len() > 1) else { return };
        let command = Command::TakePermit { broker: store.me, epoch };
        match controller.ask_one(command, CONTROLLER_PATIENCE).await {
            Ok(_) => return sleep(farewell).await,
            Err(refusal) if refusal.is(ResponseError::RequestTimedOut) => return,
            Err(refusal) if last_reason.as_ref() != Some(&refusal) => {
                tracing::info!("waiting for a restart permit: {refusal}");
                last_reason = Some(refusal);
            }
            Err(_) => {}
        }
        sleep(PERMIT_RETRY).await;
    }
}
