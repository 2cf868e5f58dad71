use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use rand::prelude::*;

use super::*;
use crate::coordinator::server::Outbox;
use crate::coordinator::tree::acl::OPEN;
use crate::wire::zookeeper::reply::{Written, put_bytes, put_data, put_grant, put_list};
use crate::wire::zookeeper::{Grant, op};

const TERM: u64 = 3;

fn connect(
    state: &mut State,
    resume: Option<(SessionId, ConnectionId)>,
    owner: ConnectionId,
) -> Option<SessionId> {
    let terms = Session { password: [1; 16], timeout_millis: 1000, owner };
    let (resume, replaces) = resume.unzip();
    let command = Command::Connect { resume, replaces, terms, last_zxid: Zxid(0) };
    match state.apply(&command, TERM, &mut Vec::new()) {
        Outcome::Connected { reply, .. } => Some(reply.session),
        _ => None,
    }
}

/// The body of a request to create a sequential znode of a random kind, and its operation.
fn random_create(rng: &mut StdRng) -> (i32, BytesMut) {
    let mut body = BytesMut::new();
    put_bytes(&mut body, ["/", "/zookeeper/é"].choose(rng).unwrap());
    put_data(&mut body, *[None, Some(&b""[..]), Some(b"data")].choose(rng).unwrap());
    let local = Grant { scheme: "ip", id: "127.0.0.1", ..OPEN };
    put_list(&mut body, [*[OPEN, local].choose(rng).unwrap()], put_grant);
    let flags = *[2, 3, 3, 6].choose(rng).unwrap();
    body.put_i32(flags);
    body.put_i64(if flags == 6 { 1000 } else { -1 });
    (op::CREATE_TTL, body)
}

fn restored(image: &Image) -> State {
    let (mut restorer, mut state) = (Restorer::default(), None);
    let copy = image.for_each_part(|part| {
        let bytes = postcard::to_vec(&part).unwrap();
        state = restorer.add(postcard::from_bytes(&bytes).unwrap())?;
        Ok(())
    });
    copy.map(|()| state.unwrap()).unwrap()
}

#[test]
fn only_its_latest_connection_acts_for_a_session_and_snapshots_change_nothing() {
    let caller = Caller::new([127, 0, 0, 1].into(), None);
    for seed in 0..30 {
        let (mut rng, mut state) = (StdRng::seed_from_u64(seed), State::default());
        let (mut connections, mut live) = (Vec::new(), BTreeMap::new());
        for step in 0..200 {
            let (fresh, chosen) = (ConnectionId(step), connections.choose(&mut rng).copied());
            let Some((session, connection)) = chosen.filter(|_| rng.random_ratio(14, 15)) else {
                let session = connect(&mut state, None, fresh).unwrap();
                assert!(connections.iter().all(|(old, _)| *old < session), "seed {seed}");
                connections.push((session, fresh));
                live.insert(session, (fresh, 0));
                continue;
            };
            let is_owner = live.get(&session).is_some_and(|(owner, _)| *owner == connection);
            match rng.random_range(0..10) {
                0 => {
                    let resumed = connect(&mut state, Some((session, connection)), fresh);
                    assert_eq!(resumed.is_some(), is_owner, "seed {seed}");
                    if is_owner {
                        live.get_mut(&session).unwrap().0 = fresh;
                        connections.push((session, fresh));
                    }
                }
                1 => {
                    let term = rng.random_range(TERM - 1..=TERM);
                    state.apply(
                        &Command::Expire { session, owner: connection, term },
                        TERM,
                        &mut vec![],
                    );
                    live.retain(|&id, _| id != session || !is_owner || term != TERM);
                }
                2 => {
                    let copy = restored(&state.image);
                    assert_eq!(copy.image, state.image, "seed {seed}");
                    state = copy;
                }
                _ => {
                    let ((op, body), caller) = (random_create(&mut rng), Cow::Borrowed(&caller));
                    let command = Command::Update { session, connection, caller, op, body: &body };
                    let outcome = state.apply(&command, TERM, &mut vec![]);
                    let Outcome::Updated(result) = outcome else { panic!("{outcome:?}") };
                    match live.get_mut(&session) {
                        None => assert_eq!(result, Err(ErrorCode::SessionExpired), "seed {seed}"),
                        Some(_) if !is_owner => assert_eq!(result, Err(ErrorCode::SessionMoved)),
                        Some((_, owned)) => {
                            let Ok(Updated::Written(Written::Created { stat, .. })) = result else {
                                panic!("{result:?} with seed {seed}")
                            };
                            *owned += usize::from(stat.unwrap().ephemeral_owner == Some(session));
                        }
                    }
                }
            }
            assert!(state.image.sessions.keys().eq(live.keys()), "seed {seed}");
            let owned: usize = live.values().map(|(_, owned)| owned).sum();
            assert_eq!(state.image.tree.ephemeral_count(), owned, "seed {seed}");
        }
    }
}

#[test]
fn commands_apply_once_and_in_order_whatever_happens_to_their_batches() {
    for seed in 0..100 {
        let (mut rng, mut state) = (StdRng::seed_from_u64(seed), State::default());
        let mut outbox = Outbox::new(NodeId(1), Run { process: 1, attempt: 0 });
        let (mut travelling, mut pushed, mut answered, mut last_applied) = (Vec::new(), 0, 0, 0);
        for step in 0.. {
            let is_ending = step >= 300;
            if is_ending && outbox.is_empty() {
                break;
            }
            assert!(step < 10_000, "no progress with seed {seed}");
            match rng.random_range(0..30) {
                0 if !is_ending => {
                    outbox.start_new_run();
                    answered = pushed;
                }
                1..4 => outbox.send_again(),
                4..14 if !is_ending => {
                    pushed += 1;
                    let (session, owner) = (SessionId(pushed), ConnectionId(0));
                    outbox.push(&Command::Expire { session, owner, term: 0 });
                }
                _ => travelling.extend(outbox.next_to_send()),
            }
            // Any batch may be lost, or overtaken by later ones.
            travelling.shuffle(&mut rng);
            let Some(batch) = travelling.pop_if(|_| rng.random_ratio(1, 3)) else { continue };
            if rng.random_ratio(3, 4) && state.admit(&batch) {
                let is_awaited = outbox.settle(&batch);
                for command in batch.commands() {
                    let Command::Expire { session: SessionId(number), .. } = command else {
                        panic!()
                    };
                    assert!(number > last_applied, "seed {seed}");
                    assert!(!is_awaited || number == answered + 1, "seed {seed}");
                    (last_applied, answered) = (number, answered + i64::from(is_awaited));
                }
            }
        }
        assert_eq!(answered, pushed, "seed {seed}");
    }
}
