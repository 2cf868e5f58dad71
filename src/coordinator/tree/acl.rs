//! Who may do what to a znode: the `world`, `auth`, `digest`, `ip`, `sasl` and `x509` schemes.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::wire::zookeeper::request::Auth;
use crate::wire::zookeeper::{ErrorCode, Grant, Permissions, Result};

const MAX_DIGESTS: usize = 16;
const MAX_USER_BYTES: usize = 256;
const MAX_GRANTS: usize = 1024;

pub const OPEN: Grant<&str> =
    Grant { permissions: Permissions::ALL, scheme: "world", id: "anyone" };

/// What a connection has shown about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub address: IpAddr,
    /// Its certificate's.
    subject: Option<String>,
    /// From a SASL login.
    pub user: Option<String>,
    /// Each is `user:hash`.
    digests: Vec<String>,
}

impl Caller {
    pub fn new(address: IpAddr, subject: Option<String>) -> Self {
        Self { address: address.to_canonical(), subject, user: None, digests: Vec::new() }
    }

    pub fn authenticate(&mut self, auth: &Auth) -> Result<()> {
        match auth.scheme {
            "ip" => return Ok(()),
            "x509" if self.subject.is_some() => return Ok(()),
            "digest" => {}
            _ => return Err(ErrorCode::AuthFailed),
        }
        let secret = String::from_utf8_lossy(auth.secret);
        let user = user_of(&secret);
        let hash = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, auth.secret));
        let id = format!("{user}:{hash}");
        if !self.digests.contains(&id) {
            if self.digests.len() == MAX_DIGESTS || user.len() > MAX_USER_BYTES {
                return Err(ErrorCode::AuthFailed);
            }
            self.digests.push(id);
        }
        Ok(())
    }

    /// The schemes and IDs that it has proved.
    pub fn identities(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let subject = self.subject.iter().map(|subject| ("x509", &**subject));
        let user = self.user.iter().map(|user| ("sasl", &**user));
        subject.chain(user).chain(self.digests.iter().map(|id| ("digest", &**id)))
    }

    fn matches(&self, grant: Grant<&str>) -> bool {
        match grant.scheme {
            "world" => true,
            "ip" => Network::parse(grant.id).is_some_and(|network| network.contains(self.address)),
            scheme => self.identities().any(|own| own == (scheme, grant.id)),
        }
    }
}

/// The part of a digest ID or secret before the colon.
pub fn user_of(id: &str) -> &str {
    id.split_once(':').map_or(id, |(user, _)| user)
}

struct Network {
    address: IpAddr,
    prefix_bits: u32,
}

impl Network {
    fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
        let address: IpAddr = address.parse().ok()?;
        let all_bits = if address.is_ipv4() { 32 } else { 128 };
        let prefix_bits = prefix.map_or(Ok(all_bits), str::parse).ok()?;
        (prefix_bits <= all_bits).then_some(Self { address, prefix_bits })
    }

    fn contains(&self, address: IpAddr) -> bool {
        let common_bits = match (self.address, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common_bits >= self.prefix_bits
    }
}

/// A znode's access control list. The usual one, [`OPEN`] alone, takes no memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acl(Option<Arc<Vec<Grant<String>>>>);

impl Acl {
    pub fn grants(&self) -> impl Iterator<Item = Grant<&str>> {
        let own = self.0.iter().flat_map(|grants| grants.iter()).map(|grant| Grant {
            permissions: grant.permissions,
            scheme: &*grant.scheme,
            id: &*grant.id,
        });
        own.chain(self.0.is_none().then_some(OPEN))
    }

    pub fn is_open(&self) -> bool {
        self.0.is_none()
    }

    pub fn allows(&self, caller: &Caller, wanted: Permissions) -> bool {
        self.is_open()
            || self
                .grants()
                .any(|grant| grant.permissions.0 & wanted.0 != 0 && caller.matches(grant))
    }

    pub fn check(&self, caller: &Caller, wanted: Permissions) -> Result<()> {
        if self.allows(caller, wanted) { Ok(()) } else { Err(ErrorCode::NoAuth) }
    }
}

