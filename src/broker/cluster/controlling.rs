//! Drives the controller, on the broker that is first in line.

use std::pin::pin;
use std::time::Instant;

use tokio::sync::{Mutex, mpsc, oneshot};
use zookeeper_client::{Acls, Client, MultiWriteResult};

use super::members::Seats;
use super::metadata_log::{ControllerEpoch, Reader};
use super::{CONTROLLER_EPOCH, Trouble};
use crate::broker::controller::{Controller, Reply, Request};
use crate::broker::metadata::Image;

const QUEUED_REQUESTS: usize = 1024;

type Queued = (Request, oneshot::Sender<Reply>);

/// Requests wait here even before this broker takes over, since others may hear of that first.
pub struct Inbox {
    sender: mpsc::Sender<Queued>,
    receiver: Mutex<mpsc::Receiver<Queued>>,
}

impl Default for Inbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(QUEUED_REQUESTS);
        Self { sender, receiver: receiver.into() }
    }
}

impl Inbox {
    /// `None` if the controller was deposed. A request that is given up on is not started.
    pub async fn submit(&self, request: Request) -> Option<Reply> {
        let (reply, replied) = oneshot::channel();
        self.sender.send((request, reply)).await.ok()?;
        replied.await.ok()
    }
}

/// `seat` is this broker's znode, and `reader` any earlier place in the log.
pub(super) async fn control(
    zk: &Client,
    acls: Acls<'static>,
    seat: String,
    start: impl FnOnce(Image) -> Controller,
    mut reader: Reader,
    inbox: &Inbox,
) -> Result<!, Trouble> {
    let epoch = claim_epoch(zk, &seat).await?;
    reader.catch_up(zk).await?;
    let (image, mut log) = reader.into_writer(epoch, acls);
    let mut controller = start(image);
    tracing::info!(epoch = epoch.0, "this broker is the controller");

    let mut requests = inbox.receiver.lock().await;
    let mut seats = Seats::default();
    let mut queued = Vec::new();
    loop {
        let mut seats_changed = pin!(seats.refresh(zk).await?.changed());
        let members: Vec<_> = seats.0.values().map(|seat| seat.member.clone()).collect();
        controller.handle_members(&members, Instant::now());
        loop {
            let now = Instant::now();
            controller.handle_time(now);
            let wanted = queued.drain(..).filter(|(_, reply): &Queued| !reply.is_closed());
            let replies: Vec<_> =
                wanted.map(|(request, to)| (controller.handle_request(request), to)).collect();
            log.append(zk, &controller.take_records()).await?;
            replies.into_iter().for_each(|(reply, to)| drop(to.send(reply)));
            log.compact_if_due(zk, controller.image()).await?;

            let deadline = controller.deadline();
            tokio::select! {
                biased;
                _ = &mut seats_changed => break,
                _ = requests.recv_many(&mut queued, QUEUED_REQUESTS) => {}
                () = tokio::time::sleep_until(deadline.unwrap_or(now).into()), if deadline.is_some() => {}
            }
        }
    }
}

/// From here on, no earlier controller can write.
async fn claim_epoch(zk: &Client, seat: &str) -> Result<ControllerEpoch, Trouble> {
    let mut write = zk.new_multi_writer();
    write.add_check_version(seat, 0)?;
    write.add_set_data(CONTROLLER_EPOCH, &[], None)?;
    match write.commit().await?.last() {
        Some(MultiWriteResult::SetData { stat }) => Ok(ControllerEpoch(stat.version)),
        _ => Err(anyhow::anyhow!("the coordinator gave a wrong kind of reply to a multi").into()),
    }
}
