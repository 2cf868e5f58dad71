//! How a pass ended, and the conditions that say so. They follow kstatus.

use std::fmt::{self, Display};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::api::{Problem, Progress};

/// The most that an Event's note may hold.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Converged.
    Ready,
    /// Under way, and will get there unaided.
    Reconciling,
    /// Needs a person.
    Stalled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub state: State,
    /// One word in CamelCase.
    pub reason: &'static str,
    pub message: String,
}

/// A condition beside the three that every kind has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub kind: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Outcome {
    pub fn ready(message: impl Display) -> Self {
        Self::new(State::Ready, "Converged", message)
    }

    pub fn reconciling(reason: &'static str, message: impl Display) -> Self {
        Self::new(State::Reconciling, reason, message)
    }

    pub fn stalled(reason: &'static str, message: impl Display) -> Self {
        Self::new(State::Stalled, reason, message)
    }

    fn new(state: State, reason: &'static str, message: impl Display) -> Self {
        Self { state, reason, message: shorten(message) }
    }

    /// A condition keeps its time for as long as its status stays, so a repeat changes nothing.
    pub fn progress(
        &self,
        remarks: &[Remark],
        generation: i64,
        before: Option<&Progress>,
        now: Timestamp,
    ) -> Progress {
        let states = [
            ("Ready", State::Ready),
            ("Reconciling", State::Reconciling),
            ("Stalled", State::Stalled),
        ];
        let standard = states.map(|(kind, state)| {
            let holds = self.state == state;
            let explained = holds || state == State::Ready;
            let message = if explained { self.message.clone() } else { String::new() };
            Remark { kind, holds, reason: self.reason, message }
        });
        let condition = |remark: &Remark| {
            let status = if remark.holds { "True" } else { "False" };
            let earlier = before.and_then(|before| before.condition(remark.kind));
            let since = earlier.filter(|earlier| earlier.status == status);
            Condition {
                type_: remark.kind.to_owned(),
                status: status.to_owned(),
                reason: remark.reason.to_owned(),
                message: shorten(&remark.message),
                observed_generation: Some(generation),
                last_transition_time: since.map_or(Time(now), |c| c.last_transition_time.clone()),
            }
        };
        let conditions = standard.iter().chain(remarks).map(condition).collect();
        Progress { observed_generation: generation, conditions }
    }
}

fn shorten(message: impl Display) -> String {
    let mut message = format!("{message:#}");
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
}

impl From<Problem> for Outcome {
    fn from(problem: Problem) -> Self {
        Self::stalled("InvalidSpec", problem)
    }
}

/// A pass can end early with `?`, and then reports this.
impl std::error::Error for Outcome {}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_keeps_its_time_until_its_status_changes() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let waiting = Outcome::reconciling("Starting", "pods are starting");
        let first = waiting.progress(&[], 1, None, at(1));
        assert_eq!(waiting.progress(&[], 1, Some(&first), at(2)), first);

        let ready = Outcome::ready("done").progress(&[], 2, Some(&first), at(3));
        let summary: Vec<_> = (ready.conditions.iter())
            .map(|c| (c.type_.as_str(), c.status.as_str(), c.last_transition_time.0.as_second()))
            .collect();
        assert_eq!(
            summary,
            [("Ready", "True", 3), ("Reconciling", "False", 3), ("Stalled", "False", 1)]
        );
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(Outcome::ready("€".repeat(2000)).message, "€".repeat(341));
    }
}
