//! Open connections, kept for reuse and bounded for each broker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::wire::kafka::client::Connection;
use crate::wire::net::Dialer;
use crate::wire::spares::Spares;

/// A broker that is gone should not hold up the question to the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Covers waiting for a free connection too.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// What a broker is told it may take, so that its answer arrives before we give up.
pub const BROKER_TIMEOUT_MS: i32 = 4_000;
const CONNECTIONS_PER_BROKER: usize = 32;

pub struct Pool {
    pub dialer: Dialer,
    slots: Mutex<HashMap<String, Arc<Semaphore>>>,
    spares: Spares<String, Connection>,
}

impl Pool {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, slots: Mutex::default(), spares: Spares::default() }
    }

    pub async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
    ) -> anyhow::Result<R::Response> {
        let new = || Arc::new(Semaphore::new(CONNECTIONS_PER_BROKER));
        let slots = Arc::clone(self.slots.lock().entry(address.to_owned()).or_insert_with(new));
        let open = async {
            let opening = Connection::open(&self.dialer, address, CALL_TIMEOUT);
            let opened = timeout(CONNECT_TIMEOUT, opening).await;
            opened.with_context(|| format!("cannot connect to {address}"))?
        };
        let exchange = |mut connection: Connection| async move {
            let version = connection.version_of::<R>()?.min(newest_version(R::KEY));
            let response = connection.call_at(version, request).await?;
            Ok((connection, response))
        };
        let answer = timeout(CALL_TIMEOUT, async {
            let _slot = slots.acquire().await?;
            self.spares.lend(address.to_owned(), open, exchange).await
        });
        answer.await.with_context(|| format!("no answer from {address}"))?
    }
}

/// Later versions of these APIs move the fields that this client uses.
fn newest_version(key: i16) -> i16 {
    match ApiKey::try_from(key) {
        Ok(ApiKey::FindCoordinator) => 3,
        Ok(ApiKey::DescribeGroups) => 5,
        Ok(ApiKey::OffsetFetch) => 7,
        Ok(ApiKey::OffsetCommit) => 8,
        _ => i16::MAX,
    }
}
