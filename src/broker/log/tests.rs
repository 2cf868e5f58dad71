//! Logs against a plain list of batches, on a disk that loses power.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::broker::batch::{self, BatchBuilder};
use crate::broker::ids::{LeaderEpoch, PartitionId, ProducerId, TopicId};
use crate::broker::journal::{Entry, Leftovers, Slot, Writer};
use crate::stored::disk::memory::MemoryDisk;

const NOW: Timestamp = Timestamp(1_000_000);
const SMALL: Limits = Limits { segment_bytes: 90_000, ..Limits::LOOSE };
const EVERYTHING: Budget = Budget { bytes: 1 << 30, at_least_one: true };
const ID: PartitionId = PartitionId { topic: TopicId(uuid::Uuid::nil()), index: 0 };

fn random_batch(rng: &mut StdRng, at: Offset, epoch: i32) -> Bytes {
    let time = Timestamp(at.0 * 10 + rng.random_range(0..50));
    let producer = ProducerId(rng.random_range(0..3));
    let mut builder = BatchBuilder::new(time).idempotent(producer, 0, at.0 as i32);
    for _ in 0..rng.random_range(1..4) {
        let size = if rng.random_bool(0.3) { 9000 } else { rng.random_range(0..300) };
        builder.push(None, Some(&vec![rng.random(); size]));
    }
    let mut batch = builder.finish();
    batch::stamp(&mut batch, at, LeaderEpoch(epoch));
    batch.freeze()
}

fn read(log: &mut Log, from: Offset, limit: Offset, budget: Budget) -> (Vec<Bytes>, Offset) {
    let slice = log.read(from, limit, budget).unwrap();
    let runs = slice.pieces.into_iter().map(|piece| piece.load().unwrap());
    (runs.flat_map(batch::split).map(Result::unwrap).collect(), slice.next)
}

fn read_all(log: &mut Log) -> Vec<Bytes> {
    let (mut all, mut next) = (Vec::new(), log.start());
    while next < log.end() {
        let (batches, after) = read(log, next, log.end(), EVERYTHING);
        all.extend(batches);
        next = after;
    }
    all
}

fn filled(seed: u64, count: usize) -> (Arc<MemoryDisk>, Log, Vec<Bytes>) {
    let (rng, disk) = (&mut StdRng::seed_from_u64(seed), Arc::new(MemoryDisk::default()));
    let mut log = Log::new(disk.clone(), "/log".into());
    let batches = (0..count).map(|n| {
        let batch = random_batch(rng, log.end(), n as i32 / 10);
        log.append(batch, &SMALL, NOW).unwrap()
    });
    let batches = batches.collect();
    (disk, log, batches)
}

#[test]
fn reads_match_a_list_of_the_batches() {
    let (disk, mut log, batches) = filled(1, 150);
    let rng = &mut StdRng::seed_from_u64(2);
    for round in 0..900 {
        if round == 300 {
            log.shrink_tail(Offset(200), 0);
        } else if round == 600 {
            log.sync(Thoroughness::Stopping).unwrap();
            log = Log::open(disk.clone(), "/log".into(), log.end(), NOW).unwrap();
        }
        let [from, limit] = [(); 2].map(|()| Offset(rng.random_range(0..=log.end().0)));
        let budget = Budget { bytes: rng.random_range(0..80_000), at_least_one: rng.random() };
        let mut total = 0;
        let wanted =
            batches.iter().filter(|batch| from < limit && Header::of(batch).end_offset() > from);
        let allowed = wanted.take_while(|batch| {
            let exempt = total == 0 && budget.at_least_one;
            total += batch.len();
            Header::of(batch).end_offset() <= limit && (exempt || total <= budget.bytes)
        });
        let allowed: Vec<_> = allowed.cloned().collect();
        let (found, next) = read(&mut log, from, limit, budget);
        assert!(
            allowed.starts_with(&found) && found.is_empty() == allowed.is_empty(),
            "round {round}"
        );
        assert_eq!(next, found.last().map_or(from, |last| Header::of(last).end_offset()));
    }
    for time in (0..log.end().0 * 10 + 100).step_by(7).map(Timestamp) {
        let first = batches
            .iter()
            .map(|batch| Header::of(batch))
            .find(|header| header.max_timestamp() >= time);
        assert_eq!(
            log.find_time(time, Offset(0)).unwrap(),
            first.map(|header| (header.base_offset(), header.max_timestamp()))
        );
    }
}

#[test]
fn retention_drops_whole_segments_by_size_and_by_age() {
    let (disk, mut log, _) = filled(3, 150);
    let end = log.end();
    assert_eq!(log.retained_from(&SMALL, NOW), Offset(0));
    let by_size = log.retained_from(&Limits { retention_bytes: Some(200_000), ..SMALL }, NOW);
    log.drop_before(by_size).unwrap();
    assert!((200_000..290_000).contains(&log.bytes()) && log.start() == by_size);

    let by_age = |ms| Limits { retention_ms: Some(ms), ..SMALL };
    let just_arrived = log.retained_from(&by_age(500), Timestamp(NOW.0 + 500));
    assert_eq!(just_arrived, log.start(), "though the timestamps are far older");
    let later = Timestamp(NOW.0 * 2);
    let age = later - log.max_timestamp();
    assert!(log.retained_from(&by_age(age), later) < end);
    log.drop_before(log.retained_from(&by_age(age - 1), later)).unwrap();
    let disk = Arc::new(disk.after_power_loss(&mut StdRng::seed_from_u64(0)));
    let log = Log::open(disk, "/log".into(), end, NOW).unwrap();
    assert_eq!((log.start(), log.end()), (end, end));
}

