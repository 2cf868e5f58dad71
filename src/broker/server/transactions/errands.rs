//! What brokers ask of each other for a transaction. Each errand may be repeated.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::broker::batch::{Enlistment, Marker};
use crate::broker::ids::{BrokerId, PartitionId, Producer};
use crate::broker::machine::{Outcome, narrow};
use crate::broker::metadata::TRANSACTIONS_TOPIC;
use crate::broker::refusal::Refusal;
use crate::broker::server::Server;
use crate::broker::socket::Socket;
use crate::broker::transaction::{Action, Reply};
use crate::wire::frame::take_message;

const PATIENCE: Duration = Duration::from_secs(6);

#[derive(Serialize, Deserialize)]
pub(super) enum Errand {
    /// From a partition's leader to the coordinator.
    Enlist { id: String, producer: Producer, partitions: Vec<PartitionId>, may_add: bool },
    /// The other way.
    Mark(Marker, Vec<PartitionId>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Enlisted(Result<Enlistment, Refusal>),
    /// The partitions whose marker is committed.
    Marked(Vec<PartitionId>),
}

impl Server {
    pub(in crate::broker::server) async fn enlist(
        &self,
        id: &str,
        producer: Producer,
        partitions: Vec<PartitionId>,
        may_add: bool,
    ) -> Outcome<Enlistment> {
        let view = self.lasting_view();
        let home =
            view.home_of(TRANSACTIONS_TOPIC, id).ok_or(ResponseError::InvalidProducerIdMapping)?;
        let coordinator = view.image.partition(home).and_then(|state| state.leader);
        let coordinator = coordinator.ok_or(ResponseError::CoordinatorNotAvailable)?;
        let errand = Errand::Enlist { id: id.to_owned(), producer, partitions, may_add };
        match self.send(coordinator, errand).await {
            Some(Answer::Enlisted(enlisted)) => enlisted.map_err(|refusal| refusal.error()),
            _ => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    /// `None` if no answer came, or the broker was declared dead meanwhile.
    pub(super) async fn send(&self, to: BrokerId, errand: Errand) -> Option<Answer> {
        if to == self.store.me {
            return timeout(PATIENCE, self.run_errand(errand)).await.ok();
        }
        let view = self.lasting_view();
        let broker = view.image.live_broker(to)?;
        let exchange = self.errands.ask(&self.store.dialer, view.cluster, &broker.member, &errand);
        tokio::select! {
            answer = timeout(PATIENCE, exchange) => answer.ok()?.ok(),
            _ = self.store.view_when(|view| view.image.live_broker(to).is_none()) => None,
        }
    }

    pub(in crate::broker::server) async fn serve_errands(
        &self,
        socket: &mut Socket,
    ) -> io::Result<()> {
        while let Some(mut frame) = socket.frames.next().await? {
            let answer = timeout(PATIENCE, self.run_errand(take_message(&mut frame)?)).await?;
            socket.send_message(&answer).await?;
        }
        Ok(())
    }

    async fn run_errand(&self, errand: Errand) -> Answer {
        match errand {
            Errand::Enlist { id, producer, partitions, may_add } => {
                let reply =
                    self.ask_coordinator(&id, Action::Enlist { producer, partitions, may_add });
                Answer::Enlisted(narrow!(Enlisted, reply.await).map_err(Refusal::from))
            }
            Errand::Mark(marker, partitions) => Answer::Marked(self.mark(marker, partitions).await),
        }
    }
}
