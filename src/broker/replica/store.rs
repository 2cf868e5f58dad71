//! All of this broker's replicas, kept in line with the metadata.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use arc_swap::ArcSwap;
use imbl::OrdMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::aftermath::{self, Aftermath, Findings};
use super::freshness::Freshness;
use super::protocol::Mend;
use super::space::Space;
use super::worklist::Worklist;
use super::{Partition, Replica};
use crate::broker::data_folder::{Bin, Checkpoint, DataFolder};
use crate::broker::ids::*;
use crate::broker::journal::Journal;
use crate::broker::log::{Log, Thoroughness};
use crate::broker::metadata::{ClusterSettings, Image, LastRun, Topic, TopicSettings};
use crate::broker::throttle::Throttle;
use crate::stored::disk::until_room;
use crate::wire::net::Dialer;

type Partitions = OrdMap<PartitionId, Arc<Partition>>;
type Pullers = BTreeMap<BrokerId, Arc<Worklist>>;

/// The metadata, together with the replicas that already act on it.
pub struct View {
    pub cluster: ClusterId,
    pub image: Image,
    pub settings: ClusterSettings,
    pub topic_settings: OrdMap<TopicId, Arc<TopicSettings>>,
    pub partitions: Partitions,
    /// For each leader, the list of the task that pulls from it.
    pub(super) pullers: Pullers,
    /// `None` until this process is registered; the image is empty until then.
    pub own_epoch: Option<BrokerEpoch>,
}

pub struct Store {
    pub me: BrokerId,
    pub folder: DataFolder,
    /// For other brokers' internal ports.
    pub dialer: Dialer,
    pub journal: Arc<Journal>,
    pub space: Space,
    pub freshness: Freshness,
    pub(super) isr_changes: Arc<Worklist>,
    pub(super) sending: Mutex<Throttle>,
    pub(super) receiving: Mutex<Throttle>,
    /// Ahead of the view while metadata is being applied.
    partitions: Mutex<Partitions>,
    view: ArcSwap<View>,
    views: watch::Sender<Arc<View>>,
    /// The lock also keeps closing and applying apart.
    stage: Mutex<Stage>,
    saved: Mutex<Checkpoint>,
    pub(super) has_trash: AtomicBool,
    failure: watch::Sender<Option<String>>,
}

enum Stage {
    Unregistered(Aftermath),
    Open,
    Closed,
}

impl Store {
    pub fn open(
        me: BrokerId,
        folder: DataFolder,
        dialer: Dialer,
        journal_file_bytes: u64,
        now: Timestamp,
    ) -> anyhow::Result<(Arc<Self>, LastRun)> {
        let space = Space::default();
        space.measure(&folder)?;
        let Findings { aftermath, last_run, checkpoint: saved, logs } =
            aftermath::inspect(&folder, now)?;
        let journal =
            Arc::new(Journal::new(folder.disk.clone(), folder.journal(), journal_file_bytes));
        let isr_changes = Arc::default();
        let partitions = logs.into_iter().map(|(id, log)| {
            let high_watermark = saved.high_watermarks.get(&id).copied().unwrap_or_default();
            (id, Partition::new(id, Replica::new(id, log, high_watermark), &journal, &isr_changes))
        });
        let image = Image::default();
        let view = Arc::new(View {
            cluster: ClusterId::default(),
            settings: image.cluster_settings(),
            image,
            topic_settings: OrdMap::new(),
            partitions: Partitions::new(),
            pullers: Pullers::new(),
            own_epoch: None,
        });
        let store = Self {
            me,
            partitions: Mutex::new(partitions.collect()),
            folder,
            dialer,
            journal,
            space,
            freshness: Freshness::default(),
            isr_changes,
            sending: Mutex::default(),
            receiving: Mutex::default(),
            view: ArcSwap::new(view.clone()),
            views: watch::Sender::new(view),
            stage: Mutex::new(Stage::Unregistered(aftermath)),
            saved: Mutex::new(saved),
            has_trash: AtomicBool::new(true),
            failure: watch::Sender::new(None),
        };
        Ok((Arc::new(store), last_run))
    }

