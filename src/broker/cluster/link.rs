//! Reaches whichever broker is the controller.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::broker::controller::{Answer, Command, Reply, Request};
use crate::broker::ids::MetadataPosition;
use crate::broker::internal::Asker;
use crate::broker::metadata::Member;
use crate::broker::refusal::Refusal;
use crate::broker::replica::Store;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_millis(50);

pub struct ControllerLink {
    pub(super) store: Arc<Store>,
    pub(super) controller: watch::Receiver<Option<Member>>,
    pub(super) asker: Asker,
}

impl ControllerLink {
    /// Keeps trying until a controller has taken the commands, and returns its position then.
    pub async fn tell(&self, commands: Vec<Command>) -> MetadataPosition {
        self.exchange(&Request { commands, dry_run: false }).await.position
    }

    /// One answer for each command. By then, this broker's own view shows their effects.
    pub async fn ask(&self, request: Request, patience: Duration) -> Vec<Result<Answer, Refusal>> {
        if request.commands.is_empty() {
            return Vec::new();
        }
        let answered = timeout(patience, async {
            let Reply { position, answers } = self.exchange(&request).await;
            self.store.view_when(|view| view.image.position >= position).await;
            answers
        });
        answered.await.unwrap_or_else(|_| {
            let refusal =
                Refusal::new(ResponseError::RequestTimedOut, "no controller answered in time");
            vec![Err(refusal); request.commands.len()]
        })
    }

    pub async fn ask_one(&self, command: Command, patience: Duration) -> Result<Answer, Refusal> {
        self.ask(Request { commands: vec![command], dry_run: false }, patience).await.remove(0)
    }

    async fn exchange(&self, request: &Request) -> Reply {
        let (mut controller, seen) = (self.controller.clone(), self.store.view().image.position);
        loop {
            let current = controller.borrow_and_update().clone();
            let attempt = timeout(ATTEMPT_TIMEOUT, self.attempt(current, request));
            tokio::select! {
                outcome = attempt => match outcome {
                    // A deposed controller answers too, as long as it has nothing to write.
                    Ok(Ok(reply)) if reply.position >= seen => return reply,
                    _ => sleep(RETRY_DELAY).await,
                },
                Ok(()) = controller.changed() => {}
            }
        }
    }

    async fn attempt(&self, controller: Option<Member>, request: &Request) -> io::Result<Reply> {
        let controller = controller.ok_or(io::ErrorKind::NotConnected)?;
        let cluster = self.store.view().cluster;
        self.asker.ask(&self.store.dialer, cluster, &controller, request).await
    }
}
