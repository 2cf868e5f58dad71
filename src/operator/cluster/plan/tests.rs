use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::operator::cluster::ROLE;
use crate::operator::cluster::blueprint::chroot;
use crate::operator::members::Kind;
use crate::operator::members::fixture::{installation, resource};
use crate::wire::steering::Blocker;

struct World {
    cluster: BrokerCluster,
    fleet: Fleet,
    seen: Seen,
}

fn broker() -> BrokerReport {
    BrokerReport { alive: true, host: "ip".to_owned(), ..BrokerReport::default() }
}

impl World {
    /// Three settled brokers, of which 2 is the controller.
    fn new() -> Self {
        let listener =
            json!({"name": "plain", "port": 9092, "tls": false, "authentication": "None"});
        let cluster: BrokerCluster = resource(
            "events",
            json!({"coordinatorRef": {"name": "coord"}, "listeners": [listener]}),
        );
        let brokers = (0..3).map(|n| (n, broker())).collect();
        let seen = Seen {
            coordinators: Ok("coord:2182".to_owned()),
            report: Ok(Report { controller: Some(2), brokers, ..Report::default() }),
            draining: BTreeSet::new(),
            reachable: (0..10).collect(),
        };
        let fleet = Fleet::new(&ROLE, &cluster, 3, &cluster.spec.members);
        let mut world = Self { cluster, fleet, seen };
        assert_eq!(world.settle().outcome.state, State::Ready);
        world
    }

    fn set(&mut self, field: &str, value: Value) {
        let mut spec = json!(self.cluster.spec);
        spec[field] = value;
        self.cluster.spec = serde_json::from_value(spec).unwrap();
        self.fleet.replicas = self.cluster.spec.replicas;
        self.fleet.spec = self.cluster.spec.members.clone();
    }

    fn report(&mut self) -> &mut Report {
        self.seen.report.as_mut().unwrap()
    }

    fn broker(&mut self, n: i32) -> &mut BrokerReport {
        self.report().brokers.entry(n).or_insert_with(broker)
    }

    fn block(&mut self, n: i32, cause: Cause) {
        self.broker(n).blockers = vec![Blocker { topic: "t".to_owned(), partition: 4, cause }];
        self.broker(n).blocked_by = 1;
    }

    fn settle(&mut self) -> Plan<Order> {
        let plan =
            self.fleet.settle(|fleet| plan(&self.cluster, &installation(), fleet, &self.seen));
        let Some(Step::Order(Order::Intend(intent))) = plan.step else { return plan };
        self.report().intent = intent;
        self.settle()
    }

    fn waves(&mut self) -> Vec<Vec<i32>> {
        let restart = || {
            let wave = self.settle().restarts();
            self.fleet.pods.retain(|n, _| !wave.contains(n));
            (!wave.is_empty()).then_some(wave)
        };
        std::iter::from_fn(restart).take(10).collect()
    }

    fn roll(&mut self) -> Vec<i32> {
        self.waves().concat()
    }

    fn everything(&self) -> String {
        let fleet = &self.fleet;
        json!([fleet.pods, fleet.volumes, fleet.others.values().collect::<Vec<_>>()]).to_string()
    }

    fn min_available(&self) -> Value {
        self.fleet.others[&(Kind::Budget, "events-broker".to_owned())]["spec"]["minAvailable"]
            .clone()
    }
}

#[test]
fn a_roll_takes_the_controller_last() {
    let mut world = World::new();
    world.set("restartedAt", json!("now"));
    assert_eq!(world.roll(), [1, 0, 2]);
    assert_eq!(world.settle().outcome.state, State::Ready);
}

#[test]
fn settings_storage_and_growth_restart_nothing() {
    let mut world = World::new();
    world.set("config", json!({"log.retention.hours": 1}));
    world.set("storage", json!({"size": "20Gi"}));
    world.set("replicas", json!(4));
    assert_eq!(world.roll(), [0; 0]);
    assert_eq!(world.everything().matches("20Gi").count(), 4);
}

