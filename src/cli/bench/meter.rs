//! Counts and times what a workload does, and shows it.

use std::io::Write;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use serde_json::json;

const PERCENTILES: [(&str, f64); 4] = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
const REDRAW: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Output {
    /// Print a line of JSON for each result
    #[arg(long)]
    json: bool,
}

pub struct Meter {
    /// What is counted, in the plural.
    subject: &'static str,
    pub started: Instant,
    tally: Mutex<Tally>,
}

struct Tally {
    count: u64,
    bytes: u64,
    micros: Histogram<u64>,
    last: Instant,
}

impl Meter {
    pub fn start(subject: &'static str) -> Self {
        let (started, micros) =
            (Instant::now(), Histogram::new(3).expect("three digits are allowed"));
        Self { subject, started, tally: Tally { count: 0, bytes: 0, micros, last: started }.into() }
    }

    /// All of them have waited since `since`.
    pub fn record(&self, count: u64, bytes: usize, since: Instant) {
        let (mut tally, now) = (self.tally.lock(), Instant::now());
        (tally.count, tally.bytes, tally.last) =
            (tally.count + count, tally.bytes + bytes as u64, now);
        let waited = now.saturating_duration_since(since).as_micros() as u64;
        tally.micros.record_n(waited, count).expect("the histogram grows as needed");
    }

    pub fn count(&self) -> u64 {
        self.tally.lock().count
    }

    /// Draws a bar on a terminal while `work` runs. `share` tells how much is done, from 0 to 1.
    pub async fn watch<T>(&self, share: impl Fn() -> f64, work: impl Future<Output = T>) -> T {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}");
        let bar = ProgressBar::new(1000).with_style(style.expect("the template is valid"));
        let draw = async {
            loop {
                tokio::time::sleep(REDRAW).await;
                let rate = self.count() as f64 / self.started.elapsed().as_secs_f64();
                bar.set_message(format!("{} {}/s", HumanCount(rate as u64), self.subject));
                bar.set_position((share() * 1000.0) as u64);
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = draw => never,
        };
        bar.finish_and_clear();
        outcome
    }

    pub fn share_of(&self, span: Duration) -> f64 {
        self.started.elapsed().div_duration_f64(span)
    }

    pub fn report(&self, output: &Output) -> std::io::Result<()> {
        let Tally { count, bytes, micros, last } = &*self.tally.lock();
        let seconds = (*last - self.started).as_secs_f64().max(f64::MIN_POSITIVE);
        let (rate, mib) = (*count as f64 / seconds, *bytes as f64 / seconds / f64::from(1 << 20));
        let millis = PERCENTILES
            .map(|(name, share)| (name, micros.value_at_quantile(share) as f64 / 1000.0));
        let line = if output.json {
            let millis =
                serde_json::Map::from_iter(millis.map(|(name, ms)| (name.into(), ms.into())));
            let result = json!({
                "subject": self.subject, "count": count, "seconds": seconds,
                "perSecond": rate, "mibPerSecond": mib, "millis": millis,
            });
            result.to_string()
        } else {
            let millis = millis.map(|(name, ms)| format!("{name} {ms:.2}")).join(", ");
            let [count, rate] = [*count, rate as u64].map(HumanCount);
            format!(
                "{count} {} in {seconds:.1} s: {rate}/s, {mib:.1} MiB/s; {millis} ms",
                self.subject
            )
        };
        writeln!(std::io::stdout(), "{line}")
    }
}
