//! Orders to the controller, which only internal ports take.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::select_ok;
use kafka_protocol::ResponseError;
use tokio::time::{sleep, timeout};

use super::{Admin, Refusal};
use crate::wire::steering::{Edit, Forecast, Order, Reply, Report};

/// A Service whose pod has just gone swallows connections, so the next one is not kept waiting.
const HEAD_START: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

impl Admin {
    pub async fn steer(&self, order: &Order) -> anyhow::Result<Reply> {
        let addresses = self.addresses();
        ensure!(!addresses.is_empty(), "the cluster has no brokers");
        let attempts = (0..).zip(addresses).map(|(turn, address)| {
            Box::pin(async move {
                sleep(HEAD_START * turn).await;
                let reply = self.0.lines.send(order, &self.0.pool.dialer, &address).await;
                let reply = reply.with_context(|| format!("no answer from {address}"))?;
                ensure!(reply != Reply::NoController, "the brokers have no controller");
                self.0.routes.lock().preferred = Some(address);
                Ok(reply)
            })
        });
        let attempts: Vec<_> = attempts.collect();
        match select_ok(attempts).await?.0 {
            Reply::Refused(why) => {
                Err(Refusal { error: ResponseError::InvalidRequest, message: Some(why) }.into())
            }
            reply => Ok(reply),
        }
    }

    /// The cluster's state after the order.
    pub async fn report(&self, order: &Order) -> anyhow::Result<Report> {
        let Reply::Report(report) = self.steer(order).await? else { bail!("no report came back") };
        Ok(report)
    }

    pub async fn forecast(&self, edit: Edit) -> anyhow::Result<Forecast> {
        let Reply::Forecast(forecast) = self.steer(&Order::Forecast(edit)).await? else {
            bail!("no forecast came back")
        };
        Ok(forecast)
    }

    /// Whether the broker at this very address has answered at once.
    pub async fn tell(&self, address: &str, order: &Order) -> bool {
        matches!(timeout(PROBE_TIMEOUT, order.send(&self.0.pool.dialer, address)).await, Ok(Ok(_)))
    }

    pub async fn note(&self, key: String) -> anyhow::Result<Option<String>> {
        let Reply::Note(value) = self.steer(&Order::ReadNote { key }).await? else {
            bail!("no note came back")
        };
        Ok(value)
    }

    pub async fn write_note(&self, key: String, value: Option<String>) -> anyhow::Result<()> {
        self.steer(&Order::WriteNote { key, value }).await.map(drop)
    }
}
