//! The snapshot file: chunks with a length and a checksum each, holding its meta and then the
//! parts of the state. Members send each other the same chunks.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use super::SnapshotMeta;
use crate::coordinator::state::{Image, Restorer, State};
use crate::stored::Format;
use crate::wire::frame::invalid;

pub const CHUNK: Format = Format { magic: *b"KCSN", version: 1 };
const CHUNK_BYTES: usize = 256 * 1024;
const MAX_CHUNK_BYTES: usize = 8 * 1024 * 1024;
/// Syncing as it grows keeps a large snapshot from holding up the log's syncs at its end.
const CHUNKS_PER_SYNC: usize = 16;

pub fn write_chunk(mut file: &File, sealed: &[u8]) -> io::Result<()> {
    file.write_all(&(sealed.len() as u32).to_be_bytes())?;
    file.write_all(sealed)
}

/// The next chunk, checked but still sealed, or `None` at the end of the file.
pub fn read_chunk(mut file: &File) -> io::Result<Option<Vec<u8>>> {
    let mut length = [0; 4];
    match file.read_exact(&mut length) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        read => read?,
    }
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_CHUNK_BYTES {
        return Err(invalid("the data is damaged: a chunk is too long"));
    }
    let mut sealed = vec![0; length];
    file.read_exact(&mut sealed)?;
    CHUNK.unseal(&sealed)?;
    Ok(Some(sealed))
}

/// Returns once the file is on disk.
pub fn write(file: &File, meta: &SnapshotMeta, image: &Image) -> io::Result<()> {
    write_chunk(file, &CHUNK.encode(meta))?;
    let (mut parts, mut chunks) = (Vec::new(), 0);
    image.for_each_part(|part| {
        if parts.len() >= CHUNK_BYTES {
            write_chunk(file, &CHUNK.seal(&parts))?;
            parts.clear();
            chunks += 1;
            if chunks % CHUNKS_PER_SYNC == 0 {
                file.sync_data()?;
            }
        }
        postcard::to_extend(&part, &mut parts).map_err(invalid)
    })?;
    write_chunk(file, &CHUNK.seal(&parts))?;
    file.sync_data()
}

pub fn read(mut file: &File) -> io::Result<(SnapshotMeta, State)> {
    file.rewind()?;
    let next = || read_chunk(file)?.ok_or_else(|| invalid("the data is damaged: it is cut short"));
    let meta = CHUNK.decode(&next()?)?;
    let mut restorer = Restorer::default();
    loop {
        let chunk = next()?;
        let mut rest = CHUNK.unseal(&chunk)?;
        while !rest.is_empty() {
            let part;
            (part, rest) = postcard::take_from_bytes(rest).map_err(invalid)?;
            if let Some(state) = restorer.add(part)? {
                return Ok((meta, state));
            }
        }
    }
}
