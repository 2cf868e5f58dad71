//! All that outlives a broker's process.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::broker::Broker;
use super::coordinator::Coordinator;
use super::ledger::Ledger;
use super::network::Network;
use super::pods::Deployment;
use super::scenario::Scenario;
use super::scheduler::{Process, pick};
use crate::broker::ids::{BrokerId, LeaderEpoch, PartitionId};
use crate::stored::disk::memory::MemoryDisk;

pub const MAX_BROKERS: i32 = 5;

#[derive(Default)]
pub struct Host {
    pub disk: RefCell<Arc<MemoryDisk>>,
    pub clock_error_ms: Cell<i64>,
    /// A broker may stop for these two.
    pub has_failing_syncs: Cell<bool>,
    pub has_damage: Cell<bool>,
    /// It applies when the disk stops in the middle of a change.
    pub loses_power: Cell<bool>,
}

pub struct World {
    pub scenario: Scenario,
    pub network: Network,
    pub coordinator: Coordinator,
    pub deployment: RefCell<Deployment>,
    pub ledger: RefCell<Ledger>,
    pub brokers: RefCell<BTreeMap<BrokerId, Rc<Broker>>>,
    pub is_winding_down: Cell<bool>,
    pub busy_clients: Cell<usize>,
    hosts: [Host; MAX_BROKERS as usize],
    process: Process,
}

impl World {
    pub fn new() -> Self {
        let scenario = Scenario::draw();
        Self {
            network: Network::default(),
            coordinator: Coordinator::default(),
            deployment: Deployment::new(scenario.brokers).into(),
            ledger: RefCell::default(),
            brokers: RefCell::default(),
            is_winding_down: false.into(),
            busy_clients: 0.into(),
            hosts: Default::default(),
            process: Process::default(),
            scenario,
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.process.spawn(task);
    }

    pub fn host(&self, id: BrokerId) -> &Host {
        &self.hosts[id.0 as usize]
    }

    pub fn running(&self, id: BrokerId) -> Option<Rc<Broker>> {
        self.brokers.borrow().get(&id).cloned()
    }

    pub fn all_running(&self) -> Vec<Rc<Broker>> {
        self.brokers.borrow().values().cloned().collect()
    }

    pub fn any_running(&self) -> Option<Rc<Broker>> {
        Some(self.all_running()).filter(|all| !all.is_empty()).map(|all| pick(&all))
    }

    /// As some broker's metadata has it, which may be stale.
    pub fn leader_of(&self, id: PartitionId) -> Option<(LeaderEpoch, BrokerId)> {
        let view = self.any_running()?.store.view();
        let state = view.image.partition(id)?;
        Some((state.leader_epoch, state.leader?))
    }

    pub fn describe(&self) -> String {
        let mut lines = Vec::new();
        for (id, state) in self.coordinator.image().topics.values().flat_map(|it| it.states()) {
            lines.push(format!("{id} {state:?}"));
            for broker in self.all_running() {
                lines.extend(broker.partition(id).map(|partition| {
                    let marks = partition.inspect(|it| {
                        [it.log.start(), it.high_watermark(), it.durable(), it.log.end()]
                    });
                    format!("  broker {}: start, committed, durable, end {marks:?}", broker.me.id)
                }));
            }
        }
        lines.join("\n")
    }

    pub fn convergence(&self) -> Result<(), String> {
        self.deployment.borrow().readiness.clone()?;
        match self.busy_clients.get() {
            0 => Ok(()),
            busy => Err(format!("{busy} clients are stuck")),
        }
    }
}
