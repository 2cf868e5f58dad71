//! Kafka's ACL model: a denial beats a grant, and without a grant nothing is allowed.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use crate::broker::metadata::{Credential, Security};
use crate::wire::kafka::acl::Operation::*;
use crate::wire::kafka::acl::{Acl, CLUSTER, Kind, Operation, Permission, WILDCARD, principal};
use crate::wire::kafka::scram::Mechanism;

const EVERY_USER: &str = "User:*";

pub enum Identity {
    /// On the internal port.
    Peer,
    /// On a listener without authentication.
    Anonymous,
    User {
        name: String,
        principal: String,
        login: Option<(Mechanism, Credential)>,
    },
}

/// What one request may do.
#[derive(Clone, Debug)]
pub enum Rights {
    All,
    /// All but ACLs, credentials and quotas.
    Open,
    Granted {
        acls: [Option<Arc<BTreeSet<Acl>>>; 2],
        host: IpAddr,
    },
}

impl Identity {
    pub fn user(name: String, login: Option<(Mechanism, Credential)>) -> Self {
        Self::User { principal: principal(&name), name, login }
    }

    /// Whether the password that it logged in with has since been changed or removed.
    pub fn is_revoked(&self, security: &Security) -> bool {
        matches!(self, Self::User { name, login: Some((mechanism, credential)), .. }
            if security.credential(name, *mechanism) != Some(credential))
    }

    pub fn rights(&self, security: &Security, host: IpAddr) -> Rights {
        let host = host.to_canonical();
        match self {
            Self::Peer => Rights::All,
            Self::Anonymous => Rights::Open,
            Self::User { .. } if self.is_revoked(security) => {
                Rights::Granted { acls: [None, None], host }
            }
            Self::User { principal, .. } => {
                let acls = [principal, EVERY_USER].map(|whose| security.acls.get(whose).cloned());
                Rights::Granted { acls, host }
            }
        }
    }
}

impl Rights {
    pub fn may(&self, operation: Operation, kind: Kind, name: &str) -> bool {
        let Self::Granted { acls, host } = self else { return true };
        let is_host = |text: &str| text.parse().is_ok_and(|it: IpAddr| it.to_canonical() == *host);
        let mut allowed = false;
        for acl in acls.iter().flatten().flat_map(|acls| acls.iter()) {
            if acl.kind != kind
                || !acl.covers(name)
                || (acl.host != WILDCARD && !is_host(&acl.host))
            {
                continue;
            }
            let names_it = acl.operation == All || acl.operation == operation;
            match acl.permission {
                Permission::Deny if names_it => return false,
                Permission::Deny => {}
                Permission::Allow => allowed |= names_it || implies(acl.operation, operation),
            }
        }
        allowed
    }

    pub fn check(&self, operation: Operation, kind: Kind, name: &str) -> Result<(), ResponseError> {
        self.may(operation, kind, name).then_some(()).ok_or(match kind {
            Kind::Topic => ResponseError::TopicAuthorizationFailed,
            Kind::Group => ResponseError::GroupAuthorizationFailed,
            Kind::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            _ => ResponseError::ClusterAuthorizationFailed,
        })
    }

    pub fn check_topic(&self, operation: Operation, name: &str) -> Result<(), ResponseError> {
        self.check(operation, Kind::Topic, name)
    }

    pub fn check_cluster(&self, operation: Operation) -> Result<(), ResponseError> {
        self.check(operation, Kind::Cluster, CLUSTER)
    }

    pub fn check_creation(&self, topic: &str) -> Result<(), ResponseError> {
        self.check_cluster(Create).or_else(|_| self.check_topic(Create, topic))
    }

    /// For ACLs, credentials and quotas.
    pub fn check_security(&self, operation: Operation) -> Result<(), ResponseError> {
        match self {
            Self::Open => Err(ResponseError::ClusterAuthorizationFailed),
            _ => self.check_cluster(operation),
        }
    }

    /// Whoever may write to some topic may have a producer ID.
    pub fn check_idempotence(&self) -> Result<(), ResponseError> {
        let Self::Granted { acls, .. } = self else { return Ok(()) };
        let mut grants = acls.iter().flatten().flat_map(|acls| acls.iter()).filter(|acl| {
            (acl.kind, acl.permission) == (Kind::Topic, Permission::Allow)
                && matches!(acl.operation, Write | All)
        });
        match grants.any(|acl| self.may(Write, Kind::Topic, &acl.name)) {
            true => Ok(()),
            false => self.check_cluster(IdempotentWrite),
        }
    }

    /// What is allowed, as the bit set that responses carry.
    pub fn operations(&self, kind: Kind, name: &str) -> i32 {
        let own: &[_] = match kind {
            Kind::Topic => &[Read, Write, Create, Delete, Alter],
            Kind::Group => &[Read, Delete],
            _ => &[Create, Alter, ClusterAction, IdempotentWrite],
        };
        let all = own.iter().chain(&[Describe, DescribeConfigs, AlterConfigs]);
        all.filter(|&&operation| self.may(operation, kind, name)).map(|&it| 1 << it as i32).sum()
    }
}

fn implies(granted: Operation, asked: Operation) -> bool {
    matches!(
        (granted, asked),
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::metadata::SecurityChange;
    use crate::wire::kafka::acl::Pattern::{Literal, Prefixed};
    use crate::wire::kafka::acl::Permission::{Allow, Deny};

    #[test]
    fn denials_win_and_grants_imply_only_describing() {
        let mut security = Security::default();
        for (user, host, permission, operation, pattern, name) in [
            ("ann", "*", Allow, Read, Prefixed, "shop."),
            ("ann", "*", Deny, Read, Literal, "shop.secret"),
            ("ann", "10.0.0.1", Allow, Write, Literal, "*"),
            ("ann", "::ffff:10.0.0.3", Deny, All, Literal, "*"),
            ("*", "*", Allow, All, Literal, "public"),
            ("bob", "*", Allow, All, Literal, "*"),
        ] {
            let (principal, host, name) = (principal(user), host.to_owned(), name.to_owned());
            let acl =
                Acl { kind: Kind::Topic, name, pattern, principal, host, operation, permission };
            security.apply(SecurityChange::AclAdded(acl));
        }
        let from = |host: &str| {
            Identity::user("ann".into(), None).rights(&security, host.parse().unwrap())
        };
        let may = |operation, name| from("10.0.0.2").may(operation, Kind::Topic, name);
        assert!(may(Read, "shop.a") && may(Describe, "shop.a") && may(Delete, "public"));
        assert!(!may(Read, "shop") && !may(Write, "shop.a") && !may(DescribeConfigs, "shop.a"));
        assert!(!may(Read, "shop.secret") && may(Describe, "shop.secret"));
        assert!(from("::ffff:10.0.0.1").may(Write, Kind::Topic, "any"));
        assert!(!from("10.0.0.3").may(Read, Kind::Topic, "public"));
        assert!(!from("10.0.0.1").may(Read, Kind::Group, "shop.a"));
    }
}
