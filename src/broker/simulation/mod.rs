//! A whole cluster on one thread, with a clock, disks and a network that one seed decides.
//!
//! The controller, stores, logs, journal, replication, group and transaction machines, and the
//! operator's plan for a roll are the production code. The sockets, the threads that drive that
//! code, the coordinator and Kubernetes are models.
//!
//! ```text
//! scheduler, network   time, chance, tasks and messages
//! world                what they all share; `scenario` is what a seed draws first
//! broker               a process; `membership`, `replication`, `machines` and `serving` are its parts
//! coordinator, pods    what is around the brokers
//! clients, faults      what happens to them; `consumers` are the members of groups
//! ledger               the checks
//! fuzz                 feeds such a cluster garbled files and messages instead
//! ```

mod broker;
mod clients;
mod consumers;
mod coordinator;
mod faults;
mod fuzz;
mod ledger;
mod machines;
mod membership;
mod network;
mod pods;
mod replication;
mod scenario;
mod scheduler;
mod serving;
mod world;

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::rc::Rc;

use self::scheduler::{millis, sleep};
use self::world::World;

const FAULTY_MS: u64 = 12_000;
const CONVERGENCE_MS: u64 = 120_000;

async fn busy_world() -> Rc<World> {
    let world = Rc::new(World::new());
    pods::start(&world);
    world.scenario.create_topics(&world).await;
    clients::start(&world);
    consumers::start(&world);
    world
}

async fn story() {
    let world = busy_world().await;
    world.spawn(ledger::observe(world.clone()));
    faults::inflict(&world, FAULTY_MS).await;

    let deadline = millis() + CONVERGENCE_MS;
    world.is_winding_down.set(true);
    while let Err(obstacle) = world.convergence().and_then(|()| ledger::audit(&world)) {
        assert!(millis() < deadline, "no convergence: {obstacle}\n{}", world.describe());
        sleep(300).await;
    }
}

/// `KLAMM_SEEDS` may name one seed, which is then traced, or a range such as `0..1000`.
fn try_seeds<F: Future<Output = ()> + 'static>(
    in_ci: Range<u64>,
    story: impl Fn() -> F + RefUnwindSafe,
) {
    let seeds = std::env::var("KLAMM_SEEDS").map_or(in_ci, |text| {
        let number = |text: &str| text.parse().expect("KLAMM_SEEDS is N or FIRST..END");
        match text.split_once("..") {
            Some((first, end)) => number(first)..number(end),
            None => number(&text)..number(&text) + 1,
        }
    });
    let (is_traced, test) = (seeds.clone().count() == 1, std::thread::current());
    for seed in seeds {
        let outcome = catch_unwind(|| scheduler::run(seed, is_traced, story()));
        let name = test.name().unwrap_or_default();
        assert!(outcome.is_ok(), "replay it with KLAMM_SEEDS={seed} cargo test --lib {name}");
    }
}

#[test]
fn no_seed_breaks_a_guarantee() {
    try_seeds(0..24, story);
}

#[test]
fn a_seed_always_takes_the_same_course() {
    for seed in 0..2 {
        assert_eq!(scheduler::run(seed, false, story()), scheduler::run(seed, false, story()));
    }
}
