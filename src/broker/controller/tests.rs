use std::collections::BTreeSet;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::*;
use crate::broker::metadata::{Endpoint, LastRun, Member};
use crate::wire::steering::{Cause, Edit, Intent, Order, Permit, Reply as Steered, Report};

/// A controller, with brokers that do as they are told.
struct World {
    controller: Controller,
    /// What a broker makes of the records.
    replayed: Image,
    running: BTreeMap<i32, Member>,
    runs: u128,
    now: Instant,
}

impl World {
    fn new(brokers: i32) -> Self {
        let controller = Controller::new(Image::default(), BrokerId(0), Overrides::new());
        let (replayed, running, now) = (Image::default(), BTreeMap::new(), Instant::now());
        let mut world = Self { controller, replayed, running, runs: 0, now };
        (0..brokers).for_each(|id| world.start(id));
        world.intend(brokers, &[]);
        world.settle();
        world
    }

    fn start(&mut self, id: i32) {
        self.start_after(id, LastRun::default());
    }

    fn start_after(&mut self, id: i32, last_run: LastRun) {
        self.runs += 1;
        let member = Member {
            id: BrokerId(id),
            incarnation: Incarnation(Uuid::from_u128(self.runs)),
            directory: DirectoryId::default(),
            rack: None,
            listeners: BTreeMap::new(),
            direct: Endpoint { host: "host".to_owned(), port: 1 },
            cluster_size: 1,
            last_run,
        };
        self.running.insert(id, member);
        self.show_members();
    }

    fn stop(&mut self, id: i32) {
        self.running.remove(&id);
        self.show_members();
    }

    fn show_members(&mut self) {
        self.controller.handle_members(&Vec::from_iter(self.running.values().cloned()), self.now);
    }

    fn ask(&mut self, command: Command) -> Decision {
        let request = Request { commands: vec![command], dry_run: false };
        self.controller.handle_request(request).answers.remove(0)
    }

    fn steer(&mut self, order: Order) -> Option<Report> {
        let Ok(Answer::Steered(reply)) = self.ask(Command::Steer(order)) else { return None };
        let Steered::Report(report) = *reply else { return None };
        Some(report)
    }

    fn report(&mut self) -> Report {
        self.steer(Order::Report).unwrap()
    }

    fn intend(&mut self, size: i32, expected_down: &[i32]) {
        let expected_down = expected_down.iter().copied().collect();
        self.steer(Order::Intend(Intent { size: Some(size as usize), expected_down })).unwrap();
    }

    fn permit(&mut self, broker: i32) -> bool {
        let Some(epoch) = self.report().brokers.get(&broker).map(|it| it.epoch) else {
            return false;
        };
        let report = self.steer(Order::Permit { broker, epoch });
        report.is_some_and(|report| report.brokers[&broker].permit.is_granted())
    }

    fn cause(&mut self, broker: i32) -> Option<Cause> {
        self.report().brokers[&broker].blockers.first().map(|blocker| blocker.cause.clone())
    }

    fn create(&mut self, name: &str, partitions: i32, factor: i16, min_isr: Option<u8>) {
        self.runs += 1;
        let min_isr = min_isr.map(|n| ("min.insync.replicas".to_owned(), Some(n.to_string())));
        let topic = NewTopic {
            id: TopicId(Uuid::from_u128(self.runs)),
            name: name.to_owned(),
            layout: Layout::Counts {
                partitions: Some(partitions),
                replication_factor: Some(factor),
            },
            settings: min_isr.into_iter().collect(),
        };
        self.ask(Command::CreateTopic(topic)).unwrap();
    }

    fn set(&mut self, name: &str, value: &str) {
        let changes = vec![(name.to_owned(), Some(value.to_owned()))];
        self.ask(Command::Configure { topic: None, changes, replace: false }).unwrap();
    }

    fn replicate(&mut self, topic: &str, factor: usize) {
        self.steer(Order::Replicate { topic: topic.to_owned(), factor });
    }

