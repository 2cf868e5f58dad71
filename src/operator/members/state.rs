//! How each member's pod is doing, and which one a roll takes next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use kube::ResourceExt;
use serde_json::Value;

use super::pod::CONTAINER;
use super::{Fleet, Next, Step};
use crate::operator::cache::is_deleting;
use crate::operator::names;
use crate::operator::outcome::{Outcome, State};

/// Fewer crashes than this may be bad luck.
const CRASHES_TO_STALL: i32 = 3;

/// The members that must run, each with the pod that it should have.
pub struct Members<'a> {
    pub fleet: &'a Fleet,
    pub wanted: BTreeMap<i32, Value>,
}

impl Members<'_> {
    pub fn is_ready(&self, member: i32) -> bool {
        self.fleet.pods.get(&member).is_some_and(|pod| is_ready(pod))
    }

    pub(super) fn is_outdated(&self, member: i32) -> bool {
        let pods = self.fleet.pods.get(&member).zip(self.wanted.get(&member));
        pods.is_some_and(|(pod, wanted)| {
            let digest = pod.annotations().get(names::DIGEST).map(String::as_str);
            digest != wanted["metadata"]["annotations"][names::DIGEST].as_str()
        })
    }

    /// The running, outdated members in the order of a roll: any that is not ready, and `last` last.
    pub fn to_restart(&self, last: Option<i32>) -> Vec<i32> {
        let running = self.fleet.pods.iter().filter(|(_, pod)| is_running(pod));
        let mut outdated: Vec<_> =
            running.map(|(&n, _)| n).filter(|&n| self.is_outdated(n)).collect();
        outdated.sort_by_key(|&n| (self.is_ready(n), Some(n) == last, Reverse(n)));
        outdated
    }

    pub fn others(&self, member: i32) -> impl Iterator<Item = i32> {
        self.wanted.keys().copied().filter(move |&other| other != member)
    }

    pub fn restart<O>(&self, members: &[i32]) -> Next<O> {
        let names: Vec<_> = members.iter().map(|&n| self.fleet.pod_name(n)).collect();
        let message = format!("replacing the outdated {}", names.join(" and "));
        let replacements = members.iter().map(|n| (*n, self.wanted[n].clone())).collect();
        (Some(Step::Restart(replacements)), Outcome::reconciling("Restarting", message))
    }

    pub fn retire<O>(&self, member: i32) -> Next<O> {
        let message = format!("removing {}; its volume is kept", self.fleet.pod_name(member));
        (Some(Step::Retire(member)), Outcome::reconciling("Removing", message))
    }

    /// The gravest reason why the pods are not exactly the wanted ones, all ready.
    pub fn trouble(&self) -> Option<Outcome> {
        let leaving = self.fleet.pods.keys().filter(|member| !self.wanted.contains_key(member));
        let troubles = self.wanted.keys().chain(leaving).filter_map(|&n| self.trouble_of(n));
        troubles.min_by_key(|outcome| (outcome.state != State::Stalled, outcome.reason == STARTING))
    }

    fn trouble_of(&self, member: i32) -> Option<Outcome> {
        let name = self.fleet.pod_name(member);
        let waiting = |reason, what: &str| Outcome::reconciling(reason, format!("{name} {what}"));
        let Some(pod) = self.fleet.pods.get(&member) else {
            let volume = self.fleet.volumes.get(&member);
            return Some(match volume.filter(|volume| is_deleting(&***volume)) {
                Some(_) => waiting(STARTING, "waits for its old volume to go"),
                None => waiting(STARTING, "is being created"),
            });
        };
        if is_deleting(&**pod) || !self.wanted.contains_key(&member) {
            return Some(waiting("PodStopping", "is stopping"));
        }
        if is_ready(pod) {
            return None;
        }
        let scheduling = condition(pod, "PodScheduled").filter(|c| c.status == "False");
        if let Some(why) = scheduling.and_then(|condition| condition.message.as_ref()) {
            return Some(waiting("Unschedulable", &format!("has no node: {why}")));
        }
        // An outdated pod that does not run is about to be replaced.
        let failure = container(pod).filter(|_| !self.is_outdated(member));
        let failure = failure.and_then(|container| failure_of(&name, container));
        Some(failure.unwrap_or_else(|| waiting(STARTING, "is not ready")))
    }
}

const STARTING: &str = "PodStarting";

fn failure_of(pod: &str, container: &ContainerStatus) -> Option<Outcome> {
    let state = container.state.as_ref()?;
    let reason = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
    if let Some("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull") =
        reason
    {
        let message = format!(
            "spec.image: {pod} cannot pull {}; correct it, or add imagePullSecrets to \
             spec.podTemplate",
            container.image
        );
        return Some(Outcome::stalled("ImageUnavailable", message));
    }
    if reason == Some("CreateContainerConfigError") {
        let why = state.waiting.as_ref()?.message.as_deref()?;
        let message = format!("spec.podTemplate: {pod} cannot start: {why}");
        return Some(Outcome::stalled("PodFailing", message));
    }
    let exit = container.last_state.as_ref()?.terminated.as_ref()?;
    (state.running.is_none() && container.restart_count >= CRASHES_TO_STALL).then(|| {
        let words = exit.message.as_deref().and_then(|log| log.trim_end().lines().last());
        let how = exit.reason.as_deref().unwrap_or_default();
        let message = format!(
            "{pod} keeps exiting with code {} ({how}): {}",
            exit.exit_code,
            words.unwrap_or("see its log")
        );
        Outcome::stalled("PodFailing", message)
    })
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|c| c.name == CONTAINER)
}

pub fn is_ready(pod: &Pod) -> bool {
    !is_deleting(pod) && condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

pub(super) fn is_running(pod: &Pod) -> bool {
    let state = container(pod).and_then(|container| container.state.as_ref());
    !is_deleting(pod) && state.is_some_and(|state| state.running.is_some())
}

/// The kubelet has given it up, as after an eviction for lack of memory.
pub(super) fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Failed" | "Succeeded"))
}
