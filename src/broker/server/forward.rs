//! Passes a request's changes to the controller.

use std::collections::BTreeMap;

use super::{Server, patience};
use crate::broker::controller::{Answer, Command, Request};
use crate::broker::refusal::{Refusal, refuse};

impl Server {
    /// Sends on the commands that are valid, each under a key that no other may share.
    pub(super) async fn forward<K: Ord>(
        &self,
        commands: Vec<(K, Result<Command, Refusal>)>,
        dry_run: bool,
        timeout_ms: i32,
    ) -> Vec<Result<Answer, Refusal>> {
        let (keys, commands): (Vec<_>, Vec<_>) = commands.into_iter().unzip();
        let mut uses = BTreeMap::<_, usize>::new();
        keys.iter().for_each(|key| *uses.entry(key).or_default() += 1);
        let mut request = Request { commands: Vec::new(), dry_run };
        let checks = keys.iter().zip(commands).map(|(key, command)| {
            if uses[key] > 1 {
                refuse!(InvalidRequest, "the request names it more than once");
            }
            command.map(|command| request.commands.push(command))
        });
        let checks: Vec<_> = checks.collect();
        let mut answers = self.controller.ask(request, patience(timeout_ms)).await.into_iter();
        let mut next = || answers.next().expect("each command is answered");
        checks.into_iter().map(|check| check.and_then(|()| next())).collect()
    }
}
