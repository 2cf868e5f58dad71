//! Real files, messages and batches, garbled. Nothing may panic, or take memory out of proportion.

use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use bytes::BytesMut;

use super::broker::Broker;
use super::replication::next_frame;
use super::scenario::{OFFSETS, PLAIN, PLAIN_TOPIC, TRANSACTIONS};
use super::scheduler::{between, now, percent, pick, sleep, with_chance};
use super::world::World;
use super::{busy_world, try_seeds};
use crate::broker::batch::{self, Admission, BatchBuilder, Codec, Marker};
use crate::broker::controller::{
    Command, Controller, Election, IsrChange, Layout, NewTopic, Request, TopicRef,
};
use crate::broker::data_folder::DataFolder;
use crate::broker::group::fixture;
use crate::broker::ids::*;
use crate::broker::log::{self, Budget};
use crate::broker::machine::Machine;
use crate::broker::replica::{Feeder, InternalLog, Puller, Store};
use crate::broker::state_log::StateLog;
use crate::broker::transaction;
use crate::stored::crc32c;
use crate::stored::disk::Disk;
use crate::wire::net::Dialer;
use crate::wire::steering::{Intent, Order};

/// A batch may decompress to 128 MiB, and a buffer doubles as it grows.
const BATCH_MEMORY_BYTES: u64 = 400 << 20;
const MEMORY_BYTES: u64 = 8 << 20;

fn garble(original: &[u8]) -> Vec<u8> {
    const EDGES: [&[u8]; 7] = [
        &[0],
        &[1],
        &[0x7f],
        &[0xff; 4],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0x80, 0, 0, 0],
        &[0xff, 0xff, 0xff, 0xff, 0x07],
    ];
    let mut bytes = original.to_vec();
    for _ in 0..pick(&[1, 1, 2, 5]) {
        let length @ 1.. = bytes.len() as u64 else { break };
        let at = between(0..if percent(50) { length.min(100) } else { length }) as usize;
        let end = bytes.len().min(at + between(0..9) as usize);
        match between(0..10) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, original.iter().copied().skip(at).take(40))),
            3 => drop(bytes.splice(at..=at, pick(&EDGES).iter().copied())),
            4..7 => bytes[at..].iter_mut().zip(pick(&EDGES)).for_each(|(byte, edge)| *byte = *edge),
            _ => bytes[at] ^= 1 << between(0..8),
        }
    }
    bytes
}

fn within_memory(limit: u64, work: impl FnOnce()) {
    let peak = allocation_counter::measure(work).bytes_max;
    assert!(peak < limit, "it took {peak} bytes");
}

fn garble_message<T: serde::Serialize + serde::de::DeserializeOwned>(message: &T) -> Option<T> {
    postcard::from_bytes(&garble(&postcard::to_vec(message).unwrap())).ok()
}

#[test]
fn garbled_batches() {
    try_seeds(0..3, || async {
        let world = busy_world().await;
        let image = world.coordinator.image();
        let admission = image.topic_settings(&image.topics[&PLAIN[0].topic]).admission;
        let codecs = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
        let (time, any_codec) = (world.wall(BrokerId(0)), || Admission {
            codec: Some(pick(&codecs)),
            ..admission.clone()
        });
        let mut builder = BatchBuilder::new(time).idempotent(ProducerId(1), 0, 0);
        (0..between(1..9))
            .for_each(|n| builder.push(Some(b"key"), Some(&b"value".repeat(n as usize))));
        let plain = builder.finish();
        for _ in 0..1000 {
            let mut bytes =
                garble(&any_codec().admit(plain.clone(), true, time).unwrap().into_bytes());
            // With its length and checksum put right, it gets as far as the records.
            if bytes.len() >= batch::HEADER_BYTES && percent(95) {
                let (length, checksum) =
                    (bytes.len() as u32 - 12, crc32c(&bytes[batch::UNCHECKED_BYTES..]));
                bytes[8..12].copy_from_slice(&length.to_be_bytes());
                bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
            }
            within_memory(BATCH_MEMORY_BYTES, || {
                if let Ok(admitted) = any_codec().admit(bytes[..].into(), true, time) {
                    let stored = admitted.into_bytes().freeze();
                    assert!(Marker::read(&stored).is_none());
                    batch::retain_records(&stored, |_| percent(50))
                        .expect("what is admitted can be read");
                }
            });
        }
    });
}

#[test]
fn garbled_files() {
    try_seeds(0..2, || async {
        let world = busy_world().await;
        sleep(8000).await;
        for _ in 0..100 {
            let id = world.any_running().unwrap().me.id;
            let disk = Arc::new(with_chance(|chance| {
                world.host(id).disk.borrow().after_power_loss(chance)
            }));
            for _ in 0..between(1..4) {
                let file = disk.open(&pick(&disk.files())).unwrap();
                let bytes = garble(&file.read(0, file.length().unwrap() as usize).unwrap());
                file.set_length(0)
                    .and_then(|()| file.write(0, &mut [IoSlice::new(&bytes)]))
                    .unwrap();
            }
            within_memory(MEMORY_BYTES, || drop(read_everything(disk, id, world.wall(id))));
        }
    });
}