    pub fn view(&self) -> arc_swap::Guard<Arc<View>> {
        self.view.load()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<View>> {
        self.views.subscribe()
    }

    /// The first view for which `condition` holds.
    pub async fn view_when(&self, condition: impl Fn(&View) -> bool) -> Arc<View> {
        let mut views = self.watch();
        views.wait_for(|view| condition(view)).await.expect("the store outlives this call").clone()
    }

    pub(super) fn partitions(&self) -> Partitions {
        self.partitions.lock().clone()
    }

    pub(super) fn move_allowance(&self, throttle: &Mutex<Throttle>, now: Instant) -> usize {
        throttle.lock().allowance(self.view().settings.move_bytes_per_second, now)
    }

    /// Takes the disk out of service, and with it the broker.
    pub(super) fn fail(&self, error: impl Into<anyhow::Error>) {
        let error = format!("{:#}", error.into());
        self.failure.send_modify(|failure| *failure = failure.take().or(Some(error)));
    }

    pub async fn failed(&self) -> anyhow::Error {
        let mut failure = self.failure.subscribe();
        let failure =
            failure.wait_for(Option::is_some).await.expect("the store outlives this call");
        anyhow::anyhow!(failure.clone().unwrap_or_default())
    }

    /// Acts on an image that holds this process's registration. It blocks.
    pub fn apply(&self, cluster: ClusterId, image: Image, now: Instant) -> anyhow::Result<()> {
        let mut stage = self.stage.lock();
        let before = self.view.load_full();
        if matches!(*stage, Stage::Closed) || image.position <= before.image.position {
            return Ok(());
        }
        let first = before.own_epoch.is_none();
        let old = &before.image;
        let affects_all = first
            || old.brokers != image.brokers
            || (&old.live_settings, &old.startup_settings)
                != (&image.live_settings, &image.startup_settings);
        let mut topic_settings = before.topic_settings.clone();
        let changed = image.topics.values().filter(|topic| {
            affects_all || !old.topics.get(&topic.id).is_some_and(|old| Arc::ptr_eq(old, topic))
        });
        let changed: Vec<_> = changed.collect();
        topic_settings.extend(changed.iter().map(|it| (it.id, Arc::new(image.topic_settings(it)))));
        self.folder.update_holdings(|it| it.update(self.me, &image, &changed, &topic_settings))?;
        if let Stage::Unregistered(aftermath) = &*stage {
            aftermath.clear(self.me, &image, &self.folder)?;
            // From here on the logs may change, so the last stop no longer speaks for them.
            until_room(|| self.replace_checkpoint(&mut self.saved.lock(), self.checkpoint(false)))?;
            aftermath.leftovers.retire()?;
            *stage = Stage::Open;
        }
        let (mut pullers, mut unwanted) = (before.pullers.clone(), Vec::new());
        for topic in changed {
            self.assign(
                topic,
                &topic_settings[&topic.id],
                &image,
                &mut pullers,
                &mut unwanted,
                now,
            )?;
        }
        let held = self.partitions();
        for &topic in image.deleted.keys() {
            topic_settings.remove(&topic);
            let range = PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX };
            unwanted.extend(held.range(range).map(|(_, partition)| partition.clone()));
        }
        self.remove(unwanted)?;
        let partitions = self.partitions();
        if first && let Some(stray) = partitions.keys().find(|&&id| image.partition(id).is_none()) {
            tracing::warn!(folder = %self.folder.log(*stray).display(), "keeping logs that the metadata does not know");
        }

        let own_epoch = image.brokers.get(&self.me).map(|broker| broker.epoch);
        let view = Arc::new(View {
            cluster,
            settings: image.cluster_settings(),
            image,
            topic_settings,
            partitions,
            pullers,
            own_epoch,
        });
        self.view.store(view.clone());
        self.views.send_replace(view);
        Ok(())
    }

    fn assign(
        &self,
        topic: &Topic,
        settings: &Arc<TopicSettings>,
        image: &Image,
        pullers: &mut Pullers,
        unwanted: &mut Vec<Arc<Partition>>,
        now: Instant,
    ) -> io::Result<()> {
        for (id, state) in topic.states() {
            if !state.replicas.contains(&self.me) {
                unwanted.extend(self.partitions.lock().get(&id).cloned());
                continue;
            }
            let partition = self.partition_or_new(id);
            let (new_term, leader) = partition.update(|replica| {
                let new_term = replica.epoch() != Some(state.leader_epoch);
                replica
                    .assign(self.me, image, settings, now)
                    .map(|()| (new_term, replica.followed_leader()))
            })?;
            if new_term {
                partition.pull_through(leader.map(|leader| &*pullers.entry(leader).or_default()));
            }
        }
        Ok(())
    }

