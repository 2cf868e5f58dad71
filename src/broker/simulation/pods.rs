//! Kubernetes, and an operator that acts on its own plans.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::scheduler::{between, millis, percent, sleep, trace};
use super::world::World;
use crate::broker::controller::{Answer, Command};
use crate::broker::ids::BrokerId;
use crate::broker::lifecycle::has_caught_up;
use crate::operator::cluster::fixture::{Planner, PodState, Step};
use crate::wire::steering::{Order, Reply, Report};

pub struct Deployment {
    replicas: i32,
    revision: u32,
    /// Those whose volumes are in use, which includes any that are being emptied.
    members: BTreeSet<i32>,
    pods: BTreeMap<i32, PodState>,
    /// When each stopped container may start again.
    pub back_off: BTreeMap<i32, u64>,
    pub readiness: Result<(), String>,
}

impl Deployment {
    pub fn new(replicas: i32) -> Self {
        let (members, pods, back_off) = Default::default();
        let readiness = Err("it is new".to_owned());
        Self { replicas, revision: 0, members, pods, back_off, readiness }
    }

    pub fn roll(&mut self) {
        self.revision += 1;
    }

    pub fn scale(&mut self, replicas: i32) {
        self.replicas = replicas;
    }

    pub fn delete_pod(&mut self, member: i32) {
        self.pods.entry(member).and_modify(|pod| pod.is_deleting = true);
    }
}

pub fn start(world: &Rc<World>) {
    world.spawn(keep_pods(world.clone()));
    world.spawn(operate(world.clone()));
}

/// The kubelet, and the upkeep of the operator.
async fn keep_pods(world: Rc<World>) {
    loop {
        sleep(between(50..200)).await;
        let Deployment { replicas, revision, members, pods, back_off, .. } =
            &mut *world.deployment.borrow_mut();
        members.extend(0..*replicas);
        pods.retain(|&n, pod| {
            let broker = world.running(BrokerId(n));
            pod.is_deleting |=
                !members.contains(&n) || (broker.is_none() && pod.revision != *revision);
            broker.iter().filter(|_| pod.is_deleting).for_each(|broker| broker.terminate());
            broker.is_some() || !pod.is_deleting
        });
        for &n in members.iter() {
            let new = || PodState {
                revision: *revision,
                address: format!("{n}.{}", millis()),
                ..PodState::default()
            };
            let (id, pod) = (BrokerId(n), pods.entry(n).or_insert_with(new));
            if world.running(id).is_none() && back_off.get(&n).is_none_or(|&due| due <= millis()) {
                pod.is_ready = false;
                world.start_broker(id, pod.address.clone());
            }
            let broker = world.running(id);
            pod.is_running = broker.is_some();
            pod.is_ready =
                broker.is_some_and(|it| pod.is_ready || has_caught_up(&it.store.view(), id));
        }
    }
}

async fn steer(world: &Rc<World>, order: Order) -> Option<Report> {
    let Answer::Steered(reply) = world.administer(Command::Steer(order)).await?.ok()? else {
        return None;
    };
    let Reply::Report(report) = *reply else { return None };
    Some(report)
}

async fn operate(world: Rc<World>) {
    let mut planner = Planner::default();
    loop {
        sleep(between(100..700)).await;
        let report = steer(&world, Order::Report).await;
        let (step, readiness) = {
            let Deployment { replicas, revision, members, pods, .. } = &*world.deployment.borrow();
            planner.next_step(*replicas, *revision, members, pods, report.clone())
        };
        world.deployment.borrow_mut().readiness = readiness;
        if let Some(step) = &step {
            trace!("the operator: {step:?}");
        }
        match step {
            None => {}
            Some(Step::Order(order)) => drop(steer(&world, order).await),
            Some(Step::Retire(member)) => _ = world.deployment.borrow_mut().members.remove(&member),
            Some(Step::Restart(replacements)) => {
                for (broker, _) in replacements {
                    let known = report.iter().find_map(|it| it.brokers.get(&broker));
                    let is_cleared = match known.filter(|it| it.alive).map(|it| it.epoch) {
                        None => true,
                        Some(epoch) => (steer(&world, Order::Permit { broker, epoch }).await)
                            .is_some_and(|it| it.brokers[&broker].permit.is_granted()),
                    };
                    // Otherwise it was killed just here.
                    if is_cleared && percent(90) {
                        world.deployment.borrow_mut().delete_pod(broker);
                    }
                }
            }
        }
    }
}
