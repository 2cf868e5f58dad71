//! A certificate authority, and how it is replaced without an outage.
//!
//! The old authority signs the new one, and every new certificate carries that bridge. So whoever
//! trusts only the old one accepts new certificates, whoever has the new files trusts both, and
//! the files may reach pods and clients in any order.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;

use crate::wire::tls::{self, Pem};

const LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);
/// More than any certificate's lifetime, so that none outlives its authority.
const REPLACED_BEFORE_END: Duration = Duration::from_hours(3 * 365 * 24);
const CLOCK_SKEW: Duration = Duration::from_hours(1);

/// In PEM form.
#[derive(Clone, PartialEq, Eq)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
    /// The request for a rotation that it answers.
    pub rotated_at: String,
    pub previous: Option<Previous>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Previous {
    pub certificate: String,
    /// The new authority's certificate, signed by this one.
    pub bridge: String,
    /// When the last Secret got the new authority, which starts the overlap.
    pub distributed_at: Option<Timestamp>,
}

/// Whom a certificate is for. Only one with hosts can serve.
#[derive(Debug)]
pub struct Profile {
    pub name: String,
    pub hosts: BTreeSet<String>,
    pub is_client: bool,
}

impl Profile {
    pub fn client(name: &str) -> Self {
        Self { name: name.to_owned(), hosts: BTreeSet::new(), is_client: true }
    }

    /// For both ends of an internal port.
    pub fn peer(name: &str, hosts: impl IntoIterator<Item = String>) -> Self {
        Self {
            hosts: hosts.into_iter().chain([tls::PEER_NAME.to_owned()]).collect(),
            ..Self::client(name)
        }
    }
}

fn parameters(
    name: &str,
    hosts: Vec<String>,
    now: Timestamp,
    lifetime: Duration,
) -> anyhow::Result<CertificateParams> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    let now = OffsetDateTime::from_unix_timestamp(now.as_second())?;
    (parameters.not_before, parameters.not_after) = (now - CLOCK_SKEW, now + lifetime);
    parameters.use_authority_key_identifier_extension = true;
    Ok(parameters)
}

/// Whether the chain's certificate ends within `margin`.
pub fn ends_within(chain: &str, margin: Duration, now: Timestamp) -> bool {
    tls::expiry(chain).is_none_or(|end| end - now.as_second() <= margin.as_secs() as i64)
}

impl Authority {
    pub fn create(rotated_at: &str, before: Option<&Self>, now: Timestamp) -> anyhow::Result<Self> {
        let name = format!("Klamm authority {:016x}", rand::random::<u64>());
        let (mut parameters, key) =
            (parameters(&name, Vec::new(), now, LIFETIME)?, KeyPair::generate()?);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let previous =
            before.filter(|old| !ends_within(&old.certificate, Duration::ZERO, now)).map(|old| {
                let bridge = parameters.signed_by(&key, &old.issuer()?)?.pem();
                anyhow::Ok(Previous {
                    certificate: old.certificate.clone(),
                    bridge,
                    distributed_at: None,
                })
            });
        let (certificate, previous) = (parameters.self_signed(&key)?.pem(), previous.transpose()?);
        Ok(Self {
            certificate,
            key: key.serialize_pem(),
            rotated_at: rotated_at.to_owned(),
            previous,
        })
    }

    /// What it should be by now. A rotation waits for the one before it to end.
    pub fn next(
        &self,
        rotated_at: Option<&str>,
        overlap: Duration,
        is_distributed: bool,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        let mut next = self.clone();
        if let Some(previous) = &mut next.previous {
            previous.distributed_at = previous.distributed_at.or(is_distributed.then_some(now));
        }
        next.previous
            .take_if(|previous| previous.distributed_at.is_some_and(|at| at + overlap <= now));
        let asked = rotated_at.unwrap_or(&self.rotated_at);
        let is_due =
            asked != self.rotated_at || ends_within(&self.certificate, REPLACED_BEFORE_END, now);
        if is_due && self.previous.is_none() {
            Self::create(asked, Some(self), now)
        } else {
            Ok(next)
        }
    }

    /// Whom to trust.
    pub fn bundle(&self) -> String {
        self.certificate.clone() + self.previous.as_ref().map_or("", |it| &it.certificate)
    }

    pub fn issue(
        &self,
        profile: &Profile,
        lifetime: Duration,
        now: Timestamp,
    ) -> anyhow::Result<Pem> {
        let mut parameters =
            parameters(&profile.name, profile.hosts.iter().cloned().collect(), now, lifetime)?;
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let usages = [
            (!profile.hosts.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth),
            profile.is_client.then_some(ExtendedKeyUsagePurpose::ClientAuth),
        ];
        parameters.extended_key_usages = usages.into_iter().flatten().collect();
        let key = KeyPair::generate()?;
        let bridge = self.previous.as_ref().map_or("", |previous| &previous.bridge);
        let chain = parameters.signed_by(&key, &self.issuer()?)?.pem() + bridge;
        Ok(Pem { chain, key: key.serialize_pem(), authorities: self.bundle() })
    }

    pub fn issuer(&self) -> anyhow::Result<Issuer<'static, KeyPair>> {
        // The parser's own error can quote the key.
        let key = KeyPair::from_pem(&self.key).ok().context("tls.key is not a PKCS #8 key")?;
        Issuer::from_ca_cert_pem(&self.certificate, key).context("tls.crt is not a certificate")
    }
}

#[cfg(test)]
mod tests {
    use rustls::RootCertStore;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};
    use rustls::server::WebPkiClientVerifier;

    use super::*;

    const DAY: Duration = Duration::from_hours(24);
    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn accepts(truster: &Authority, signer: &Authority, now: Timestamp) -> bool {
        let parse = |pem: &str| -> Vec<_> {
            CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
        };
        let chain = parse(&signer.issue(&Profile::client("a"), DAY, now).unwrap().chain);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(parse(&truster.bundle()));
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second() as u64));
        verifier.verify_client_cert(&chain[0], &chain[1..], now).is_ok()
    }

    #[test]
    fn each_stage_of_a_rotation_works_with_the_one_before() {
        let next = |it: &Authority, distributed, days| {
            it.next(Some("again"), DAY, distributed, START + DAY * days).unwrap()
        };
        let old = Authority::create("", None, START).unwrap();
        let both = next(&old, true, 0);
        assert!(next(&both, false, 5) == both, "the overlap starts when every Secret is written");
        let new = next(&next(&both, true, 5), true, 6);
        assert!(next(&new, true, 7) == new && new.certificate == both.certificate);
        for (a, b, works) in [(&old, &both, true), (&both, &new, true), (&old, &new, false)] {
            assert_eq!((accepts(a, b, START), accepts(b, a, START)), (works, works));
        }
    }

    #[test]
    fn an_old_authority_is_replaced_even_after_its_end() {
        let old = Authority::create("", None, START).unwrap();
        for (years, bridged) in [(8, true), (11, false)] {
            let now = START + DAY * 365 * years;
            let new = old.next(None, DAY, true, now).unwrap();
            assert!(new.certificate != old.certificate && accepts(&new, &new, now));
            assert_eq!(accepts(&old, &new, now), bridged);
        }
    }
}
