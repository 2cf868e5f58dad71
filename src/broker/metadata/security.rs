//! ACLs, credentials and quotas.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::wire::kafka::acl::{ANY, Acl};
use crate::wire::kafka::scram::Mechanism;

/// As a filter's pattern: every ACL that applies to the name.
const MATCH: i8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Security {
    /// By principal.
    pub acls: OrdMap<String, Arc<BTreeSet<Acl>>>,
    pub acl_count: usize,
    /// By user.
    pub credentials: OrdMap<String, BTreeMap<Mechanism, Credential>>,
    pub quotas: OrdMap<Entity, Rates>,
}

/// Enough to check a password, but not to log in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub iterations: i32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

/// Whom a quota is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Entity {
    pub user: Whom,
    pub client: Whom,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Whom {
    #[default]
    Unset,
    Default,
    Named(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    Produce,
    Consume,
}

/// Bytes per second, each above zero.
pub type Rates = BTreeMap<Direction, u64>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SecurityChange {
    AclAdded(Acl),
    AclRemoved(Acl),
    Credentials(String, BTreeMap<Mechanism, Credential>),
    Quota(Entity, Rates),
}

/// With Kafka's codes, which here include [`ANY`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AclFilter {
    pub kind: i8,
    pub name: Option<String>,
    pub pattern: i8,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: i8,
    pub permission: i8,
}

impl Credential {
    pub fn new(mechanism: Mechanism, salt: &[u8], iterations: i32, salted_password: &[u8]) -> Self {
        let stored_key = mechanism.hash(&mechanism.sign(salted_password, b"Client Key"));
        let server_key = mechanism.sign(salted_password, b"Server Key");
        Self { salt: salt.to_vec(), iterations, stored_key, server_key }
    }
}

impl AclFilter {
    fn matches(&self, acl: &Acl) -> bool {
        let is = |wanted: i8, actual: i8| wanted == ANY || wanted == actual;
        let name = self.name.as_ref();
        let has_name = match self.pattern {
            MATCH => name.is_none_or(|name| acl.covers(name)),
            pattern => is(pattern, acl.pattern as i8) && name.is_none_or(|name| *name == acl.name),
        };
        has_name
            && is(self.kind, acl.kind as i8)
            && is(self.operation, acl.operation as i8)
            && is(self.permission, acl.permission as i8)
            && self.host.as_ref().is_none_or(|host| *host == acl.host)
    }
}

impl Security {
    pub fn credential(&self, user: &str, mechanism: Mechanism) -> Option<&Credential> {
        self.credentials.get(user)?.get(&mechanism)
    }

    pub fn find_acls(&self, filter: &AclFilter) -> Vec<Acl> {
        let lists: Vec<_> = match &filter.principal {
            Some(principal) => self.acls.get(principal).into_iter().collect(),
            None => self.acls.values().collect(),
        };
        lists
            .into_iter()
            .flat_map(|acls| acls.iter())
            .filter(|acl| filter.matches(acl))
            .cloned()
            .collect()
    }

    pub fn apply(&mut self, change: SecurityChange) {
        match change {
            SecurityChange::AclAdded(acl) => {
                let acls = Arc::make_mut(self.acls.entry(acl.principal.clone()).or_default());
                self.acl_count += usize::from(acls.insert(acl));
            }
            SecurityChange::AclRemoved(acl) => {
                let acls = Arc::make_mut(self.acls.entry(acl.principal.clone()).or_default());
                self.acl_count -= usize::from(acls.remove(&acl));
                if acls.is_empty() {
                    self.acls.remove(&acl.principal);
                }
            }
            SecurityChange::Credentials(user, none) if none.is_empty() => {
                drop(self.credentials.remove(&user))
            }
            SecurityChange::Credentials(user, all) => drop(self.credentials.insert(user, all)),
            SecurityChange::Quota(entity, none) if none.is_empty() => {
                drop(self.quotas.remove(&entity))
            }
            SecurityChange::Quota(entity, rates) => drop(self.quotas.insert(entity, rates)),
        }
    }
}
