//! Both ends of a follower's connection to a leader.

use std::io;
use std::rc::Rc;

use bytes::BytesMut;
use futures::FutureExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::broker::Broker;
use super::network::Node;
use super::scheduler::{between, millis, now, sleep, trace, within};
use crate::broker::gather::Gather;
use crate::broker::ids::{BrokerEpoch, BrokerId};
use crate::broker::replica::{Feeder, HEARTBEAT, Pull, Puller, SILENCE};

const SILENCE_MS: u64 = SILENCE.as_millis() as u64;

impl Broker {
    pub fn pull_from_new_leaders(self: &Rc<Self>) {
        for puller in Puller::for_new_leaders(&self.store, |id| self.leaders.borrow().contains(&id))
        {
            self.leaders.borrow_mut().insert(puller.leader);
            self.spawn(|broker| broker.pull(puller));
        }
    }

    async fn pull(self: Rc<Self>, mut puller: Puller) -> anyhow::Result<()> {
        let leader = puller.leader;
        loop {
            puller.news().await;
            self.view_when(|view| Puller::epochs(view, leader).is_some()).await;
            let epochs = Puller::epochs(&self.store.view(), leader);
            let failure = tokio::select! {
                biased;
                () = self.view_when(|view| Puller::epochs(view, leader) != epochs) => None,
                ended = self.converse(&mut puller, epochs.unwrap().0) => ended.err(),
            };
            if let Some(error) = self.store.failed().now_or_never() {
                return Err(error);
            }
            if let Some(error) = failure {
                trace!("broker {} loses leader {leader}: {error}", self.me.id);
                sleep(100).await;
            }
            puller.handle_disconnect();
        }
    }

    async fn converse(&self, puller: &mut Puller, epoch: BrokerEpoch) -> io::Result<()> {
        let (world, there) = (&self.world, Node::Broker(puller.leader));
        world.network.cross(self.node(), there).await;
        let leader = world.running(puller.leader).filter(|it| it.is_registered());
        let leader = leader.ok_or(io::ErrorKind::ConnectionRefused)?;
        let (pulls, pulled) = world.pipe(self.node(), there);
        let (delivered, mut deliveries) = world.pipe(there, self.node());
        let follower = (self.me.id, epoch);
        leader.process.spawn(leader.clone().feed(follower, pulled, delivered).map(drop));

        let (mut more, mut heard) = (true, millis());
        loop {
            if more || puller.has_news() {
                let pull = puller.compose(std::mem::take(&mut more), now());
                pulls.send(pull).or(Err(io::ErrorKind::BrokenPipe))?;
            }
            tokio::select! {
                biased;
                frame = deliveries.recv() => {
                    let accepted = puller.accept(frame.ok_or(io::ErrorKind::ConnectionReset)?, self.wall());
                    self.commit_journal();
                    if accepted? {
                        puller.mend(self.wall())?;
                    }
                    (more, heard) = (true, millis());
                }
                news = within((heard + SILENCE_MS).saturating_sub(millis()), puller.news()) => {
                    news.ok_or(io::ErrorKind::TimedOut)?;
                }
            }
        }
    }

    async fn feed(
        self: Rc<Self>,
        follower: (BrokerId, BrokerEpoch),
        mut pulls: UnboundedReceiver<Pull>,
        deliveries: UnboundedSender<BytesMut>,
    ) -> io::Result<()> {
        let mut feeder = Feeder::new(self.store.clone(), follower);
        let (mut heartbeat, mut is_due) = (millis(), false);
        let mut position = self.store.view().image.position;
        loop {
            tokio::select! {
                biased;
                () = sleep(heartbeat.saturating_sub(millis())) => {
                    (heartbeat, is_due) = (millis() + HEARTBEAT.as_millis() as u64, true);
                }
                pull = pulls.recv() => feeder.handle_pull(pull.ok_or(io::ErrorKind::ConnectionReset)?)?,
                () = feeder.news(), if feeder.is_owed() => {}
                () = sleep(between(1..100)), if feeder.holds_back() => feeder.recheck(),
                () = self.view_when(|view| view.image.position > position), if feeder.awaits_metadata() => {
                    position = self.store.view().image.position;
                    feeder.handle_metadata()?;
                }
            }
            if feeder.is_owed() && (is_due || feeder.has_news()) {
                deliveries.send(next_frame(&mut feeder)?).or(Err(io::ErrorKind::BrokenPipe))?;
                is_due = false;
            }
        }
    }
}

/// As the follower reads it, without its length.
pub fn next_frame(feeder: &mut Feeder) -> io::Result<BytesMut> {
    let (mut out, mut frame) = (Gather::default(), BytesMut::new());
    feeder.deliver(&mut out, now())?;
    for piece in out.take() {
        frame.extend_from_slice(&piece.load()?);
    }
    Ok(frame.split_off(size_of::<u32>()))
}
