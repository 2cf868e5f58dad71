//! Limits a rate: of replicas being copied for a move, or of a client under a quota.

use std::time::{Duration, Instant};

/// How much unused time can be made up for.
const BURST_SECONDS: f64 = 0.25;

/// A token bucket. A batch is never split, so the bucket can go into debt.
#[derive(Default)]
pub struct Throttle {
    bytes: f64,
    filled_at: Option<Instant>,
}

impl Throttle {
    pub fn allowance(&mut self, bytes_per_second: u64, now: Instant) -> usize {
        let since = self.filled_at.map(|then| now.saturating_duration_since(then));
        // Callers' times arrive out of order, and no span may be earned twice.
        self.filled_at = self.filled_at.max(Some(now));
        let earned = since.map_or(BURST_SECONDS, |since| since.as_secs_f64());
        let rate = bytes_per_second as f64;
        self.bytes = (self.bytes + earned * rate).min(BURST_SECONDS * rate);
        self.bytes as usize
    }

    /// The time until it is out of debt.
    pub fn wait(&mut self, bytes_per_second: u64, now: Instant) -> Duration {
        self.allowance(bytes_per_second, now);
        Duration::from_secs_f64((-self.bytes).max(0.0) / bytes_per_second as f64)
    }

    pub fn charge(&mut self, bytes: usize) {
        self.bytes -= bytes as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_larger_than_a_burst_still_keep_to_the_rate() {
        let (mut throttle, start, mut sent) = (Throttle::default(), Instant::now(), 0);
        for tick in 0..1000 {
            if throttle.allowance(1000, start + Duration::from_millis(100) * tick) > 0 {
                throttle.charge(5000);
                sent += 5000;
            }
        }
        assert!((100_000..=105_000).contains(&sent), "{sent}");
    }

    #[test]
    fn a_caller_with_an_old_time_earns_nothing() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let later = start + Duration::from_secs(1);
        throttle.allowance(1000, start);
        throttle.charge(3250);
        for now in [later, start, later] {
            assert_eq!(throttle.wait(1000, now), Duration::from_secs(2));
        }
    }
}
