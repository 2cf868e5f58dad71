//! Prometheus' text format.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// In microseconds.
const BUCKETS: [u64; 9] =
    [250, 1000, 2500, 10_000, 25_000, 100_000, 250_000, 1_000_000, 10_000_000];

/// Names get the prefix `klamm_`. One that ends in `_total` is a counter.
#[derive(Default)]
pub struct Page(pub String);

#[derive(Default)]
pub struct Histogram {
    /// The last is for what no bucket holds.
    counts: [AtomicU64; BUCKETS.len() + 1],
    micros: AtomicU64,
}

impl Histogram {
    pub fn note(&self, span: Duration) {
        let micros = span.as_micros() as u64;
        self.counts[BUCKETS.partition_point(|&limit| limit < micros)].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }
}

impl Page {
    pub fn add(&mut self, name: &str, help: &str, value: impl Display) {
        self.add_each(name, help, [], [([], value)]);
    }

    pub fn add_each<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        samples: impl IntoIterator<Item = ([String; N], impl Display)>,
    ) {
        self.describe(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        for (texts, value) in samples {
            let escaped =
                texts.map(|it| it.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
            let pairs =
                labels.iter().zip(escaped).map(|(label, text)| format!("{label}=\"{text}\""));
            let pairs = if N == 0 {
                String::new()
            } else {
                format!("{{{}}}", Vec::from_iter(pairs).join(","))
            };
            self.0 += &format!("klamm_{name}{pairs} {value}\n");
        }
    }

    pub fn add_histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.describe(name, help, "histogram");
        let seconds = |micros| (micros as f64 / 1e6).to_string();
        let limits = BUCKETS.map(seconds).into_iter().chain(["+Inf".to_owned()]);
        let mut count = 0;
        for (limit, own) in limits.zip(&histogram.counts) {
            count += own.load(Relaxed);
            self.0 += &format!("klamm_{name}_bucket{{le=\"{limit}\"}} {count}\n");
        }
        let sum = seconds(histogram.micros.load(Relaxed));
        self.0 += &format!("klamm_{name}_sum {sum}\nklamm_{name}_count {count}\n");
    }

    fn describe(&mut self, name: &str, help: &str, kind: &str) {
        self.0 += &format!("# HELP klamm_{name} {help}\n# TYPE klamm_{name} {kind}\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text() {
        let mut page = Page::default();
        page.add_each("lag", "Lag.", ["topic"], [(["a\"} 1\n\\".to_owned()], 2)]);
        assert!(page.0.ends_with("gauge\nklamm_lag{topic=\"a\\\"} 1\\n\\\\\"} 2\n"));
    }

    #[test]
    fn buckets_add_up() {
        let (histogram, mut page) = (Histogram::default(), Page::default());
        [1, 2, 60_000].into_iter().for_each(|ms| histogram.note(Duration::from_millis(ms)));
        page.add_histogram("wait", "Waits.", &histogram);
        for line in [r#""0.001"} 1"#, r#""10"} 2"#, r#""+Inf"} 3"#, "sum 60.003", "count 3"] {
            assert!(page.0.contains(line), "{}", page.0);
        }
    }
}
