//! Changing ACLs, credentials and quotas.

use std::collections::BTreeMap;

use super::{Answer, Controller, Decision};
use crate::broker::metadata::{AclFilter, Credential, Direction, Entity, Record, SecurityChange};
use crate::broker::refusal::refuse;
use crate::wire::kafka::acl::Acl;
use crate::wire::kafka::scram::Mechanism;

/// Of each: ACLs, users with credentials, and quotas.
const MAX_ENTRIES: usize = 200_000;
/// Each of a principal's requests goes through its ACLs.
const MAX_ACLS_PER_PRINCIPAL: usize = 10_000;

impl Controller {
    pub(super) fn add_acl(&mut self, acl: Acl) -> Decision {
        let own = self.image.security.acls.get(&acl.principal);
        if own.is_some_and(|own| own.contains(&acl)) {
            return Ok(Answer::Done);
        }
        if own.is_some_and(|own| own.len() >= MAX_ACLS_PER_PRINCIPAL) {
            refuse!(PolicyViolation, "a principal has at most {MAX_ACLS_PER_PRINCIPAL} ACLs");
        }
        self.secure(self.image.security.acl_count + 1, SecurityChange::AclAdded(acl))
    }

    pub(super) fn remove_acls(&mut self, filter: &AclFilter) -> Decision {
        let removed = self.image.security.find_acls(filter);
        for acl in &removed {
            self.record(Record::SecurityChanged(SecurityChange::AclRemoved(acl.clone())));
        }
        Ok(Answer::RemovedAcls(removed))
    }

    pub(super) fn set_credentials(
        &mut self,
        user: String,
        changes: Vec<(Mechanism, Option<Credential>)>,
    ) -> Decision {
        let all = &self.image.security.credentials;
        let before = all.get(&user).cloned().unwrap_or_default();
        if changes.iter().any(|(mechanism, new)| new.is_none() && !before.contains_key(mechanism)) {
            refuse!(ResourceNotFound, "user {user:?} has no such credential");
        }
        let count = all.len() + usize::from(before.is_empty());
        match edited(&before, changes) {
            Some(after) => self.secure(count, SecurityChange::Credentials(user, after)),
            None => Ok(Answer::Done),
        }
    }

    pub(super) fn set_quota(
        &mut self,
        entity: Entity,
        changes: Vec<(Direction, Option<u64>)>,
    ) -> Decision {
        let all = &self.image.security.quotas;
        let before = all.get(&entity).cloned().unwrap_or_default();
        let count = all.len() + usize::from(before.is_empty());
        match edited(&before, changes) {
            Some(after) => self.secure(count, SecurityChange::Quota(entity, after)),
            None => Ok(Answer::Done),
        }
    }

    /// `count` is how many entries of its kind there would be.
    fn secure(&mut self, count: usize, change: SecurityChange) -> Decision {
        if count > MAX_ENTRIES {
            refuse!(PolicyViolation, "a cluster holds at most {MAX_ENTRIES} of these");
        }
        self.record(Record::SecurityChanged(change));
        Ok(Answer::Done)
    }
}

/// `None` if nothing changes.
fn edited<K: Ord + Clone, V: Clone + PartialEq>(
    before: &BTreeMap<K, V>,
    changes: Vec<(K, Option<V>)>,
) -> Option<BTreeMap<K, V>> {
    let mut after = before.clone();
    for (key, value) in changes {
        after.remove(&key);
        after.extend(value.map(|value| (key, value)));
    }
    (after != *before).then_some(after)
}
