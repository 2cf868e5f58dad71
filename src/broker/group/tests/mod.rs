//! A shard, with clients that the test controls.

mod consumers;
mod membership;
mod offsets;
mod seeded;
mod service;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use uuid::Uuid;

use super::classic::{Identity, Join};
use super::record::{Generation, Partition};
use super::reply::Reply;
use super::shard::{Action, Commit, Fetch, NewOffset, Request, Shard};
use super::store::Store;
use super::{Caller, Cluster, GroupSettings, limits};
use crate::broker::ids::{MetadataPosition, Timestamp};
use crate::broker::machine::{self, Machine, Outcome, Ticket, partition_for};
use crate::broker::state_log::StateRecord;

const GROUP: StrBytes = StrBytes::from_static_str("readers");
const CALLER: Caller = Caller {
    client_id: StrBytes::from_static_str("app"),
    host: std::net::IpAddr::V4(Ipv4Addr::LOCALHOST),
    rights: crate::broker::auth::Rights::Open,
};
const SECOND: Duration = Duration::from_secs(1);
const DELAY: Duration = Duration::from_secs(3);
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(30);
const RETENTION: Duration = Duration::from_hours(24);

/// Each topic has 10,000 partitions.
struct Topics {
    ids: Mutex<BTreeMap<String, Uuid>>,
    delay: Duration,
}

impl Topics {
    fn new(delay: Duration) -> Self {
        let ids = [("orders".into(), Uuid::from_u128(1)), ("refunds".into(), Uuid::from_u128(2))];
        Self { ids: Mutex::new(ids.into()), delay }
    }

    fn recreate(&self, name: &str) {
        let mut ids = self.ids.lock();
        let newest = ids.values().max().unwrap().as_u128();
        ids.insert(name.into(), Uuid::from_u128(newest + 1));
    }
}

impl Cluster for Topics {
    fn offsets_partitions(&self) -> Option<i32> {
        Some(1)
    }

    fn position(&self) -> MetadataPosition {
        MetadataPosition(self.ids.lock().values().max().unwrap().as_u128() as u64)
    }

    fn topic_names(&self) -> Vec<Arc<str>> {
        self.ids.lock().keys().map(|name| name.as_str().into()).collect()
    }

    fn settings(&self) -> GroupSettings {
        GroupSettings {
            initial_rebalance_delay: self.delay,
            min_session_timeout: 6 * SECOND,
            max_session_timeout: 1800 * SECOND,
            consumer_session_timeout: SESSION,
            consumer_heartbeat_interval: SECOND,
            offsets_retention: RETENTION,
        }
    }

    fn topic_by_name(&self, name: &str) -> Option<(Uuid, i32)> {
        Some((*self.ids.lock().get(name)?, 10_000))
    }

    fn topic_name(&self, id: Uuid) -> Option<String> {
        self.ids.lock().iter().find(|(_, known)| **known == id).map(|(name, _)| name.clone())
    }
}

fn subscription(topic: &str) -> Bytes {
    let mut out = vec![0, 0, 0, 0, 0, 1];
    out.put_i16(topic.len() as i16);
    out.put_slice(topic.as_bytes());
    out.put_i32(-1);
    out.into()
}

fn join_request(who: &Identity, assignors: &[&'static str]) -> JoinGroupRequest {
    let protocol = |name: &&'static str| {
        JoinGroupRequestProtocol::default()
            .with_name((*name).into())
            .with_metadata(subscription("orders"))
    };
    JoinGroupRequest::default()
        .with_group_id(GROUP.into())
        .with_member_id(who.member_id.clone())
        .with_group_instance_id(who.instance_id.clone())
        .with_session_timeout_ms(SESSION.as_millis() as i32)
        .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
        .with_protocol_type("consumer".into())
        .with_protocols(assignors.iter().map(protocol).collect())
}

/// A leader assigns each member its own ID.
fn sync_request(joined: &JoinGroupResponse) -> SyncGroupRequest {
    let parts = joined.members.iter().map(|member| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(member.member_id.clone().into())
    });
    SyncGroupRequest::default()
        .with_group_id(GROUP.into())
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(parts.collect())
}

fn identity(joined: &JoinGroupResponse) -> Identity {
    Identity { member_id: joined.member_id.clone(), instance_id: None }
}

fn instance(name: &'static str) -> Identity {
    Identity { member_id: StrBytes::new(), instance_id: Some(name.into()) }
}

type Rig = machine::rig::Rig<Shard>;

impl Rig {
    fn new() -> Self {
        Self::on(Arc::new(Topics::new(DELAY)))
    }