    /// The broker's replicas reach their leaders.
    fn catch_up(&mut self, broker: i32) {
        let (image, broker) = (self.controller.image().clone(), BrokerId(broker));
        let Some(epoch) = image.active_epoch(broker) else { return };
        for (id, state) in image.topics.values().flat_map(|topic| topic.states()) {
            if state.leader.is_some()
                && state.replicas.contains(&broker)
                && !state.isr.contains(&broker)
            {
                let (version, add) = (state.version, vec![(broker, epoch)]);
                self.ask(Command::ChangeIsr(IsrChange { id, version, add, remove: vec![] }))
                    .unwrap();
            }
        }
    }

    fn settle(&mut self) -> Report {
        self.now += Duration::from_secs(10);
        self.controller.handle_time(self.now);
        Vec::from_iter(self.running.keys().copied()).into_iter().for_each(|id| self.catch_up(id));
        self.report()
    }

    fn replicas(&self, topic: &str) -> Vec<Vec<i32>> {
        let partitions = &self.controller.image().topic(topic).unwrap().partitions;
        partitions.iter().map(|state| state.replicas.iter().map(|id| id.0).collect()).collect()
    }

    fn check(&mut self) {
        self.controller.take_records().into_iter().for_each(|record| self.replayed.apply(record));
        assert_eq!(&self.replayed, self.controller.image());
        self.replayed.assert_sound();
    }

    fn assert_converged(&mut self) {
        let report = self.settle();
        let pending = (report.moving, report.borrowing, report.under_replicated, report.offline);
        assert_eq!(pending, (0, 0, 0, 0), "{report:#?}");
        assert!(self.controller.image().states().all(|it| it.leader == Some(it.replicas[0])));
    }
}

#[test]
fn a_second_permit_waits_until_the_first_broker_is_back_in_sync() {
    let mut world = World::new(3);
    world.create("t", 3, 3, None);
    assert!(world.permit(0) && !world.permit(1));
    assert_eq!(world.cause(1), Some(Cause::Lagging(vec![0])));
    world.stop(0);
    world.start(0);
    assert!(!world.permit(1));
    world.catch_up(0);
    assert!(world.permit(1));

    world.steer(Order::Release { broker: 1 });
    world.assert_converged();
    assert_eq!(world.report().outages, 0);
}

#[test]
fn a_permit_in_use_cannot_be_given_back() {
    let mut world = World::new(3);
    assert!(world.permit(0));
    let epoch = BrokerEpoch(world.report().brokers[&0].epoch);
    world.ask(Command::TakePermit { broker: BrokerId(0), epoch }).unwrap();
    let report = world.steer(Order::Release { broker: 0 }).unwrap();
    assert_eq!(report.brokers[&0].permit, Permit::InUse);
}

#[test]
fn a_partition_without_a_spare_borrows_one_for_the_whole_roll() {
    let mut world = World::new(3);
    world.create("single", 3, 1, None);
    world.create("strict", 3, 2, Some(2));
    let before = (world.replicas("single"), world.replicas("strict"));
    for rest in [&[0, 1, 2][..], &[1, 2], &[2]] {
        world.intend(3, rest);
        assert_eq!(world.permit(rest[0]), rest.len() < 3);
        world.settle();
        assert!(world.permit(rest[0]));
        world.stop(rest[0]);
        world.start(rest[0]);
        world.settle();
        assert!(world.replicas("single").iter().all(|replicas| replicas.len() <= 2));
    }
    world.intend(3, &[]);
    world.assert_converged();
    assert_eq!((world.replicas("single"), world.replicas("strict")), before);
    assert_eq!(world.report().outages, 0);
}

#[test]
fn without_a_lender_the_other_modes_wait_or_accept_the_outage() {
    let mut world = World::new(2);
    world.create("strict", 1, 2, Some(2));
    assert_eq!(world.cause(0), Some(Cause::NoLender));
    world.set("no.spare.replica", "Wait");
    assert_eq!(world.cause(0), Some(Cause::NoSpare));
    world.set("no.spare.replica", "Restart");
    assert!(world.permit(0) && !world.permit(1));
    assert_eq!(world.report().outages, 1);
}

