//! `ConsumerGroup`.

use jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{reported, require};
use super::topic::check_topic_name;
use super::{ClusterRef, DeletionPolicy, Problem, Progress};

/// The group that you want.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "klamm.dev",
    version = "v1alpha1",
    kind = "ConsumerGroup",
    doc = "A consumer group of a BrokerCluster: where it starts, and how it is doing.",
    namespaced,
    category = "klamm",
    status = "GroupStatus",
    derive = "PartialEq",
    validation = Rule::new(
        "(has(self.spec.groupId) ? self.spec.groupId : self.metadata.name) == \
         (has(oldSelf.spec.groupId) ? oldSelf.spec.groupId : self.metadata.name)"
    )
    .message("spec.groupId cannot be changed; create a new ConsumerGroup instead"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "Members", type_ = "integer", json_path = ".status.members"),
    printcolumn(name = "Idle", type_ = "integer", json_path = ".status.idleMembers"),
    printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lag")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GroupSpec {
    /// The cluster that holds the group. Immutable.
    pub cluster_ref: ClusterRef,
    /// The group.id that consumers use; by default metadata.name. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub group_id: Option<String>,
    /// The topics that the group reads; by default those that it has offsets for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(length(max = 249), pattern(r"^[a-zA-Z0-9._-]+$")))]
    pub topics: Vec<String>,
    /// Where the group starts in partitions without a committed offset: Earliest, Latest or an
    /// RFC 3339 time. Unset, each consumer's auto.offset.reset decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = POSITION_PATTERN))]
    pub start_from: Option<String>,
    /// Above this many unread records the Lagging condition is true. Ready is unaffected.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_lag: Option<i64>,
    /// Moves the group's offsets, once for each id, when the group has no members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset: Option<Reset>,
    /// Whether the group's offsets are kept (Retain) or deleted (Delete) with this resource.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

const POSITION_PATTERN: &str =
    r"^(Earliest|Latest|\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d))$";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reset {
    /// Any new value asks for a new reset.
    #[schemars(length(min = 1, max = 255))]
    pub id: String,
    /// Earliest, Latest or an RFC 3339 time.
    #[schemars(regex(pattern = POSITION_PATTERN))]
    pub to: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Earliest,
    Latest,
    At(Timestamp),
}

impl Position {
    fn parse(field: &str, text: &str) -> Result<Self, Problem> {
        match text {
            "Earliest" => Ok(Self::Earliest),
            "Latest" => Ok(Self::Latest),
            _ => text.parse().map(Self::At).map_err(|_| {
                Problem::new(
                    field,
                    "must be Earliest, Latest or a time such as 2027-01-01T00:00:00Z",
                )
            }),
        }
    }
}

/// The group as last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// Kafka's name for the group's state, such as Empty or Stable.
    pub state: Option<String>,
    /// The number of consumers in the group.
    pub members: Option<i32>,
    /// The number of consumers without a partition.
    pub idle_members: Option<i32>,
    /// The number of records that the group has yet to read.
    pub lag: Option<i64>,
    /// The id of the reset in the spec, once it has been applied.
    pub last_reset: Option<String>,
    /// The lag in each topic.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<TopicLag>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicLag {
    /// The topic.
    pub name: String,
    /// The number of its records that the group has yet to read.
    pub lag: i64,
    /// The number of its partitions that the group has met. Under startFrom Latest, any that are
    /// added start at their first record, so that nothing written to them is skipped.
    pub known_partitions: i32,
}

reported!(ConsumerGroup, GroupStatus);

impl ConsumerGroup {
    pub fn group_id(&self) -> String {
        self.spec.group_id.clone().unwrap_or_else(|| self.name_any())
    }

    pub fn check(&self) -> Result<(), Problem> {
        let spec = &self.spec;
        let length = self.group_id().chars().count();
        require((1..=255).contains(&length), "spec.groupId", "must have 1 to 255 characters")?;
        for (index, topic) in spec.topics.iter().enumerate() {
            check_topic_name(&format!("spec.topics[{index}]"), topic)?;
        }
        require(spec.max_lag.is_none_or(|lag| lag >= 0), "spec.maxLag", "must not be negative")?;
        spec.start()?;
        spec.reset.iter().try_for_each(|reset| reset.position().map(drop))
    }
}

impl GroupSpec {
    pub fn start(&self) -> Result<Option<Position>, Problem> {
        self.start_from.as_ref().map(|text| Position::parse("spec.startFrom", text)).transpose()
    }
}

impl Reset {
    pub fn position(&self) -> Result<Position, Problem> {
        Position::parse("spec.reset.to", &self.to)
    }
}
