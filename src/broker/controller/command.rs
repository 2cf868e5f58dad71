//! What brokers ask of the controller.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::broker::ids::*;
use crate::broker::metadata::{AclFilter, Credential, Direction, Entity, Overrides};
use crate::broker::refusal::Refusal;
use crate::wire::kafka::acl::Acl;
use crate::wire::kafka::scram::Mechanism;
use crate::wire::steering;

/// Each may be sent again when its reply is lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    ChangeIsr(IsrChange),
    /// From a suspect replica of a partition that awaits the longest log.
    ReportLogEnd {
        id: PartitionId,
        broker: BrokerEpoch,
        epoch: Option<LeaderEpoch>,
        end: Offset,
    },
    ReportPurged {
        topic: TopicId,
        broker: BrokerId,
    },
    TakePermit {
        broker: BrokerId,
        epoch: BrokerEpoch,
    },
    TakeProducerIds,
    CreateInternalTopic(TopicId, String),
    CreateTopic(NewTopic),
    GrowTopic {
        name: String,
        partitions: i32,
        replicas: Option<Vec<Vec<BrokerId>>>,
    },
    DeleteTopic(TopicRef),
    DeleteRecords(PartitionId, LeaderEpoch, Offset),
    /// Without a topic it configures the cluster. A change without a value removes the setting.
    Configure {
        topic: Option<String>,
        changes: Vec<(String, Option<String>)>,
        replace: bool,
    },
    Elect {
        topic: String,
        index: i32,
        election: Election,
    },
    /// Without replicas it reverses the move in progress.
    Reassign {
        topic: String,
        index: i32,
        to: Option<Vec<BrokerId>>,
        may_resize: bool,
    },
    Steer(steering::Order),
    AddAcl(Acl),
    RemoveAcls(AclFilter),
    /// In these two, a change without a value removes it.
    SetCredentials(String, Vec<(Mechanism, Option<Credential>)>),
    SetQuota(Entity, Vec<(Direction, Option<u64>)>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    pub id: PartitionId,
    /// The state that the leader saw.
    pub version: PartitionVersion,
    pub remove: Vec<BrokerId>,
    /// With the epochs in which they caught up.
    pub add: Vec<(BrokerId, BrokerEpoch)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    /// Chosen by the sender, so that its own retry is not taken for a second creation.
    pub id: TopicId,
    pub name: String,
    pub layout: Layout,
    pub settings: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layout {
    /// `None` takes the cluster's default.
    Counts {
        partitions: Option<i32>,
        replication_factor: Option<i16>,
    },
    Replicas(Vec<Vec<BrokerId>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    Preferred,
    Unclean,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    ProducerIds(Range<i64>),
    Created { partitions: usize, replication_factor: usize, settings: Overrides },
    Deleted { id: TopicId, name: Arc<str> },
    RemovedAcls(Vec<Acl>),
    Steered(Box<steering::Reply>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub commands: Vec<Command>,
    /// Answers as if the commands ran, and changes nothing.
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    /// An image at this position shows the commands' effects.
    pub position: MetadataPosition,
    pub answers: Vec<Result<Answer, Refusal>>,
}
