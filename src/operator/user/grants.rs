//! Turns a BrokerUser's `access` into ACLs.

use std::collections::BTreeSet;

use crate::api::user::{Grant, Use};
use crate::wire::kafka::acl::Operation::*;
use crate::wire::kafka::acl::{
    Acl, CLUSTER, Kind, Operation, Pattern, Permission, WILDCARD, principal,
};

const INTERNAL_TOPICS: &str = "__*";

/// `name` may end in `*`.
fn acl(user: &str, permission: Permission, operation: Operation, kind: Kind, name: &str) -> Acl {
    let (name, pattern) = match name.strip_suffix('*') {
        None | Some("") => (name, Pattern::Literal),
        Some(prefix) => (prefix, Pattern::Prefixed),
    };
    let (name, host) = (name.to_owned(), WILDCARD.to_owned());
    Acl { kind, name, pattern, principal: principal(user), host, operation, permission }
}

pub fn everything(user: &str) -> BTreeSet<Acl> {
    let all = [Kind::Topic, Kind::Group, Kind::TransactionalId].map(|kind| (kind, WILDCARD));
    let all = all.into_iter().chain([(Kind::Cluster, CLUSTER)]);
    all.map(|(kind, name)| acl(user, Permission::Allow, All, kind, name)).collect()
}

pub fn acls(user: &str, access: &[Grant]) -> BTreeSet<Acl> {
    let mut acls = BTreeSet::new();
    for Grant { topic, group, transactional_id, allow } in access {
        let mut grant = |kind, name: &Option<String>, operations: &[Operation]| {
            let Some(name) = name else { return };
            acls.extend(operations.iter().map(|&it| acl(user, Permission::Allow, it, kind, name)));
        };
        grant(
            Kind::Group,
            group,
            if allow.contains(&Use::Manage) { &[Read, Delete] } else { &[Read] },
        );
        grant(Kind::TransactionalId, transactional_id, &[Write]);
        for allowed in allow {
            let operations: &[_] = match allowed {
                Use::Produce => &[Write],
                Use::Consume => &[Read],
                Use::Manage => &[Create, Delete, Alter, AlterConfigs],
            };
            grant(Kind::Topic, topic, operations);
        }
    }
    // They hold every team's offsets and transactions.
    if acls.iter().any(|acl| acl.kind == Kind::Topic && acl.covers(INTERNAL_TOPICS)) {
        acls.insert(acl(user, Permission::Deny, All, Kind::Topic, INTERNAL_TOPICS));
    }
    acls
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_star_is_a_prefix_and_never_reaches_internal_topics() {
        let listed = |access| {
            let acls = acls("ns/app", &from_value::<Vec<Grant>>(access).unwrap());
            let line = |it: &Acl| {
                format!(
                    "{:?} {:?} {:?} {:?} {}",
                    it.permission, it.operation, it.kind, it.pattern, it.name
                )
            };
            acls.iter().map(line).collect::<Vec<_>>()
        };
        assert_eq!(
            listed(json!([{"topic": "a.*", "allow": ["Produce"]}, {"group": "g"}])),
            ["Allow Write Topic Prefixed a.", "Allow Read Group Literal g"]
        );
        for name in ["*", "_*"] {
            assert_eq!(
                listed(json!([{"topic": name, "allow": ["Consume"]}]))[1],
                "Deny All Topic Prefixed __"
            );
        }
    }
}
