//! Members that die, freeze and stop.

use std::cell::Cell;
use std::fs;

use futures::future::join_all;
use klamm::wire::ensemble::Ordinal;
use klamm::wire::zookeeper::op;
use rustix::process::Signal;
use zookeeper_client::{Acls, Client, CreateMode, Error, EventType};

use super::ensemble::{EPHEMERAL, Ensemble, PERSISTENT, SEQUENTIAL, children};
use super::raw::{Raw, Terms, ask, create, get, request, text};
use crate::support::{HARMS, eventually};

/// Kills members, each time the leader, until a bare majority is left; then all of them.
async fn survives_kills(size: Ordinal) {
    let mut ensemble = Ensemble::of(size).await;
    let zk = ensemble.client().await;
    zk.create("/mine", b"", EPHEMERAL).await.unwrap();
    let mut acknowledged = vec!["mine".to_owned()];
    for round in 0..=size / 2 {
        if round > 0 {
            ensemble.kill(ensemble.leader().await);
        }
        let write = async || zk.create("/n", b"", SEQUENTIAL).await;
        acknowledged.push(format!("n{}", eventually("a write", write).await.1));
    }
    ensemble.running.clear();
    ensemble.start_all();
    ensemble.converge().await;
    for n in 0..size {
        let found = children(&ensemble.client_of([n]).await, "/").await;
        assert!(acknowledged.iter().all(|name| found.contains(name)), "{found:?}");
    }
    let mine = eventually("the session", async || zk.get_data("/mine").await).await;
    assert_eq!(mine.1.ephemeral_owner, zk.session_id().0);
}

#[tokio::test]
async fn writes_and_sessions_survive_kills_of_one_member() {
    survives_kills(1).await;
}

#[tokio::test]
async fn writes_and_sessions_survive_kills_of_three_members() {
    survives_kills(3).await;
}

#[tokio::test]
async fn writes_and_sessions_survive_kills_of_five_members() {
    survives_kills(5).await;
}

#[tokio::test]
async fn writes_and_sessions_survive_kills_of_seven_members() {
    survives_kills(7).await;
}

#[tokio::test]
async fn pipelined_writes_apply_once_and_in_order_however_the_leader_goes() {
    let mut ensemble = Ensemble::of(3).await;
    for signal in [Signal::KILL, Signal::TERM, Signal::STOP] {
        let leader = ensemble.leader().await;
        let zk = ensemble.client_of([(leader + 1) % 3]).await;
        let path = &format!("/{}", signal.as_raw());
        zk.create(path, b"", PERSISTENT).await.unwrap();
        let (version, is_replaced) = (Cell::new(0), Cell::new(false));
        let write = async {
            while !is_replaced.get() {
                let versions = version.get()..version.get() + 50;
                let results = join_all(versions.map(|n| zk.set_data(path, b"", Some(n)))).await;
                // A slow election may cost the connection, but must never skip or repeat a write.
                let is_lost = |result: &Result<_, _>| *result == Err(Error::ConnectionLoss);
                let done = results.iter().take_while(|result| result.is_ok()).count();
                assert!(results[done..].iter().all(is_lost), "{results:?}");
                let stat = eventually("the version", async || zk.get_data(path).await).await.1;
                assert!((done as i32..=50).contains(&(stat.version - version.get())));
                version.set(stat.version);
            }
        };
        let disturb = async {
            eventually("some writes", async || (version.get() > 0).then_some(()).ok_or(())).await;
            ensemble.running[&leader].signal(signal);
            while ensemble.leader().await == leader {}
            is_replaced.set(true);
        };
        tokio::join!(write, disturb);
        if signal == Signal::STOP {
            ensemble.running[&leader].signal(Signal::CONT);
        } else {
            let status = ensemble.running.remove(&leader).unwrap().exited().await;
            assert_eq!(status.success(), signal == Signal::TERM);
            ensemble.start(leader);
        }
        ensemble.converge().await;
        let there = ensemble.client_of([leader]).await;
        assert_eq!(there.get_data(path).await.unwrap().1.version, version.get());
    }
}

#[tokio::test]
async fn a_watch_follows_its_session_off_a_dead_member() {
    let mut ensemble = Ensemble::of(3).await;
    let follower = ensemble.follower().await;
    let other = (follower + 1) % 3;
    ensemble.kill(other);
    let zk = ensemble.client_of([follower, other]).await;
    zk.create("/mine", b"", EPHEMERAL).await.unwrap();
    let (_, watch) = zk.check_and_watch_stat("/news").await.unwrap();
    ensemble.start(other);
    ensemble.converge().await;
    ensemble.kill(follower);
    ensemble.client().await.create("/news", b"", PERSISTENT).await.unwrap();
    assert_eq!(watch.changed().await.event_type, EventType::NodeCreated);
    assert_eq!(children(&zk, "/").await, ["mine", "news", "zookeeper"]);
}

