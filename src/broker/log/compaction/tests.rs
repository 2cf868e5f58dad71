//! Compaction against a plain list of records, on a disk that loses power.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::broker::batch::{self, BatchBuilder, Header, Marker, Verdict, visit_records};
use crate::broker::ids::{LeaderEpoch, Producer, ProducerId};
use crate::broker::log::{Budget, Limits, Thoroughness};
use crate::stored::disk::memory::MemoryDisk;
use crate::stored::disk::{Disk, is_failed_sync};

const NOW: Timestamp = Timestamp(1_000_000);
const EVERYWHERE: Offset = Offset(i64::MAX);
const SMALL: Limits = Limits { segment_bytes: 1500, ..Limits::LOOSE };
const RULES: Compaction = Compaction {
    min_dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    tombstone_retention_ms: 1000,
    segment_bytes: 4000,
};

type Row = (Offset, u8, Option<u8>);

fn append(log: &mut Log, builder: BatchBuilder) {
    let mut batch = builder.finish();
    batch::stamp(&mut batch, log.end(), LeaderEpoch(log.end().0 as i32 / 100));
    log.append(batch.freeze(), &SMALL, NOW).unwrap();
}

fn end(log: &mut Log, id: i64, verdict: Verdict) {
    let (producer, coordinator) = (Producer::new(id, 0), LeaderEpoch(0));
    append(log, Marker { producer, verdict, decided: NOW, coordinator }.to_batch());
}

/// Producer 0 writes outside transactions.
fn write_randomly(log: &mut Log, rng: &mut StdRng) {
    for _ in 0..80 {
        let id = rng.random_range(0..3);
        if id > 0 && rng.random_bool(0.4) {
            end(log, id, if rng.random() { Verdict::Commit } else { Verdict::Abort });
            continue;
        }
        let mut builder = BatchBuilder::new(NOW).idempotent(ProducerId(id), 0, log.end().0 as i32);
        for _ in 0..rng.random_range(1..5) {
            let value = rng.random_bool(0.8).then(|| [rng.random()]);
            builder.push(Some(&[rng.random_range(0..60)]), value.as_ref().map(|it| &it[..]));
        }
        append(log, if id > 0 { builder.transactional() } else { builder });
    }
}

fn read(log: &mut Log, from: Offset, limit: Offset) -> (Vec<Bytes>, Offset) {
    let slice = log.read(from, limit, Budget { bytes: 700, at_least_one: true }).unwrap();
    let runs = slice.pieces.into_iter().map(|piece| piece.load().unwrap());
    (runs.flat_map(batch::split).map(Result::unwrap).collect(), slice.next)
}

fn stable(log: &Log) -> Offset {
    log.history.transactions.first_open().unwrap_or(log.end())
}

/// As a `read_committed` consumer does it.
fn consume(log: &mut Log) -> Vec<Row> {
    let (mut rows, mut from) = (Vec::new(), log.start());
    while from < stable(log) {
        let (batches, next) = read(log, from, stable(log));
        let (mut told, mut aborting) =
            (log.history.transactions.aborted_in(from, next), BTreeSet::new());
        for batch in batches {
            let header = Header::of(&batch);
            aborting.extend(
                told.extract_if(.., |it| it.first < header.end_offset()).map(|it| it.producer),
            );
            let id = header.producer().map(|producer| producer.id);
            if let Some(marker) = Marker::read(&batch) {
                aborting
                    .retain(|&id| id != marker.producer.id || marker.verdict == Verdict::Commit);
            } else if !(header.is_transactional() && aborting.contains(&id.unwrap())) {
                let row = |it: batch::Record| {
                    let offset = header.base_offset() + it.offset_delta.into();
                    rows.push((offset, it.key.unwrap()[0], it.value.map(|value| value[0])));
                };
                visit_records(&batch, row).unwrap();
            }
        }
        from = next;
    }
    rows
}

fn table(rows: &[Row]) -> Vec<Row> {
    let latest: BTreeMap<_, _> = rows.iter().map(|&row| (row.1, row)).collect();
    let mut live: Vec<_> = latest.into_values().filter(|row| row.2.is_some()).collect();
    live.sort();
    live
}

/// Returns whether there was work. `between` runs before and after each step.
fn clean(log: &mut Log, everywhere: Offset, now: Timestamp, mut between: impl FnMut()) -> bool {
    log.sync(Thoroughness::Routine).unwrap();
    let pass = log.begin_cleaning(&RULES, stable(log), everywhere, now).unwrap();
    let with_log = &mut |step: &mut dyn FnMut(&mut Log) -> io::Result<()>| {
        between();
        step(log).inspect(|()| between())
    };
    pass.map(|pass| pass.run(with_log, now).unwrap()).is_some()
}

