//! What a stock client can do with znodes, watches and ACLs.

use std::time::Duration;

use zookeeper_client::{
    Acl, Acls, AddWatchMode, AuthId, CreateMode, Error, EventType, MultiReadResult,
    MultiWriteError, MultiWriteResult, Permission,
};

use super::ensemble::{EPHEMERAL, Ensemble, PERSISTENT, SEQUENTIAL, children};
use crate::support::eventually;

#[tokio::test]
async fn versions_sequences_and_stats() {
    let ensemble = Ensemble::of(1).await;
    let zk = ensemble.client().await;
    let (made, _) = zk.create("/a", b"one", PERSISTENT).await.unwrap();
    assert_eq!(
        (made.mzxid, made.pzxid, made.version, made.data_length),
        (made.czxid, made.czxid, 0, 3)
    );
    assert_eq!(zk.create("/a", b"", PERSISTENT).await.unwrap_err(), Error::NodeExists);
    assert_eq!(zk.create("/b/c", b"", PERSISTENT).await.unwrap_err(), Error::NoNode);
    assert_eq!(zk.set_data("/a", b"", Some(1)).await.unwrap_err(), Error::BadVersion);
    let large = vec![7; 1_048_000];
    let set = zk.set_data("/a", &large, Some(0)).await.unwrap();
    assert!(set.version == 1 && set.mzxid > made.mzxid && set.ctime == made.ctime);
    assert!(zk.get_data("/a").await.unwrap() == (large, set));

    assert_eq!(zk.create("/a/s-", b"", SEQUENTIAL).await.unwrap().1.into_i64(), 0);
    zk.delete("/a/s-0000000000", Some(0)).await.unwrap();
    let (owned, _) = zk.create("/a/e", b"", EPHEMERAL).await.unwrap();
    let (last, _) = zk.create("/a/s-", b"", SEQUENTIAL).await.unwrap();
    let (names, parent) = zk.get_children("/a").await.unwrap();
    assert_eq!(names, ["e", "s-0000000002"]);
    assert_eq!((parent.cversion, parent.num_children, parent.pzxid), (4, 2, last.czxid));
    assert_eq!(owned.ephemeral_owner, zk.session_id().0);
    let below = zk.create("/a/e/x", b"", PERSISTENT).await;
    assert_eq!(below.unwrap_err(), Error::NoChildrenForEphemerals);
    assert_eq!(zk.delete("/a", None).await.unwrap_err(), Error::NotEmpty);
    assert_eq!(zk.list_ephemerals("/").await.unwrap(), ["/a/e"]);
    assert_eq!(zk.count_descendants_number("/").await.unwrap(), 6);
    assert_eq!(zk.get_config().await.unwrap().0, b"");
    assert_eq!(children(&zk.chroot("/a").unwrap(), "/").await, names);
}

#[tokio::test]
async fn a_multi_applies_whole_or_not_at_all() {
    let ensemble = Ensemble::of(1).await;
    let zk = ensemble.client().await;
    let (_, before, created) = zk.get_and_watch_children("/").await.unwrap();
    let attempt = |version| {
        let mut multi = zk.new_multi_writer();
        multi.add_create("/m", b"", PERSISTENT).unwrap();
        multi.add_set_data("/m", b"x", Some(0)).unwrap();
        multi.add_check_version("/m", version).unwrap();
        multi.add_create("/m/s", b"", SEQUENTIAL).unwrap();
        multi.commit()
    };
    let failure = MultiWriteError::OperationFailed { index: 2, source: Error::BadVersion };
    assert_eq!(attempt(0).await.unwrap_err(), failure);
    assert_eq!(zk.check_stat("/").await.unwrap(), Some(before));
    let results = attempt(1).await.unwrap();
    let MultiWriteResult::Create { path, stat } = &results[3] else { panic!("{results:?}") };
    assert_eq!((&**path, created.changed().await.zxid), ("/m/s0000000000", stat.czxid));

    let mut reads = zk.new_multi_reader();
    reads.add_get_data("/m").unwrap();
    reads.add_get_data("/none").unwrap();
    reads.add_get_children("/m").unwrap();
    use MultiReadResult::{Children, Data};
    assert!(matches!(
        &reads.commit().await.unwrap()[..],
        [Data { data, .. }, MultiReadResult::Error { err: Error::NoNode }, Children { children }]
            if data == b"x" && children == &["s0000000000"]
    ));
}

