//! Messages that are delayed, repeated or lost, and links that are cut in one direction.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::{mpsc, oneshot};

use super::broker::Broker;
use super::scheduler::{between, millis, percent, sleep, within};
use super::world::World;
use crate::broker::ids::BrokerId;

const CALL_PATIENCE_MS: u64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Broker(BrokerId),
    Coordinator,
    /// The operator is among them.
    Clients,
}

#[derive(Default)]
pub struct Network {
    cut_until: RefCell<BTreeMap<(Node, Node), u64>>,
    /// How many in a hundred messages are slow, and how many calls are repeated.
    pub unruliness: Cell<u64>,
}

impl Network {
    pub fn cut(&self, from: Node, to: Node, span_ms: u64) {
        if from != to {
            self.cut_until.borrow_mut().insert((from, to), millis() + span_ms);
        }
    }

    fn outage_ms(&self, from: Node, to: Node) -> u64 {
        self.cut_until.borrow().get(&(from, to)).map_or(0, |until| until.saturating_sub(millis()))
    }

    /// Mostly brief. Disks use it too.
    pub async fn delay(&self) {
        sleep(between(1..if percent(self.unruliness.get()) { 1500 } else { 12 })).await;
    }

    /// As on a TCP connection, the message waits out a cut.
    pub async fn cross(&self, from: Node, to: Node) {
        self.delay().await;
        while let outage @ 1.. = self.outage_ms(from, to) {
            sleep(outage).await;
        }
    }
}

impl World {
    /// One direction of a connection. What is sent arrives in order, even if its sender has died.
    pub fn pipe<T: 'static>(
        self: &Rc<Self>,
        from: Node,
        to: Node,
    ) -> (mpsc::UnboundedSender<T>, mpsc::UnboundedReceiver<T>) {
        let ((inlet, mut inside), (outlet, arrivals)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let world = self.clone();
        self.spawn(async move {
            let mut messages = Vec::new();
            while inside.recv_many(&mut messages, usize::MAX).await > 0 {
                world.network.cross(from, to).await;
                if messages.drain(..).any(|message| outlet.send(message).is_err()) {
                    return;
                }
            }
        });
        (inlet, arrivals)
    }

    /// `None` if no answer came in time. The request may still take effect later, and twice.
    pub async fn call<T: 'static, F: Future<Output = T> + 'static>(
        self: &Rc<Self>,
        from: Node,
        to: BrokerId,
        handle: impl FnOnce(Rc<Broker>) -> F + Clone + 'static,
    ) -> Option<T> {
        if percent(self.network.unruliness.get()) {
            drop(self.dispatch(from, to, between(0..4000), handle.clone()));
        }
        within(CALL_PATIENCE_MS, self.dispatch(from, to, 0, handle)).await?.ok()
    }

    fn dispatch<T: 'static, F: Future<Output = T> + 'static>(
        self: &Rc<Self>,
        from: Node,
        to: BrokerId,
        delay_ms: u64,
        handle: impl FnOnce(Rc<Broker>) -> F + 'static,
    ) -> oneshot::Receiver<T> {
        let (world, (answer, answered)) = (self.clone(), oneshot::channel());
        self.spawn(async move {
            sleep(delay_ms).await;
            world.network.cross(from, Node::Broker(to)).await;
            let Some(broker) = world.running(to).filter(|it| it.is_registered()) else { return };
            let (done, result) = oneshot::channel();
            broker.process.clone().spawn(async move { drop(done.send(handle(broker).await)) });
            if let Ok(result) = result.await {
                world.network.cross(Node::Broker(to), from).await;
                drop(answer.send(result));
            }
        });
        answered
    }
}
