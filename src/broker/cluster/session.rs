//! Keeps a coordinator session, and does within it all that a broker must.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use uuid::Uuid;
use zookeeper_client::{Client, CreateMode, Error};

use super::controlling::control;
use super::members::{Seats, died};
use super::metadata_log::Reader;
use super::*;
use crate::broker::controller::Controller;
use crate::broker::data_folder::Identity;
use crate::broker::ids::{ClusterId, Timestamp};
use crate::broker::internal::{Asker, Purpose};
use crate::broker::metadata::{Image, Member, Overrides};
use crate::broker::replica::Store;
use crate::stored::Format;
use crate::wire::zookeeper::RESTORED;

const CLUSTER_ID: Format = Format { magic: *b"KLCL", version: 1 };
const RETRY_DELAY: Duration = Duration::from_millis(50);

pub struct Session {
    access: Access,
    me: Member,
    startup_settings: Overrides,
    identity: Mutex<Identity>,
    store: Arc<Store>,
    inbox: Arc<Inbox>,
    reader: Mutex<Reader>,
    /// As this process first found it.
    restored_at: OnceLock<Option<Timestamp>>,
    controller: watch::Sender<Option<Member>>,
}

impl Session {
    pub fn new(
        access: Access,
        me: Member,
        startup_settings: Overrides,
        identity: Identity,
        store: Arc<Store>,
        inbox: Arc<Inbox>,
    ) -> Self {
        Self {
            access,
            me,
            startup_settings,
            identity: identity.into(),
            store,
            inbox,
            reader: Mutex::default(),
            restored_at: OnceLock::new(),
            controller: watch::Sender::new(None),
        }
    }

    pub fn link(&self) -> ControllerLink {
        let (store, controller) = (self.store.clone(), self.controller.subscribe());
        ControllerLink { store, controller, asker: Asker::new(Purpose::Control) }
    }

    /// Returns only when the broker must stop.
    pub async fn run(&self) -> anyhow::Result<!> {
        tokio::select! {
            never = self.access.follow_certificates() => never,
            ended = self.keep_sessions() => ended,
        }
    }

    async fn keep_sessions(&self) -> anyhow::Result<!> {
        loop {
            let zk = self.connect().await?;
            while !zk.state().is_terminated() {
                match self.take_part(&zk).await {
                    Err(Trouble::Fatal(error)) => return Err(error),
                    Err(Trouble::Coordinator(error @ (Error::NoAuth | Error::BadArguments(_)))) => {
                        return Err(error).with_context(|| {
                            format!("cannot use {} on the coordinator", self.access.root)
                        });
                    }
                    Err(Trouble::Coordinator(error)) => tracing::debug!(%error, "starting over"),
                }
                sleep(RETRY_DELAY).await;
            }
            tracing::warn!(
                "the coordinator session has ended; metadata stands still until the next"
            );
        }
    }

    async fn connect(&self) -> anyhow::Result<Client> {
        let mut attempts = 0u32;
        loop {
            match self.access.connect().await {
                Ok(zk) => return Ok(zk),
                Err(error @ Error::BadArguments(_)) => {
                    return Err(error).with_context(|| {
                        format!("{:?} is not a list of HOST:PORT", self.access.hosts)
                    });
                }
                Err(error) if attempts % 300 == 30 => {
                    tracing::warn!(hosts = self.access.hosts, %error, "waiting for the coordinator");
                }
                Err(_) => {}
            }
            attempts += 1;
            sleep(2 * RETRY_DELAY).await;
        }
    }

    async fn take_part(&self, unrooted: &Client) -> Result<!, Trouble> {
        // A new session may be on a member that is behind what the last one saw.
        unrooted.sync("/").await?;
        let restored_at = unrooted.check_stat(RESTORED).await?.map(|stat| Timestamp(stat.ctime));
        if *self.restored_at.get_or_init(|| restored_at) != restored_at {
            return Err(
                anyhow!("the coordinator was restored, so this broker must start again").into()
            );
        }
        let zk = unrooted
            .clone()
            .chroot(&self.access.root)
            .map_err(|_| anyhow!("{:?} is not a znode's path", self.access.root))?;
        let cluster = self.settle_cluster_id(unrooted, &zk).await?;
        let reader = self.reader.lock().clone();
        reader.check_still_there(&zk).await?;
        tokio::select! {
            trouble = self.follow_log(&zk, cluster, reader) => trouble,
            trouble = self.keep_seat(&zk) => trouble,
        }
    }

