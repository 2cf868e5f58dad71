//! One run of a broker: its start, the threads that look after its disk, and its end.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;
use uuid::Uuid;

use super::machines::Machines;
use super::membership::Inbox;
use super::network::Node;
use super::scenario::COMPACTED;
use super::scheduler::{Process, between, millis, now, percent, sleep, trace, with_chance, within};
use super::world::World;
use crate::broker::controller::Command;
use crate::broker::data_folder::DataFolder;
use crate::broker::ids::{BrokerId, Incarnation, PartitionId, Timestamp};
use crate::broker::metadata::{Endpoint, Member};
use crate::broker::replica::{Partition, Store, View};
use crate::wire::net::Dialer;

const FIRST_DAY: i64 = 1_800_000_000_000;
const GRACE_PERIOD_MS: u64 = 15_000;

pub struct Broker {
    pub world: Rc<World>,
    pub process: Process,
    pub me: Member,
    pub store: Arc<Store>,
    pub controller: Cell<Option<BrokerId>>,
    pub leaders: RefCell<BTreeSet<BrokerId>>,
    pub inbox: Inbox,
    pub machines: Machines,
    pub view_changed: Notify,
    journal_wanted: Notify,
    is_stopping: Cell<bool>,
}

impl World {
    pub fn wall(&self, id: BrokerId) -> Timestamp {
        Timestamp(FIRST_DAY + millis() as i64 + self.host(id).clock_error_ms.get())
    }

    pub fn start_broker(self: &Rc<Self>, id: BrokerId, address: String) {
        trace!("broker {id} starts");
        let opened = DataFolder::open(self.host(id).disk.borrow().clone(), Path::new("/data"), id);
        let opened = opened.and_then(|(folder, identity)| {
            let file_bytes = self.scenario.journal_file_bytes;
            Ok((identity, Store::open(id, folder, Dialer(None), file_bytes, self.wall(id))?))
        });
        let (identity, (store, last_run)) = match opened {
            Ok(opened) => opened,
            Err(error) => return self.excuse(id, error),
        };
        let me = Member {
            id,
            incarnation: Incarnation(Uuid::from_u64_pair(millis(), id.0 as u64)),
            directory: identity.directory,
            rack: None,
            listeners: Default::default(),
            direct: Endpoint { host: address, port: 1 },
            cluster_size: 3,
            last_run,
        };
        let broker = Rc::new(Broker {
            world: self.clone(),
            process: Process::default(),
            me,
            store,
            controller: None.into(),
            leaders: RefCell::default(),
            inbox: Inbox::default(),
            machines: Machines::default(),
            view_changed: Notify::new(),
            journal_wanted: Notify::new(),
            is_stopping: false.into(),
        });
        self.brokers.borrow_mut().insert(id, broker.clone());
        broker.spawn(Broker::keep_journal);
        broker.spawn(Broker::keep_checkpointing);
        broker.spawn(Broker::keep_ticking);
        broker.join_cluster();
    }

    /// Only a fault that was injected may stop a broker.
    fn excuse(&self, id: BrokerId, error: anyhow::Error) {
        let (host, cause) = (self.host(id), format!("{error:#}"));
        trace!("broker {id} stops: {cause}");
        let is_excused = host.disk.borrow().has_stopped()
            || (host.has_failing_syncs.get() && cause.contains("a sync failed"))
            || (host.has_damage.get() && cause.contains("The next start repairs it"));
        assert!(is_excused, "broker {id} stopped: {cause}");
        self.kill(id, host.loses_power.get());
    }

    pub fn kill(&self, id: BrokerId, loses_power: bool) {
        let (broker, host) = (self.brokers.borrow_mut().remove(&id), self.host(id));
        if let Some(broker) = broker {
            broker.process.kill();
            // Otherwise nobody sees its port refuse, and its session has to time out.
            if !loses_power && percent(80) {
                self.coordinator.expire(broker.me.incarnation);
            }
        }
        let mut disk = host.disk.borrow_mut();
        if loses_power {
            *disk = Arc::new(with_chance(|chance| disk.after_power_loss(chance)));
        }
        disk.resume();
        host.has_failing_syncs.set(false);
        host.loses_power.set(false);
    }
}

impl Broker {
    pub fn node(&self) -> Node {
        Node::Broker(self.me.id)
    }

    pub fn wall(&self) -> Timestamp {
        self.world.wall(self.me.id)
    }

    pub fn is_registered(&self) -> bool {
        self.store.view().own_epoch.is_some()
    }

    pub fn partition(&self, id: PartitionId) -> Option<Arc<Partition>> {
        self.store.view().partitions.get(&id).cloned()
    }

    /// An error ends the process.
    pub fn spawn<F>(self: &Rc<Self>, task: impl FnOnce(Rc<Self>) -> F)
    where
        F: Future<Output = anyhow::Result<()>> + 'static,
    {
        let (broker, task) = (self.clone(), task(self.clone()));
        self.process.spawn(async move {
            if let Err(error) = task.await {
                broker.world.excuse(broker.me.id, error);
            }
        });
    }

    pub async fn view_when(&self, condition: impl Fn(&View) -> bool) {
        while !condition(&self.store.view()) {
            self.view_changed.notified().await;
        }
    }

    pub fn commit_journal(&self) {
        self.journal_wanted.notify_one();
    }

    async fn keep_journal(self: Rc<Self>) -> anyhow::Result<()> {
        loop {
            self.journal_wanted.notified().await;
            self.world.network.delay().await;
            self.store.journal.commit_group()?;
            // A journal without a free file would block this thread, and so the one to free it.
            if self.store.journal.await_backlog(Default::default()) {
                self.store.sync_logs(&mut Vec::new(), false)?;
            }
        }
    }

    async fn keep_checkpointing(self: Rc<Self>) -> anyhow::Result<()> {
        loop {
            sleep(between(500..5000)).await;
            self.store.sync_logs(&mut Vec::new(), percent(20))?;
            let cleaned = self.partition(COMPACTED).map_or(Ok(()), |it| it.clean(self.wall()));
            if !cleaned.as_ref().is_err_and(crate::stored::is_damage) {
                cleaned?;
            }
        }
    }

    async fn keep_ticking(self: Rc<Self>) -> anyhow::Result<()> {
        loop {
            sleep(1000).await;
            self.store.tick(percent(20), now(), self.wall())?;
        }
    }

    /// SIGTERM.
    pub fn terminate(self: &Rc<Self>) {
        if self.is_stopping.replace(true) {
            return;
        }
        self.spawn(async |broker| {
            within(GRACE_PERIOD_MS, broker.await_permit()).await;
            trace!("broker {} closes", broker.me.id);
            broker.store.close()?;
            broker.world.kill(broker.me.id, false);
            Ok(())
        });
    }

    async fn await_permit(self: &Rc<Self>) {
        while let Some(epoch) = self.store.view().own_epoch {
            let command = Command::TakePermit { broker: self.me.id, epoch };
            if self.tell_controller(vec![command]).await.answers[0].is_ok() {
                return sleep(between(0..1200)).await;
            }
            sleep(200).await;
        }
    }
}