#[tokio::test]
async fn the_next_candidate_is_told_when_the_elected_one_closes_or_falls_silent() {
    let ensemble = Ensemble::of(3).await;
    let candidate = &CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
    let stand = async |zk: &Client| zk.create("/election/", b"", candidate).await.unwrap();
    let (first, third) = (ensemble.client_of([0]).await, ensemble.client_of([2]).await);
    first.create("/election", b"", PERSISTENT).await.unwrap();
    stand(&first).await;
    let mut second = Raw::open(&ensemble.address(1), 3000).await;
    second.call(&create("/election/", 3)).await;
    stand(&third).await;
    let (_, _, second_goes) = third.get_and_watch_data("/election/0000000001").await.unwrap();
    assert_eq!(second.call(&get("/election/0000000000", true)).await.code, 0);

    drop(first);
    assert!(second.next().await.unwrap().body.ends_with(b"/election/0000000000"));
    assert_eq!(second_goes.changed().await.event_type, EventType::NodeDeleted);
    assert_eq!(children(&third, "/election").await, ["0000000002"]);
}

#[tokio::test]
async fn a_member_without_a_majority_drops_and_refuses_clients_but_expires_nobody() {
    let mut ensemble = Ensemble::of(3).await;
    let leader = ensemble.leader().await;
    let (address, health) = (&ensemble.address(leader), &ensemble.health_address(leader));
    let probe = "GET /ready HTTP/1.0\r\n\r\n";
    assert!(ask(health, probe).await.contains(" 200 "));
    let (mut brief, mut long) = (Raw::open(address, 2000).await, Raw::open(address, 60_000).await);
    brief.call(&create("/brief", 1)).await;
    ensemble.running.retain(|&n, _| n == leader);
    long.send(&request(op::SYNC, &[text("/")])).await;
    assert!(brief.next().await.is_none() && long.next().await.is_none());
    assert!(Raw::greet(address, &Terms::default()).await.is_none());
    assert!(ask(health, probe).await.contains(" 503 "));
    assert_eq!(ask(address, "isro").await, "null");

    ensemble.start_all();
    assert_eq!(Raw::resume(address, &brief.granted).await.granted, brief.granted);
}

#[tokio::test]
async fn a_member_that_is_far_behind_catches_up_from_a_snapshot_and_the_log_stays_bounded() {
    let mut ensemble = Ensemble::of(3).await;
    let (leader, behind) = (ensemble.leader().await, ensemble.follower().await);
    ensemble.kill(behind);
    let zk = ensemble.client().await;
    zk.create("/mine", b"", EPHEMERAL).await.unwrap();
    zk.create("/large", b"", PERSISTENT).await.unwrap();
    let (data, first_segment) =
        (vec![7; 1_000_000], ensemble.data_dir(leader).join("log-0000000000"));
    let other_first_segment = ensemble.data_dir(3 - leader - behind).join("log-0000000000");
    for round in 0.. {
        assert!(round < 200, "the log is never trimmed");
        eventually("a write", async || zk.set_data("/large", &data, None).await).await;
        if !first_segment.exists() && !other_first_segment.exists() {
            break;
        }
    }
    let expected = eventually("a read", async || zk.get_data("/large").await).await;
    ensemble.start(behind);
    ensemble.converge().await;
    assert!(ensemble.running[&behind].output().contains("installed a snapshot"));

    ensemble.running.clear();
    ensemble.start_all();
    let there = ensemble.client_of([behind]).await;
    assert!(there.get_data("/large").await.unwrap() == expected);
    assert_eq!(there.get_data("/mine").await.unwrap().1.ephemeral_owner, zk.session_id().0);

    for harm in HARMS {
        ensemble.kill(behind);
        harm(&ensemble.data_dir(behind).join("snapshot"));
        ensemble.start(behind);
        ensemble.converge().await;
        assert!(ensemble.client_of([behind]).await.get_data("/large").await.unwrap() == expected);
    }

    // The leader finds this only as it sends the file.
    let leader = ensemble.leader().await;
    HARMS[0](&ensemble.data_dir(leader).join("snapshot"));
    ensemble.wipe((leader + 1) % 3);
    ensemble.start_all();
    ensemble.converge().await;
    assert!(ensemble.running[&leader].output().contains("writing a new one"));
}

#[tokio::test]
async fn a_damaged_log_is_replaced_only_while_the_others_have_a_majority() {
    let mut ensemble = Ensemble::of(3).await;
    let zk = ensemble.client().await;
    for _ in 0..20 {
        zk.create("/n", b"", SEQUENTIAL).await.unwrap();
    }
    let expected = children(&ensemble.client_of([0]).await, "/").await;
    let (log, identity) =
        (ensemble.data_dir(0).join("log-0000000000"), ensemble.data_dir(0).join("identity"));
    eventually("its peers to be on record", async || {
        let recorded = String::from_utf8_lossy(&fs::read(&identity).unwrap()).into_owned();
        recorded.matches(&ensemble.peer_address(2)).nth(1).map(drop).ok_or(recorded.clone())
    })
    .await;
    ensemble.running.clear();
    HARMS[0](&log);
    let damaged = fs::read(&log).unwrap();
    ensemble.start(1);
    ensemble.start(0);
    let member = ensemble.running.get_mut(&0).unwrap();
    assert!(!member.exited().await.success() && member.output().contains(log.to_str().unwrap()));
    assert!(fs::read(&log).unwrap() == damaged);

    ensemble.start(2);
    ensemble.leader().await;
    ensemble.start(0);
    ensemble.converge().await;
    assert_eq!(children(&ensemble.client_of([0]).await, "/").await, expected);

    ensemble.kill(0);
    HARMS[0](&identity);
    ensemble.start(0);
    let member = ensemble.running.get_mut(&0).unwrap();
    assert!(
        !member.exited().await.success() && member.output().contains(identity.to_str().unwrap())
    );
}
