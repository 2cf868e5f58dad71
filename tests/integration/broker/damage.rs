//! Flipped and cut bytes in each kind of a broker's files.

use std::fs;
use std::path::{Path, PathBuf};

use klamm::broker::batch::BatchBuilder;
use klamm::broker::ids::Timestamp;
use rustix::process::Signal;

use crate::support::cluster::Cluster;
use crate::support::records::*;
use crate::support::{HARMS, eventually, flip};

const SEGMENT_MS: (&str, &str) = ("segment.ms", "1000");

/// Three segments. The batches in the first are large enough to be sent straight from the file.
async fn fill_topic(cluster: &Cluster) -> Vec<String> {
    let (start, mut written) = (now().0 - 10_000, Vec::new());
    for (n, size) in (0..).zip([40_000, 40_000, 100, 100, 100, 100]) {
        let value = n.to_string().repeat(size);
        let batch = fill(BatchBuilder::new(Timestamp(start + n / 2 * 2000)), &[&value]);
        cluster.produce(0, "t", -1, batch).await.unwrap();
        written.push(value);
    }
    written
}

fn log_folder(cluster: &Cluster) -> PathBuf {
    let logs = fs::read_dir(cluster.data_dir(0).join("logs")).unwrap();
    logs.map(|entry| entry.unwrap().path()).find(|path| path.extension().is_none()).unwrap()
}

fn in_log(cluster: &Cluster, base: u64, extension: &str) -> PathBuf {
    log_folder(cluster).join(format!("{base:020}.{extension}"))
}

/// Reads from broker 0, which is started again whenever it stops. No answer may hold a wrong byte.
async fn await_repair(cluster: &mut Cluster, written: &[String]) {
    for (offset, expected) in (0..).zip(written) {
        let found = eventually("a record", async || {
            if cluster.broker(0).has_exited() {
                cluster.start_broker(0);
            }
            let fetched = cluster.fetch(0, &fetch_request("t", offset)).await?;
            checked(fetched.error_code)?;
            values(&fetched).into_iter().next().ok_or(anyhow::anyhow!("no record"))
        });
        assert!(found.await == *expected, "record {offset} is wrong");
    }
}

#[tokio::test]
async fn a_damaged_file_is_repaired_from_a_peer() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[SEGMENT_MS]).await;
    let written = fill_topic(&cluster).await;
    let files: [fn(&Cluster) -> PathBuf; 5] = [
        |cluster| in_log(cluster, 0, "log"),
        |cluster| in_log(cluster, 4, "log"),
        |cluster| in_log(cluster, 0, "summary"),
        |cluster| cluster.data_dir(0).join("checkpoint"),
        |cluster| cluster.data_dir(0).join("holdings"),
    ];
    for (file, harm) in files.into_iter().flat_map(|file| HARMS.map(|harm| (file, harm))) {
        cluster.stop(0, Signal::INT).await;
        println!("harming {}", file(&cluster).display());
        harm(&file(&cluster));
        cluster.start_broker(0);
        await_repair(&mut cluster, &written).await;
    }
    assert_eq!(cluster.broker(0).output().matches("copying from other brokers").count(), 6);
    eventually("the damaged copies to go", async || {
        let left = fs::read_dir(cluster.data_dir(0).join("logs")).unwrap().count();
        if left == 1 { Ok(()) } else { Err(left) }
    })
    .await;
}

#[tokio::test]
async fn damage_inside_the_journal_is_not_taken_for_its_end() {
    for (replicas, byte) in [(&[0, 1][..], 5), (&[0, 1], 700), (&[0], 700)] {
        let mut cluster = Cluster::start(2, &[]).await;
        cluster.create_topic("t", replicas, &[]).await;
        let written = fill_topic(&cluster).await;
        cluster.kill(0);
        let journal = cluster.data_dir(0).join("journal/00");
        flip(&journal, byte);
        cluster.start_broker(0);
        if replicas.len() == 1 {
            expect_stop(&mut cluster, &journal).await;
        } else {
            await_repair(&mut cluster, &written).await;
            assert!(cluster.broker(0).output().contains("journal/00: damaged at byte"));
        }
    }
}

async fn expect_stop(cluster: &mut Cluster, file: &Path) {
    let before = fs::read(file).unwrap();
    assert!(!cluster.broker(0).exited().await.success());
    let output = cluster.broker(0).output();
    assert!(output.lines().last().unwrap().contains(file.to_str().unwrap()), "{output}");
    assert!(fs::read(file).unwrap() == before);
}

#[tokio::test]
async fn the_only_copy_is_left_as_it_is_and_named() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.create_topic("t", &[0], &[SEGMENT_MS]).await;
    let written = fill_topic(&cluster).await;
    cluster.stop(0, Signal::INT).await;
    let (data, oldest) = (cluster.data_dir(0), in_log(&cluster, 0, "log"));
    for file in [in_log(&cluster, 4, "log"), data.join("checkpoint"), data.join("identity")] {
        let whole = fs::read(&file).unwrap();
        for harm in HARMS {
            harm(&file);
            cluster.start_broker(0);
            expect_stop(&mut cluster, &file).await;
            fs::write(&file, &whole).unwrap();
        }
    }

    // Only a read finds this.
    flip(&oldest, 50_000);
    cluster.start_broker(0);
    cluster.await_state(0, "t", 0, &[0]).await;
    assert!(cluster.fetch(0, &fetch_request("t", 0)).await.is_err());
    expect_stop(&mut cluster, &oldest).await;
    cluster.start_broker(0);
    expect_stop(&mut cluster, &oldest).await;

    fs::remove_file(log_folder(&cluster).join("damaged")).unwrap();
    fs::remove_file(oldest).unwrap();
    cluster.start_broker(0);
    cluster.await_state(0, "t", 0, &[0]).await;
    assert_eq!(values(&cluster.fetch(0, &fetch_request("t", 2)).await.unwrap()), written[2..4]);
}

#[tokio::test]
async fn a_removed_log_is_refilled() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[]).await;
    let written = fill_topic(&cluster).await;
    cluster.stop(0, Signal::INT).await;
    fs::remove_dir_all(log_folder(&cluster)).unwrap();
    cluster.start_broker(0);
    await_repair(&mut cluster, &written).await;
}
