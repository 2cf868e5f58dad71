//! Founding, replacing, adding and removing members.

use std::fs;

use klamm::wire::ensemble::{Step, Wait, status, transfer_leader};

use super::ensemble::{EPHEMERAL, Ensemble, PERSISTENT, children};
use crate::support::eventually;

#[tokio::test]
async fn founding_twice_makes_one_ensemble() {
    let mut ensemble = Ensemble::stopped(3);
    ensemble.start_all();
    let found = eventually("all to be up", async || match ensemble.plan().await.1 {
        step @ Step::Found { .. } => Ok(step),
        step => Err(step),
    })
    .await;
    let (one, two) =
        tokio::join!(found.carry_out(&ensemble.dialer), found.carry_out(&ensemble.dialer));
    one.and(two).unwrap();
    let founded = status(&ensemble.dialer, &ensemble.peer_address(0)).await.unwrap().ensemble;
    ensemble.kill(0);
    ensemble.start(0);
    ensemble.converge().await;
    found.carry_out(&ensemble.dialer).await.unwrap();
    assert_eq!(ensemble.plan().await.0.ensemble(), founded);

    ensemble.wipe(0);
    ensemble.start(0);
    let fresh =
        eventually("member 0", async || status(&ensemble.dialer, &ensemble.peer_address(0)).await)
            .await;
    assert!(fresh.is_empty() && found.carry_out(&ensemble.dialer).await.is_err());
}

#[tokio::test]
async fn every_member_in_turn_loses_its_disk_and_nothing_is_lost() {
    let mut ensemble = Ensemble::of(3).await;
    let zk = ensemble.client().await;
    zk.create("/mine", b"", EPHEMERAL).await.unwrap();
    for n in 0..3 {
        ensemble.wipe(n);
        ensemble.start(n);
        ensemble.converge().await;
    }
    assert_eq!(children(&zk, "/").await, ["mine", "zookeeper"]);

    (0..2).for_each(|n| ensemble.wipe(n));
    ensemble.start_all();
    let lost = Step::Wait(Wait::DataLost(ensemble.on_record.unwrap()));
    eventually("the loss to be named", async || {
        let step = ensemble.plan().await.1;
        if step == lost { Ok(()) } else { Err(step) }
    })
    .await;
}

#[tokio::test]
async fn it_grows_shrinks_and_takes_back_a_member_with_its_old_disk() {
    let mut ensemble = Ensemble::of(1).await;
    let zk = ensemble.client().await;
    zk.create("/mine", b"", EPHEMERAL).await.unwrap();
    for size in [5, 1, 3] {
        if size == 1 {
            // The leader is to be among those that leave.
            while ensemble.leader().await == 0 {
                let _ = transfer_leader(&ensemble.dialer, &ensemble.peer_address(0)).await;
            }
        }
        ensemble.size = size;
        ensemble.start_all();
        ensemble.converge().await;
        ensemble.running.retain(|&n, _| n < size);
        assert_eq!(
            children(&ensemble.client_of([size - 1]).await, "/").await,
            ["mine", "zookeeper"]
        );
    }
}

#[tokio::test]
async fn members_that_all_moved_find_each_other_again() {
    let mut ensemble = Ensemble::of(3).await;
    ensemble.client().await.create("/kept", b"", PERSISTENT).await.unwrap();
    ensemble.running.clear();
    ensemble.first_peer_port += 10;
    ensemble.start_all();
    ensemble.converge().await;
    assert_eq!(children(&ensemble.client().await, "/").await, ["kept", "zookeeper"]);
}

#[tokio::test]
async fn the_found_flag_founds_once_and_brings_back_a_wiped_first_member() {
    let mut ensemble = Ensemble::stopped(3);
    let members: Vec<_> = ensemble.expected().iter().map(|(n, at)| format!("{n}={at}")).collect();
    let flag = [format!("--found={}", members.join(","))];
    (0..3).for_each(|n| ensemble.start_with(n, &flag));
    let assembled = async |ensemble: &Ensemble| {
        eventually("the members to assemble", async || match ensemble.plan().await {
            (seen, Step::Done) => Ok(seen.ensemble()),
            (_, step) => Err(step),
        })
        .await
    };
    let founded = assembled(&ensemble).await;
    ensemble.client().await.create("/kept", b"", PERSISTENT).await.unwrap();
    ensemble.wipe(0);
    ensemble.start_with(0, &flag);
    assert_eq!(assembled(&ensemble).await, founded);
    assert_eq!(children(&ensemble.client_of([0]).await, "/").await, ["kept", "zookeeper"]);
}

#[tokio::test]
async fn a_data_folder_that_is_not_whole_or_not_its_own_is_refused() {
    let mut ensemble = Ensemble::of(1).await;
    ensemble.kill(0);
    let (own, other) = (ensemble.data_dir(0), ensemble.data_dir(1));
    let mut refusal = async |n| {
        ensemble.start(n);
        let process = ensemble.running.get_mut(&n).unwrap();
        assert!(!process.exited().await.success());
        process.output()
    };
    fs::rename(&own, &other).unwrap();
    assert!(refusal(1).await.contains("belongs to member 0, not 1"));
    fs::create_dir(&own).unwrap();
    fs::rename(other.join("identity"), own.join("identity")).unwrap();
    assert!(refusal(0).await.contains("has no log"));
    assert!(refusal(1).await.contains("has no identity file"));
}
