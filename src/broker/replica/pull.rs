//! Drives the follower's end of the connection to each leader.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::time::{interval, sleep};

use super::protocol::{MAX_DELIVERY_BYTES, SILENCE};
use super::puller::Puller;
use super::{Store, View};
use crate::broker::clock;
use crate::broker::internal::{self, Purpose};
use crate::broker::socket::Socket;
use crate::wire::frame::{put_frame, put_message};

const RETRY_DELAY: Duration = Duration::from_millis(100);

pub async fn pull_from_leaders(store: &Arc<Store>) -> ! {
    let (mut views, mut leaders) = (store.watch(), BTreeSet::new());
    loop {
        for puller in Puller::for_new_leaders(store, |leader| leaders.contains(&leader)) {
            leaders.insert(puller.leader);
            tokio::spawn(pull(puller));
        }
        views.changed().await.expect("the store outlives this call");
    }
}

async fn pull(mut puller: Puller) {
    let (store, leader) = (puller.store.clone(), puller.leader);
    let epochs = |view: &View| Puller::epochs(view, leader);
    loop {
        puller.news().await;
        let view = store.view_when(|view| epochs(view).is_some()).await;
        tokio::select! {
            Err(error) = converse(&mut puller, &view) => {
                match error.kind() {
                    io::ErrorKind::InvalidData | io::ErrorKind::StorageFull => tracing::warn!(%leader, %error, "cannot replicate"),
                    _ => tracing::debug!(%leader, %error, "lost the connection to a leader"),
                }
                sleep(RETRY_DELAY).await;
            }
            _ = store.view_when(|newer| epochs(newer) != epochs(&view)) => {}
        }
        puller.handle_disconnect();
    }
}

async fn converse(puller: &mut Puller, view: &View) -> io::Result<!> {
    let store = puller.store.clone();
    let purpose =
        Purpose::Replicate { follower: store.me, epoch: view.own_epoch.unwrap_or_default() };
    let leader = &view.image.brokers[&puller.leader].member;
    let Socket { mut frames, mut writer } =
        internal::dial(&store.dialer, view.cluster, leader, purpose, MAX_DELIVERY_BYTES).await?;
    let (mut out, mut is_sending, mut more) = (BytesMut::new(), false, true);
    let (mut watchdog, mut heard) = (interval(SILENCE), true);
    loop {
        if !is_sending && (more || puller.has_news()) {
            let pull = puller.compose(std::mem::take(&mut more), Instant::now());
            put_frame(&mut out, |out| put_message(out, &pull));
            is_sending = true;
        }
        // Writing never holds up reading, or both sides could wait with full buffers.
        tokio::select! {
            biased;
            written = writer.drain(&mut out), if is_sending => is_sending = written.map(|()| false)?,
            frame = frames.expect() => {
                if puller.accept(frame?, clock::wall())? {
                    // Blocking, rather than awaiting, means that no mend outlives its connection.
                    tokio::task::block_in_place(|| puller.mend(clock::wall()))?;
                }
                store.journal.room().await;
                (more, heard) = (true, true);
            }
            () = puller.news(), if !is_sending => {}
            _ = watchdog.tick() => {
                if !std::mem::take(&mut heard) {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                watchdog.reset();
            }
        }
    }
}
