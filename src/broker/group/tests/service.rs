//! The public interface, through the driver and the wire format.

use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::protocol::{Decodable, Encodable};
use tokio::sync::watch;

use super::*;
use crate::broker::group::{APIS, Groups};
use crate::broker::state_log::StateLog;

#[derive(Clone, Default)]
struct MemoryLog {
    records: Arc<Mutex<Vec<StateRecord>>>,
    is_stalled: watch::Sender<bool>,
}

impl MemoryLog {
    fn flowing(&self) -> BoxFuture<'static, Outcome> {
        let mut is_stalled = self.is_stalled.subscribe();
        async move {
            is_stalled.wait_for(|stalled| !stalled).await.map(drop).or(Err(NotLeaderOrFollower))
        }
        .boxed()
    }
}

impl StateLog for MemoryLog {
    type Commit = BoxFuture<'static, Outcome>;

    async fn replay(&self, apply: impl FnMut(StateRecord) + Send) -> Outcome {
        self.flowing().await?;
        self.records.lock().iter().cloned().for_each(apply);
        Ok(())
    }

    fn append(&self, records: &[StateRecord], _: Timestamp) -> Outcome<Self::Commit> {
        self.records.lock().extend_from_slice(records);
        Ok(self.flowing())
    }

    fn wants_rewrite(&self) -> bool {
        self.records.lock().len() > 50
    }

    fn rewrite(&self, state: &[StateRecord], now: Timestamp) -> Outcome<Self::Commit> {
        self.records.lock().clear();
        self.append(state, now)
    }
}

fn coordinator(log: &MemoryLog) -> Groups {
    let groups = Groups::new(Arc::new(Topics::new(Duration::ZERO)));
    groups.lead(0, log.clone());
    groups
}

fn over_the_wire<M: Encodable + Decodable>(message: M, version: i16) -> M {
    let mut bytes = bytes::BytesMut::new();
    message.encode(&mut bytes, version).unwrap();
    M::decode(&mut bytes.freeze(), version).unwrap()
}

fn sendable<F: Send>(future: F) -> F {
    future
}

macro_rules! call {
    ($groups:ident.$api:ident($version:expr, $request:expr)) => {{
        let request = over_the_wire($request, $version);
        over_the_wire(sendable($groups.$api(&CALLER, $version, request)).await, $version)
    }};
}

/// Also names a partition that does not exist.
fn commit_request(offset: i64) -> OffsetCommitRequest {
    let partition = |index| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
    };
    let topic = OffsetCommitRequestTopic::default()
        .with_name(TopicName("orders".into()))
        .with_topic_id(Uuid::from_u128(1))
        .with_partitions(vec![partition(0), partition(-1)]);
    OffsetCommitRequest::default().with_group_id(GROUP.into()).with_topics(vec![topic])
}

async fn commit(groups: &Groups, version: i16, request: OffsetCommitRequest) -> i16 {
    let response = call!(groups.offset_commit(version, request));
    let [known, unknown] = &response.topics[0].partitions[..] else { panic!("{response:?}") };
    assert_eq!(unknown.error_code, UnknownTopicOrPartition.code());
    known.error_code
}

/// The offsets of partitions 0 and 1.
async fn fetch(groups: &Groups, version: i16) -> Result<Vec<i64>, i16> {
    let (request, name) = (OffsetFetchRequest::default(), TopicName("orders".into()));
    let (error, offsets) = if version >= 8 {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(name)
            .with_topic_id(Uuid::from_u128(1))
            .with_partition_indexes(vec![0, 1]);
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(GROUP.into())
            .with_topics(Some(vec![topic]));
        let group =
            call!(groups.offset_fetch(version, request.with_groups(vec![group]))).groups.remove(0);
        let partitions = group.topics.iter().flat_map(|topic| &topic.partitions);
        (group.error_code, partitions.map(|it| it.committed_offset).collect())
    } else {
        let topic =
            OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(vec![0, 1]);
        let response = call!(groups.offset_fetch(
            version,
            request.with_group_id(GROUP.into()).with_topics(Some(vec![topic]))
        ));
        let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
        let error = if version < 2 {
            response.topics[0].partitions[0].error_code
        } else {
            response.error_code
        };
        (error, partitions.map(|it| it.committed_offset).collect())
    };
    if error == 0 { Ok(offsets) } else { Err(error) }
}

async fn loaded(groups: &Groups) -> Result<Vec<i64>, i16> {
    loop {
        match fetch(groups, 8).await {
            Err(code) if code == CoordinatorLoadInProgress.code() => {}
            other => return other,
        }
    }
}

