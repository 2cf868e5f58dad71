//! Gets each verdict into every partition of its transaction.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use super::errands::{Answer, Errand};
use crate::broker::batch::Marker;
use crate::broker::clock;
use crate::broker::ids::{LeaderEpoch, PartitionId};
use crate::broker::machine::{Line, narrow};
use crate::broker::replica::View;
use crate::broker::server::Server;
use crate::broker::transaction::{Action, Decision, Reply, Request, Shard};

const RETRY_DELAY: Duration = Duration::from_millis(50);

impl Server {
    /// Runs for as long as the coordinator's term.
    pub(in crate::broker::server) async fn write_markers(
        self: Arc<Self>,
        line: Line<Shard>,
        term: LeaderEpoch,
    ) {
        let decisions = futures::stream::unfold(0, |after| {
            let line = line.clone();
            async move {
                let decisions = narrow!(Decisions, line.call(Request::Decisions(after)).await);
                if decisions.is_err() {
                    sleep(RETRY_DELAY).await;
                }
                let decisions = decisions.unwrap_or_default();
                let newest = decisions.iter().fold(after, |newest, it| newest.max(it.number));
                Some((decisions, newest))
            }
        });
        let (mut decisions, mut deliveries) = (std::pin::pin!(decisions), FuturesUnordered::new());
        loop {
            tokio::select! {
                () = line.closed() => return,
                Some(fresh) = decisions.next() => {
                    for decision in fresh {
                        deliveries.push(self.deliver(&line, decision, term));
                    }
                }
                Some(()) = deliveries.next() => {}
            }
        }
    }

    async fn deliver(&self, line: &Line<Shard>, decision: Decision, coordinator: LeaderEpoch) {
        let Decision { id, producer, verdict, decided, mut partitions, .. } = decision;
        let marker = Marker { producer, verdict, decided, coordinator };
        loop {
            let mut by_leader = BTreeMap::<_, Vec<_>>::new();
            let view = self.lasting_view();
            // A partition that is unknown here may be deleted, or only newer than this metadata.
            let unknown = partitions.iter().any(|&id| view.image.partition(id).is_none());
            let view = if unknown { self.current_view().await } else { view };
            partitions.retain(|&id| view.image.partition(id).is_some());
            for &id in &partitions {
                if let Some(leader) = view.image.partition(id).and_then(|state| state.leader) {
                    by_leader.entry(leader).or_default().push(id);
                }
            }
            let errands =
                by_leader.into_iter().map(|(to, ids)| self.send(to, Errand::Mark(marker, ids)));
            for answer in join_all(errands).await {
                if let Some(Answer::Marked(done)) = answer {
                    done.iter().for_each(|id| _ = partitions.remove(id));
                }
            }
            let done = || Request::For(id.clone(), Action::Marked(decided));
            if partitions.is_empty() && line.call(done()).await.is_ok() {
                return;
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// One that shows all that the controller has decided so far.
    async fn current_view(&self) -> Arc<View> {
        let position = self.controller.tell(Vec::new()).await;
        self.store.view_when(|view| view.image.position >= position).await
    }

    /// As leader. Returns the partitions in which the marker is committed.
    pub(super) async fn mark(
        &self,
        marker: Marker,
        partitions: Vec<PartitionId>,
    ) -> Vec<PartitionId> {
        let (view, now) = (self.lasting_view(), clock::wall());
        let holds_groups =
            |id: &PartitionId| view.image.topics.get(&id.topic).is_some_and(|it| it.is_internal());
        let (of_groups, plain): (Vec<_>, Vec<_>) = partitions.into_iter().partition(holds_groups);
        let appended = plain.iter().filter_map(|id| {
            let partition = view.partitions.get(id)?;
            Some((partition, partition.update(|replica| replica.append_marker(marker, now)).ok()?))
        });
        let appended: Vec<_> = appended.collect();
        self.store.journal.commit();
        let ended =
            join_all(of_groups.iter().map(|id| self.groups.end_transaction(id.index, marker)))
                .await;
        let ended = of_groups.into_iter().zip(ended).filter(|(_, outcome)| outcome.is_ok());
        let mut done: Vec<_> = ended.map(|(id, _)| id).collect();
        for (partition, ticket) in appended {
            if poll_fn(|cx| partition.poll_ack(cx, &ticket, false)).await.is_ok() {
                done.push(partition.id);
            }
        }
        done
    }
}