#[test]
fn a_bad_image_stops_at_the_first_pod_and_reverting_heals_it() {
    let mut world = World::new();
    world.set("image", json!("bad"));
    world.fleet.pods.remove(&1);
    world.settle();
    world.fleet.set_pod(1, json!({"waiting": {"reason": "ImagePullBackOff"}}), false);
    let stuck = world.settle();
    assert_eq!((stuck.step, stuck.outcome.reason), (None, "ImageUnavailable"));

    world.set("image", Value::Null);
    assert_eq!(world.settle().outcome.state, State::Ready);
}

#[test]
fn the_brokers_of_one_rack_go_together_if_there_are_other_racks() {
    for (racks, waves) in [(2, json!([[4, 0], [3, 1], [2]])), (1, json!([[4], [3], [1], [0], [2]]))]
    {
        let mut world = World::new();
        world.set("replicas", json!(5));
        (0..5).for_each(|n| world.broker(n).rack = Some((n % racks).to_string()));
        world.settle();
        world.set("restartedAt", json!("now"));
        assert_eq!(json!(world.waves()), waves);
    }
}

#[test]
fn a_blocked_roll_names_the_partition_and_resumes() {
    for (cause, state, words) in [
        (Cause::NoSpare, State::Stalled, "t-4 has no spare replica"),
        (Cause::Borrowing, State::Reconciling, "t-4 has to borrow"),
        (Cause::Lagging(vec![1]), State::Reconciling, "t-4 waits for broker 1"),
    ] {
        let mut world = World::new();
        world.block(1, cause);
        world.set("restartedAt", json!("now"));
        assert_eq!(world.roll(), [0]);
        let outcome = world.settle().outcome;
        assert!(outcome.state == state && outcome.message.contains(words), "{outcome:?}");
        *world.broker(1) = broker();
        assert_eq!(world.roll(), [1, 2]);
    }
}

#[test]
fn the_next_broker_waits_until_the_last_is_in_sync_and_its_service_works() {
    let mut world = World::new();
    world.set("restartedAt", json!("now"));
    world.settle();
    world.fleet.pods.remove(&1);
    world.seen.reachable.remove(&1);
    assert!(world.settle().outcome.message.contains("waits for events-broker-1"));
    assert!(world.report().intent.expected_down.contains(&1));

    world.seen.reachable.insert(1);
    world.broker(1).behind = 1;
    assert!(world.settle().outcome.message.contains("waits for events-broker-1"));
    world.broker(1).behind = 0;
    assert_eq!(world.roll(), [0, 2]);
}

#[test]
fn a_permit_that_was_left_behind_is_given_back() {
    let mut world = World::new();
    world.broker(1).permit = Permit::Held;
    assert_eq!(world.settle().step, Some(Step::Order(Order::Release { broker: 1 })));
}

#[test]
fn without_an_answer_nothing_restarts_but_volumes_grow() {
    let mut world = World::new();
    world.seen.report = Err("no answer".to_owned());
    world.set("restartedAt", json!("now"));
    world.set("storage", json!({"size": "20Gi"}));
    assert_eq!(world.roll(), [0; 0]);
    assert_eq!((world.everything().matches("20Gi").count(), world.min_available()), (3, json!(3)));
}

#[test]
fn a_broker_is_removed_only_while_it_holds_no_replica() {
    let mut world = World::new();
    world.set("replicas", json!(2));
    world.broker(2).replicas = 5;
    world.report().misfit = Some(("wide".to_owned(), 3));
    world.fleet.pods.remove(&2);
    assert!(world.settle().outcome.message.contains("topic wide has 3 replicas"));
    assert!(world.fleet.pods.contains_key(&2));

    let report = std::mem::replace(&mut world.seen.report, Err("no answer".to_owned()));
    world.settle();
    assert!(world.fleet.pods.contains_key(&2));

    world.seen.report = report;
    (world.report().misfit, world.broker(2).replicas) = (None, 0);
    assert_eq!(world.settle().outcome.reason, "Removing");
    assert!(!world.fleet.pods.contains_key(&2) && world.fleet.volumes.contains_key(&2));

    world.broker(2).replicas = 1;
    world.settle();
    assert!(world.fleet.pods.contains_key(&2));
}

