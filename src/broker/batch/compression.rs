//! Compression, and decompression with a bound on the output.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use bytes::Buf;

use super::BadBatch;

const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;
const TOO_LARGE: BadBatch = BadBatch("the batch decompresses to more than 128 MiB");
const UNREADABLE: BadBatch = BadBatch("the batch cannot be decompressed");
const KEPT_SCRATCH_BYTES: usize = 2 << 20;
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static ZSTD: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
}

impl Codec {
    pub(super) fn from_attributes(attributes: u16) -> Result<Self, BadBatch> {
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd]
            .get(usize::from(attributes & super::CODEC_BITS))
            .copied()
            .ok_or(BadBatch("the batch has an unknown compression codec"))
    }

    pub(super) fn compress(self, plain: &[u8]) -> Vec<u8> {
        let attempt = || -> io::Result<Vec<u8>> {
            match self {
                Self::None => Ok(plain.to_vec()),
                Self::Gzip => {
                    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                    encoder.write_all(plain)?;
                    encoder.finish()
                }
                Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(plain)?),
                Self::Lz4 => {
                    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                    encoder.write_all(plain)?;
                    Ok(encoder.finish()?)
                }
                Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL),
            }
        };
        attempt().expect("a batch of bounded size compresses into memory")
    }

    pub(super) fn with_plain<T>(
        self,
        data: &[u8],
        read: impl FnOnce(&[u8]) -> Result<T, BadBatch>,
    ) -> Result<T, BadBatch> {
        let decompress: fn(&[u8], &mut Vec<u8>) -> _ = match self {
            Self::None => return read(data),
            Self::Gzip => |data, out| drain(flate2::bufread::MultiGzDecoder::new(data), out),
            Self::Lz4 => |data, out| drain(lz4_flex::frame::FrameDecoder::new(data), out),
            Self::Snappy => snappy,
            Self::Zstd => zstd,
        };
        let mut plain = SCRATCH.take();
        let result = decompress(data, &mut plain).and_then(|()| read(&plain));
        plain.clear();
        plain.shrink_to(KEPT_SCRATCH_BYTES);
        SCRATCH.set(plain);
        result
    }
}

fn drain(decoder: impl Read, out: &mut Vec<u8>) -> Result<(), BadBatch> {
    match decoder.take(MAX_DECOMPRESSED_BYTES as u64 + 1).read_to_end(out) {
        Ok(length) if length > MAX_DECOMPRESSED_BYTES => Err(TOO_LARGE),
        read => read.map(drop).map_err(|_: io::Error| UNREADABLE),
    }
}

fn zstd(data: &[u8], out: &mut Vec<u8>) -> Result<(), BadBatch> {
    ZSTD.with_borrow_mut(|context| {
        context.reset(zstd::zstd_safe::ResetDirective::SessionOnly).map_err(|_| UNREADABLE)?;
        drain(zstd::stream::read::Decoder::with_context(data, context), out)
    })
}

/// Java frames its blocks in xerial's format; librdkafka sends one bare block.
fn snappy(data: &[u8], out: &mut Vec<u8>) -> Result<(), BadBatch> {
    if !data.starts_with(XERIAL_MAGIC) {
        return snappy_block(data, out);
    }
    let mut rest = data.get(XERIAL_HEADER_BYTES..).ok_or(UNREADABLE)?;
    while !rest.is_empty() {
        let length = rest.try_get_u32().map_err(|_| UNREADABLE)? as usize;
        snappy_block(rest.split_off(..length).ok_or(UNREADABLE)?, out)?;
    }
    Ok(())
}

fn snappy_block(block: &[u8], out: &mut Vec<u8>) -> Result<(), BadBatch> {
    // Three bytes of snappy give at most 64, so a larger claim is false and earns no memory.
    const MAX_RATIO: usize = 22;
    let start = out.len();
    let length = snap::raw::decompress_len(block).map_err(|_| UNREADABLE)?;
    if length > block.len() * MAX_RATIO {
        return Err(UNREADABLE);
    }
    if start + length > MAX_DECOMPRESSED_BYTES {
        return Err(TOO_LARGE);
    }
    out.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(|_| UNREADABLE)?;
    Ok(())
}
