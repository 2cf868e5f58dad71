//! Sessions and frames, byte by byte.

use klamm::wire::zookeeper::{ErrorCode, MAX_FRAME_BYTES, op};
use rand::prelude::*;

use super::ensemble::{Ensemble, PERSISTENT, children};
use super::raw::{Raw, Terms, ask, create, get, int, request, text};

const LONG: i32 = 30_000;

#[tokio::test]
async fn a_session_moves_between_members_and_the_old_connection_is_told() {
    let ensemble = Ensemble::of(3).await;
    let mut old = Raw::open(&ensemble.address(0), LONG).await;
    let last_zxid = old.call(&create("/e", 1)).await.zxid;
    let terms = Terms { last_zxid, ..old.granted.clone() };
    let mut new = Raw::resume(&ensemble.address(1), &terms).await;
    assert_eq!(new.granted, old.granted);
    assert_eq!(old.call(&create("/late", 0)).await.code, ErrorCode::SessionMoved as i32);
    assert!(old.next().await.is_none());
    assert_eq!(new.call(&get("/e", false)).await.code, 0);
    assert_eq!(new.call(&create("/late", 0)).await.code, 0);

    let elsewhere = &ensemble.address(2);
    let ahead = Terms { last_zxid: last_zxid + 1000, ..terms.clone() };
    assert!(Raw::greet(elsewhere, &ahead).await.is_none());
    let guess = Terms { password: vec![0; 16], ..terms.clone() };
    assert_eq!(Raw::resume(elsewhere, &guess).await.granted.timeout_millis, 0);
    assert_eq!(new.call(&request(op::CLOSE_SESSION, &[])).await.code, 0);
    assert_eq!(Raw::resume(elsewhere, &terms).await.granted.timeout_millis, 0);
}

