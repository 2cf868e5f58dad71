//! The consumer protocol.

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::broker::group::consumer::Heartbeat;

#[derive(Default)]
struct Client {
    id: String,
    instance: Option<StrBytes>,
    epoch: i32,
    owned: BTreeSet<i32>,
}

impl Client {
    fn beat(&mut self, rig: &mut Rig) -> Outcome {
        let owned = TopicPartitions::default()
            .with_topic_id(Uuid::from_u128(1))
            .with_partitions(self.owned.iter().copied().collect());
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(GROUP.into())
            .with_member_id(self.id.clone().into())
            .with_instance_id(self.instance.clone())
            .with_member_epoch(self.epoch)
            .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
            .with_subscribed_topic_regex(Some("ord.*".into()))
            .with_topic_partitions(Some(Vec::from_iter((self.epoch != 0).then_some(owned))));
        let beat = Heartbeat::check(&CALLER, 1, request).unwrap();
        let Reply::Reconciled(response) = rig.call(Action::ConsumerHeartbeat(beat))? else {
            panic!()
        };
        self.epoch = response.member_epoch;
        let topics = response.assignment.into_iter().flat_map(|it| it.topic_partitions);
        self.owned = topics.flat_map(|topic| topic.partitions).collect();
        Ok(())
    }
}

#[test]
fn no_partition_ever_has_two_owners_and_the_shares_even_out() {
    let (rng, rig) = (&mut StdRng::seed_from_u64(0), &mut Rig::new());
    let mut clients = Vec::<Client>::new();
    for step in 0..40 {
        match rng.random_range(0..10) {
            _ if clients.len() < 2 => {
                clients.push(Client { id: step.to_string(), ..Client::default() })
            }
            0 | 1 => clients.push(Client { id: step.to_string(), ..Client::default() }),
            2 => drop(Client { epoch: -1, ..clients.remove(0) }.beat(rig)),
            3 => rig.fail_over(),
            _ => {
                let at = rng.random_range(0..clients.len());
                clients[at].beat(rig).unwrap();
            }
        }
        let mut seen = BTreeSet::new();
        assert!(clients.iter().flat_map(|client| &client.owned).all(|&index| seen.insert(index)));
    }
    (0..4).for_each(|_| clients.iter_mut().for_each(|client| client.beat(rig).unwrap()));
    assert!(clients.iter().all(|it| it.owned.len().abs_diff(10_000 / clients.len()) <= 1));
    assert_eq!(&Rig::replay(&[rig.shard.snapshot()]), rig.shard.store());
}

#[test]
fn a_static_member_returns_to_its_share_and_a_silent_one_is_removed() {
    let rig = &mut Rig::new();
    let client =
        |id: &str| Client { id: id.into(), instance: Some("pod".into()), ..Client::default() };
    let (mut old, mut new) = (client("old"), client("new"));
    old.beat(rig).unwrap();
    assert_eq!(new.beat(rig), Err(UnreleasedInstanceId));
    Client { epoch: -2, ..client("old") }.beat(rig).unwrap();
    new.beat(rig).unwrap();
    assert_eq!((new.epoch, &new.owned), (old.epoch, &old.owned));
    assert_eq!(old.beat(rig), Err(FencedInstanceId));
    let join = Join::check(
        &CALLER,
        3,
        &join_request(&Identity::default(), &["range"]),
        &rig.cluster.settings(),
    );
    assert_eq!(rig.call(Action::Join(join.unwrap())), Err(InconsistentGroupProtocol));
    rig.fail_over();
    rig.wait(SESSION);
    assert_eq!(new.beat(rig), Err(UnknownMemberId));
}

#[test]
fn each_revocation_gets_the_whole_rebalance_timeout() {
    let rig = &mut Rig::new();
    let client = |id: &str| Client { id: id.into(), ..Client::default() };
    let (mut slow, mut others) = (client("slow"), Vec::new());
    slow.beat(rig).unwrap();
    for newcomer in ["second", "third"] {
        others.push(client(newcomer));
        let held = slow.owned.clone();
        for _ in 0..4 {
            others.iter_mut().for_each(|other| other.beat(rig).unwrap());
            slow.owned.clone_from(&held);
            slow.beat(rig).unwrap();
            rig.wait(REBALANCE / 6);
        }
        assert!(slow.owned.len() < held.len());
    }
}
