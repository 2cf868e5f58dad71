//! Clients that follow the protocol, at random moments, over a log that stalls, refuses and moves.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

#[derive(Default)]
struct Client {
    who: Identity,
    joined: Option<JoinGroupResponse>,
    is_assigned: bool,
    awaits: Option<Ticket>,
    committing: Option<i64>,
}

struct Run {
    rig: Rig,
    random: Xoshiro256PlusPlus,
    clients: Vec<Client>,
    last_offset: i64,
    acknowledged: i64,
}

impl Run {
    fn new(seed: u64) -> Self {
        let members = [instance("a"), instance("b"), Identity::default(), Identity::default()];
        Self {
            rig: Rig::new(),
            random: SeedableRng::seed_from_u64(seed),
            clients: members.map(|who| Client { who, ..Client::default() }).into(),
            last_offset: 0,
            acknowledged: 0,
        }
    }

    fn advance(&mut self, index: usize) {
        let (client, rig) = (&mut self.clients[index], &mut self.rig);
        if let Some(ticket) = client.awaits {
            let Some(reply) = rig.replies.remove(&ticket) else { return };
            match (reply, client.committing.take()) {
                (Ok(Reply::Joined(joined)), _) => {
                    client.who.member_id = joined.member_id.clone();
                    client.joined = Some(joined).filter(|joined| joined.error_code == 0);
                    client.is_assigned = false;
                }
                (Ok(Reply::Synced(_)), _) => client.is_assigned = true,
                (Ok(_), offset) => self.acknowledged = self.acknowledged.max(offset.unwrap_or(0)),
                (Err(error), _) => {
                    client.joined = None;
                    if matches!(error, UnknownMemberId | FencedInstanceId) {
                        client.who.member_id = StrBytes::new();
                    }
                }
            }
        }
        client.awaits = Some(match &client.joined {
            None => {
                let assignors: &[_] =
                    [&["range"][..], &["sticky", "range"]][self.random.random_range(0..2)];
                rig.join_at(self.random.random_range(3..=9), &join_request(&client.who, assignors))
            }
            Some(joined) if !client.is_assigned => rig.sync(joined),
            Some(joined) if self.random.random() => {
                self.last_offset += 1;
                client.committing = Some(self.last_offset);
                rig.send(Action::Commit(rig.commit_of(Some(joined), "orders", self.last_offset)))
            }
            Some(joined) => {
                rig.send(Action::Heartbeat(client.who.clone(), Generation(joined.generation_id)))
            }
        });
    }

    fn disturb(&mut self, index: usize) {
        let (client, rig) = (&mut self.clients[index], &mut self.rig);
        match self.random.random_range(0..8) {
            0 => rig.is_stalled = self.random.random(),
            1 => rig.refusal = self.random.random_bool(0.3).then_some(NotEnoughReplicas),
            2 => drop(rig.commit_next()),
            3 => rig.wait(SECOND * self.random.random_range(0..12)),
            4 => drop(rig.send(Action::Leave(vec![client.who.clone()]))),
            5 => *client = Client { who: client.who.clone(), ..Client::default() },
            6 => {
                let who = Identity { member_id: StrBytes::new(), ..client.who.clone() };
                *client = Client { who, ..Client::default() };
            }
            _ => {
                (0..self.clients.len()).for_each(|index| self.advance(index));
                self.rig.fail_over();
                for client in &mut self.clients {
                    (client.awaits, client.committing) = (None, None);
                }
            }
        }
    }

    fn check(&self) {
        let store = self.rig.shard.store();
        assert_eq!(&Rig::replay(&self.rig.log), store);
        assert_eq!(&Rig::replay(&[store.snapshot()]), store);
        let durable = Rig::replay(&self.rig.log[..self.rig.committed]);
        let offset = durable.offsets(&GROUP).next().map_or(0, |(_, committed)| committed.offset);
        assert!(offset >= self.acknowledged, "an acknowledged offset is not durable");
    }
}

#[test]
fn the_records_add_up_to_the_state_and_the_group_settles() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        for step in 0..400 {
            let index = run.random.random_range(0..run.clients.len());
            if run.random.random_bool(0.2) {
                run.disturb(index)
            } else {
                run.advance(index)
            }
            if step % 10 == 0 {
                run.check();
            }
        }

        (run.rig.is_stalled, run.rig.refusal) = (false, None);
        let offset_before = run.last_offset;
        for _ in 0..120 {
            (0..run.clients.len()).for_each(|index| run.advance(index));
            run.rig.wait(SECOND);
        }
        run.check();
        assert_eq!(run.rig.summary(), "Stable 4");
        assert!(
            run.clients.iter().all(|client| client.is_assigned) && run.acknowledged > offset_before
        );
    }
}
