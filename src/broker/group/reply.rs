//! What a shard answers.

use std::collections::BTreeMap;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::*;

use super::record::{Committed, Partition};
use crate::broker::machine::Outcome;

#[derive(Debug, PartialEq)]
pub enum Reply {
    Done,
    Joined(JoinGroupResponse),
    Synced(SyncGroupResponse),
    Reconciled(ConsumerGroupHeartbeatResponse),
    /// One for each item of the request.
    Each(Vec<Outcome>),
    Offsets(BTreeMap<Partition, Outcome<Committed>>),
    Described(describe_groups_response::DescribedGroup),
    DescribedConsumers(consumer_group_describe_response::DescribedGroup),
    Listed(Vec<ListedGroup>),
}
