//! The operator's certificate authorities, and the certificates that it keeps current.
//!
//! Each ensemble and cluster has two: one for its internal ports and one for its clients. All of
//! this needs only the API server, so it also recovers members whose certificates have expired.

mod authority;
mod secrets;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

pub use self::authority::{Authority, Profile};
use self::authority::{Previous, ends_within};
pub use self::secrets::{Content, Place};
use super::context::Context;
use super::members::Fleet;
use super::names;
use super::outcome::{Outcome, Remark};
use crate::api::members::MemberSpec;
use crate::wire::net::Dialer;
use crate::wire::tls::{Connector, PEER_NAME};

const ROTATED_AT: &str = "klamm.dev/rotated-at";
const DISTRIBUTED_AT: &str = "klamm.dev/distributed-at";
/// The operator's own certificate never leaves its memory, and lasts until the next rotation.
const OWN_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

#[derive(Clone, Copy)]
pub enum Purpose {
    Internal,
    Client,
}

/// The name of an authority's Secret. `stem` is what the members' names start with.
pub fn authority_name(stem: &str, purpose: Purpose) -> String {
    match purpose {
        Purpose::Internal => format!("{stem}-internal-ca"),
        Purpose::Client => format!("{stem}-client-ca"),
    }
}

/// How dependent Secrets name an authority.
pub fn reference(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

/// An authority, with what its resource asks of it.
pub struct Issuer {
    authority: Authority,
    reference: String,
    pub lifetime: Duration,
}

impl Issuer {
    /// Creates or rotates one of a resource's own authorities.
    pub async fn keep(context: &Context, fleet: &Fleet, purpose: Purpose) -> anyhow::Result<Self> {
        let name = authority_name(&fleet.stem(), purpose);
        let (reference, wishes) = (reference(&fleet.namespace, &name), &fleet.spec.certificates);
        let (asked, overlap) =
            (wishes.rotated_at.as_deref(), wishes.overlap().map_err(Outcome::from)?);
        let place = Place { outlives_owner: true, ..fleet.secret(name.clone()) };
        let kept = place.keep(context, |before| {
            let now = Timestamp::now();
            if before.data.is_empty() {
                return Authority::create(asked.unwrap_or_default(), None, now).map(store);
            }
            let issuer = Self::load(before, &reference, &fleet.spec)?;
            issuer
                .authority
                .next(asked, overlap, issuer.straggler(context).is_none(), now)
                .map(store)
        });
        Ok(Self::load(&kept.await?, &reference, &fleet.spec)?)
    }

    /// An authority that the pass of its own resource keeps.
    pub fn find(
        context: &Context,
        namespace: &str,
        name: &str,
        spec: &MemberSpec,
    ) -> Result<Self, Outcome> {
        let content = context.secrets.get(namespace, name).map(|secret| Content::of(&secret));
        Self::load(&content.unwrap_or_default(), &reference(namespace, name), spec)
    }

    fn load(content: &Content, reference: &str, spec: &MemberSpec) -> Result<Self, Outcome> {
        if content.data.is_empty() {
            let message = format!("Secret {reference} is not there yet");
            return Err(Outcome::reconciling(
                if spec.paused { "Paused" } else { "WaitingForSecret" },
                message,
            ));
        }
        let previous = content.data.get("previous.crt").map(|certificate| Previous {
            certificate: certificate.clone(),
            bridge: content.get("bridge.crt").to_owned(),
            distributed_at: content.annotations.get(DISTRIBUTED_AT).and_then(|at| at.parse().ok()),
        });
        let authority = Authority {
            certificate: content.get("tls.crt").to_owned(),
            key: content.get("tls.key").to_owned(),
            rotated_at: content.annotations.get(ROTATED_AT).cloned().unwrap_or_default(),
            previous,
        };
        authority.issuer().map_err(|error| {
            let message = format!(
                "Secret {reference}: {error}; restore it, or delete it to get a new authority"
            );
            Outcome::stalled("InvalidSecret", message)
        })?;
        Ok(Self {
            authority,
            reference: reference.to_owned(),
            lifetime: spec.certificates.lifetime()?,
        })
    }

    /// Changes whenever the set of trusted authorities does.
    pub fn trust(&self) -> String {
        names::digest(&self.authority.bundle())
    }

    /// A Secret that has yet to get this authority, during a rotation.
    fn straggler(&self, context: &Context) -> Option<String> {
        self.authority.previous.as_ref()?;
        let (reference, trust) = (Some(&self.reference), Some(&self.trust()));
        let is_behind = |secret: &Secret| {
            let annotations = secret.annotations();
            annotations.get(names::AUTHORITY) == reference && annotations.get(names::TRUST) != trust
        };
        let behind = context.secrets.filter_all(is_behind);
        behind.iter().map(|it| self::reference(&names::namespace(&**it), &it.name_any())).min()
    }

    /// `ca.crt`, and for a profile `tls.crt` and `tls.key`. Those in `before` stay while they serve.
    pub fn content(&self, profile: Option<&Profile>, before: &Content) -> anyhow::Result<Content> {
        let mut content = Content::default();
        content.annotate(names::AUTHORITY, self.reference.clone());
        content.annotate(names::TRUST, self.trust());
        content.set("ca.crt", self.authority.bundle());
        let Some(profile) = profile else { return Ok(content) };

        let (mut chain, mut key) =
            (before.get("tls.crt").to_owned(), before.get("tls.key").to_owned());
        let digest = |chain: &str, key: &str| {
            names::digest(&format!(
                "{profile:?} {:?} {} {chain} {key}",
                self.lifetime,
                self.trust()
            ))
        };
        let now = Timestamp::now();
        let is_as_wanted = before.annotations.get(names::DIGEST) == Some(&digest(&chain, &key));
        if !is_as_wanted || ends_within(&chain, self.lifetime / 2, now) {
            let issued = self.authority.issue(profile, self.lifetime, now)?;
            (chain, key) = (issued.chain, issued.key);
        }
        content.annotate(names::DIGEST, digest(&chain, &key));
        content.set("tls.crt", chain);
        content.set("tls.key", key);
        Ok(content)
    }

    /// Keeps a certificate in one of a resource's Secrets.
    pub async fn certify(
        &self,
        context: &Context,
        fleet: &Fleet,
        name: String,
        profile: &Profile,
    ) -> anyhow::Result<()> {
        fleet
            .secret(name)
            .keep(context, |before| self.content(Some(profile), before))
            .await
            .map(drop)
    }

    /// For the operator's calls to internal ports.
    pub fn dialer(&self) -> anyhow::Result<Dialer> {
        let pem =
            self.authority.issue(&Profile::peer("operator", []), OWN_LIFETIME, Timestamp::now())?;
        Ok(Connector::new(&pem, PEER_NAME)?.into())
    }
}

fn store(Authority { certificate, key, rotated_at, previous }: Authority) -> Content {
    let mut content = Content::default();
    content.set("tls.crt", certificate);
    content.set("tls.key", key);
    content.annotate(ROTATED_AT, rotated_at);
    if let Some(Previous { certificate, bridge, distributed_at }) = previous {
        content.set("previous.crt", certificate);
        content.set("bridge.crt", bridge);
        distributed_at.into_iter().for_each(|at| content.annotate(DISTRIBUTED_AT, at.to_string()));
    }
    content
}

pub fn rotation(context: &Context, issuers: [&Issuer; 2]) -> Remark {
    let holds = issuers.iter().any(|issuer| issuer.authority.previous.is_some());
    let (reason, message) = match issuers.iter().find_map(|issuer| issuer.straggler(context)) {
        Some(secret) => {
            ("Distributing", format!("Secret {secret} has yet to get the new authority"))
        }
        None if holds => (
            "Overlap",
            "the old authorities are trusted until spec.certificates.overlap ends".to_owned(),
        ),
        None => ("Current", String::new()),
    };
    Remark { kind: "Rotating", holds, reason, message }
}