    fn send_to(&mut self, group: StrBytes, action: Action) -> Ticket {
        self.submit(Request::Group(group, action.into()))
    }

    fn send(&mut self, action: Action) -> Ticket {
        self.send_to(GROUP, action)
    }

    #[track_caller]
    fn call(&mut self, action: Action) -> Outcome<Reply> {
        let ticket = self.send(action);
        self.reply(ticket)
    }

    fn join_at(&mut self, version: i16, request: &JoinGroupRequest) -> Ticket {
        self.send(Action::Join(
            Join::check(&CALLER, version, request, &self.cluster.settings()).unwrap(),
        ))
    }

    /// Takes up an invitation, as a client does.
    fn join(&mut self, who: &Identity) -> Ticket {
        let ticket = self.join_at(9, &join_request(who, &["range"]));
        match self.replies.get(&ticket) {
            Some(Ok(Reply::Joined(reply))) if reply.error_code == MemberIdRequired.code() => {
                self.join(&identity(reply))
            }
            _ => ticket,
        }
    }

    #[track_caller]
    fn joined(&mut self, ticket: Ticket) -> JoinGroupResponse {
        let reply = self.reply(ticket);
        let Ok(Reply::Joined(joined)) = reply else { panic!("{reply:?}") };
        joined
    }

    fn sync(&mut self, joined: &JoinGroupResponse) -> Ticket {
        self.send(Action::Sync(sync_request(joined)))
    }

    #[track_caller]
    fn assignment(&mut self, ticket: Ticket) -> StrBytes {
        let reply = self.reply(ticket);
        let Ok(Reply::Synced(synced)) = reply else { panic!("{reply:?}") };
        synced.assignment.try_into().unwrap()
    }

    /// Forms a stable group, led by the first.
    fn form<const N: usize>(&mut self, members: [Identity; N]) -> [JoinGroupResponse; N] {
        let tickets = members.map(|who| self.join(&who));
        self.wait(2 * DELAY);
        tickets.map(|ticket| {
            let joined = self.joined(ticket);
            let ticket = self.sync(&joined);
            assert_eq!(self.assignment(ticket), joined.member_id);
            joined
        })
    }

    fn heartbeat(&mut self, joined: &JoinGroupResponse) -> Outcome {
        self.call(Action::Heartbeat(identity(joined), Generation(joined.generation_id))).map(drop)
    }

    /// Lets time pass while these members keep their sessions.
    fn wait_beating(&mut self, span: Duration, members: &[&JoinGroupResponse]) {
        for _ in 0..span.as_secs() {
            for member in members {
                assert!(matches!(self.heartbeat(member), Ok(()) | Err(RebalanceInProgress)));
            }
            self.wait(SECOND);
        }
    }

    /// The state and the number of members.
    fn summary(&mut self) -> String {
        match self.call(Action::Describe) {
            Ok(Reply::Described(group)) => format!("{} {}", group.group_state, group.members.len()),
            other => format!("{other:?}"),
        }
    }

    fn commit_of(
        &self,
        by: Option<&JoinGroupResponse>,
        topic: &'static str,
        offset: i64,
    ) -> Commit {
        let (topic_id, _) = self.cluster.topic_by_name(topic).unwrap();
        let new = NewOffset { topic_id, offset, leader_epoch: 3, metadata: "note".into() };
        Commit {
            who: by.map(identity).unwrap_or_default(),
            generation: Generation(by.map_or(-1, |joined| joined.generation_id)),
            knows_member_epochs: true,
            retention: None,
            offsets: [(Partition { topic: topic.into(), index: 0 }, new)].into(),
        }
    }

    fn commit(
        &mut self,
        by: Option<&JoinGroupResponse>,
        topic: &'static str,
        offset: i64,
    ) -> Outcome {
        self.call(Action::Commit(self.commit_of(by, topic, offset))).map(drop)
    }

    fn offsets(&mut self) -> Vec<i64> {
        let Ok(Reply::Offsets(offsets)) = self.call(Action::Fetch(Fetch::default())) else {
            panic!()
        };
        offsets.values().map(|committed| committed.as_ref().unwrap().offset).collect()
    }
}

#[test]
fn groups_hash_as_java_strings() {
    assert_eq!(partition_for("hello", i32::MAX), 99_162_322);
    assert_eq!(partition_for("\u{1f600}", i32::MAX), 0xd83d * 31 + 0xde00);
    assert_eq!(partition_for("Hello World", i32::MAX), 862_545_276, "its hash is negative");
    assert_eq!(partition_for("polygenelubricants", 50), 0, "its hash is i32::MIN");
}
