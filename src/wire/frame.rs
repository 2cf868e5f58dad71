//! Frames that start with a 4-byte big-endian length, as Kafka and ZooKeeper send them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

const LENGTH_BYTES: usize = 4;
const FIRST_BUFFER_BYTES: usize = 1024;
const STREAMING_BUFFER_BYTES: usize = 64 * 1024;
/// A peer that only announces a large frame is lent no more than this.
const UNEARNED_BYTES: usize = 2 * 1024 * 1024;

/// How long a frame that draws on a budget may wait for it and take to arrive.
const BUDGETED_FRAME_PATIENCE: Duration = Duration::from_secs(30);

/// Cuts a stream into frames without copying them, reading many small ones in one call.
pub struct FrameReader<R> {
    source: R,
    buffer: BytesMut,
    max_frame_bytes: usize,
    /// Doubles while reads fill it, so that a quiet connection holds little memory.
    buffer_bytes: usize,
    /// Bytes, shared with other connections, for frames larger than the usual buffer.
    budget: Option<Arc<Semaphore>>,
    /// When the frame that is arriving is due, and its part of the budget once it has that.
    loan: Option<(Instant, Option<OwnedSemaphorePermit>)>,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(source: R, max_frame_bytes: usize) -> Self {
        Self {
            source,
            buffer: BytesMut::new(),
            max_frame_bytes,
            buffer_bytes: FIRST_BUFFER_BYTES,
            budget: None,
            loan: None,
        }
    }

    pub fn raise_limit(&mut self, max_frame_bytes: usize, budget: Option<Arc<Semaphore>>) {
        (self.max_frame_bytes, self.budget) = (max_frame_bytes, budget);
    }

    pub fn get_mut(&mut self) -> &mut R {
        &mut self.source
    }

