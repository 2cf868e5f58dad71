//! The metadata log, as numbered znodes.
//!
//! A batch of records takes one znode or, if large, several, and counts only once its last part is
//! there. A snapshot is such a batch too; the entries before it are then deleted.

use anyhow::{Context, anyhow};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zookeeper_client::{Acls, Client, CreateMode, Error, MultiWriteError, OneshotWatcher};

use super::{CONTROLLER_EPOCH, LOG, Trouble, unless};
use crate::broker::metadata::{Image, Record};
use crate::stored::Format;

const PART: Format = Format { magic: *b"KLMP", version: 1 };
const START: Format = Format { magic: *b"KLMS", version: 1 };
/// Well under ZooKeeper's limit for a request.
const PART_BYTES: usize = 512 << 10;
/// What an entry costs a reader beyond its bytes.
const ENTRY_COST_BYTES: usize = 1 << 10;
const MIN_BACKLOG_BYTES: usize = 512 << 10;
const DELETES_PER_WRITE: usize = 500;

#[derive(Serialize, Deserialize)]
struct Part {
    /// Also discards the parts that a failed controller left unfinished.
    first: bool,
    last: bool,
    bytes: Bytes,
}

/// A place in the log, and the image that the log gives up to there.
#[derive(Clone, Default)]
pub struct Reader {
    pub image: Image,
    next: u64,
    unfinished: Vec<u8>,
    backlog: Backlog,
}

/// What a new reader has to get through.
#[derive(Clone, Copy, Default)]
struct Backlog {
    snapshot_bytes: usize,
    bytes_since: usize,
}

impl Backlog {
    fn add(&mut self, records: &[Record], bytes: usize) {
        match records {
            [Record::Snapshot(_)] => *self = Self { snapshot_bytes: bytes, bytes_since: 0 },
            _ => self.bytes_since += bytes + ENTRY_COST_BYTES,
        }
    }
}

fn entry_path(number: u64) -> String {
    format!("{LOG}/{number:020}")
}

fn decode_start(data: &[u8]) -> anyhow::Result<u64> {
    if data.is_empty() {
        Ok(0)
    } else {
        START.decode(data).context("cannot read the metadata log's start")
    }
}

impl Reader {
    /// Reads to the end. The result fires when there is more.
    pub(super) async fn catch_up(&mut self, zk: &Client) -> Result<OneshotWatcher, Trouble> {
        loop {
            let path = entry_path(self.next);
            if let Some((data, _)) = unless(Error::NoNode, zk.get_data(&path).await)? {
                self.take(&data).with_context(|| format!("cannot read the metadata in {path}"))?;
                continue;
            }
            // In this order: an entry is deleted only after the start has moved past it.
            let (entry, start) = (zk.check_and_watch_stat(&path), zk.get_data(LOG));
            let ((entry, watcher), start) = (entry.await?, decode_start(&start.await?.0)?);
            if start > self.next {
                self.next = start;
            } else if entry.is_none() {
                return Ok(watcher);
            }
        }
    }

    fn take(&mut self, data: &[u8]) -> anyhow::Result<()> {
        let part: Part = PART.decode(data)?;
        if part.first {
            self.unfinished.clear();
        }
        self.unfinished.extend_from_slice(&part.bytes);
        if part.last {
            let bytes = std::mem::take(&mut self.unfinished);
            let records: Vec<Record> = postcard::from_bytes(&bytes)?;
            self.backlog.add(&records, bytes.len());
            records.into_iter().for_each(|record| self.image.apply(record));
        }
        self.next += 1;
        Ok(())
    }

    /// Refuses a coordinator that has lost entries which this broker has acted on.
    pub(super) async fn check_still_there(&self, zk: &Client) -> Result<(), Trouble> {
        let Some(last) = self.next.checked_sub(1) else { return Ok(()) };
        let (entry, start) = (zk.check_stat(&entry_path(last)), zk.get_data(LOG));
        if entry.await?.is_none() && decode_start(&start.await?.0)? <= last {
            return Err(anyhow!(
                "the coordinator's metadata is older than what this broker has seen"
            )
            .into());
        }
        Ok(())
    }

    /// `epoch` must have been claimed before the last [`Reader::catch_up`].
    pub(super) fn into_writer(
        self,
        epoch: ControllerEpoch,
        acls: Acls<'static>,
    ) -> (Image, Writer) {
        (self.image, Writer { epoch, acls, next: self.next, backlog: self.backlog })
    }
}

#[derive(Clone, Copy)]
pub struct ControllerEpoch(pub i32);

pub struct Writer {
    epoch: ControllerEpoch,
    acls: Acls<'static>,
    next: u64,
    backlog: Backlog,
}

impl Writer {
    pub(super) async fn append(&mut self, zk: &Client, records: &[Record]) -> Result<(), Trouble> {
        if records.is_empty() {
            return Ok(());
        }
        let mut rest = Bytes::from(postcard::to_vec(records).expect("records serialize"));
        self.backlog.add(records, rest.len());
        let mut first = true;
        while !rest.is_empty() {
            let bytes = rest.split_to(rest.len().min(PART_BYTES));
            let part = Part { first: std::mem::take(&mut first), last: rest.is_empty(), bytes };
            self.write_entry(zk, &PART.encode(&part)).await?;
        }
        Ok(())
    }

    async fn write_entry(&mut self, zk: &Client, data: &[u8]) -> Result<(), Trouble> {
        let mut maybe_written = false;
        loop {
            let mut write = self.guarded(zk)?;
            write.add_create(
                &entry_path(self.next),
                data,
                &CreateMode::Persistent.with_acls(self.acls),
            )?;
            match write.commit().await {
                Err(MultiWriteError::RequestFailed { source: Error::ConnectionLoss }) => {
                    maybe_written = true
                }
                // The epoch still holds, so only the attempt whose reply was lost can have made it.
                Err(MultiWriteError::OperationFailed { source: Error::NodeExists, .. })
                    if maybe_written =>
                {
                    break;
                }
                written => break written.map(drop)?,
            }
        }
        self.next += 1;
        Ok(())
    }

    /// Replaces the log with a snapshot, once the log costs a new reader more than one would.
    pub(super) async fn compact_if_due(
        &mut self,
        zk: &Client,
        image: &Image,
    ) -> Result<(), Trouble> {
        if self.backlog.bytes_since < self.backlog.snapshot_bytes.max(MIN_BACKLOG_BYTES) {
            return Ok(());
        }
        let start = self.next;
        self.append(zk, &[Record::Snapshot(Box::new(image.clone()))]).await?;
        let mut write = self.guarded(zk)?;
        write.add_set_data(LOG, &START.encode(&start), None)?;
        write.commit().await?;
        let mut old: Vec<u64> =
            zk.list_children(LOG).await?.iter().filter_map(|name| name.parse().ok()).collect();
        old.retain(|&number| number < start);
        old.sort();
        for numbers in old.chunks(DELETES_PER_WRITE) {
            let mut write = self.guarded(zk)?;
            numbers.iter().try_for_each(|&number| write.add_delete(&entry_path(number), None))?;
            write.commit().await?;
        }
        Ok(())
    }

    fn guarded<'a>(&self, zk: &'a Client) -> Result<zookeeper_client::MultiWriter<'a>, Error> {
        let mut write = zk.new_multi_writer();
        write.add_check_version(CONTROLLER_EPOCH, self.epoch.0)?;
        Ok(write)
    }
}