#[test]
fn readers_and_followers_reach_the_same_table_through_compaction_and_power_loss() {
    for seed in 0..25 {
        let (rng, disk) = (&mut StdRng::seed_from_u64(seed), Arc::new(MemoryDisk::default()));
        let mut log = Log::new(disk.clone(), "/log".into());
        let mut follower = Log::new(Arc::new(MemoryDisk::default()), "/log".into());
        for round in 0..6 {
            write_randomly(&mut log, rng);
            let (before, end) = (consume(&mut log), log.end());
            let now = Timestamp(NOW.0 + round * 1000);
            clean(&mut log, follower.cleaned_before(), now, || {
                let survivor = Arc::new(disk.after_power_loss(rng));
                let mut log = Log::open(survivor, "/log".into(), end, now).unwrap();
                assert_eq!(table(&consume(&mut log)), table(&before), "seed {seed}");
            });
            let after = consume(&mut log);
            assert!(after.iter().all(|row| before.contains(row)), "seed {seed}");
            assert_eq!(table(&after), table(&before), "seed {seed}");

            let goal = if round < 5 { Offset(rng.random_range(0..=end.0)) } else { end };
            while follower.end() < goal {
                for batch in read(&mut log, follower.end(), end).0 {
                    follower.append(batch::clip(batch, follower.end()), &SMALL, NOW).unwrap();
                }
            }
            let everywhere = follower.cleaned_before().min(log.cleaned_before());
            clean(&mut follower, everywhere, now, || ());
        }
        assert_eq!(table(&consume(&mut follower)), table(&consume(&mut log)), "seed {seed}");
        assert_eq!(follower.history.producers, log.history.producers, "seed {seed}");
    }
}

#[test]
fn tombstones_wait_for_every_replica_and_then_expire_on_an_idle_log() {
    let mut log = Log::new(Arc::new(MemoryDisk::default()), "/log".into());
    write_randomly(&mut log, &mut StdRng::seed_from_u64(0));
    (1..3).for_each(|id| end(&mut log, id, Verdict::Commit));
    log.roll().unwrap();
    let (live, later) = (table(&consume(&mut log)), Timestamp(NOW.0 + 1000));
    while clean(&mut log, EVERYWHERE, NOW, || ()) {}
    let kept = consume(&mut log);
    assert_eq!(kept.len(), BTreeSet::from_iter(kept.iter().map(|row| row.1)).len());
    assert!(kept.len() > live.len() && !clean(&mut log, Offset(0), later, || ()));
    assert!(clean(&mut log, EVERYWHERE, later, || ()));
    assert_eq!(consume(&mut log), live);
    assert!(!clean(&mut log, EVERYWHERE, later, || ()));
}

#[test]
fn merged_segments_that_a_crash_left_behind_are_removed() {
    let disk = Arc::new(MemoryDisk::default());
    let mut log = Log::new(disk.clone(), "/log".into());
    write_randomly(&mut log, &mut StdRng::seed_from_u64(1));
    let (path, file) = (log.segments[1].path().clone(), log.segments[1].file().unwrap());
    clean(&mut log, EVERYWHERE, NOW, || ());
    assert!(disk.open(&path).is_err());
    let bytes = file.read(0, file.length().unwrap() as usize).unwrap();
    disk.create(&path).unwrap().write(0, &mut [io::IoSlice::new(&bytes)]).unwrap();
    let mut reopened = Log::open(disk.clone(), "/log".into(), log.end(), NOW).unwrap();
    assert_eq!(consume(&mut reopened), consume(&mut log));
    assert!(disk.open(&path).is_err());
}

#[test]
fn a_failed_sync_is_reported_though_the_draft_cannot_be_removed() {
    let disk = Arc::new(MemoryDisk::default());
    let mut log = Log::new(disk.clone(), "/log".into());
    write_randomly(&mut log, &mut StdRng::seed_from_u64(1));
    log.sync(Thoroughness::Routine).unwrap();
    let pass = log.begin_cleaning(&RULES, log.end(), EVERYWHERE, NOW).unwrap().unwrap();
    // Any old draft is removed, and the new one is created and written.
    disk.stop_after(3);
    let error = pass.run(&mut |step| step(&mut log), NOW).unwrap_err();
    assert!(is_failed_sync(&error), "{error}");
}
