//! Members of a group under each protocol, which now and then stall or start anew.
//!
//! No two members own a partition in one generation, nobody commits for a partition once a later
//! owner has heard of it, and in the end every partition has an owner that can commit.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kafka_protocol::ResponseError::{MemberIdRequired, UnknownMemberId};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, JoinGroupRequest, SyncGroupRequest};
use kafka_protocol::protocol::StrBytes;

use super::clients::Client;
use super::scenario::{OFFSETS, PLAIN, PLAIN_TOPIC};
use super::scheduler::{between, percent, sleep, trace};
use super::world::World;
use crate::broker::group::Cluster;
use crate::broker::group::fixture::{Reply, Request, Seat};
use crate::broker::machine::{Outcome, narrow};

pub const SESSION_MS: i32 = 2500;
const CLASSIC: &str = "classic";

/// What one group's members have been told.
#[derive(Default)]
struct Tenures {
    /// By partition and generation.
    owners: BTreeMap<(i32, i32), StrBytes>,
    /// The partitions with a commit from after the faults.
    recovered: BTreeSet<i32>,
}

struct Member<'a> {
    client: &'a Client,
    tenures: &'a RefCell<Tenures>,
    seat: Seat,
    owned: Vec<i32>,
}

pub fn start(world: &Rc<World>) {
    for group in [CLASSIC, "modern"] {
        Client::spawn(world, 0, async move |client| {
            // With an offset the group outlives its members, so its generation never starts again.
            let commit = move |it: &dyn Cluster| Seat::outside(group).commit(it, 9, 0, None);
            client.ask_group(commit).await.expect("an empty group takes offsets");
            let tenures = &RefCell::default();
            let member = || Member { client, tenures, seat: Seat::outside(group), owned: vec![] };
            futures::join!(member().run(), member().run());
        });
    }
}

impl Client {
    async fn ask_group(
        &self,
        request: impl FnOnce(&dyn Cluster) -> Outcome<Request> + Clone + 'static,
    ) -> Outcome<Reply> {
        self.insist(OFFSETS, async move |it| it.machines.groups.call(request(&*it.store)?).await)
            .await
    }
}

impl Member<'_> {
    async fn run(mut self) {
        while self.tenures.borrow().recovered.len() < PLAIN.len() {
            let is_calm = self.client.world.is_winding_down.get();
            if !is_calm && percent(4) {
                self.forget();
            }
            let outcome = match self.seat.group {
                CLASSIC => self.follow_classic().await,
                _ => self.follow_modern().await,
            };
            trace!("{:?} owns {:?}: {outcome:?}", self.seat, self.owned);
            sleep(between(200..if !is_calm && percent(8) { 6000 } else { 900 })).await;
            for index in self.owned.clone() {
                self.commit(&self.seat, index, is_calm).await;
            }
        }
    }

    fn forget(&mut self) {
        (self.seat, self.owned) = (Seat::outside(self.seat.group), Vec::new());
    }

    fn take(&mut self, partitions: Vec<i32>) {
        for &index in &partitions {
            let owners = &mut self.tenures.borrow_mut().owners;
            let owner = owners.entry((index, self.seat.generation));
            let owner = owner.or_insert(self.seat.member.clone());
            assert_eq!(*owner, self.seat.member, "partition {index} has two owners");
        }
        self.owned = partitions;
    }

    async fn commit(&self, seat: &Seat, index: i32, is_calm: bool) {
        let later = (index, seat.generation + 1)..=(index, i32::MAX);
        let is_replaced = self.tenures.borrow().owners.range(later).next().is_some();
        let sender = seat.clone();
        if self.client.ask_group(move |it| sender.commit(it, index, 1, None)).await.is_ok() {
            assert!(!is_replaced, "{seat:?} commits for another's partition {index}");
            self.tenures.borrow_mut().recovered.extend(is_calm.then_some(index));
        }
    }

    async fn follow_classic(&mut self) -> Outcome {
        let seat = self.seat.clone();
        let is_settled = seat.generation >= 0;
        if is_settled && self.client.ask_group(move |_| Ok(seat.heartbeat())).await.is_ok() {
            return Ok(());
        }
        let (former, lost) = (self.seat.clone(), std::mem::take(&mut self.owned));
        let outcome = self.rejoin().await;
        match outcome {
            Err(UnknownMemberId) => self.forget(),
            Err(_) => self.seat.generation = -1,
            Ok(()) => {}
        }
        // A commit from before the rebalance may arrive only now.
        if let Some(&index) = lost.first().filter(|_| percent(30)) {
            self.commit(&former, index, false).await;
        }
        outcome
    }

    async fn rejoin(&mut self) -> Outcome {
        let protocol = JoinGroupRequestProtocol::default().with_name("any".into());
        let request = (JoinGroupRequest::default().with_protocol_type("any".into()))
            .with_protocols(vec![protocol])
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(SESSION_MS);
        let seat = self.seat.clone();
        let joined =
            narrow!(Joined, self.client.ask_group(move |it| seat.join(it, request)).await)?;
        (self.seat.member, self.seat.generation) = (joined.member_id, joined.generation_id);
        if joined.error_code != 0 {
            return Err(MemberIdRequired);
        }
        // A leader deals differently each time, so that two deals for one generation would show.
        let mut hands = vec![Vec::new(); joined.members.len()];
        for index in (0..PLAIN.len() as u8).filter(|_| !joined.members.is_empty()) {
            hands[between(0..joined.members.len() as u64) as usize].push(index);
        }
        let deal = joined.members.into_iter().zip(hands).map(|(member, hand)| {
            (SyncGroupRequestAssignment::default().with_member_id(member.member_id))
                .with_assignment(hand.into())
        });
        let (seat, request) =
            (self.seat.clone(), SyncGroupRequest::default().with_assignments(deal.collect()));
        let synced = narrow!(Synced, self.client.ask_group(move |_| Ok(seat.sync(request))).await)?;
        self.take(synced.assignment.into_iter().map(i32::from).collect());
        Ok(())
    }

    async fn follow_modern(&mut self) -> Outcome {
        if self.seat.generation < 0 {
            (self.seat.member, self.seat.generation) = (between(0..u64::MAX).to_string().into(), 0);
        }
        let owned = (!self.owned.is_empty()).then(|| {
            (TopicPartitions::default().with_topic_id(PLAIN[0].topic.0))
                .with_partitions(self.owned.clone())
        });
        let request = (ConsumerGroupHeartbeatRequest::default())
            .with_rebalance_timeout_ms(SESSION_MS)
            .with_subscribed_topic_names(Some(vec![StrBytes::from(PLAIN_TOPIC).into()]))
            .with_topic_partitions(Some(Vec::from_iter(owned)));
        let seat = self.seat.clone();
        let reply = self.client.ask_group(move |_| Ok(seat.consumer_heartbeat(request))).await;
        let reply = narrow!(Reconciled, reply).inspect_err(|_| self.forget())?;
        self.seat.generation = reply.member_epoch;
        let topics = reply.assignment.expect("a full heartbeat gets its assignment");
        self.take(topics.topic_partitions.into_iter().flat_map(|it| it.partitions).collect());
        Ok(())
    }
}
