//! Leader election: only the operator that holds the Lease acts.

use std::time::Duration;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const NAME: &str = "klamm-operator";
/// How long others wait for a Lease that has stopped changing. Each uses its own clock.
const DURATION: Duration = Duration::from_secs(15);
/// How long the holder goes on without renewing; short of [`DURATION`], so that it stops first.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);

pub struct Election {
    api: Api<Lease>,
    identity: String,
    /// The Lease as last read, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub fn new(client: Client, namespace: &str, identity: String) -> Self {
        Self { api: Api::namespaced(client, namespace), identity, seen: None }
    }

    /// Returns the time from which the Lease counts.
    pub async fn win(&mut self) -> Instant {
        loop {
            let started = Instant::now();
            match timeout(RENEW_DEADLINE, self.claim()).await {
                Ok(Ok(true)) => return started,
                Ok(Ok(false)) => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot claim the Lease {NAME}"),
                Err(_) => tracing::warn!("the API server does not answer"),
            }
            sleep(PERIOD).await;
        }
    }

    /// Renews the Lease, and returns only when it is lost.
    pub async fn hold(&mut self, mut since: Instant) -> anyhow::Error {
        loop {
            let renewal = async {
                sleep(PERIOD).await;
                self.win().await
            };
            match timeout_at(since + RENEW_DEADLINE, renewal).await {
                Ok(renewed) => since = renewed,
                Err(_) => {
                    return anyhow!("cannot renew the Lease {NAME}; another operator may lead");
                }
            }
        }
    }

    /// Lets the next operator start without waiting for the Lease to run out.
    pub async fn resign(&self) -> anyhow::Result<()> {
        let release = async {
            let mut lease = self.api.get(NAME).await?;
            let holder = &mut lease.spec.get_or_insert_default().holder_identity;
            if holder.take_if(|holder| *holder == self.identity).is_some() {
                self.api.replace(NAME, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        timeout(PERIOD, release).await?
    }

    /// The write names the version that was read, so of two rivals only one succeeds.
    async fn claim(&mut self) -> kube::Result<bool> {
        let existing = self.api.get_opt(NAME).await?;
        let spec = existing.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        self.seen.take_if(|(seen, _)| *seen != spec);
        let (_, since) = self.seen.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let Some(spec) = claimed(spec, &self.identity, since.elapsed(), Timestamp::now()) else {
            return Ok(false);
        };
        let (spec, parameters) = (Some(spec), PostParams::default());
        let written = match existing {
            Some(lease) => self.api.replace(NAME, &parameters, &Lease { spec, ..lease }).await,
            None => {
                let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..Default::default() };
                self.api.create(&parameters, &Lease { metadata, spec }).await
            }
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            other => other.map(|_| true),
        }
    }
}

/// The namespace and the name of the pod that leads, in one namespace or in any.
pub async fn holder(client: &Client, namespace: Option<&str>) -> anyhow::Result<(String, String)> {
    let all = Api::<Lease>::all(client.clone());
    let api = namespace.map_or(all, |namespace| Api::namespaced(client.clone(), namespace));
    let leases = api.list(&ListParams::default().fields(&format!("metadata.name={NAME}"))).await;
    let leases = leases.context("cannot look for the operator; try --operator-namespace")?;
    let held = leases.into_iter().filter_map(|Lease { metadata, spec }| {
        spec.and_then(|it| Some((it.renew_time?.0, metadata.namespace?, it.holder_identity?)))
    });
    held.max().map(|(_, namespace, pod)| (namespace, pod)).context("no operator is running")
}

/// The Lease with us as its holder, unless it is someone else's.
fn claimed(
    mut spec: LeaseSpec,
    identity: &str,
    unchanged_for: Duration,
    now: Timestamp,
) -> Option<LeaseSpec> {
    let holder = spec.holder_identity.replace(identity.to_owned()).unwrap_or_default();
    if holder != identity {
        if !holder.is_empty() && unchanged_for < DURATION {
            return None;
        }
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
    Some(spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_lease_is_taken_only_after_it_has_stood_still() {
        let claim = |spec: &LeaseSpec, identity, unchanged_for| {
            claimed(spec.clone(), identity, unchanged_for, Timestamp::UNIX_EPOCH)
        };
        let held = claim(&LeaseSpec::default(), "a", Duration::ZERO).unwrap();
        assert_eq!(claim(&held, "a", Duration::ZERO).as_ref(), Some(&held));
        assert_eq!(claim(&held, "b", RENEW_DEADLINE), None);

        let taken = claim(&held, "b", DURATION).unwrap();
        assert_eq!(taken.holder_identity.as_deref(), Some("b"));
        assert_eq!(taken.lease_transitions, Some(1));
    }
}