#[test]
fn a_new_factor_drops_no_replica_early_and_can_be_reversed() {
    let mut world = World::new(3);
    world.create("t", 3, 1, None);
    let before = world.replicas("t");
    world.replicate("t", 3);
    assert_eq!(world.report().moving, 3);
    world.replicate("t", 1);
    assert_eq!((world.report().moving, world.replicas("t")), (0, before.clone()));

    world.replicate("t", 3);
    world.assert_converged();
    world.stop(0);
    world.replicate("t", 1);
    assert_eq!((world.report().moving, world.report().offline), (1, 0));
    world.start(0);
    world.settle();
    world.assert_converged();
    assert_eq!(world.replicas("t"), before);
}

#[test]
fn a_broker_is_emptied_unless_a_topic_would_not_fit_and_then_unregistered() {
    let mut world = World::new(3);
    world.create("wide", 6, 3, None);
    world.create("single", 6, 1, None);
    world
        .ask(Command::CreateInternalTopic(TopicId(Uuid::max()), "__consumer_offsets".into()))
        .unwrap();
    world.intend(2, &[]);
    let stalled = world.settle();
    assert_eq!((stalled.misfit, stalled.brokers[&2].replicas), (Some(("wide".into(), 3)), 58));

    world.replicate("wide", 2);
    assert_eq!(world.settle().brokers[&2].replicas, 0);
    world.stop(2);
    world.assert_converged();
    let report = world.report();
    assert_eq!(report.brokers.values().map(|it| it.leaders).collect::<Vec<_>>(), [31, 31]);
    assert_eq!(report.outages, 0);
}

#[test]
fn replicas_chosen_by_a_client_are_counted_without_a_recount() {
    let mut world = World::new(2);
    let layout = Layout::Replicas(vec![vec![BrokerId(0)]; 2]);
    let topic = NewTopic { id: TopicId(Uuid::max()), name: "own".into(), layout, settings: vec![] };
    world.ask(Command::CreateTopic(topic)).unwrap();
    assert_eq!(world.controller.load.as_ref().map(|load| load.total_partitions()), Some(2));
    world.create("placed", 1, 1, None);
    assert_eq!(world.replicas("placed"), [[1]]);
}

#[test]
fn an_order_set_by_hand_lasts_until_the_next_scaling() {
    let mut world = World::new(2);
    world.create("t", 6, 2, None);
    for index in 0..6 {
        let to = Some(vec![BrokerId(0), BrokerId(1)]);
        world.ask(Command::Reassign { topic: "t".into(), index, to, may_resize: false }).unwrap();
    }
    world.stop(1);
    world.start(1);
    assert_eq!(world.settle().brokers[&0].leaders, 6);

    world.intend(3, &[]);
    world.start(2);
    world.settle();
    assert!(world.settle().brokers.values().all(|it| (it.replicas, it.leaders) == (4, 2)));
}

