//! What goes wrong, and what administrators do meanwhile.

use std::io::IoSlice;
use std::rc::Rc;

use rand::seq::SliceRandom;

use super::network::Node;
use super::scenario::{PLAIN_TOPIC, Promise, USER_PARTITIONS};
use super::scheduler::{between, millis, percent, pick, sleep, trace, with_chance};
use super::world::{MAX_BROKERS, World};
use crate::broker::controller::{Command, Election};
use crate::broker::ids::{BrokerId, Incarnation};
use crate::stored::disk::Disk;
use crate::wire::steering::Order;

const LONGEST_MS: u64 = 6000;

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug)]
        enum Fault { $($(#[$doc])* $name),* }

        const ALL: &[Fault] = &[$(Fault::$name),*];
    };
}

faults! {
    Kill,
    KillAll,
    PowerLoss,
    PowerLossEverywhere,
    /// A kill or a power loss between two changes to the disk.
    MidWrite,
    FailedSync,
    Wipe,
    Rot,
    Cut,
    Isolation,
    Pause,
    ClockJump,
    SessionExpiry,
    Eviction,
    Roll,
    Scaling,
    Reassignment,
    NewFactor,
    Election,
}

use Fault::*;

struct Nemesis {
    world: Rc<World>,
    /// The run of a broker that last lost data which it had vouched for.
    last_loss: Option<(BrokerId, Incarnation)>,
    /// Damage can go unnoticed for ever, so no other loss may follow it.
    has_rotted: bool,
}

pub async fn inflict(world: &Rc<World>, span_ms: u64) {
    // A few kinds in each seed go deeper than all kinds in every one.
    let kinds: Vec<_> = (0..between(2..12)).map(|_| pick(ALL)).collect();
    let (pace_ms, end) = (pick(&[400, 1200, 3000]), millis() + span_ms);
    let mut nemesis = Nemesis { world: world.clone(), last_loss: None, has_rotted: false };
    world.network.unruliness.set(pick(&[0, 1, 5]));
    while millis() < end {
        sleep(between(1..pace_ms)).await;
        if let Some(victim) = world.any_running() {
            nemesis.strike(pick(&kinds), victim.me.id, victim.me.incarnation);
        }
    }
    world.network.unruliness.set(0);
}

impl Nemesis {
    fn strike(&mut self, fault: Fault, id: BrokerId, run: Incarnation) {
        let world = self.world.clone();
        let (host, promise) = (world.host(id), world.scenario.promise);
        let is_loss = match fault {
            Wipe | Rot => true,
            PowerLoss | FailedSync => promise == Promise::Cached,
            _ => false,
        };
        let is_covered = match fault {
            PowerLossEverywhere => promise != Promise::Cached,
            Rot => promise == Promise::Redundant,
            Wipe => promise != Promise::Synced,
            NewFactor => promise == Promise::Synced,
            _ => true,
        };
        if !is_covered || (is_loss && !self.is_whole()) {
            return;
        }
        trace!("{fault:?} strikes broker {id}");
        if is_loss {
            self.last_loss = Some((id, run));
        }
        let (node, span_ms) = (Node::Broker(id), between(100..LONGEST_MS));
        let mut nodes: Vec<_> = (0..MAX_BROKERS).map(|n| Node::Broker(BrokerId(n))).collect();
        nodes.extend([Node::Coordinator, Node::Clients]);
        match fault {
            Kill | PowerLoss => self.kill(id, matches!(fault, PowerLoss)),
            KillAll | PowerLossEverywhere => {
                (0..MAX_BROKERS).for_each(|n| self.kill(BrokerId(n), !matches!(fault, KillAll)));
            }
            MidWrite => {
                // A new process first, so that recovery is cut short too.
                if percent(30) {
                    world.kill(id, false);
                }
                host.loses_power.set(promise != Promise::Cached && percent(70));
                host.disk.borrow().stop_after(between(0..40) as usize);
            }
            FailedSync => {
                host.has_failing_syncs.set(true);
                host.disk.borrow().fail_next_syncs();
            }
            Wipe => {
                self.kill(id, false);
                host.disk.take();
            }
            Rot => self.rot(id),
            Cut if percent(50) => world.network.cut(node, pick(&nodes), span_ms),
            Cut => world.network.cut(pick(&nodes), node, span_ms),
            Isolation => {
                for other in nodes.into_iter().filter(|_| percent(80)).collect::<Vec<_>>() {
                    world.network.cut(node, other, span_ms);
                    world.network.cut(other, node, span_ms);
                }
            }
            Pause => world.running(id).unwrap().process.pause(span_ms),
            ClockJump => host.clock_error_ms.set(between(0..1_200_000) as i64 - 600_000),
            SessionExpiry => world.coordinator.expire(run),
            Eviction => world.deployment.borrow_mut().delete_pod(id.0),
            Roll => world.deployment.borrow_mut().roll(),
            Scaling => world.deployment.borrow_mut().scale(between(3..6) as i32),
            Reassignment | NewFactor | Fault::Election => {
                let command = self.command(fault);
                world.clone().spawn(async move { drop(world.administer(command).await) });
            }
        }
    }

    fn kill(&self, id: BrokerId, loses_power: bool) {
        self.world.kill(id, loses_power);
        let back_off_ms = between(0..if percent(50) { 300 } else { LONGEST_MS });
        self.world.deployment.borrow_mut().back_off.insert(id.0, millis() + back_off_ms);
    }

    /// Whether the last loss has been made good.
    fn is_whole(&self) -> bool {
        let image = self.world.coordinator.image();
        let is_made_good = |(id, run)| {
            image.brokers.get(&id).is_some_and(|broker| broker.member.incarnation > run)
                && image.states().all(|it| it.isr.contains(&id) || !it.replicas.contains(&id))
        };
        !self.has_rotted && self.last_loss.is_none_or(is_made_good)
    }

    /// Not in the journal, where damage to the last write cannot be told from a torn one.
    fn rot(&mut self, id: BrokerId) {
        let host = self.world.host(id);
        let (disk, mut files) = (host.disk.borrow().clone(), host.disk.borrow().files());
        let is_binned = |path: &str| path.contains("trash.") || path.contains("damaged.");
        files.retain(|path| !is_binned(&path.to_string_lossy()));
        files.retain(|path| {
            path.starts_with("/data/logs")
                || path.ends_with("checkpoint")
                || path.ends_with("holdings")
        });
        let Some(path) = (!files.is_empty()).then(|| pick(&files)) else { return };
        let file = disk.open(&path).unwrap();
        let length @ 1.. = file.length().unwrap() else { return };
        let at = between(0..length);
        trace!("at byte {at} of {}", path.display());
        let flipped = file.read(at, 1).unwrap()[0] ^ (1 << between(0..8));
        if file.write(at, &mut [IoSlice::new(&[flipped])]).is_ok() {
            self.has_rotted = true;
            host.has_damage.set(true);
        }
    }

    fn command(&self, fault: Fault) -> Command {
        let (image, id) = (self.world.coordinator.image(), pick(&USER_PARTITIONS));
        let (topic, index) = (image.topics[&id.topic].name.to_string(), id.index);
        match fault {
            Reassignment => {
                let mut to: Vec<_> = image.staying_brokers().collect();
                with_chance(|chance| to.shuffle(chance));
                to.truncate(image.partition(id).unwrap().replication_factor());
                Command::Reassign { topic, index, to: percent(85).then_some(to), may_resize: false }
            }
            NewFactor => {
                let factor = between(1..4) as usize;
                Command::Steer(Order::Replicate { topic: PLAIN_TOPIC.to_owned(), factor })
            }
            _ => Command::Elect { topic, index, election: Election::Preferred },
        }
    }
}
