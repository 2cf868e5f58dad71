//! A broker's end of a connection: frames in, gathered pieces out.

use std::io::{self, ErrorKind, IoSlice};

use bytes::BytesMut;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest, WriteHalf};
use tokio::net::tcp::OwnedWriteHalf;

use super::gather::{Gather, Piece, leading_slices};
use super::log::Run;
use crate::wire::frame::{FrameReader, put_frame};
use crate::wire::net::Stream;

pub struct Socket {
    pub frames: FrameReader<Box<dyn AsyncRead + Send + Sync + Unpin>>,
    pub writer: Writer,
}

pub enum Writer {
    Plain(OwnedWriteHalf),
    Tls(WriteHalf<Stream>),
}

impl Writer {
    fn sink(&mut self) -> &mut (dyn AsyncWrite + Send + Unpin) {
        match self {
            Self::Plain(half) => half,
            Self::Tls(half) => half,
        }
    }

    /// Cancelling it loses nothing, as long as it is called again.
    pub async fn drain(&mut self, out: &mut BytesMut) -> io::Result<()> {
        let mut sink = self.sink();
        AsyncWriteExt::write_all_buf(&mut sink, out).await?;
        sink.flush().await
    }

    /// Returns how many there were.
    async fn send_slices(&mut self, mut slices: Vec<IoSlice<'_>>) -> io::Result<usize> {
        let count = slices.len();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = self.sink().write_vectored(rest).await?;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(count)
    }

    /// A damaged batch ends the connection before any of it is sent.
    async fn send_file(&mut self, mut run: Run) -> io::Result<()> {
        let mut buffer = Vec::new();
        while run.length() > 0 {
            let mut position = run.position();
            let checked = run.read(&mut buffer)?;
            let Self::Plain(half) = self else {
                self.sink().write_all(checked).await?;
                continue;
            };
            let (stream, file, end) = (half.as_ref(), run.file.descriptor()?, run.position());
            while position < end {
                let missing = (end - position) as usize;
                let send = || Ok(rustix::fs::sendfile(stream, file, Some(&mut position), missing)?);
                if stream.async_io(Interest::WRITABLE, send).await? == 0 {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
        }
        Ok(())
    }
}

impl Socket {
    pub fn new(stream: Stream, max_frame_bytes: usize) -> Self {
        let (reader, writer): (Box<dyn AsyncRead + Send + Sync + Unpin>, _) = match stream {
            Stream::Plain(stream) => {
                let (reader, writer) = stream.into_split();
                (Box::new(reader), Writer::Plain(writer))
            }
            Stream::Tls(_) => {
                let (reader, writer) = tokio::io::split(stream);
                (Box::new(reader), Writer::Tls(writer))
            }
        };
        Self { frames: FrameReader::new(reader, max_frame_bytes), writer }
    }

    /// Sends and empties `out`.
    pub async fn send(&mut self, out: &mut Gather) -> io::Result<()> {
        let pieces = out.take();
        let mut rest = &pieces[..];
        while let Some(first) = rest.first() {
            let sent = match first {
                Piece::Memory(_) => self.writer.send_slices(leading_slices(rest)).await?,
                Piece::File(run) => self.writer.send_file(run.clone()).await.map(|()| 1)?,
            };
            rest = &rest[sent..];
        }
        self.writer.sink().flush().await
    }

    pub async fn send_message(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_frame(&postcard::to_vec(message).expect("messages serialize")).await
    }

    pub async fn send_frame(&mut self, content: &[u8]) -> io::Result<()> {
        let mut out = Gather::default();
        put_frame(out.fields(), |out| out.extend_from_slice(content));
        self.send(&mut out).await
    }
}