#[test]
fn a_broker_that_crashed_while_caching_is_not_trusted_when_caching_has_since_ended() {
    for (cached, leader) in [("false", Some(BrokerId(0))), ("true", None)] {
        let mut world = World::new(3);
        world.set("write.caching", cached);
        world.create("t", 1, 3, None);
        world.running.clear();
        world.show_members();
        world.set("write.caching", "false");
        world.start_after(0, LastRun { crashed: true, ..LastRun::default() });
        assert_eq!(world.controller.image.topic("t").unwrap().partitions[0].leader, leader);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn only_a_crash_stops_a_partition_and_everything_converges(
        steps in vec((0..9, 0..5_i32), 0..60), crashes: bool,
    ) {
        let mut world = World::new(4);
        world.create("single", 4, 1, None);
        world.create("strict", 4, 2, Some(2));
        world.create("usual", 4, 3, None);
        let (mut size, mut expected_down) = (4, BTreeSet::new());
        for (step, broker) in steps {
            let is_running = world.running.contains_key(&broker);
            match step {
                0 if is_running && world.permit(broker) => world.stop(broker),
                1 if !is_running => world.start(broker),
                2 => world.catch_up(broker),
                3 => drop(expected_down.remove(&broker) || expected_down.insert(broker)),
                4 => size = 3 + broker % 3,
                5 => world.replicate("single", 1 + broker as usize % 3),
                6 => drop(world.settle()),
                7 if crashes => world.stop(broker),
                _ => drop(world.permit(broker) && world.steer(Order::Release { broker }).is_some()),
            }
            world.intend(size, &Vec::from_iter(expected_down.clone()));
            world.check();
            prop_assert!(crashes || world.report().outages == 0);
        }
        world.intend(size, &[]);
        (0..5).for_each(|id| world.start(id));
        (0..3).for_each(|_| drop(world.settle()));
        world.assert_converged();
        let report = world.report();
        prop_assert!(report.brokers.range(size..).all(|(_, broker)| broker.replicas == 0));
    }
}

#[test]
fn a_broker_is_admitted_only_in_the_registration_in_which_it_caught_up() {
    let world = &mut World::new(3);
    world
        .ask(Command::CreateInternalTopic(TopicId(Uuid::max()), "__consumer_offsets".into()))
        .unwrap();
    let id = PartitionId { topic: TopicId(Uuid::max()), index: 0 };
    let state = |world: &World| world.controller.image.partition(id).unwrap().clone();
    let follower = state(world).replicas[1];
    let epoch = |world: &World| world.controller.image.brokers[&follower].epoch;
    let is_admitted = |world: &mut World, epoch| {
        let (version, add) = (state(world).version, vec![(follower, epoch)]);
        world.ask(Command::ChangeIsr(IsrChange { id, version, add, remove: vec![] })).unwrap();
        state(world).isr.contains(&follower)
    };
    let old = epoch(world);
    world.stop(follower.0);
    assert!(!is_admitted(world, old), "it is fenced");
    world.start(follower.0);
    assert!(!is_admitted(world, old), "it may have come back with an empty disk");
    assert!(is_admitted(world, epoch(world)));
}

#[test]
fn a_forecast_changes_nothing_and_counts_the_copies_that_then_happen() {
    let mut world = World::new(3);
    world.create("wide", 12, 3, None);
    world.create("lone", 4, 1, None);
    let before = world.controller.image().clone();
    let intent = Intent { size: Some(4), ..Intent::default() };
    let edit = Edit { intent, factors: vec![("lone".to_owned(), 2)], ..Edit::default() };
    let copies = world.controller.forecast(edit).unwrap().copies;
    assert_eq!(world.controller.image().position, before.position);

    world.start(3);
    world.intend(4, &[]);
    world.replicate("lone", 2);
    for topic in before.topics.values() {
        let gains = topic.states().flat_map(|(id, old)| {
            let replicas = &world.controller.image().partition(id).unwrap().replicas;
            replicas.iter().filter(|it| !old.replicas.contains(it))
        });
        assert_eq!(gains.count(), copies[&*topic.name].iter().map(|it| it.1).sum::<usize>());
    }
}

#[test]
fn a_move_waits_while_a_replica_that_it_drops_has_the_only_spare_copy() {
    let mut world = World::new(3);
    world.create("t", 1, 3, Some(2));
    let state = |world: &World| world.controller.image().topic("t").unwrap().partitions[0].clone();
    let [leader, stale, spare] = state(&world).replicas[..] else { panic!() };
    world.stop(stale.0);
    world.stop(spare.0);
    let to = Some(vec![leader, stale]);
    world.ask(Command::Reassign { topic: "t".to_owned(), index: 0, to, may_resize: true }).unwrap();
    assert!(state(&world).replicas.contains(&spare));
    world.start(stale.0);
    world.settle();
    assert_eq!(state(&world).replicas, [leader, stale]);
}
