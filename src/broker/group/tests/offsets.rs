use super::*;
use crate::broker::batch::{Enlistment, Marker, Verdict};
use crate::broker::ids::{LeaderEpoch, Producer};

const CLEANUP: Duration = Duration::from_mins(10);

#[test]
fn nobody_sees_an_offset_before_it_commits() {
    let mut rig = Rig::new();
    rig.is_stalled = true;
    let commit = rig.send(Action::Commit(rig.commit_of(None, "orders", 5)));
    let fetch = rig.send(Action::Fetch(Fetch::default()));
    let later = rig.send(Action::Commit(rig.commit_of(None, "orders", 6)));
    assert!(rig.is_waiting(commit) && rig.is_waiting(fetch));
    rig.commit_next();
    assert!(!rig.is_waiting(commit) && !rig.is_waiting(fetch) && rig.is_waiting(later));
    rig.wait(machine::COMMIT_PATIENCE);
    assert_eq!(rig.reply(later), Err(CoordinatorNotAvailable));
    rig.fail_over();
    assert_eq!(rig.offsets(), [5]);
}

#[test]
fn a_recreated_topic_inherits_no_offsets() {
    let topics = Arc::new(Topics::new(DELAY));
    let mut rig = Rig::on(topics.clone());
    rig.commit(None, "orders", 1).unwrap();
    rig.commit(None, "refunds", 2).unwrap();
    topics.recreate("orders");
    assert_eq!(rig.offsets(), [2]);
    rig.step(Shard::handle_topics_deleted);
    assert_eq!(rig.shard.store().snapshot().len(), 1);

    topics.recreate("refunds");
    rig.fail_over();
    rig.wait(SECOND);
    assert_eq!(Rig::replay(&rig.log), Store::default());
    assert_eq!(rig.shard.deadline(), None, "a shard without groups needs no timer");
}

#[test]
fn offsets_expire_once_nobody_reads_their_topic() {
    let mut rig = Rig::new();
    let [member] = rig.form([Identity::default()]);
    rig.commit(Some(&member), "orders", 1).unwrap();
    rig.commit(Some(&member), "refunds", 2).unwrap();
    rig.wait_beating(RETENTION + CLEANUP, &[&member]);
    assert_eq!(rig.offsets(), [1]);

    rig.call(Action::Leave(vec![identity(&member)])).unwrap();
    rig.wait(RETENTION - CLEANUP);
    rig.fail_over();
    rig.commit(None, "refunds", 3).unwrap();
    rig.wait(SECOND);
    assert_eq!(rig.offsets(), [1, 3]);
    rig.wait(2 * CLEANUP);
    assert_eq!(rig.offsets(), [3]);
    rig.wait(RETENTION);
    assert_eq!(rig.call(Action::Describe), Err(GroupIdNotFound));
    assert_eq!(Rig::replay(&rig.log), Store::default());
}

#[test]
fn an_old_client_can_name_its_own_retention() {
    let mut rig = Rig::new();
    let commit = Commit { retention: Some(2 * RETENTION), ..rig.commit_of(None, "orders", 1) };
    rig.call(Action::Commit(commit)).unwrap();
    rig.fail_over();
    rig.wait(2 * RETENTION - SECOND);
    assert_eq!(rig.offsets(), [1]);
    rig.wait(CLEANUP);
    assert!(rig.offsets().is_empty());
}

#[test]
fn what_members_use_cannot_be_deleted() {
    let mut rig = Rig::new();
    assert_eq!(rig.call(Action::Delete), Err(GroupIdNotFound));
    let [member] = rig.form([Identity::default()]);
    rig.commit(Some(&member), "orders", 1).unwrap();
    rig.commit(Some(&member), "refunds", 2).unwrap();
    let both = ["orders", "refunds"].map(|topic| Partition { topic: topic.into(), index: 0 });
    let outcomes = Reply::Each(vec![Err(GroupSubscribedToTopic), Ok(())]);
    assert_eq!(rig.call(Action::DeleteOffsets(both.into())), Ok(outcomes));
    assert_eq!(rig.call(Action::Delete), Err(NonEmptyGroup));
    assert_eq!(rig.offsets(), [1]);

    rig.wait(SESSION);
    assert_eq!(rig.call(Action::Delete), Ok(Reply::Done));
    assert_eq!(Rig::replay(&rig.log), Store::default());
}

