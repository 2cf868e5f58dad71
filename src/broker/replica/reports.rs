//! What this broker's replicas have to tell the controller.

use std::time::Duration;

use super::{Store, View};
use crate::broker::cluster::ControllerLink;
use crate::broker::controller::Command;

const REPORT_RETRY: Duration = Duration::from_secs(1);

pub async fn report_isr_changes(store: &Store, controller: &ControllerLink) -> ! {
    loop {
        controller.tell(store.next_isr_changes().await).await;
    }
}

/// Reports the logs of leaderless partitions, and deletions carried out, for as long as the
/// metadata shows that they are wanted: a new controller may not have heard.
pub async fn report_logs(store: &Store, controller: &ControllerLink) -> ! {
    let mut views = store.watch();
    loop {
        let view = views.borrow_and_update().clone();
        let commands = store.wanted_reports(&view);
        if commands.is_empty() {
            // A burst of changes is looked at once.
            tokio::time::sleep(REPORT_RETRY / 10).await;
            let _ = views.changed().await;
        } else {
            controller.tell(commands).await;
            tokio::time::sleep(REPORT_RETRY).await;
        }
    }
}

impl Store {
    /// Each must be sent until a controller has taken it.
    pub async fn next_isr_changes(&self) -> Vec<Command> {
        self.isr_changes.urgent().await;
        let partitions = self.isr_changes.take();
        let changes =
            partitions.iter().filter_map(|it| it.inspect(|replica| replica.proposal().cloned()));
        changes.map(Command::ChangeIsr).collect()
    }

    pub fn wanted_reports(&self, view: &View) -> Vec<Command> {
        let (me, Some(broker)) = (self.me, view.own_epoch) else { return Vec::new() };
        let purged = view.image.deleted.iter().filter(|(_, holders)| holders.contains(&me));
        let purged = purged.map(|(&topic, _)| Command::ReportPurged { topic, broker: me });
        let states = view.image.topics.values().flat_map(|topic| topic.states());
        let awaited =
            states.filter(|(_, state)| state.awaits_longest_log() && state.suspect.contains(&me));
        let ends = awaited.filter_map(|(id, _)| {
            let partition = view.partitions.get(&id)?;
            let (epoch, end) =
                partition.inspect(|it| (it.log.history().epochs.latest(), it.log.end()));
            Some(Command::ReportLogEnd { id, broker, epoch, end })
        });
        purged.chain(ends).collect()
    }
}