    fn partition_or_new(&self, id: PartitionId) -> Arc<Partition> {
        let mut partitions = self.partitions.lock();
        partitions.get(&id).cloned().unwrap_or_else(|| {
            let replica = Replica::new(
                id,
                Log::new(self.folder.disk.clone(), self.folder.log(id)),
                Offset(0),
            );
            let partition = Partition::new(id, replica, &self.journal, &self.isr_changes);
            partitions.insert(id, partition.clone());
            partition
        })
    }

    fn remove(&self, unwanted: Vec<Arc<Partition>>) -> anyhow::Result<()> {
        if unwanted.is_empty() {
            return Ok(());
        }
        let mut forgetting = Vec::new();
        for partition in &unwanted {
            partition.pull_through(None);
            forgetting.push(partition.update(|replica| {
                replica.unassign();
                self.journal.forget(partition.id)
            }));
        }
        forgetting.into_iter().try_for_each(|forgetting| forgetting.wait())?;
        for partition in &unwanted {
            partition.update(|replica| replica.log.abandon());
            self.partitions.lock().remove(&partition.id);
        }
        self.folder.discard(unwanted.iter().map(|partition| partition.id), Bin::Trash)?;
        self.has_trash.store(true, Ordering::Relaxed);
        Ok(until_room(|| self.save_checkpoint(false))?)
    }

    /// Mends a follower's log as its leader asks. It blocks.
    pub(super) fn mend(
        &self,
        partition: &Arc<Partition>,
        epoch: LeaderEpoch,
        end: Offset,
        mend: Mend,
        now: Timestamp,
    ) -> io::Result<()> {
        // Any error in `attempt` stops the broker. A full disk must not, so the write that may need
        // much room comes first.
        partition.update(|replica| replica.log.write_out())?;
        let attempt = || -> anyhow::Result<()> {
            let prepared = partition.update(|replica| {
                let kept = replica.prepare_mend(epoch, end, mend)?;
                io::Result::Ok(kept.map(|kept| (kept, self.journal.forget(partition.id))))
            });
            let Some((kept, forgetting)) = prepared? else { return Ok(()) };
            tracing::info!(log = %partition.id, %end, ?mend, "aligning a log with its leader's");
            forgetting.wait()?;
            if self.saved.lock().reaches_past(partition.id, kept) {
                until_room(|| self.save_checkpoint(false))?;
            }
            Ok(partition.update(|replica| replica.mend(epoch, end, mend, now))?)
        };
        attempt().map_err(|error| {
            let damage = partition.update(|replica| replica.log.check_health().err());
            self.fail(damage.map_or(error, Into::into));
            io::Error::other("the disk has failed")
        })
    }

    pub(super) fn save_checkpoint(&self, stopped_cleanly: bool) -> io::Result<()> {
        let mut saved = self.saved.lock();
        let checkpoint = self.checkpoint(stopped_cleanly);
        if checkpoint != *saved && !saved.stopped_cleanly {
            self.replace_checkpoint(&mut saved, checkpoint)?;
        }
        Ok(())
    }

    fn replace_checkpoint(&self, saved: &mut Checkpoint, new: Checkpoint) -> io::Result<()> {
        self.folder.save_checkpoint(&new).map(|()| *saved = new)
    }

    fn checkpoint(&self, stopped_cleanly: bool) -> Checkpoint {
        let mut checkpoint = Checkpoint { stopped_cleanly, ..Checkpoint::default() };
        for (&id, partition) in &self.partitions() {
            let (committed, synced) = partition.inspect(|it| (it.high_watermark(), it.settled()));
            checkpoint.high_watermarks.extend((committed > Offset(0)).then_some((id, committed)));
            checkpoint.synced.extend((synced.end > Offset(0)).then_some((id, synced)));
        }
        checkpoint
    }

    /// Ends all writing, and leaves the folder so that the next start has nothing to recover.
    pub fn close(&self) -> anyhow::Result<()> {
        *self.stage.lock() = Stage::Closed;
        // The controller may not yet know how the run before this one ended.
        if self.view().own_epoch.is_none() {
            return Ok(());
        }
        let partitions = self.partitions();
        partitions.values().for_each(|partition| partition.update(Replica::unassign));
        for partition in partitions.values() {
            partition.update(|replica| replica.log.sync(Thoroughness::Stopping))?;
        }
        if let Some(failure) = &*self.failure.borrow() {
            anyhow::bail!("{failure}");
        }
        Ok(self.save_checkpoint(true)?)
    }
}
