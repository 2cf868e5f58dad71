//! Drives the leader's end of a follower's connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};

use super::Store;
use super::feeder::Feeder;
use super::protocol::{HEARTBEAT, SILENCE};
use crate::broker::gather::Gather;
use crate::broker::ids::{BrokerEpoch, BrokerId};
use crate::broker::socket::Socket;
use crate::wire::frame::take_message;

/// How often a replica that is held back is looked at again.
const RECHECK: Duration = Duration::from_millis(100);

pub async fn feed(
    store: &Arc<Store>,
    follower: (BrokerId, BrokerEpoch),
    socket: &mut Socket,
) -> io::Result<()> {
    let mut feeder = Feeder::new(store.clone(), follower);
    let mut views = store.watch();
    let mut heartbeat = interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut heard, mut rechecked) = (Instant::now(), Instant::now());
    let (mut due, mut out) = (false, Gather::default());
    loop {
        tokio::select! {
            biased;
            _ = heartbeat.tick() => {
                if heard.elapsed() > SILENCE {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                due = true;
            }
            frame = socket.frames.next() => {
                let Some(mut frame) = frame? else { return Ok(()) };
                feeder.handle_pull(take_message(&mut frame)?)?;
                heard = Instant::now();
            }
            () = feeder.news(), if feeder.is_owed() => {}
            () = async { sleep_until(rechecked + RECHECK).await }, if feeder.holds_back() => {
                feeder.recheck();
                rechecked = Instant::now();
            }
            _ = views.changed(), if feeder.awaits_metadata() => feeder.handle_metadata()?,
        }
        if feeder.is_owed() && (due || feeder.has_news()) {
            feeder.deliver(&mut out, Instant::now().into_std())?;
            timeout(SILENCE, socket.send(&mut out)).await??;
            due = false;
        }
    }
}