#[tokio::test]
async fn watches_fire_on_another_member() {
    use EventType::*;
    let ensemble = Ensemble::of(3).await;
    let (writer, zk) = (ensemble.client_of([0]).await, ensemble.client_of([1]).await);
    let mut recursive = zk.watch("/", AddWatchMode::PersistentRecursive).await.unwrap();
    let mut persistent = zk.watch("/w", AddWatchMode::Persistent).await.unwrap();
    let (_, exists) = zk.check_and_watch_stat("/w").await.unwrap();
    writer.create("/w", b"", PERSISTENT).await.unwrap();
    assert_eq!(exists.changed().await.event_type, NodeCreated);
    let (_, _, data) = zk.get_and_watch_data("/w").await.unwrap();
    let (_, names) = zk.list_and_watch_children("/w").await.unwrap();
    writer.set_data("/w", b"x", None).await.unwrap();
    writer.create("/w/e", b"", EPHEMERAL).await.unwrap();
    assert_eq!(data.changed().await.event_type, NodeDataChanged);
    assert_eq!(names.changed().await.event_type, NodeChildrenChanged);
    drop(writer);
    for kind in [NodeCreated, NodeDataChanged, NodeChildrenChanged, NodeChildrenChanged] {
        assert_eq!(persistent.changed().await.event_type, kind);
    }
    let history = [
        (NodeCreated, "/w"),
        (NodeDataChanged, "/w"),
        (NodeCreated, "/w/e"),
        (NodeDeleted, "/w/e"),
    ];
    for (kind, path) in history {
        let event = recursive.changed().await;
        assert_eq!((event.event_type, &*event.path), (kind, path));
    }
}

#[tokio::test]
async fn a_pipelined_read_sees_the_writes_before_it_and_none_after() {
    let ensemble = Ensemble::of(3).await;
    let zk = ensemble.client_of([ensemble.follower().await]).await;
    zk.create("/p", b"", PERSISTENT).await.unwrap();
    // Large enough for the replies to back up.
    let data = [0; 4000];
    let pairs: Vec<_> =
        (0..1000).map(|n| (zk.set_data("/p", &data, Some(n)), zk.get_data("/p"))).collect();
    for (set, get) in pairs {
        assert_eq!(set.await.unwrap(), get.await.unwrap().1);
    }
}

#[tokio::test]
async fn acls_bind_reads_writes_and_watches() {
    let ensemble = Ensemble::of(1).await;
    let (owner, other) = (ensemble.client().await, ensemble.client().await);
    let private = &CreateMode::Persistent.with_acls(Acls::creator_all());
    assert_eq!(owner.create("/s", b"", private).await.unwrap_err(), Error::InvalidAcl);
    owner.auth("digest", b"ann:secret").await.unwrap();
    other.auth("digest", b"ann:guess").await.unwrap();
    let users = owner.list_auth_users().await.unwrap();
    let users: Vec<_> = users.iter().map(|user| (user.scheme(), user.user())).collect();
    assert_eq!(users, [("ip", "127.0.0.1"), ("digest", "ann")]);

    let mut spy = other.watch("/", AddWatchMode::PersistentRecursive).await.unwrap();
    owner.create("/s", b"hidden", private).await.unwrap();
    owner.create("/open", b"", PERSISTENT).await.unwrap();
    assert_eq!(spy.changed().await.path, "/open");
    assert_eq!(other.get_data("/s").await.unwrap_err(), Error::NoAuth);
    assert_eq!(other.set_data("/s", b"", None).await.unwrap_err(), Error::NoAuth);
    assert_eq!(other.create("/s/c", b"", PERSISTENT).await.unwrap_err(), Error::NoAuth);
    assert_eq!(other.set_acl("/s", &Acls::anyone_all(), None).await.unwrap_err(), Error::NoAuth);

    let (mut acl, _) = owner.get_acl("/s").await.unwrap();
    acl.push(Acl::new(Permission::READ, AuthId::new("ip", "127.0.0.0/8")));
    assert_eq!(owner.set_acl("/s", &acl, Some(0)).await.unwrap().aversion, 1);
    assert_eq!(other.get_data("/s").await.unwrap().0, b"hidden");
    assert_eq!(other.get_acl("/s").await.unwrap().0[0].id(), "ann:x");
    let unknown = [Acl::new(Permission::ALL, AuthId::new("kerberos", "ann"))];
    assert_eq!(owner.set_acl("/s", &unknown, None).await.unwrap_err(), Error::InvalidAcl);
}

#[tokio::test]
async fn containers_and_ttl_nodes_go_on_every_member() {
    let ensemble = Ensemble::of(3).await;
    let zk = ensemble.client().await;
    let container = &CreateMode::Container.with_acls(Acls::anyone_all());
    let ttl = |millis| PERSISTENT.clone().with_ttl(Duration::from_millis(millis));
    zk.create("/unused", b"", container).await.unwrap();
    zk.create("/lasting", b"", &ttl(3_600_000)).await.unwrap();
    zk.create("/used", b"", container).await.unwrap();
    zk.create("/used/brief", b"", &ttl(100)).await.unwrap();
    eventually("the container to go", async || {
        zk.check_stat("/used").await.unwrap().map_or(Ok(()), Err)
    })
    .await;
    for n in 0..3 {
        assert_eq!(
            children(&ensemble.client_of([n]).await, "/").await,
            ["lasting", "unused", "zookeeper"]
        );
    }
}