    /// The next frame without its length, or `None` once the peer has closed the stream.
    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<BytesMut>> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(Some(frame));
            }
            if self.read().await? == 0 {
                return if self.buffer.is_empty() {
                    Ok(None)
                } else {
                    Err(io::ErrorKind::UnexpectedEof.into())
                };
            }
            if self.buffer.len() >= self.buffer_bytes / 2 {
                self.buffer_bytes = (self.buffer_bytes * 2).min(STREAMING_BUFFER_BYTES);
            }
        }
    }

    async fn read(&mut self) -> io::Result<usize> {
        let large = self.announced()?.filter(|&length| length > STREAMING_BUFFER_BYTES);
        let Some((length, budget)) = large.zip(self.budget.clone()) else {
            self.make_room()?;
            return self.source.read_buf(&mut self.buffer).await;
        };
        let (due, permit) =
            self.loan.get_or_insert_with(|| (Instant::now() + BUDGETED_FRAME_PATIENCE, None));
        let due = *due;
        let late =
            |why| invalid(format!("a frame of {length} bytes {why} {BUDGETED_FRAME_PATIENCE:?}"));
        if permit.is_none() {
            let acquired = timeout_at(due, budget.acquire_many_owned(length as u32)).await;
            *permit = acquired.map_err(|_| late("found no memory in"))?.ok();
        }
        self.make_room()?;
        timeout_at(due, self.source.read_buf(&mut self.buffer))
            .await
            .map_err(|_| late("took over"))?
    }

    /// The next frame, from a peer that owes one.
    pub async fn expect(&mut self) -> io::Result<BytesMut> {
        self.next().await?.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    /// The next frame, if all of it has been read already.
    pub fn buffered(&mut self) -> io::Result<Option<BytesMut>> {
        Ok(match self.announced()? {
            Some(length) if self.buffer.len() >= LENGTH_BYTES + length => {
                self.buffer.advance(LENGTH_BYTES);
                self.loan = None;
                Some(self.buffer.split_to(length))
            }
            _ => None,
        })
    }

    fn announced(&self) -> io::Result<Option<usize>> {
        let Some(prefix) = self.buffer.first_chunk() else { return Ok(None) };
        let (length, limit) = (u32::from_be_bytes(*prefix) as usize, self.max_frame_bytes);
        if length > limit {
            return Err(invalid(format!("a frame of {length} bytes is over the limit of {limit}")));
        }
        Ok(Some(length))
    }

    fn make_room(&mut self) -> io::Result<()> {
        let held = self.buffer.len();
        // Room for the next length too: knowing it, the next buffer is sized right at once.
        let missing = self.announced()?.map_or(0, |length| length + 2 * LENGTH_BYTES - held);
        let needed = missing.min(UNEARNED_BYTES.max(held)).max(LENGTH_BYTES);
        let spare = self.buffer.capacity() - held;
        let too_small = spare < needed || (missing == 0 && spare < self.buffer_bytes / 8);
        let wanted = needed.max(self.buffer_bytes);
        if too_small && !self.buffer.try_reclaim(wanted) {
            let mut larger = BytesMut::with_capacity(held + wanted);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
        Ok(())
    }
}

/// Appends one frame, whose content `write` supplies.
pub fn put_frame<T>(out: &mut BytesMut, write: impl FnOnce(&mut BytesMut) -> T) -> T {
    let start = out.len();
    out.put_u32(0);
    let result = write(out);
    let length = (out.len() - start - LENGTH_BYTES) as u32;
    out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    result
}

/// Appends a message of Klamm's own protocols.
pub fn put_message(out: &mut BytesMut, message: &impl Serialize) {
    // `to_extend` would append to a `BytesMut` one byte at a time.
    out.extend_from_slice(&postcard::to_vec(message).expect("messages serialize"));
}

/// Takes what [`put_message`] wrote off the front of a frame.
pub fn take_message<T: DeserializeOwned>(frame: &mut BytesMut) -> io::Result<T> {
    let (message, rest) = postcard::take_from_bytes(frame).map_err(invalid)?;
    frame.advance(frame.len() - rest.len());
    Ok(message)
}

/// The error for bytes that break a protocol or a format.
pub fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn frames_survive_any_split_into_reads() {
        let sizes = [0, 1, 1019, 1024, 70_000, 3, 5_000_000, 9];
        for read_bytes in [7, 1000, 1 << 20] {
            let (mut near, far) = tokio::io::duplex(read_bytes);
            let sizes = if read_bytes < 1000 { &sizes[..5] } else { &sizes[..] }.to_vec();
            let mut stream = BytesMut::new();
            for &size in &sizes {
                put_frame(&mut stream, |out| out.put_bytes(size as u8, size));
            }
            tokio::spawn(async move { near.write_all(&stream).await });
            let mut reader = FrameReader::new(far, 5_000_000);
            for size in sizes {
                assert_eq!(reader.expect().await.unwrap(), vec![size as u8; size]);
            }
            assert!(reader.next().await.unwrap().is_none());
        }
    }

    #[tokio::test]
    async fn large_frames_take_turns_with_a_budget_that_small_ones_do_not_need() {
        let budget = Arc::new(Semaphore::new(150_000));
        let reader = async |announced: u32, sent: usize| {
            let (mut near, far) = tokio::io::duplex(1 << 20);
            near.write_all(&[&announced.to_be_bytes()[..], &vec![0; sent]].concat()).await.unwrap();
            let mut reader = FrameReader::new(far, 0);
            reader.raise_limit(150_000, Some(budget.clone()));
            (reader, near)
        };
        let (mut slow, mut whole) = (reader(100_000, 1).await, reader(100_000, 100_000).await);
        assert!(futures::poll!(std::pin::pin!(slow.0.next())).is_pending());
        assert!(futures::poll!(std::pin::pin!(whole.0.next())).is_pending());
        assert_eq!(reader(60_000, 60_000).await.0.expect().await.unwrap().len(), 60_000);
        drop(slow);
        assert_eq!(whole.0.expect().await.unwrap().len(), 100_000);
        assert_eq!(budget.available_permits(), 150_000);
    }

    #[tokio::test]
    async fn an_oversized_frame_is_refused_from_its_length_alone() {
        let error = FrameReader::new(&[0, 0, 0, 11][..], 10).next().await.unwrap_err();
        assert_eq!(error.to_string(), "a frame of 11 bytes is over the limit of 10");
    }
}