#[test]
fn an_eviction_is_allowed_only_while_a_permit_could_be_granted() {
    let mut world = World::new();
    let allows = |world: &mut World| {
        world.settle();
        world.min_available() == 2
    };
    assert!(allows(&mut world));
    world.block(0, Cause::Borrowing);
    world.block(1, Cause::Borrowing);
    world.seen.draining.insert(1);
    assert!(!allows(&mut world));
    assert_eq!(world.report().intent.expected_down, [1].into());

    *world.broker(1) = broker();
    assert!(allows(&mut world));
    world.broker(2).behind = 1;
    assert!(!allows(&mut world));
}

#[test]
fn a_load_balancer_is_advertised_once_it_has_an_address() {
    let mut world = World::new();
    world.set("listeners", json!([{"name": "outside", "port": 9094, "type": "LoadBalancer"}]));
    world.roll();
    assert_eq!(world.settle().outcome.reason, "WaitingForAddress");
    assert!(!world.everything().contains("--listener="));

    for n in 0..3 {
        let service =
            world.fleet.others.get_mut(&(Kind::Service, format!("events-broker-{n}-outside")));
        service.unwrap()["status"] =
            json!({"loadBalancer": {"ingress": [{"hostname": format!("lb-{n}.example")}]}});
    }
    assert_eq!(world.roll().len(), 3);
    assert_eq!(world.settle().outcome.state, State::Ready);
    for flag in [
        "--listener=outside=0.0.0.0:9094=lb-1.example:9094",
        "-tls=outside=/tls/client",
        "-auth=outside=Scram",
    ] {
        assert!(world.everything().contains(flag), "{flag}");
    }
    let hosts = crate::operator::cluster::listeners::hosts(
        &world.cluster.spec.listeners,
        &world.fleet,
        &BTreeSet::new(),
    );
    assert!(hosts.contains("lb-2.example"));
}

#[test]
fn a_bad_setting_stalls_but_pods_still_come_back() {
    let mut world = World::new();
    world.set("config", json!({"log.retension.hours": 1}));
    world.fleet.pods.clear();
    assert_eq!(world.settle().outcome.reason, "InvalidSpec");
    assert_eq!(world.fleet.pods.len(), 3);
}

#[test]
fn the_chroot_follows_the_volumes_and_not_the_name() {
    let mut world = World::new();
    let first = chroot(&world.cluster, &world.fleet);
    world.fleet.owner.uid = "another".to_owned();
    assert_eq!(chroot(&world.cluster, &world.fleet), first);
    assert_eq!(world.roll(), [0; 0]);
    world.fleet.volumes.clear();
    assert_ne!(chroot(&world.cluster, &world.fleet), first);
}

#[test]
fn no_child_inherits_a_tracking_label() {
    assert!(!World::new().everything().contains("argo"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn a_broker_restarts_only_while_the_others_can_do_without_it(
        ready in prop::array::uniform3(prop::bool::weighted(0.8)),
        live in prop::array::uniform3(prop::bool::weighted(0.8)),
        behind in prop::array::uniform3(prop::bool::weighted(0.2)),
        blocked in prop::array::uniform3(prop::bool::weighted(0.3)),
    ) {
        let mut world = World::new();
        world.set("restartedAt", json!("now"));
        for n in 0..3 {
            world.fleet.set_pod(n as i32, json!({"running": {}}), ready[n]);
            let broker = world.broker(n as i32);
            (broker.alive, broker.behind) = (live[n], behind[n].into());
            if blocked[n] {
                world.block(n as i32, Cause::Borrowing);
            }
        }
        let plan = world.settle();
        prop_assert_ne!(plan.outcome.state, State::Ready);
        for n in plan.restarts().into_iter().map(|n| n as usize).filter(|&n| live[n]) {
            prop_assert!(!blocked[n]);
            prop_assert!((0..3).all(|other| other == n || (ready[other] && live[other] && !behind[other])));
        }
    }
}
