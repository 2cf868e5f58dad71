//! Kafka's access control entries, with its codes.

use serde::{Deserialize, Serialize};

/// As a name, a host, or a principal's name: any.
pub const WILDCARD: &str = "*";
/// The name of the one resource of kind [`Kind::Cluster`].
pub const CLUSTER: &str = "kafka-cluster";
/// In a filter.
pub const ANY: i8 = 1;

macro_rules! codes {
    ($($name:ident { $($variant:ident = $code:literal),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name { $($variant = $code),* }

        impl $name {
            pub fn from_code(code: i8) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|&known| known as i8 == code)
            }
        }
    )*};
}

codes! {
    Kind { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 }
    Pattern { Literal = 3, Prefixed = 4 }
    Permission { Deny = 2, Allow = 3 }
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
        ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
        CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub kind: Kind,
    pub name: String,
    pub pattern: Pattern,
    /// Such as `User:alice`.
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

/// How ACLs name a user.
pub fn principal(user: &str) -> String {
    format!("User:{user}")
}

impl Acl {
    pub fn covers(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => self.name == name || self.name == WILDCARD,
            Pattern::Prefixed => name.starts_with(&self.name),
        }
    }
}
