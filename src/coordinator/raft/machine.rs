//! Applying committed entries, and keeping the snapshot.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Context;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;

use super::{LogId, Snapshot, SnapshotMeta, Types, blocking, snapshot, weight};
use crate::coordinator::server::SharedHub;
use crate::coordinator::state::{Image, State};
use crate::stored::disk::until_room;

const MIN_LOG_BYTES_PER_SNAPSHOT: u64 = 16 * 1024 * 1024;
/// Heartbeats and clients share the thread, and get a turn after this much of a backlog.
const APPLIED_PER_TURN: usize = 128 * 1024;

/// The one snapshot in a data folder.
pub struct Snapshots {
    path: PathBuf,
    /// Held while the file is being replaced, which may take long.
    saving: Mutex<()>,
    current: Mutex<Option<SnapshotMeta>>,
    file_bytes: AtomicU64,
    log_bytes_since: AtomicU64,
}

impl Snapshots {
    /// A snapshot is worth its cost once the log has grown by as much as the last one took.
    pub fn is_due(&self) -> bool {
        let threshold = self.file_bytes.load(Relaxed).max(MIN_LOG_BYTES_PER_SNAPSHOT);
        self.log_bytes_since.load(Relaxed) >= threshold && !self.saving.is_locked()
    }

    /// For a file that has proved damaged.
    pub fn renew(&self) {
        self.log_bytes_since.store(u64::MAX / 2, Relaxed);
    }

    /// A file without a name, for a snapshot on its way in.
    pub fn scratch(&self) -> io::Result<File> {
        let path = self.path.with_extension(format!("in-{}", rand::random::<u32>()));
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        fs::remove_file(path).map(|()| file)
    }

    /// Does nothing if a later snapshot has arrived from the leader meanwhile.
    fn save(&self, meta: &SnapshotMeta, image: &Image) -> io::Result<()> {
        let _alone = self.saving.lock();
        if self.current.lock().as_ref().is_some_and(|it| it.last_log_id > meta.last_log_id) {
            return Ok(());
        }
        let draft = self.path.with_extension("new");
        let file = until_room(|| {
            let file = File::create(&draft)?;
            // While it waits, the log needs the room more.
            let written =
                snapshot::write(&file, meta, image).inspect_err(|_| drop(file.set_len(0)));
            written.map(|()| file)
        })?;
        self.file_bytes.store(file.metadata()?.len(), Relaxed);
        let mut current = self.current.lock();
        fs::rename(draft, &self.path)?;
        File::open(self.path.with_file_name("."))?.sync_all()?;
        *current = Some(meta.clone());
        Ok(())
    }

    fn open(&self) -> io::Result<Option<Snapshot>> {
        let current = self.current.lock();
        let open = |meta| Ok(Snapshot { meta, snapshot: File::open(&self.path)? });
        current.clone().map(open).transpose()
    }
}

pub struct Machine {
    hub: SharedHub,
    pub snapshots: Arc<Snapshots>,
    applied: SnapshotMeta,
}

impl Machine {
    /// Loads the snapshot in `folder`, if there is one, into the hub.
    pub fn open(folder: &Path, hub: SharedHub) -> anyhow::Result<Self> {
        let path = folder.join("snapshot");
        let load = || -> io::Result<_> {
            if !path.try_exists()? {
                return Ok((None, 0));
            }
            let file = File::open(&path)?;
            let (meta, state) = snapshot::read(&file)?;
            hub.lock().replace_state(state);
            Ok((Some(meta), file.metadata()?.len()))
        };
        let (meta, bytes) = load().with_context(|| format!("cannot read {}", path.display()))?;
        let snapshots = Snapshots {
            path,
            saving: Mutex::default(),
            current: Mutex::new(meta.clone()),
            file_bytes: bytes.into(),
            log_bytes_since: 0.into(),
        };
        Ok(Self { hub, snapshots: Arc::new(snapshots), applied: meta.unwrap_or_default() })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = File;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut this_turn = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            let (log_id, weight) = (entry.log_id, weight(&entry));
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(batch) => {
                    self.hub.lock().apply(&batch, log_id.leader_id.term, Instant::now());
                }
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = StoredMembership::new(Some(log_id), membership);
                }
            }
            self.applied.last_log_id = Some(log_id);
            self.snapshots.log_bytes_since.fetch_add(weight as u64, Relaxed);
            if let Some(responder) = responder {
                responder.send(());
            }
            this_turn += weight;
            if this_turn >= APPLIED_PER_TURN {
                this_turn = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        self.snapshots.log_bytes_since.store(0, Relaxed);
        let image = self.hub.lock().state.image.clone();
        Builder { snapshots: self.snapshots.clone(), meta: self.applied.clone(), image }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, file: File) -> io::Result<()> {
        // The old state goes first, so that two are never in memory together.
        let old = self.hub.lock().replace_state(State::default());
        let (snapshots, saved_meta) = (self.snapshots.clone(), meta.clone());
        let state = blocking(move || {
            drop(old);
            let (_, state) = snapshot::read(&file)?;
            snapshots.save(&saved_meta, &state.image).map(|()| state)
        });
        let state = state.await?;
        tracing::info!(zxid = state.zxid().0, "installed a snapshot from the leader");
        self.hub.lock().replace_state(state);
        self.snapshots.log_bytes_since.store(0, Relaxed);
        self.applied = meta.clone();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let snapshots = self.snapshots.clone();
        blocking(move || snapshots.open()).await
    }
}

pub struct Builder {
    snapshots: Arc<Snapshots>,
    meta: SnapshotMeta,
    image: Image,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = File;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (snapshots, meta) = (self.snapshots.clone(), self.meta.clone());
        let image = std::mem::take(&mut self.image);
        blocking(move || {
            snapshots.save(&meta, &image)?;
            Ok(snapshots.open()?.expect("one has just been saved"))
        })
        .await
    }
}