fn read_everything(disk: Arc<dyn Disk>, id: BrokerId, now: Timestamp) -> anyhow::Result<()> {
    let (folder, _) = DataFolder::open(disk.clone(), Path::new("/data"), id)?;
    let logs = folder.logs();
    Store::open(id, folder, Dialer(None), 1 << 16, now)?;
    for mut log in log::recover(&disk, &logs, &Default::default(), None, now)?.logs.into_values() {
        let _ = log.find_time(Timestamp(now.0 - between(0..8000) as i64), Offset(0));
        for from in (log.start().0..log.end().0).step_by(7) {
            let slice =
                log.read(Offset(from), log.end(), Budget { bytes: 50_000, at_least_one: true });
            let runs =
                slice.into_iter().flat_map(|slice| slice.pieces).flat_map(|piece| piece.load());
            assert!(
                runs.flat_map(batch::split).all(|batch| batch.is_ok()),
                "a damaged batch is read"
            );
        }
    }
    Ok(())
}

#[test]
fn garbled_state_records() {
    try_seeds(0..2, || async {
        let world = busy_world().await;
        sleep(4000).await;
        replay_garbled::<fixture::Shard>(&world, OFFSETS).await;
        replay_garbled::<transaction::Shard>(&world, TRANSACTIONS).await;
    });
}

async fn replay_garbled<M: Machine>(world: &World, id: PartitionId) {
    let (term, leader) = world.leader_of(id).unwrap();
    let (store, mut records) = (world.running(leader).unwrap().store.clone(), Vec::new());
    let log = InternalLog::new(store.view().partitions[&id].clone(), store.journal.clone(), term);
    log.replay(|record| records.push(record)).await.unwrap();
    let mut state = M::Store::default();
    for _ in 0..2000 {
        let mut record = pick(&records);
        let part = record.value.as_mut().filter(|_| percent(70)).unwrap_or(&mut record.key);
        *part = garble(part).into();
        within_memory(MEMORY_BYTES, || drop(M::replay(&mut state, &record)));
    }
}

#[test]
fn garbled_messages_between_brokers() {
    try_seeds(0..2, || async {
        let world = busy_world().await;
        sleep(1000).await;
        let mut controller =
            Controller::new(world.coordinator.image(), BrokerId(0), Default::default());
        for _ in 0..1000 {
            let request = Request { commands: vec![any_command()], dry_run: percent(90) };
            // Many partitions are no fault, but they are slow.
            let is_modest = |request: &Request| {
                !format!("{request:?}").split("partitions: ").skip(1).any(|rest| {
                    rest.trim_start_matches("Some(").bytes().take_while(u8::is_ascii_digit).count()
                        > 2
                })
            };
            if let Some(request) = garble_message(&request).filter(is_modest) {
                within_memory(MEMORY_BYTES, || drop(controller.handle_request(request)));
            }
        }
        for _ in 0..200 {
            let follower = world.any_running().unwrap();
            for puller in Puller::for_new_leaders(&follower.store, |_| false) {
                let leader = world.running(puller.leader).unwrap();
                within_memory(MEMORY_BYTES, || drop(replicate(&follower, &leader, puller)));
            }
        }
    });
}

fn any_command() -> Command {
    let (id, broker, epoch) =
        (pick(&PLAIN), BrokerId(between(0..4) as i32), BrokerEpoch(between(0..6)));
    let (topic, index) = (PLAIN_TOPIC.to_owned(), id.index);
    let replicas = vec![broker, BrokerId(1)];
    let layout = pick(&[
        Layout::Replicas(vec![replicas.clone()]),
        Layout::Counts { partitions: Some(2), replication_factor: None },
    ]);
    let changes = vec![("retention.ms".to_owned(), Some("1".to_owned()))];
    let version = PartitionVersion(between(0..3) as u32);
    pick(&[
        Command::ChangeIsr(IsrChange {
            id,
            version,
            remove: vec![broker],
            add: vec![(broker, epoch)],
        }),
        Command::ReportLogEnd { id, broker: epoch, epoch: Some(LeaderEpoch(1)), end: Offset(1) },
        Command::ReportPurged { topic: id.topic, broker },
        Command::TakePermit { broker, epoch },
        Command::CreateInternalTopic(id.topic, topic.clone()),
        Command::CreateTopic(NewTopic {
            id: id.topic,
            name: "new".to_owned(),
            layout,
            settings: changes.clone(),
        }),
        Command::GrowTopic {
            name: topic.clone(),
            partitions: 3,
            replicas: Some(vec![replicas.clone()]),
        },
        Command::DeleteTopic(TopicRef::Name("fleeting".to_owned())),
        Command::DeleteRecords(id, LeaderEpoch(0), Offset(1)),
        Command::Configure { topic: Some(topic.clone()), changes, replace: true },
        Command::Elect { topic: topic.clone(), index, election: Election::Unclean },
        Command::Reassign { topic: topic.clone(), index, to: Some(replicas), may_resize: true },
        Command::Steer(Order::Intend(Intent { size: Some(3), expected_down: [broker.0].into() })),
        Command::Steer(Order::Permit { broker: broker.0, epoch: epoch.0 }),
        Command::Steer(Order::Replicate { topic, factor: 2 }),
    ])
}

fn replicate(follower: &Broker, leader: &Broker, mut puller: Puller) -> std::io::Result<()> {
    let view = follower.store.view();
    let mut feeder = Feeder::new(leader.store.clone(), (follower.me.id, view.own_epoch.unwrap()));
    let list = view
        .partitions
        .values()
        .filter(|it| it.inspect(|it| it.followed_leader()) == Some(puller.leader));
    list.for_each(|partition| puller.want(partition));
    for _ in 0..3 {
        let pull = puller.compose(true, now());
        feeder.handle_pull(garble_message(&pull).filter(|_| percent(50)).unwrap_or(pull))?;
        let frame = garble(&next_frame(&mut feeder)?);
        puller.accept(BytesMut::from(&frame[..]), follower.wall())?;
        puller.mend(follower.wall())?;
    }
    Ok(())
}
