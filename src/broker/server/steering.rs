//! Passes the operator's orders to the controller.

use kafka_protocol::ResponseError;

use super::Server;
use crate::broker::controller::{Answer, Command};
use crate::wire::steering::{CONTROLLER_PATIENCE, Order, Reply};

impl Server {
    pub(super) async fn steer(&self, order: Order) -> Reply {
        if order == Order::Dismiss {
            self.dismissed.notify_waiters();
        }
        if matches!(order, Order::Dismiss | Order::Ping) {
            return Reply::Done;
        }
        match self.controller.ask_one(Command::Steer(order), CONTROLLER_PATIENCE).await {
            Ok(Answer::Steered(reply)) => *reply,
            Ok(_) => Reply::Done,
            Err(refusal) if refusal.is(ResponseError::RequestTimedOut) => Reply::NoController,
            Err(refusal) => Reply::Refused(refusal.message),
        }
    }
}
