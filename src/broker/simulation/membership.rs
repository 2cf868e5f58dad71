//! A broker's dealings with the coordinator and the controller.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::{Notify, oneshot};

use super::broker::Broker;
use super::ledger::check_permits;
use super::network::Node;
use super::scheduler::{now, sleep, within};
use super::world::World;
use crate::broker::controller::{Answer, Command, Controller, Reply, Request};
use crate::broker::ids::ClusterId;
use crate::broker::metadata::Image;
use crate::broker::refusal::Refusal;

#[derive(Default)]
pub struct Inbox {
    requests: RefCell<Vec<(Request, oneshot::Sender<Reply>)>>,
    filled: Notify,
}

impl World {
    /// One attempt, through any broker.
    pub async fn administer(self: &Rc<Self>, command: Command) -> Option<Result<Answer, Refusal>> {
        sleep(10).await;
        let controller = self.any_running()?.controller.get()?;
        let reply = self.call(Node::Clients, controller, |it| it.submit(vec![command])).await??;
        reply.answers.into_iter().next()
    }
}

impl Broker {
    pub fn join_cluster(self: &Rc<Self>) {
        self.spawn(Self::keep_seat);
        self.spawn(Self::follow_log);
        self.spawn(Self::await_office);
        self.spawn(Self::report_isr_changes);
        self.spawn(Self::report_logs);
    }

    /// `work` is done at the coordinator, and its result takes a while to come back.
    async fn at_coordinator<T>(&self, work: impl FnOnce() -> T) -> T {
        self.world.network.cross(self.node(), Node::Coordinator).await;
        let result = work();
        self.world.network.cross(Node::Coordinator, self.node()).await;
        result
    }

    async fn keep_seat(self: Rc<Self>) -> anyhow::Result<()> {
        let coordinator = &self.world.coordinator;
        loop {
            let changed = coordinator.seats_changed.notified();
            let first = self.at_coordinator(|| {
                coordinator.hear_from(&self.me);
                coordinator.members().first().map(|member| member.id)
            });
            self.controller.set(first.await);
            within(700, changed).await;
        }
    }

    async fn follow_log(self: Rc<Self>) -> anyhow::Result<()> {
        let (coordinator, mut image) = (&self.world.coordinator, Image::default());
        loop {
            let grown = coordinator.log_grew.notified();
            for record in self.at_coordinator(|| coordinator.records_after(&image)).await {
                image.apply(record);
            }
            let registered = image.brokers.get(&self.me.id).map(|it| it.member.incarnation);
            if registered == Some(self.me.incarnation) {
                self.store.apply(ClusterId::default(), image.clone(), now())?;
                self.view_changed.notify_waiters();
                self.pull_from_new_leaders();
                self.lead_machines();
            } else if self.is_registered() {
                self.world.kill(self.me.id, false);
            }
            grown.await;
        }
    }

    async fn await_office(self: Rc<Self>) -> anyhow::Result<()> {
        let coordinator = &self.world.coordinator;
        loop {
            let changed = coordinator.seats_changed.notified();
            let claim = || {
                coordinator
                    .is_first(&self.me)
                    .then(|| (coordinator.claim_epoch(), coordinator.image()))
            };
            match self.at_coordinator(claim).await {
                Some((epoch, image)) => drop(self.control(epoch, image).await),
                None => changed.await,
            }
        }
    }

    /// It learns that it was deposed only when a write fails, or it sees the seats.
    async fn control(&self, epoch: u32, image: Image) -> Result<(), ()> {
        let coordinator = &self.world.coordinator;
        let mut controller =
            Controller::new(image, self.me.id, self.world.scenario.settings.clone());
        loop {
            let mut changed = std::pin::pin!(coordinator.seats_changed.notified());
            let members = self.at_coordinator(|| coordinator.members()).await;
            members.first().filter(|first| first.incarnation == self.me.incarnation).ok_or(())?;
            controller.handle_members(&members, now());
            loop {
                controller.handle_time(now());
                let mut replies = Vec::new();
                for (request, caller) in self.inbox.requests.take() {
                    let before = controller.image().clone();
                    replies.push((controller.handle_request(request), caller));
                    check_permits(&before, controller.image());
                }
                let records = controller.take_records();
                if !records.is_empty() {
                    self.at_coordinator(|| coordinator.append(epoch, records)).await?;
                }
                replies.into_iter().for_each(|(reply, caller)| drop(caller.send(reply)));
                let wait = controller.deadline().map(|due| due.saturating_duration_since(now()));
                tokio::select! {
                    biased;
                    () = &mut changed => break,
                    () = self.inbox.filled.notified() => {}
                    () = sleep(wait.unwrap_or_default().as_millis() as u64), if wait.is_some() => {}
                }
            }
        }
    }

    async fn submit(self: Rc<Self>, commands: Vec<Command>) -> Option<Reply> {
        let (caller, reply) = oneshot::channel();
        self.inbox.requests.borrow_mut().push((Request { commands, dry_run: false }, caller));
        self.inbox.filled.notify_one();
        reply.await.ok()
    }

    pub async fn tell_controller(&self, commands: Vec<Command>) -> Reply {
        let seen = self.store.view().image.position;
        loop {
            let commands = commands.clone();
            if let Some(controller) = self.controller.get()
                && let Some(Some(reply)) =
                    self.world.call(self.node(), controller, |it| it.submit(commands)).await
                && reply.position >= seen
            {
                return reply;
            }
            sleep(50).await;
        }
    }

    async fn report_isr_changes(self: Rc<Self>) -> anyhow::Result<()> {
        loop {
            self.tell_controller(self.store.next_isr_changes().await).await;
        }
    }

    async fn report_logs(self: Rc<Self>) -> anyhow::Result<()> {
        loop {
            sleep(500).await;
            let commands = self.store.wanted_reports(&self.store.view());
            if !commands.is_empty() {
                self.tell_controller(commands).await;
            }
        }
    }
}
