//! The thread that compacts a broker's logs, one at a time.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::{Partition, Store};
use crate::broker::clock;
use crate::broker::ids::Timestamp;
use crate::stored::disk::is_failed_sync;

const INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_mins(1);

impl Store {
    pub(super) fn keep_cleaning(&self) -> anyhow::Result<!> {
        let mut failed = BTreeMap::new();
        loop {
            thread::sleep(INTERVAL);
            failed.retain(|_, at: &mut Instant| at.elapsed() < PAUSE_AFTER_FAILURE);
            let view = Arc::clone(&self.view());
            let compacted = view.topic_settings.iter().filter(|(_, it)| it.compaction.is_some());
            let ids = compacted.flat_map(|(id, _)| view.image.topics[id].states());
            for partition in ids.filter_map(|(id, _)| view.partitions.get(&id)) {
                if failed.contains_key(&partition.id) {
                    continue;
                }
                match partition.clean(clock::wall()) {
                    Err(error) if is_failed_sync(&error) => return Err(error.into()),
                    Err(error) if error.kind() != ErrorKind::Interrupted => {
                        tracing::error!(log = %partition.id, %error, "cannot compact a log");
                        failed.insert(partition.id, Instant::now());
                    }
                    _ => {}
                }
            }
        }
    }
}

impl Partition {
    pub fn clean(self: &Arc<Self>, now: Timestamp) -> io::Result<()> {
        let Some(pass) = self.update(|replica| replica.begin_cleaning(now))? else {
            return Ok(());
        };
        pass.run(&mut |step| self.update(|replica| step(&mut replica.log)), now)
    }
}
