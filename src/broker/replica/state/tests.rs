//! Replicas under metadata that the test makes up.

use kafka_protocol::ResponseError::*;

use super::*;
use crate::broker::batch::BatchBuilder;
use crate::broker::log::Budget;
use crate::broker::metadata::{Endpoint, Member, PartitionState, Record};
use crate::stored::disk::memory::MemoryDisk;

const ID: PartitionId = PartitionId { topic: TopicId(uuid::Uuid::nil()), index: 0 };
const NOW: Timestamp = Timestamp(0);

fn replica() -> Replica {
    Replica::new(ID, Log::new(Arc::new(MemoryDisk::default()), "/log".into()), Offset(0))
}

/// Broker `n` has the epoch `n + 1`. The first of `isr` leads.
fn assign(replica: &mut Replica, me: i32, epoch: i32, isr: &[i32]) {
    let mut image = Image::default();
    for id in (0..3).map(BrokerId) {
        image.apply(Record::BrokerRegistered(Box::new(Member {
            id,
            incarnation: Incarnation::default(),
            directory: DirectoryId::default(),
            rack: None,
            listeners: Default::default(),
            direct: Endpoint { host: "host".to_owned(), port: 1 },
            cluster_size: 3,
            last_run: Default::default(),
        })));
    }
    let settings = [("write.caching", "true"), ("min.insync.replicas", "1")];
    let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    image.apply(Record::TopicCreated { id: ID.topic, name: "t".into(), settings });
    let state = PartitionState {
        replicas: (0..3).map(BrokerId).collect(),
        leader: Some(BrokerId(isr[0])),
        isr: isr.iter().copied().map(BrokerId).collect(),
        leader_epoch: LeaderEpoch(epoch),
        ..PartitionState::default()
    };
    image.apply(Record::PartitionChanged { id: ID, state });
    let settings = Arc::new(image.topic_settings(&image.topics[&ID.topic]));
    replica.assign(BrokerId(me), &image, &settings, Instant::now()).unwrap();
}

fn write(replica: &mut Replica, batches: usize) {
    for _ in 0..batches {
        let mut batch = BatchBuilder::new(NOW);
        batch.push(None, None);
        replica.append(batch.into(), Acks::All, None, NOW).unwrap();
    }
}

fn hear(leader: &mut Replica, follower: i32, broker_epoch: u64, durable: i64) {
    let progress = Progress { durable: Offset(durable), cleaned: Offset(0), has_consumers: false };
    leader.handle_progress(BrokerId(follower), BrokerEpoch(broker_epoch), progress);
}

#[test]
fn a_follower_steps_back_through_epochs_that_its_leader_never_had() {
    let (mut leader, mut follower) = (replica(), replica());
    for (me, replica, epochs) in [(0, &mut leader, [0, 1, 3]), (1, &mut follower, [0, 2, 4])] {
        for epoch in epochs {
            assign(replica, me, epoch, &[me, 2]);
            write(replica, 2);
        }
        assign(replica, me, 5, &[0, 2]);
    }
    let epoch = LeaderEpoch(5);
    while let Some(mend) =
        leader.compare(&follower.position_under(BrokerId(0), false).unwrap()).unwrap()
    {
        let end = follower.log.end();
        follower.prepare_mend(epoch, end, mend).unwrap();
        follower.mend(epoch, end, mend, NOW).unwrap();
    }
    assert_eq!(follower.log.end(), Offset(2), "the watermark of 0 is no reason to drop more");
    let rest = leader.log.read(Offset(2), Offset(6), Budget { bytes: 9999, at_least_one: true });
    let batches = rest.unwrap().pieces.into_iter().flat_map(|it| batch::split(it.load().unwrap()));
    follower.accept(epoch, batches, leader.marks(), NOW).unwrap();
    assert_eq!(follower.log.history(), leader.log.history());
    assert_eq!(leader.check_leader(Some(LeaderEpoch(4))), Err(FencedLeaderEpoch));
    assert_eq!(leader.check_leader(Some(LeaderEpoch(6))), Err(UnknownLeaderEpoch));
}

#[test]
fn an_overtaken_mend_leaves_the_next_one_s_cut_out_of_the_checkpoint() {
    let (follower, end) = (&mut replica(), Offset(4));
    let cut_to = |kept| Mend::Truncate(EpochEnd { epoch: LeaderEpoch(0), end: Offset(kept) });
    assign(follower, 1, 0, &[1, 2]);
    write(follower, 4);
    assign(follower, 1, 1, &[0, 2]);
    follower.prepare_mend(LeaderEpoch(1), end, cut_to(3)).unwrap();
    assign(follower, 1, 2, &[2, 0]);
    follower.prepare_mend(LeaderEpoch(2), end, cut_to(2)).unwrap();
    follower.mend(LeaderEpoch(1), end, cut_to(3), NOW).unwrap();
    assert_eq!((follower.log.end(), follower.settled().end), (end, Offset(2)));
}

#[test]
fn a_follower_joins_only_past_the_epoch_s_start_and_then_holds_the_watermark() {
    let leader = &mut replica();
    assign(leader, 0, 0, &[0, 1]);
    write(leader, 5);
    assign(leader, 0, 1, &[0, 1]);
    assert!(!leader.has_committed_inheritance(), "so ListOffsets is refused for now");
    hear(leader, 2, 3, 4);
    assert_eq!(
        leader.proposal(),
        None,
        "it is past the watermark, but records beyond may be committed"
    );
    hear(leader, 2, 99, 5);
    assert_eq!(leader.proposal(), None, "that is not the broker's current registration");
    hear(leader, 2, 3, 5);
    assert_eq!(leader.proposal().unwrap().add, [(BrokerId(2), BrokerEpoch(3))]);
    write(leader, 2);
    hear(leader, 1, 2, 7);
    assert_eq!(leader.high_watermark(), Offset(5), "the controller may have admitted it");
    assert!(leader.has_committed_inheritance());
}
