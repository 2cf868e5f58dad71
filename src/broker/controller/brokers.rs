//! Brokers coming and going.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Controller;
use crate::broker::ids::{ProducerId, Timestamp};
use crate::broker::metadata::{LastRun, Member, Record};

/// Lets a returning broker's address start to work before clients are sent there.
const SETTLING_TIME: Duration = Duration::from_secs(1);

impl Controller {
    /// Restored metadata may be stale, so it is not believed about who has which records.
    pub fn handle_restore(&mut self, at: Timestamp) {
        if self.image.restored_at == Some(at) {
            return;
        }
        tracing::warn!("the coordinator was restored; each partition waits for all its replicas");
        self.record(Record::Restored(at));
        // Far more IDs than could have been handed out by that time.
        let next = self.image.next_producer_id.max(ProducerId(at.0.saturating_mul(1 << 20)));
        self.record(Record::ProducerIdsTaken { next });
        self.change_all(|partition| partition.distrust_all());
    }

    /// Brings the metadata in line with the brokers that hold a coordinator session.
    pub fn handle_members(&mut self, members: &[Member], now: Instant) {
        let running: BTreeSet<_> = members.iter().map(|member| member.incarnation).collect();
        let brokers = self.image.brokers.clone();
        let gone: Vec<_> = brokers
            .values()
            .filter(|broker| broker.alive && !running.contains(&broker.member.incarnation))
            .map(|broker| broker.member.id)
            .collect();
        for &id in &gone {
            tracing::info!(broker = %id, "a broker is gone");
            self.record(Record::BrokerFenced(id));
        }
        // All at once, so that brokers which died together all stay electable.
        self.change_all(|partition| partition.drop_from_isr(|id| gone.contains(&id)));
        for member in members {
            if self.image.live_broker(member.id).is_none() {
                self.settling.insert(member.id, now + SETTLING_TIME);
                self.register(member);
            }
        }
        self.arrange();
    }

    fn register(&mut self, member: &Member) {
        let id = member.id;
        let before = self.image.brokers.get(&id).map(|broker| &broker.member);
        let restarted = before.is_some_and(|before| before.incarnation != member.incarnation);
        let wiped = before.is_some_and(|before| before.directory != member.directory);
        let last_epoch = self.image.brokers.get(&id).map_or(0, |broker| broker.epoch.0);
        let topics = self.image.topics.clone();
        tracing::info!(broker = %id, "a broker joins");
        self.record(Record::BrokerRegistered(Box::new(member.clone())));
        self.load = None;
        self.change_all(|partition| {
            let LastRun { crashed, lost, damaged, all_damaged } = &member.last_run;
            // A last copy stays in place, and its broker stops.
            let is_replaced = (*all_damaged || damaged.contains(&partition.id))
                && partition.state.has_other_copy(id);
            // It may have crashed before it heard that caching is off.
            let has_cached = partition.settings.write_caching
                || topics[&partition.id.topic].cached_until.0 > last_epoch;
            if wiped || (restarted && (is_replaced || lost.contains(&partition.id))) {
                partition.disown(id);
            } else if restarted && *crashed && has_cached {
                partition.distrust(id);
            }
        });
    }
}
