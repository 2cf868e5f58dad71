//! Hands out producer IDs, from blocks that the controller records.

use std::ops::Range;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::Mutex;

use super::Server;
use crate::broker::controller::{Answer, Command};
use crate::broker::ids::ProducerId;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ProducerIds(Mutex<Range<i64>>);

impl Server {
    pub(super) async fn new_producer_id(&self) -> Result<ProducerId, ResponseError> {
        let id = tokio::time::timeout(PATIENCE, self.next_producer_id()).await;
        id.ok().flatten().map(ProducerId).ok_or(ResponseError::CoordinatorLoadInProgress)
    }

    async fn next_producer_id(&self) -> Option<i64> {
        let mut block = self.producer_ids.0.lock().await;
        if block.is_empty()
            && let Ok(Answer::ProducerIds(ids)) =
                self.controller.ask_one(Command::TakeProducerIds, PATIENCE).await
        {
            *block = ids;
        }
        block.next()
    }
}