    /// Only a broker without data may start a cluster, or adopt the one that it finds.
    async fn settle_cluster_id(
        &self,
        unrooted: &Client,
        zk: &Client,
    ) -> Result<ClusterId, Trouble> {
        let identity = *self.identity.lock();
        if identity.cluster.is_none() && zk.check_stat(CLUSTER).await?.is_none() {
            self.access.create_root(unrooted).await?;
            let options = CreateMode::Persistent.with_acls(self.access.acls());
            let mut write = zk.new_multi_writer();
            write.add_create(CLUSTER, &CLUSTER_ID.encode(&ClusterId(Uuid::new_v4())), &options)?;
            [CONTROLLER_EPOCH, MEMBERS, LOG]
                .iter()
                .try_for_each(|path| write.add_create(path, &[], &options))?;
            unless(Error::NodeExists, write.commit().await.map_err(Error::from))?;
        }
        self.access.check_private(unrooted).await?;
        let place = format!("{}{}", self.access.hosts, self.access.root);
        let found = unless(Error::NoNode, zk.get_data(CLUSTER).await)?;
        let found = found.map(|(data, _)| CLUSTER_ID.decode::<ClusterId>(&data)).transpose();
        let found = found.with_context(|| format!("{place} does not hold a Klamm cluster"))?;
        match (identity.cluster, found) {
            (None, Some(cluster)) => {
                let identity = Identity { cluster: found, ..identity };
                self.store.folder.save_identity(&identity)?;
                *self.identity.lock() = identity;
                Ok(cluster)
            }
            (None, None) => Err(anyhow!("{place} is in use by something other than Klamm").into()),
            (Some(own), found) if found == Some(own) => Ok(own),
            (Some(own), found) => Err(anyhow!(
                "{} belongs to cluster {own}, but the coordinator at {place} has {}. Nothing was changed: \
                 connect to the right coordinator, or restore its data",
                self.store.folder.path().display(),
                found.map_or("no cluster".to_owned(), |other| format!("cluster {other}")),
            )
            .into()),
        }
    }

    async fn follow_log(
        &self,
        zk: &Client,
        cluster: ClusterId,
        mut reader: Reader,
    ) -> Result<!, Trouble> {
        let mut synced_at = None;
        loop {
            let mut more = pin!(reader.catch_up(zk).await?.changed());
            *self.reader.lock() = reader.clone();
            let registered = reader.image.brokers.get(&self.me.id).map(|broker| &broker.member);
            if registered.is_some_and(|member| member.incarnation == self.me.incarnation) {
                let (store, image) = (self.store.clone(), reader.image.clone());
                tokio::task::spawn_blocking(move || store.apply(cluster, image, Instant::now()))
                    .await
                    .context("stopping")??;
            } else if self.store.view().own_epoch.is_some() {
                return Err(anyhow!(
                    "this process is no longer registered as broker {}",
                    self.me.id
                )
                .into());
            }
            loop {
                if let Some(as_of) = synced_at.take() {
                    self.store.freshness.confirm(as_of);
                }
                tokio::select! {
                    _ = &mut more => break,
                    () = self.store.freshness.doubted() => synced_at = Some(Instant::now().into()),
                }
                zk.sync(LOG).await?;
                // The event for any entry that the sync found has come before its reply.
                if (&mut more).now_or_never().is_some() {
                    break;
                }
            }
        }
    }

    fn new_controller(&self, image: Image) -> Controller {
        let mut controller = Controller::new(image, self.me.id, self.startup_settings.clone());
        if let Some(&Some(at)) = self.restored_at.get() {
            controller.handle_restore(at);
        }
        controller
    }

    /// Stays a member, clears the seats of the dead, and is the controller while first in line.
    async fn keep_seat(&self, zk: &Client) -> Result<!, Trouble> {
        let mut seats = Seats::default();
        let (mut probes, mut probed) = (JoinSet::new(), BTreeMap::new());
        let mut controlling = pin!(Fuse::terminated());
        loop {
            let mut changed = pin!(seats.refresh(zk).await?.changed());
            if !seats.0.values().any(|seat| seat.own) {
                seats.join(zk, &self.me, self.access.acls()).await?;
            }
            let first = seats.0.first_key_value();
            self.controller.send_if_modified(|known| {
                let first = first.map(|(_, seat)| seat.member.clone());
                std::mem::replace(known, first) != *known
            });
            match first.filter(|(_, seat)| seat.own) {
                Some((path, _)) if controlling.is_terminated() => {
                    let start = |image| self.new_controller(image);
                    let (acls, reader) = (self.access.acls(), self.reader.lock().clone());
                    controlling
                        .set(control(zk, acls, path.clone(), start, reader, &self.inbox).fuse());
                }
                Some(_) => {}
                None => controlling.set(Fuse::terminated()),
            }
            probed
                .extract_if(.., |path, _| !seats.0.contains_key(path))
                .for_each(|(_, probe): (_, tokio::task::AbortHandle)| probe.abort());
            for (path, seat) in seats.0.iter().filter(|(_, seat)| seat.member.id != self.me.id) {
                probed.entry(path.clone()).or_insert_with(|| {
                    let path = path.clone();
                    probes.spawn(died(seat.member.direct.to_string()).map(|()| path))
                });
            }
            loop {
                tokio::select! {
                    _ = &mut changed => break,
                    trouble = &mut controlling => return trouble,
                    Some(probe) = probes.join_next() => {
                        if let Ok(path) = probe {
                            unless(Error::NoNode, zk.delete(&path, None).await)?;
                        }
                    }
                }
            }
        }
    }
}
