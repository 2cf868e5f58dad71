//! Byte-rate quotas, counted on each broker by itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Identity;
use crate::broker::metadata::{Direction, Entity, Security, Whom};
use crate::broker::throttle::Throttle;

/// Below the 30 s after which clients give a request up.
const MAX_DELAY: Duration = Duration::from_secs(20);

/// One quota's use, shared by the connections that it covers.
#[derive(Clone)]
pub struct Meter {
    pub bytes_per_second: u64,
    bucket: Arc<Mutex<Throttle>>,
}

#[derive(Default)]
pub struct Meters {
    meters: HashMap<(Direction, Entity), Meter>,
    sweep_at: usize,
}

impl Meter {
    pub fn delay(&self, now: Instant) -> Duration {
        self.bucket.lock().wait(self.bytes_per_second, now).min(MAX_DELAY)
    }

    /// Returns the milliseconds for which the client should hold off.
    pub fn charge(&self, bytes: usize, now: Instant) -> i32 {
        self.bucket.lock().charge(bytes);
        self.delay(now).as_millis() as i32
    }
}

impl Meters {
    /// The most specific quota applies, by user before client ID. A default one is counted for each
    /// user or client ID apart.
    pub fn find(
        &mut self,
        security: &Security,
        (identity, client_id): (&Identity, &str),
        direction: Direction,
        now: Instant,
    ) -> Option<Meter> {
        let user = match identity {
            Identity::Peer => return None,
            Identity::Anonymous => "ANONYMOUS",
            Identity::User { name, .. } => name,
        };
        let choices = |name: &str| [Whom::Named(name.to_owned()), Whom::Default, Whom::Unset];
        let entities = choices(user).into_iter().flat_map(|user| {
            choices(client_id).map(|client| Entity { user: user.clone(), client })
        });
        let (entity, bytes_per_second) = entities.into_iter().find_map(|entity| {
            let rate = *security.quotas.get(&entity)?.get(&direction)?;
            Some((entity, rate))
        })?;
        if self.meters.len() >= self.sweep_at {
            self.meters
                .retain(|_, it| Arc::strong_count(&it.bucket) > 1 || !it.delay(now).is_zero());
            self.sweep_at = 2 * self.meters.len() + 1024;
        }
        let named = |whom, name: &str| {
            if whom == Whom::Unset { whom } else { Whom::Named(name.to_owned()) }
        };
        let counted =
            Entity { user: named(entity.user, user), client: named(entity.client, client_id) };
        let fresh = || Meter { bytes_per_second, bucket: Arc::default() };
        let meter = self.meters.entry((direction, counted)).or_insert_with(fresh);
        meter.bytes_per_second = bytes_per_second;
        Some(meter.clone())
    }
}
