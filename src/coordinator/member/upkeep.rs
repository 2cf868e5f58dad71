//! What a member does as time passes, and when it stops.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{Interval, MissedTickBehavior, sleep, timeout};

use super::Local;
use crate::coordinator::session::Expiry;
use crate::coordinator::state::Command;

pub(super) const TICK: Duration = Duration::from_millis(100);
/// A batch that is not applied after this many ticks is sent again.
const RESEND_TICKS: u32 = 5;
/// The leader looks for container and TTL nodes to delete once in this many ticks.
const REAP_TICKS: u32 = 10;
const DRAIN_PATIENCE: Duration = Duration::from_millis(300);

pub(super) fn ticker() -> Interval {
    let mut ticker = tokio::time::interval(TICK);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}

pub(super) fn unix_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Local {
    pub async fn keep_up(self: Arc<Self>) {
        let (mut ticks, mut last_tick) = (ticker(), Instant::now());
        let (mut oldest_batch, mut ticks_waited) = (None, 0_u32);
        let (mut led_in, mut ticks_led) = (None, 0_u32);
        let mut noted_members = None;
        loop {
            ticks.tick().await;
            let now = Instant::now();
            let step = now - std::mem::replace(&mut last_tick, now);

            let confirmed = self.confirmed_as_leader();
            let term = confirmed.map(|_| self.metrics(|metrics| metrics.current_term));
            if std::mem::replace(&mut led_in, term) != term {
                *self.expiry.lock() = Expiry::default();
            }
            if let Some((confirmed, term)) = confirmed.zip(term) {
                ticks_led = ticks_led.wrapping_add(1);
                self.keep_up_as_leader(confirmed, term, step, ticks_led.is_multiple_of(REAP_TICKS));
            }
            self.hub.lock().tick(now, step);

            let oldest = self.hub.lock().outbox.oldest();
            let is_stuck = std::mem::replace(&mut oldest_batch, oldest) == oldest;
            ticks_waited = if is_stuck { ticks_waited + 1 } else { 0 };
            if ticks_waited == RESEND_TICKS {
                ticks_waited = 0;
                self.hub.lock().send_again();
            }
            self.compact_log().await;

            let members = self.metrics(|metrics| metrics.membership_config.clone());
            let peers = || members.nodes().map(|(_, member)| member.clone()).collect();
            if noted_members != *members.log_id() && self.identity.note_peers(peers()).is_ok() {
                noted_members = *members.log_id();
            }
        }
    }

    fn keep_up_as_leader(&self, confirmed: Instant, term: u64, step: Duration, reap: bool) {
        let (mut hub, mut expiry) = (self.hub.lock(), self.expiry.lock());
        let zxid = hub.state.zxid();
        hub.hear_from_leader(zxid, confirmed);
        if !hub.is_serving() {
            return;
        }
        hub.take_touched().into_iter().for_each(|session| expiry.touch(session));
        for (session, owner) in expiry.advance(step, &hub.state.image.sessions) {
            tracing::info!("session {:#x} has timed out", session.0);
            hub.propose(&Command::Expire { session, owner, term });
        }
        if reap && hub.state.image.tree.expired(unix_millis()).is_some() {
            hub.propose(&Command::Reap);
        }
    }

    /// The log is kept back to the snapshot before last, for followers that are a little behind.
    async fn compact_log(&self) {
        if self.snapshots.is_due() {
            if let Some(previous) = self.metrics(|metrics| metrics.snapshot) {
                let _ = self.raft.trigger().purge_log(previous.index).await;
            }
            let _ = self.raft.trigger().snapshot().await;
        }
    }

    /// Hands over if this member leads, and gives accepted writes a moment to be answered.
    pub async fn retire(&self) {
        if self.status().membership.voters.len() > 1
            && let Err(error) = self.hand_over().await
        {
            tracing::warn!("stopping without a successor: {error:#}");
        }
        self.hub.lock().stop_reading();
        let drained = async {
            loop {
                let is_drained = self.hub.lock().is_drained();
                // The connections' tasks need a turn to send the last replies.
                sleep(Duration::from_millis(2)).await;
                if is_drained {
                    break;
                }
            }
        };
        let _ = timeout(DRAIN_PATIENCE, drained).await;
    }
}