/// Lets znodes with equal lists share one copy.
#[derive(Default)]
pub struct AclPool {
    lists: BTreeSet<Arc<Vec<Grant<String>>>>,
    sweep_at: usize,
}

impl AclPool {
    /// Validates a list that a client sent, and puts the caller's identities in place of `auth`.
    pub fn resolve(&mut self, requested: &[Grant<&str>], caller: &Caller) -> Result<Acl> {
        if requested == [OPEN] {
            return Ok(Acl::default());
        }
        let (mut grants, mut seen) = (Vec::new(), BTreeSet::new());
        for &grant in requested.iter().filter(|&grant| seen.insert(grant)) {
            match (grant.scheme, grant.id) {
                ("world", "anyone") => grants.push(grant),
                ("digest", id) if id.trim_end_matches(':').split(':').count() == 2 => {
                    grants.push(grant);
                }
                ("ip", id) if Network::parse(id).is_some() => grants.push(grant),
                ("x509", id) if id.contains('=') => grants.push(grant),
                ("auth", _) if caller.identities().next().is_some() => {
                    grants.extend(caller.identities().map(|(scheme, id)| Grant {
                        scheme,
                        id,
                        ..grant
                    }));
                }
                ("sasl", id) if !id.is_empty() => grants.push(grant),
                _ => return Err(ErrorCode::InvalidAcl),
            }
            if grants.len() > MAX_GRANTS {
                return Err(ErrorCode::InvalidAcl);
            }
        }
        if grants.is_empty() { Err(ErrorCode::InvalidAcl) } else { Ok(self.share(&grants)) }
    }

    pub fn share(&mut self, grants: &[Grant<&str>]) -> Acl {
        if grants == [OPEN] {
            return Acl::default();
        }
        let own = |grant: &Grant<&str>| Grant {
            permissions: grant.permissions,
            scheme: grant.scheme.to_owned(),
            id: grant.id.to_owned(),
        };
        let list: Vec<_> = grants.iter().map(own).collect();
        if let Some(shared) = self.lists.get(&list) {
            return Acl(Some(shared.clone()));
        }
        if self.lists.len() >= self.sweep_at {
            self.lists.retain(|list| Arc::strong_count(list) > 1);
            self.sweep_at = 2 * self.lists.len() + 16;
        }
        let list = Arc::new(list);
        self.lists.insert(list.clone());
        Acl(Some(list))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(scheme: &str, id: &str, caller: &Caller) -> Result<bool> {
        let acl = AclPool::default().resolve(&[Grant { scheme, id, ..OPEN }], caller)?;
        Ok(acl.allows(caller, Permissions::READ))
    }

    #[test]
    fn an_ip_grant_covers_its_network_only() {
        let caller = Caller::new("::ffff:10.1.2.3".parse().unwrap(), None);
        for inside in ["10.1.2.3", "10.1.0.0/16", "10.1.2.2/31", "0.0.0.0/0"] {
            assert_eq!(allows("ip", inside, &caller), Ok(true), "{inside}");
        }
        for outside in ["10.1.2.2", "10.2.0.0/16", "::/0"] {
            assert_eq!(allows("ip", outside, &caller), Ok(false), "{outside}");
        }
        for bad in ["10.1.2", "10.1.2.3/33", "10.1.2.3/", "host"] {
            assert_eq!(allows("ip", bad, &caller), Err(ErrorCode::InvalidAcl), "{bad}");
        }
    }

    #[test]
    fn a_digest_is_the_one_that_apache_zookeeper_computes() {
        let id = "super:D/InIHSb7yEEbrWz8b9l71RjZJU=";
        let mut caller = Caller::new([127, 0, 0, 1].into(), None);
        assert_eq!(allows("digest", id, &caller), Ok(false));
        assert_eq!(allows("auth", "", &caller), Err(ErrorCode::InvalidAcl));
        caller.authenticate(&Auth { scheme: "digest", secret: b"super:test" }).unwrap();
        assert_eq!(allows("digest", id, &caller), Ok(true));
        assert_eq!(allows("auth", "", &caller), Ok(true));
    }
}
