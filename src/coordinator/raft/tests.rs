use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use rand::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::coordinator::server::{Hub, Outbox};
use crate::coordinator::session::ConnectionId;
use crate::coordinator::state::Run;

struct OnDisk;

impl StoreBuilder<Types, LogStore, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let hub = Hub::new(Outbox::new(NodeId(0), Run::default()), ConnectionId(0));
        let machine = Machine::open(folder.path(), Arc::new(hub.into())).unwrap();
        let log = LogStore::open(folder.path()).unwrap();
        Ok((folder, log, machine))
    }
}

#[tokio::test]
async fn the_storage_passes_the_suite_of_openraft() {
    Suite::test_all(OnDisk).await.unwrap();
}

fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    let commands = vec![index as u8 | 1; bytes].into();
    let batch = Batch { node: NodeId(0), run: Run::default(), sequence: index, time: 0, commands };
    let log_id = openraft::testing::log_id::<Types>(term, NodeId(0), index);
    Entry { log_id, payload: EntryPayload::Normal(batch) }
}

async fn reopened(folder: &Path) -> anyhow::Result<Vec<Entry>> {
    Ok(LogStore::open(folder)?.try_get_log_entries(..).await?)
}

#[tokio::test]
async fn the_log_matches_a_model_across_restarts_and_frees_what_is_purged() {
    let (folder, mut rng) = (TempDir::new().unwrap(), StdRng::seed_from_u64(1));
    let mut log = LogStore::open(folder.path()).unwrap();
    let (mut model, mut next, mut term) = (BTreeMap::new(), 0, 1);
    for _ in 0..8 {
        for _ in 0..12 {
            let bytes = *[10, 40_000, 1_000_000].choose(&mut rng).unwrap();
            let entries = [entry(term, next, bytes), entry(term, next + 1, 7)];
            model.extend(entries.clone().map(|entry| (entry.log_id.index, entry)));
            log.blocking_append(entries).await.unwrap();
            next += 2;
        }
        (next, term) = (next - rng.random_range(0..5), term + 1);
        model.split_off(&next);
        log.truncate_after(Some(model[&(next - 1)].log_id)).await.unwrap();
        let purged = model[&(next - rng.random_range(2..18))].log_id;
        model = model.split_off(&(purged.index + 1));
        log.purge(purged).await.unwrap();
        log.save_vote(&Vote::new(term, NodeId(1))).await.unwrap();

        log = LogStore::open(folder.path()).unwrap();
        assert!(log.try_get_log_entries(..).await.unwrap().iter().eq(model.values()));
        assert_eq!(log.get_log_state().await.unwrap().last_purged_log_id, Some(purged));
        assert_eq!(log.read_vote().await.unwrap(), Some(Vote::new(term, NodeId(1))));
    }
    assert!(!folder.path().join("log-0000000000").exists());
    assert!(fs::read_dir(folder.path()).unwrap().count() <= 2);
}

#[tokio::test]
async fn a_torn_last_group_is_dropped_and_damage_before_it_is_refused() {
    let folder = TempDir::new().unwrap();
    let (mut log, path) =
        (LogStore::open(folder.path()).unwrap(), folder.path().join("log-0000000000"));
    let entries = [entry(1, 0, 20), entry(1, 1, 20)];
    for entry in &entries {
        log.blocking_append([entry.clone()]).await.unwrap();
    }
    assert_eq!(reopened(folder.path()).await.unwrap(), entries);
    let intact = fs::read(&path).unwrap();
    let second = intact.windows(4).rposition(|bytes| bytes == b"KCLG").unwrap();
    for at in 0..intact.len() {
        let mut damaged = intact.clone();
        damaged[at] ^= 0x10;
        fs::write(&path, damaged).unwrap();
        match reopened(folder.path()).await {
            Ok(found) => assert!(at >= second && found == entries[..1], "byte {at}"),
            Err(error) => {
                assert!(at < second && format!("{error:#}").contains("damaged"), "byte {at}")
            }
        }
    }
}
