//! What a broker tells Prometheus. Anyone may ask, so it names no topic or client.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Server;
use crate::broker::metadata::PartitionState;
use crate::wire::metrics::{Histogram, Page};

#[derive(Default)]
pub struct Traffic {
    pub connections: AtomicU64,
    pub produced_records: AtomicU64,
    pub produced_bytes: AtomicU64,
    pub refused_batches: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub produce_time: Histogram,
}

impl Server {
    pub fn measure(&self, page: &mut Page) {
        let (view, me, traffic) = (self.store.view(), Some(self.store.me), &self.traffic);
        let (mut led, mut lagging, mut unwritable, mut offline) = (0, 0, 0, 0);
        for topic in view.image.topics.values() {
            let settings = view.image.topic_settings(topic);
            let is_led = |state: &&PartitionState| state.leader == me;
            for state in topic.partitions.iter().filter(is_led) {
                led += 1;
                lagging += u64::from(state.is_under_replicated());
                unwritable += u64::from(!settings.takes_writes(state));
            }
            offline += topic.partitions.iter().filter(|it| it.leader.is_none()).count() as u64;
        }
        let bytes = view.partitions.values().map(|it| it.inspect(|it| it.log.bytes())).sum();
        let count = |counter: &AtomicU64| counter.load(Relaxed);
        for (name, help, value) in [
            ("controller", "1 on the controller.", u64::from(view.image.controller == me)),
            ("replicas", "Replicas on this broker.", view.partitions.len() as u64),
            ("leaders", "Partitions that it leads.", led),
            ("under_replicated_partitions", "Of those, with a replica out of sync.", lagging),
            ("unwritable_partitions", "Of those, below min.insync.replicas.", unwritable),
            ("offline_partitions", "Partitions of the cluster without a leader.", offline),
            ("log_bytes", "The size of its replicas.", bytes),
            ("disk_room_bytes", "Free space above the reserve.", self.store.space.room()),
            ("connections", "Open connections, on all ports.", count(&traffic.connections)),
            ("produced_records_total", "Records from producers.", count(&traffic.produced_records)),
            ("produced_bytes_total", "Bytes from producers.", count(&traffic.produced_bytes)),
            (
                "refused_batches_total",
                "Batches that got an error.",
                count(&traffic.refused_batches),
            ),
            ("fetched_bytes_total", "Bytes to consumers.", count(&traffic.fetched_bytes)),
        ] {
            page.add(&format!("broker_{name}"), help, value);
        }
        let help = "From a Produce request's arrival to its answer.";
        page.add_histogram("broker_produce_seconds", help, &traffic.produce_time);
    }
}
