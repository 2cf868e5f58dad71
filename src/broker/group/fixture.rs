//! Requests about the topic `plain`, for the simulation.

use std::net::Ipv4Addr;

use kafka_protocol::ResponseError::CoordinatorNotAvailable;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, JoinGroupRequest, SyncGroupRequest};
use kafka_protocol::protocol::StrBytes;

use super::classic::{Identity, Join};
use super::consumer::Heartbeat;
use super::record::{Generation, Partition};
pub use super::reply::Reply;
use super::shard::{Action, Commit, Fetch, NewOffset};
pub use super::shard::{Request, Shard};
use super::{Caller, Cluster};
use crate::broker::auth::Rights;
use crate::broker::batch::Enlistment;
use crate::broker::ids::ProducerId;
use crate::broker::machine::{Outcome, narrow};

pub const TOPIC: &str = "plain";
/// It has offsets, and no members.
pub const READERS: &str = "readers";

/// Who a request is from.
#[derive(Clone, Debug)]
pub struct Seat {
    pub group: &'static str,
    pub member: StrBytes,
    /// Or the member's epoch.
    pub generation: i32,
}

impl Seat {
    pub fn outside(group: &'static str) -> Self {
        Self { group, member: StrBytes::new(), generation: -1 }
    }

    fn request(&self, action: Action) -> Request {
        Request::Group(self.group.into(), Box::new(action))
    }

    fn identity(&self) -> Identity {
        Identity { member_id: self.member.clone(), instance_id: None }
    }

    pub fn join(&self, cluster: &dyn Cluster, request: JoinGroupRequest) -> Outcome<Request> {
        let request = request.with_member_id(self.member.clone());
        Ok(self.request(Action::Join(Join::check(&caller(), 9, &request, &cluster.settings())?)))
    }

    pub fn sync(&self, request: SyncGroupRequest) -> Request {
        let request = request.with_member_id(self.member.clone());
        self.request(Action::Sync(request.with_generation_id(self.generation)))
    }

    pub fn heartbeat(&self) -> Request {
        self.request(Action::Heartbeat(self.identity(), Generation(self.generation)))
    }

    pub fn consumer_heartbeat(&self, request: ConsumerGroupHeartbeatRequest) -> Request {
        let request = (request.with_group_id(StrBytes::from(self.group).into()))
            .with_member_id(self.member.clone())
            .with_member_epoch(self.generation);
        self.request(Action::ConsumerHeartbeat(Heartbeat::check(&caller(), 1, request).unwrap()))
    }

    pub fn commit(
        &self,
        cluster: &dyn Cluster,
        index: i32,
        offset: i64,
        transaction: Option<(ProducerId, Enlistment)>,
    ) -> Outcome<Request> {
        let (topic_id, _) = cluster.topic_by_name(TOPIC).ok_or(CoordinatorNotAvailable)?;
        let new = NewOffset { topic_id, offset, leader_epoch: -1, metadata: StrBytes::new() };
        let commit = Commit {
            who: self.identity(),
            generation: Generation(self.generation),
            knows_member_epochs: true,
            retention: None,
            offsets: [(partition(index), new)].into(),
        };
        Ok(self.request(match transaction {
            Some((producer, enlisted)) => Action::CommitInTransaction(commit, producer, enlisted),
            None => Action::Commit(commit),
        }))
    }

    pub fn fetch(&self, index: i32) -> Request {
        let partitions = Some([partition(index)].into());
        self.request(Action::Fetch(Fetch { partitions, member: None, must_be_stable: true }))
    }
}

fn caller() -> Caller {
    Caller { client_id: "member".into(), host: Ipv4Addr::LOCALHOST.into(), rights: Rights::All }
}

fn partition(index: i32) -> Partition {
    Partition { topic: TOPIC.into(), index }
}

pub fn fetched(reply: Reply) -> Outcome<Option<i64>> {
    let found = narrow!(Offsets, Outcome::Ok(reply))?.into_values().next();
    Ok(found.transpose()?.map(|committed| committed.offset))
}
