//! Shows each resource's status: a line when it changes, and all of it in `status.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{replace_file, say};
use crate::api::Reported;
use crate::api::bundle::title;
use crate::operator::controller::Report;
use crate::operator::outcome::{Outcome, State};

/// Lag and progress change all the time, so they are printed at most this often.
const DETAIL_INTERVAL: Duration = Duration::from_secs(5);
/// The fields of a status that are printed at once, with their labels.
const HEADLINE_FIELDS: [(&str, &str); 5] = [
    ("partitions", "partitions"),
    ("replicationFactor", "replication factor"),
    ("state", "state"),
    ("members", "members"),
    ("idleMembers", "idle"),
];

pub struct Board {
    file: PathBuf,
    rows: BTreeMap<String, Row>,
    unsaved: bool,
}

struct Row {
    resource: Value,
    outcome: Outcome,
    line: Line,
    printed: Option<(Line, Instant)>,
}

#[derive(Clone, PartialEq)]
struct Line {
    headline: String,
    detail: String,
}

impl Board {
    pub fn new(data_dir: &Path) -> Self {
        Self { file: data_dir.join("status.json"), rows: BTreeMap::new(), unsaved: true }
    }

    /// Writes the report into the resource's status, as the operator does.
    pub fn post<K: Reported>(&mut self, resource: &mut K, report: Report<K>) {
        let Report { outcome, mut status, remarks, .. } = report;
        let generation = resource.meta().generation.unwrap_or_default();
        *status.as_mut() =
            outcome.progress(&remarks, generation, resource.progress(), Timestamp::now());
        *resource.status_mut() = Some(status);

        let (title, resource) = (title(resource), json!(resource));
        let before = self.rows.remove(&title);
        self.unsaved |= before.as_ref().is_none_or(|row| row.resource != resource);
        let holding = remarks.iter().filter(|remark| remark.holds).map(|remark| remark.kind);
        let line = Line::new(&resource["status"], &outcome, holding);
        let printed = before.and_then(|row| row.printed);
        self.rows.insert(title, Row { resource, outcome, line, printed });
    }

    pub fn remove(&mut self, resource: &impl Reported, farewell: &str) {
        let title = title(resource);
        self.rows.remove(&title);
        self.unsaved = true;
        say(format_args!("{title} {farewell}"));
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.rows.values().map(|row| &row.outcome)
    }

    pub fn print_changes(&mut self) {
        for (title, Row { line, printed, .. }) in &mut self.rows {
            let is_due = printed.as_ref().is_none_or(|(last, at)| {
                last.headline != line.headline || (last != line && at.elapsed() >= DETAIL_INTERVAL)
            });
            if is_due {
                say(format_args!("{title} {}{}", line.headline, line.detail));
                *printed = Some((line.clone(), Instant::now()));
            }
        }
    }

    /// A full disk must not end the run, so a failure waits for the next change.
    pub fn save(&mut self) {
        if std::mem::take(&mut self.unsaved) {
            let items: Vec<_> = self.rows.values().map(|row| &row.resource).collect();
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            if let Err(error) = replace_file(&self.file, format!("{list:#}\n").as_bytes()) {
                tracing::warn!("{error:#}");
            }
        }
    }
}

impl Drop for Board {
    /// The file would go on saying that all is well.
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.file);
    }
}

impl Line {
    fn new<'a>(status: &Value, outcome: &Outcome, remarks: impl Iterator<Item = &'a str>) -> Self {
        let figure = |(field, label): (&str, &str)| match &status[field] {
            Value::Null => None,
            Value::String(text) => Some(format!("{label} {text}")),
            number => Some(format!("{label} {number}")),
        };
        let mut words = vec![format!("{:?}", outcome.state)];
        words.extend(remarks.map(str::to_owned));
        words.extend(HEADLINE_FIELDS.into_iter().filter_map(figure));
        let lag = figure(("lag", "lag")).map(|lag| format!(", {lag}")).unwrap_or_default();
        let message = outcome.message.replace(char::is_control, " ");
        match outcome.state {
            State::Stalled => {
                Self { headline: format!("Stalled: {message}"), detail: String::new() }
            }
            _ => Self { headline: words.join(", "), detail: format!("{lag}: {message}") },
        }
    }
}