#[test]
fn a_shard_is_limited_in_groups_backlog_and_bytes() {
    let mut rig = Rig::new();
    for n in 0..limits::SHARD_GROUPS {
        rig.send_to(n.to_string().into(), Action::Commit(rig.commit_of(None, "orders", 1)));
    }
    assert_eq!(rig.commit(None, "orders", 1), Err(PolicyViolation));

    let mut rig = Rig::new();
    rig.is_stalled = true;
    for _ in 0..machine::MAX_BACKLOG {
        rig.send(Action::Commit(rig.commit_of(None, "orders", 1)));
    }
    assert_eq!(rig.commit(None, "orders", 1), Err(CoordinatorNotAvailable));

    let mut rig = Rig::new();
    let metadata = StrBytes::from("x".repeat(limits::OFFSET_METADATA_BYTES));
    let mut commit = |group: usize, partitions| {
        let offset = |index| {
            let topic_id = Uuid::from_u128(1);
            let new =
                NewOffset { topic_id, offset: 1, leader_epoch: 0, metadata: metadata.clone() };
            (Partition { topic: "orders".into(), index }, new)
        };
        let commit = Commit {
            offsets: (0..partitions).map(offset).collect(),
            ..rig.commit_of(None, "orders", 0)
        };
        let ticket = rig.send_to(group.to_string().into(), Action::Commit(commit));
        rig.reply(ticket)
    };
    assert_eq!(commit(0, 2048), Err(InvalidCommitOffsetSize));
    assert_eq!((0..40).find_map(|group| commit(group, 1000).err()), Some(PolicyViolation));
    assert_eq!(commit(0, 1000), Ok(Reply::Done), "existing offsets still move");
}

#[test]
fn a_record_that_is_cut_or_unknown_is_an_error() {
    let mut rig = Rig::new();
    let [member] = rig.form([instance("a")]);
    rig.commit(Some(&member), "orders", 1).unwrap();
    for StateRecord { key, value } in rig.shard.store().snapshot() {
        let value = value.unwrap();
        let mut store = Store::default();
        for end in 0..value.len() {
            let cut = StateRecord { key: key.clone(), value: Some(value.slice(..end)) };
            assert!(store.apply(&cut).is_err());
        }
        let unknown = StateRecord { key: Bytes::from_static(&[0, 99]), value: Some(value) };
        assert!(store.apply(&unknown).is_err());
        assert_eq!(store, Store::default());
    }
}

#[test]
fn a_transaction_s_offsets_wait_for_its_own_marker() {
    let (rig, producer) = (&mut Rig::new(), Producer::new(7, 0));
    let offer = |rig: &mut Rig, offset, after| {
        let (commit, after) = (rig.commit_of(None, "orders", offset), Timestamp(after));
        rig.call(Action::CommitInTransaction(commit, producer.id, Enlistment { after })).map(drop)
    };
    let mark = |rig: &mut Rig, verdict, decided| {
        let marker =
            Marker { producer, verdict, decided: Timestamp(decided), coordinator: LeaderEpoch(0) };
        rig.submit(Request::EndTransaction(marker));
        let fetch = Fetch { must_be_stable: true, ..Fetch::default() };
        let Ok(Reply::Offsets(found)) = rig.call(Action::Fetch(fetch)) else { panic!() };
        found.into_values().map(|it| it.map(|it| it.offset)).collect::<Vec<_>>()
    };
    offer(rig, 5, 0).unwrap();
    rig.fail_over();
    assert_eq!(mark(rig, Verdict::Commit, 1), [Ok(5)]);
    rig.fail_over();
    assert_eq!(offer(rig, 6, 0), Err(InvalidTxnState), "it was overtaken by its marker");
    offer(rig, 7, 1).unwrap();
    assert_eq!(mark(rig, Verdict::Commit, 1), [Err(UnstableOffsetCommit)]);
    assert_eq!(&Rig::replay(&[rig.shard.snapshot()]), rig.shard.store());
    assert_eq!(mark(rig, Verdict::Abort, 2), [Ok(5)]);
}

#[test]
fn a_marker_with_no_offsets_to_end_is_acknowledged_only_through_the_log() {
    let (rig, producer) = (&mut Rig::new(), Producer::new(7, 0));
    let (verdict, decided, coordinator) = (Verdict::Commit, Timestamp(1), LeaderEpoch(0));
    rig.is_stalled = true;
    let ticket =
        rig.submit(Request::EndTransaction(Marker { producer, verdict, decided, coordinator }));
    assert!(rig.is_waiting(ticket), "a deposed leader would acknowledge it");
    rig.commit_next();
    assert!(rig.reply(ticket).is_ok());

    rig.fail_over();
    rig.wait(Duration::from_mins(20));
    assert_eq!(rig.shard.store(), &Store::default());
}
