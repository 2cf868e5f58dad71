//! The leader's record of when it last heard of each session.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{ConnectionId, Sessions};
use crate::wire::zookeeper::SessionId;

/// A leader that was not running could not hear from clients, so a long gap counts only this much.
const LONGEST_STEP: Duration = Duration::from_millis(200);

/// Each leader starts with a new one, which gives every session a full timeout.
#[derive(Default)]
pub struct Expiry {
    clock: Duration,
    heard: BTreeMap<SessionId, (ConnectionId, Duration)>,
}

impl Expiry {
    /// The session's timeout starts again at the next [`Expiry::advance`].
    pub fn touch(&mut self, session: SessionId) {
        self.heard.remove(&session);
    }

    /// Returns the sessions that have been silent for their timeout, each with its last connection.
    pub fn advance(
        &mut self,
        step: Duration,
        sessions: &Sessions,
    ) -> Vec<(SessionId, ConnectionId)> {
        self.clock += step.min(LONGEST_STEP);
        let mut silent = Vec::new();
        for (&id, session) in sessions {
            let just_now = (session.owner, self.clock);
            let heard = self.heard.entry(id).or_insert(just_now);
            if heard.0 != session.owner {
                *heard = just_now;
            } else if self.clock - heard.1 >= session.timeout() {
                silent.push((id, session.owner));
                *heard = just_now;
            }
        }
        if self.heard.len() > sessions.len() {
            self.heard.retain(|id, _| sessions.contains_key(id));
        }
        silent
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::Session;
    use super::*;

    const TICK: Duration = Duration::from_millis(100);

    fn session(timeout_millis: i32) -> Session {
        Session { password: [0; 16], timeout_millis, owner: ConnectionId(0) }
    }

    #[test]
    fn a_session_expires_after_its_timeout_of_silence_and_never_before() {
        for seed in 0..50 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut sessions: Sessions =
                (1..=8).map(|n| (SessionId(n), session(1000 + 100 * n as i32))).collect();
            let mut last_sign: BTreeMap<_, _> = sessions.keys().map(|&id| (id, 0)).collect();
            let mut expiry = Expiry::default();
            for tick in 0_u32..400 {
                for (&id, sign) in &mut last_sign {
                    match rng.random_range(0..10) {
                        0 => expiry.touch(id),
                        1 => sessions[&id].owner.0 += 1,
                        _ => continue,
                    }
                    *sign = tick;
                }
                let due: Vec<_> = (sessions.iter())
                    .filter(|(id, session)| TICK * (tick - last_sign[id]) >= session.timeout())
                    .map(|(&id, session)| (id, session.owner))
                    .collect();
                assert_eq!(expiry.advance(TICK, &sessions), due, "seed {seed}");
                for (id, _) in due {
                    sessions.remove(&id);
                    last_sign.remove(&id);
                }
            }
            expiry.advance(TICK, &sessions);
            assert_eq!(expiry.heard.len(), sessions.len(), "seed {seed}");
        }
    }

    #[test]
    fn a_leader_that_was_paused_expires_nobody_on_waking() {
        let sessions = Sessions::unit(SessionId(1), session(1000));
        let mut expiry = Expiry::default();
        expiry.advance(TICK, &sessions);
        assert_eq!(expiry.advance(Duration::from_secs(60), &sessions), []);
    }
}
