//! The Raft log and vote. A thread writes and syncs whatever has queued up, as one group.

mod index;
mod segments;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::{Arc, mpsc};

use futures::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;

use super::{Entry, LogId, Types, Vote, blocking, weight};
use index::Index;
use segments::{Record, Segments};

/// The most to read for one message, or to write as one group, give or take an entry.
const PORTION_BYTES: usize = 2 * 1024 * 1024;

struct Job {
    record: Record,
    done: Option<IOFlushed<Types>>,
}

#[derive(Clone)]
pub struct LogStore {
    index: Arc<Mutex<Index>>,
    /// Bounded by the batches that members have in flight, and by the pipeline from the leader.
    jobs: mpsc::Sender<Job>,
}

impl LogStore {
    pub fn exists(folder: &Path) -> io::Result<bool> {
        Ok(!Segments::list(folder)?.is_empty())
    }

    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let (mut index, mut marks) = (Index::default(), Marks::default());
        let segments = Segments::open(folder, |records, place| {
            records.iter().for_each(|record| index.apply(record));
            marks.note(&records);
            index.note_synced(&records, place);
        })?;
        let index = Arc::new(Mutex::new(index));
        let (jobs, queue) = mpsc::channel();
        let writer = Writer { segments, marks, index: index.clone() };
        std::thread::Builder::new().name("raft-log".into()).spawn(move || writer.run(&queue))?;
        Ok(Self { index, jobs })
    }

    pub fn is_blank(&self) -> bool {
        let index = self.index.lock();
        index.vote.is_none() && index.last().is_none()
    }

    fn submit(&self, record: Record, done: Option<IOFlushed<Types>>) -> io::Result<()> {
        self.index.lock().apply(&record);
        self.jobs.send(Job { record, done }).map_err(io::Error::other)
    }

    async fn write(&self, record: Record) -> io::Result<()> {
        let (done, synced) = Types::oneshot();
        self.submit(record, Some(IOFlushed::signal(done)))?;
        synced.await.map_err(io::Error::other)?
    }

    async fn read(&self, range: (Bound<u64>, Bound<u64>), limit: usize) -> io::Result<Vec<Entry>> {
        let selection = self.index.lock().select(range, limit);
        if selection.is_in_memory() {
            selection.load()
        } else {
            blocking(|| selection.load()).await
        }
    }
}

fn bounds(range: impl RangeBounds<u64>) -> (Bound<u64>, Bound<u64>) {
    (range.start_bound().cloned(), range.end_bound().cloned())
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(bounds(range), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(bounds(start..end), PORTION_BYTES).await
    }

    /// In portions: after a restart, the range is all that follows the snapshot.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let ((start, end), log) = (bounds(range), &*self);
        let portions = stream::try_unfold(start, move |start| async move {
            let entries = log.read((start, end), PORTION_BYTES).await?;
            let next = entries.last().map(|last| Bound::Excluded(last.log_id.index));
            io::Result::Ok(next.map(|next| (stream::iter(entries.into_iter().map(Ok)), next)))
        });
        Box::pin(portions.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.index.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let index = self.index.lock();
        Ok(LogState { last_purged_log_id: index.purged, last_log_id: index.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(Record::Vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let (mut entries, mut callback) = (entries.into_iter().peekable(), Some(callback));
        while let Some(entry) = entries.next() {
            self.submit(Record::Entry(entry), callback.take_if(|_| entries.peek().is_none()))?;
        }
        if let Some(callback) = callback {
            // Even with nothing to write, it vouches for what came before.
            self.submit(Record::Truncate(u64::MAX), Some(callback))?;
        }
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write(Record::Truncate(last.map_or(0, |last| last.index + 1))).await
    }

    /// It need not wait for the disk: a crash only brings back entries that a snapshot covers.
    async fn purge(&mut self, up_to: LogId) -> io::Result<()> {
        self.submit(Record::Purge(up_to), None)
    }
}

/// The last vote and purge on disk. Each segment repeats them, so that older ones can go.
#[derive(Default)]
struct Marks {
    vote: Option<Vote>,
    purged: Option<LogId>,
}

impl Marks {
    fn note(&mut self, records: &[Record]) {
        for record in records {
            match *record {
                Record::Vote(vote) => self.vote = Some(vote),
                Record::Purge(up_to) => self.purged = Some(up_to),
                Record::Entry(_) | Record::Truncate(_) => {}
            }
        }
    }
}

struct Writer {
    segments: Segments,
    marks: Marks,
    index: Arc<Mutex<Index>>,
}

impl Writer {
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        // After a failed sync the page cache cannot be trusted, so nothing is tried again.
        let mut health = Ok(());
        while let Ok(first) = queue.recv() {
            let (mut records, mut callbacks, mut bytes) = (Vec::new(), Vec::new(), 0);
            if self.segments.is_at_start() {
                records.extend(self.marks.vote.map(Record::Vote));
                records.extend(self.marks.purged.map(Record::Purge));
            }
            for job in std::iter::once(first).chain(queue.try_iter()) {
                if let Record::Entry(entry) = &job.record {
                    bytes += weight(entry);
                }
                records.push(job.record);
                callbacks.extend(job.done);
                if bytes >= PORTION_BYTES {
                    break;
                }
            }
            health = health.and_then(|()| self.write(&records).map_err(|error| error.to_string()));
            for callback in callbacks {
                callback.io_completed(health.clone().map_err(io::Error::other));
            }
        }
    }

    fn write(&mut self, records: &[Record]) -> io::Result<()> {
        let place = self.segments.append(records)?;
        self.marks.note(records);
        let needed = {
            let mut index = self.index.lock();
            index.note_synced(records, place);
            index.oldest_segment_needed(self.marks.purged)
        };
        needed.map_or(Ok(()), |segment| self.segments.delete_before(segment))
    }
}
