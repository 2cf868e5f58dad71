//! Makes sure that this broker still leads, before it tells a client that the client is wrong.
//!
//! A leader that was replaced unawares lacks what its successor wrote. To it, a producer seems to
//! skip sequence numbers and a consumer to be past the end. Told so, the one gives up and the other
//! resets its offset.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use super::{Store, View};
use crate::broker::ids::PartitionId;

/// Outlasts an election among the coordinators.
const PATIENCE: Duration = Duration::from_secs(3);

/// Where handlers meet the task that follows the metadata.
#[derive(Default)]
pub struct Freshness {
    doubt: Notify,
    as_of: watch::Sender<Option<Instant>>,
}

impl Freshness {
    pub async fn doubted(&self) {
        self.doubt.notified().await;
    }

    /// The store's view has all the metadata that existed at `as_of`.
    pub fn confirm(&self, as_of: Instant) {
        self.as_of.send_replace(Some(as_of));
    }

    async fn reaches(&self, moment: Instant) -> bool {
        let mut as_of = self.as_of.subscribe();
        if *as_of.borrow() < Some(moment) {
            self.doubt.notify_one();
        }
        timeout_at(moment + PATIENCE, as_of.wait_for(|it| *it >= Some(moment))).await.is_ok()
    }
}

impl Store {
    /// Tells for which partitions the terms in `judged` surely still held when a request `arrived`.
    pub async fn confirm_terms(
        &self,
        judged: Arc<View>,
        arrived: Instant,
    ) -> impl Fn(PartitionId) -> bool {
        let fresh = self.freshness.reaches(arrived).await.then(|| Arc::clone(&self.view()));
        move |id| {
            let term = |view: &View| view.image.partition(id).map(|state| state.leader_epoch);
            fresh.as_ref().is_some_and(|fresh| term(fresh) == term(&judged))
        }
    }
}