#[tokio::test]
async fn a_session_that_only_reads_from_a_follower_outlives_a_silent_one() {
    let ensemble = Ensemble::of(3).await;
    let address = ensemble.address(ensemble.follower().await);
    assert_eq!(Raw::open(&address, 1).await.granted.timeout_millis, 1000);
    let mut reader = Raw::open(&address, 3000).await;
    let mut silent = Raw::open(&address, 4000).await;
    reader.call(&create("/reader", 1)).await;
    silent.call(&create("/silent", 1)).await;
    while reader.call(&get("/silent", false)).await.code == 0 {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    assert!(silent.next().await.is_none());
    assert_eq!(reader.call(&get("/reader", false)).await.code, 0);
}

#[tokio::test]
async fn set_watches_fires_what_was_missed_and_an_event_precedes_its_data() {
    let ensemble = Ensemble::of(1).await;
    let (zk, mut raw) = (ensemble.client().await, Raw::open(&ensemble.address(0), LONG).await);
    let mut since = 0;
    for path in ["/changed", "/deleted", "/parent", "/same"] {
        since = raw.call(&create(path, 0)).await.zxid;
    }
    zk.set_data("/changed", b"x", None).await.unwrap();
    zk.delete("/deleted", None).await.unwrap();
    zk.create("/parent/new", b"", PERSISTENT).await.unwrap();

    let list =
        |paths: &[&str]| [int(paths.len() as i32), paths.iter().flat_map(text).collect()].concat();
    let held =
        [list(&["/changed", "/deleted", "/same"]), list(&["/parent/new"]), list(&["/parent"])];
    raw.send(&request(op::SET_WATCHES, &[since.to_be_bytes().into(), held.concat()])).await;
    let event = |kind, path| [int(kind), int(3), text(path)].concat();
    for (kind, path) in [(3, "/changed"), (2, "/deleted"), (1, "/parent/new"), (4, "/parent")] {
        assert_eq!(raw.next().await.unwrap().body, event(kind, path));
    }
    assert_eq!(raw.next().await.unwrap().xid, 1);
    zk.set_data("/same", b"x", None).await.unwrap();
    assert_eq!(raw.call(&get("/same", false)).await.body, event(3, "/same"));
    assert!(raw.next().await.unwrap().body.starts_with(&text("x")));
}

#[tokio::test]
async fn a_persistent_watch_is_confirmed_with_a_body_and_ends_with_its_session() {
    let ensemble = Ensemble::of(1).await;
    let address = &ensemble.address(0);
    let mut raw = Raw::open(address, LONG).await;
    assert_eq!(raw.call(&request(op::ADD_WATCH, &[text("/"), int(1)])).await.body, int(0));
    let remove_data_watch = request(op::REMOVE_WATCHES, &[text("/"), int(2)]);
    assert_eq!(raw.call(&remove_data_watch).await.code, ErrorCode::NoWatcher as i32);
    assert!(ask(address, "mntr").await.contains("zk_watch_count\t1\n"));
    raw.call(&request(op::CLOSE_SESSION, &[])).await;
    assert!(raw.next().await.is_none());
    assert!(ask(address, "mntr").await.contains("zk_watch_count\t0\n"));
    assert_eq!(ask(address, "ruok\n").await, "imok");
    assert_eq!(ask(address, "isro").await, "rw");
    assert!(ask(address, "srvr").await.ends_with("Mode: standalone\nNode count: 4\n"));
}

#[tokio::test]
async fn bad_frames_get_errors_and_harm_nothing() {
    let ensemble = Ensemble::of(1).await;
    let address = &ensemble.address(0);
    for bytes in [int(-1), int(0), text("short"), b"GET / HTTP/1.1\r\n".into()] {
        assert_eq!(ask(address, &bytes).await, "");
        ask(&ensemble.peer_address(0), &bytes).await;
    }
    for last in [int(MAX_FRAME_BYTES as i32 + 1), text("tiny")] {
        let mut raw = Raw::open(address, LONG).await;
        raw.send(&last).await;
        assert!(raw.next().await.is_none());
    }

    let mut raw = Raw::open(address, LONG).await;
    let refusals = [
        (request(999, &[]), ErrorCode::Unimplemented),
        (request(op::RECONFIG, &[]), ErrorCode::ReconfigDisabled),
        (request(op::GET_DATA, &[int(i32::MAX)]), ErrorCode::Marshalling),
        (request(op::CREATE, &[text("/a"), text(""), int(i32::MAX)]), ErrorCode::Marshalling),
        (create("/a", 9), ErrorCode::BadArguments),
        (create("relative", 0), ErrorCode::BadArguments),
        (create("/zookeeper/quota/a", 0), ErrorCode::Unimplemented),
    ];
    for (request, code) in refusals {
        assert_eq!(raw.call(&request).await.code, code as i32);
    }
    for depth in 1..=257 {
        let code = if depth <= 256 { 0 } else { ErrorCode::BadArguments as i32 };
        raw.send(&create(&"/d".repeat(depth), 0)).await;
        assert_eq!(raw.next().await.unwrap().code, code);
    }

    let mut rng = StdRng::seed_from_u64(1);
    let fields =
        [int(0), int(1), int(-1), int(i32::MIN), text("/d"), text("é"), text([0xff]), vec![0]];
    // Not the two kinds of login, since a failed one ends the connection.
    let ops: Vec<_> = (0..23).chain([101]).chain(103..110).collect();
    for _ in 0..2000 {
        let body: Vec<_> =
            (0..rng.random_range(0..8)).map(|_| fields.choose(&mut rng).unwrap().clone()).collect();
        raw.send(&request(*ops.choose(&mut rng).unwrap(), &body)).await;
    }
    let mut answered = 0;
    while answered < 2000 {
        answered += i32::from(raw.next().await.unwrap().xid == 1);
    }
    assert_eq!(children(&ensemble.client().await, "/").await, ["d", "zookeeper"]);
}

#[tokio::test]
async fn a_client_that_reads_late_gets_every_reply() {
    let ensemble = Ensemble::of(1).await;
    let zk = ensemble.client().await;
    zk.create("/large", &vec![1; 1_000_000], PERSISTENT).await.unwrap();
    let mut raw = Raw::open(&ensemble.address(0), LONG).await;
    // More than a member would hold for one client.
    raw.send(&[create("/first", 0), get("/large", false).repeat(100)].concat()).await;
    zk.sync("/").await.unwrap();
    for _ in 0..=100 {
        assert_eq!(raw.next().await.unwrap().code, 0);
    }
}
