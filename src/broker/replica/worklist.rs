//! The partitions that have news for one task, so that it never looks at the idle ones.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Partition;

/// Bounded by the number of partitions, since a [`Link`] lists its partition once.
#[derive(Default)]
pub struct Worklist {
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    partitions: Vec<Arc<Partition>>,
    urgent: bool,
    closed: bool,
}

/// Whether news is worth waking the task for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Whenever,
    Now,
}

impl Worklist {
    pub fn push(&self, partition: Option<&Arc<Partition>>, urgency: Urgency) {
        let mut state = self.state.lock();
        if state.closed {
            return;
        }
        state.partitions.extend(partition.cloned());
        if urgency == Urgency::Now && !std::mem::replace(&mut state.urgent, true) {
            drop(state);
            self.wake.notify_one();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    pub fn is_urgent(&self) -> bool {
        self.state.lock().urgent
    }

    pub async fn urgent(&self) {
        while !self.is_urgent() {
            self.wake.notified().await;
        }
    }

    pub fn take(&self) -> Vec<Arc<Partition>> {
        let mut state = self.state.lock();
        state.urgent = false;
        std::mem::take(&mut state.partitions)
    }

    /// Returns taken partitions to the front, so that busy ones cannot starve them.
    pub fn put_back(&self, partitions: impl ExactSizeIterator<Item = Arc<Partition>>) {
        let mut state = self.state.lock();
        state.urgent |= partitions.len() > 0;
        state.partitions.splice(..0, partitions);
    }

    /// Partitions and their lists refer to each other, so a list that nobody reads must be closed.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.take();
    }
}

/// A partition's tie to one list.
pub struct Link {
    list: Arc<Worklist>,
    listed: Option<Urgency>,
}

impl Link {
    pub fn new(list: &Arc<Worklist>) -> Self {
        Self { list: list.clone(), listed: None }
    }

    pub fn is_to(&self, list: &Arc<Worklist>) -> bool {
        Arc::ptr_eq(&self.list, list)
    }

    pub fn raise(&mut self, partition: &Arc<Partition>, urgency: Urgency) {
        if self.listed < Some(urgency) {
            self.list.push(self.listed.is_none().then_some(partition), urgency);
            self.listed = Some(urgency);
        }
    }

    pub fn close_list(&self) {
        self.list.close();
    }

    /// The task has taken the partition off the list.
    pub fn lower(&mut self) {
        self.listed = None;
    }
}