/// Uses every API at the advertised version nearest to `near`, and returns the error codes.
async fn life_of_a_group(groups: &Groups, near: i16) -> Vec<i16> {
    let version =
        |key| APIS.iter().find(|api| api.0 == key).map(|api| near.clamp(api.1, api.2)).unwrap();
    let who = if near >= 5 { instance("a") } else { Identity::default() };
    let mut joined = call!(groups.join_group(near.min(9), join_request(&who, &["range"])));
    if joined.error_code == MemberIdRequired.code() {
        joined = call!(groups.join_group(near, join_request(&identity(&joined), &["range"])));
    }
    let synced = call!(groups.sync_group(version(ApiKey::SyncGroup), sync_request(&joined)));
    assert_eq!(synced.assignment, joined.member_id.as_bytes());
    let heartbeat = HeartbeatRequest::default()
        .with_group_id(GROUP.into())
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id);
    let mut codes = vec![joined.error_code, synced.error_code];
    codes.push(call!(groups.heartbeat(version(ApiKey::Heartbeat), heartbeat)).error_code);

    let request = commit_request(9)
        .with_member_id(joined.member_id.clone())
        .with_generation_id_or_member_epoch(joined.generation_id);
    codes.push(commit(groups, version(ApiKey::OffsetCommit), request).await);
    let fetched = fetch(groups, version(ApiKey::OffsetFetch)).await;
    codes.push(fetched.map(|offsets| assert_eq!(offsets, [9, -1])).err().unwrap_or(0));

    let describe = DescribeGroupsRequest::default()
        .with_groups(vec![GROUP.into(), GroupId("absent".into())])
        .with_include_authorized_operations(near >= 3);
    codes.push(
        call!(groups.describe_groups(version(ApiKey::DescribeGroups), describe)).groups[0]
            .error_code,
    );
    let states = if near >= 4 { vec!["STABLE".into()] } else { Vec::new() };
    let listed = call!(groups.list_groups(
        version(ApiKey::ListGroups),
        ListGroupsRequest::default().with_states_filter(states)
    ));
    assert_eq!(listed.groups.len(), usize::from(joined.error_code == 0));

    let leave = LeaveGroupRequest::default().with_group_id(GROUP.into());
    let leave = match near {
        ..3 => leave.with_member_id(joined.member_id),
        _ => leave.with_members(vec![MemberIdentity::default().with_member_id(joined.member_id)]),
    };
    codes.push(call!(groups.leave_group(version(ApiKey::LeaveGroup), leave)).error_code);
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(TopicName("orders".into()))
        .with_partitions(vec![Default::default()]);
    let forget =
        OffsetDeleteRequest::default().with_group_id(GROUP.into()).with_topics(vec![topic]);
    codes.push(call!(groups.offset_delete(0, forget)).error_code);
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![GROUP.into()]);
    codes.push(
        call!(groups.delete_groups(version(ApiKey::DeleteGroups), delete)).results[0].error_code,
    );
    codes
}

#[tokio::test]
async fn every_advertised_version_carries_results_and_errors() {
    for near in 0..=APIS.iter().map(|api| api.2).max().unwrap() {
        let groups = coordinator(&MemoryLog::default());
        loaded(&groups).await.unwrap();
        assert_eq!(life_of_a_group(&groups, near).await, [0; 9], "version {near}");
        groups.resign(0);
        assert_eq!(life_of_a_group(&groups, near).await, [NotCoordinator.code(); 9]);
    }
}

#[tokio::test]
async fn appends_are_pipelined_and_a_lost_term_releases_their_callers() {
    let log = MemoryLog::default();
    let groups = coordinator(&log);
    loaded(&groups).await.unwrap();
    log.is_stalled.send_replace(true);
    let commits = futures::future::join_all((0..5).map(|n| commit(&groups, 9, commit_request(n))));
    let (codes, ()) = tokio::join!(commits, async {
        while log.records.lock().len() < 5 {
            tokio::task::yield_now().await;
        }
        groups.lead(0, log.clone());
    });
    assert_eq!(codes, [NotCoordinator.code(); 5]);
    assert_eq!(fetch(&groups, 8).await, Err(CoordinatorLoadInProgress.code()));
    log.is_stalled.send_replace(false);
    assert_eq!(loaded(&groups).await, Ok(vec![4, -1]));
}

#[tokio::test]
async fn long_names_and_metadata_are_refused() {
    let groups = coordinator(&MemoryLog::default());
    loaded(&groups).await.unwrap();
    let mut request = commit_request(1);
    request.topics[0].partitions[0].committed_metadata = Some("x".repeat(4097).into());
    assert_eq!(commit(&groups, 9, request.clone()).await, OffsetMetadataTooLarge.code());
    let stranger = request.with_generation_id_or_member_epoch(3);
    assert_eq!(commit(&groups, 9, stranger).await, UnknownMemberId.code());
    let long_name = commit_request(1).with_group_id(GroupId("x".repeat(40_000).into()));
    assert_eq!(commit(&groups, 9, long_name).await, InvalidGroupId.code());
    assert_eq!(fetch(&groups, 9).await, Ok(vec![-1, -1]));
}

#[tokio::test]
async fn rewrites_keep_the_log_short() {
    let log = MemoryLog::default();
    let groups = coordinator(&log);
    loaded(&groups).await.unwrap();
    for offset in 0..=200 {
        assert_eq!(commit(&groups, 9, commit_request(offset)).await, 0);
        assert!(log.records.lock().len() <= 50);
    }
    assert_eq!(loaded(&coordinator(&log)).await, Ok(vec![200, -1]));
}

#[tokio::test]
async fn a_log_with_an_unknown_record_is_not_served() {
    let log = MemoryLog::default();
    log.records.lock().push(StateRecord { key: Bytes::from_static(&[0, 99]), value: None });
    assert_eq!(loaded(&coordinator(&log)).await, Err(CoordinatorNotAvailable.code()));
}