#[test]
fn damage_to_synced_records_is_reported_and_left_alone() {
    let (disk, mut log, _) = filled(4, 5);
    log.sync(Thoroughness::Routine).unwrap();
    let file = disk.open(Path::new("/log/00000000000000000000.log")).unwrap();
    let length = file.length().unwrap();
    file.write(50, &mut [IoSlice::new(b"rot")]).unwrap();
    let error = Log::open(disk, "/log".into(), log.end(), NOW).err().unwrap().to_string();
    assert!(error.starts_with("/log/00000000000000000000.log: damaged at offset 0"), "{error}");
    assert_eq!(file.length().unwrap(), length);
}

/// A log and the journal, driven in the order in which a broker's threads may drive them.
struct Machine {
    rng: StdRng,
    disk: Arc<MemoryDisk>,
    log: Log,
    writer: Writer,
    slots: usize,
    full: Vec<Slot>,
    free: Vec<Slot>,
    queued: Vec<Entry>,
    epoch: i32,
    /// Every batch from offset 0, and how many of them were acknowledged.
    model: Vec<Bytes>,
    acknowledged: usize,
}

impl Machine {
    fn boot(mut rng: StdRng, disk: MemoryDisk, model: Vec<Bytes>, acknowledged: usize) -> Self {
        let disk = Arc::new(disk);
        let any_disk: Arc<dyn Disk> = disk.clone();
        let leftovers = Leftovers::find(&*disk, Path::new("/journal")).unwrap();
        let mut recovered = recover(
            &any_disk,
            Path::new("/logs"),
            &BTreeMap::new(),
            Some(leftovers.check().unwrap()),
            NOW,
        )
        .unwrap();
        leftovers.retire().unwrap();
        assert!(recovered.lost.is_empty() && recovered.damaged.is_empty());
        let log = recovered
            .logs
            .remove(&ID)
            .unwrap_or_else(|| Log::new(any_disk, format!("/logs/{ID}").into()));
        let writer =
            Writer::new(Slot::create(&*disk, Path::new("/journal"), 0, 0).unwrap(), rng.random());
        let epoch = model.last().map_or(0, |last| Header::of(last).leader_epoch().0);
        let (full, free, queued) = Default::default();
        let mut machine = Self {
            rng,
            disk,
            log,
            writer,
            slots: 1,
            full,
            free,
            queued,
            epoch,
            model,
            acknowledged,
        };
        machine.check_survivors();
        machine
    }

    fn check_survivors(&mut self) {
        let (start, end) = (self.log.start(), self.log.end());
        self.model.retain(|batch| Header::of(batch).end_offset() <= end);
        assert!(self.model.len() >= self.acknowledged, "an acknowledged batch is lost");
        self.acknowledged = self.model.len();
        let kept = self.model.iter().filter(|batch| Header::of(batch).base_offset() >= start);
        assert!(read_all(&mut self.log).iter().eq(kept), "the log is not what was appended");
        if start == Offset(0) {
            let mut history = History::default();
            self.model.iter().for_each(|batch| history.observe(batch, NOW));
            assert_eq!(*self.log.history(), history);
        }
    }

    fn commit(&mut self) {
        self.writer.write(std::mem::take(&mut self.queued).iter()).unwrap();
        self.writer.sync().unwrap();
        self.acknowledged = self.model.len();
    }

    fn step(&mut self) {
        match self.rng.random_range(0..100) {
            0..55 => {
                let batch = random_batch(&mut self.rng, self.log.end(), self.epoch);
                self.model.push(self.log.append(batch.clone(), &SMALL, NOW).unwrap());
                self.queued.push(Entry::Append(ID, batch));
            }
            55..70 => self.commit(),
            70..82 => self.log.write_out().unwrap(),
            82..88 => {
                self.commit();
                let slot = self.free.pop().unwrap_or_else(|| {
                    self.slots += 1;
                    Slot::create(&*self.disk, Path::new("/journal"), self.slots - 1, 0).unwrap()
                });
                self.full.push(self.writer.switch(slot, self.rng.random()));
            }
            88..93 => {
                self.log.sync(Thoroughness::Stopping).unwrap();
                self.full.iter().for_each(|slot| slot.retire().unwrap());
                self.free.append(&mut self.full);
                self.log.release_idle();
            }
            93..95 => {
                let last = self.model[..self.acknowledged].last();
                let acknowledged = last.map_or(0, |last| Header::of(last).end_offset().0);
                self.log.drop_before(Offset(self.rng.random_range(0..=acknowledged))).unwrap();
            }
            _ => {
                self.log.sync(Thoroughness::Stopping).unwrap();
                self.queued.push(Entry::Forget(ID));
                self.commit();
                let offset = self.log.start().max(self.log.end() + -self.rng.random_range(0..30));
                self.log.truncate(offset, NOW).unwrap();
                self.model.retain(|batch| Header::of(batch).end_offset() <= offset);
                self.acknowledged = self.model.len();
                self.epoch += 1;
            }
        }
    }
}

#[test]
fn power_loss_keeps_every_acknowledged_batch_and_revives_no_truncated_one() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut machine =
            Machine::boot(StdRng::seed_from_u64(seed), MemoryDisk::default(), Vec::new(), 0);
        for _ in 0..5 {
            (0..machine.rng.random_range(0..50)).for_each(|_| machine.step());
            machine.writer.write(machine.queued.iter()).unwrap();
            let disk = machine.disk.after_power_loss(&mut machine.rng);
            machine = Machine::boot(machine.rng, disk, machine.model, machine.acknowledged);
        }
    }
}
