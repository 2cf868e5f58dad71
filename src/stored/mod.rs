//! The envelope around everything that Klamm stores: a kind, a format version and a checksum.
//!
//! ```text
//! magic (4) | version (2) | payload length (4) | payload | CRC32C of all before it (4)
//! ```

pub mod disk;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;

use anyhow::{Context, bail};
use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::disk::{Disk, naming};

const HEADER_BYTES: usize = 10;
/// What the envelope adds to a payload.
pub const ENVELOPE_BYTES: usize = HEADER_BYTES + 4;

pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// One kind of stored value.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub magic: [u8; 4],
    pub version: u16,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum FormatError {
    #[error("the data is damaged: {0}")]
    Damaged(&'static str),
    #[error("the data has format version {found}, and this Klamm reads version {known}")]
    UnknownVersion { found: u16, known: u16 },
}

impl From<FormatError> for io::Error {
    fn from(error: FormatError) -> Self {
        let kind = match error {
            FormatError::Damaged(_) => ErrorKind::InvalidData,
            FormatError::UnknownVersion { .. } => ErrorKind::Unsupported,
        };
        io::Error::new(kind, error)
    }
}

/// Whether a read failed for what the file holds, so that only another copy can help.
pub fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof)
}

impl Format {
    pub fn seal(self, payload: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(payload.len() + ENVELOPE_BYTES);
        sealed.put_slice(&self.magic);
        sealed.put_u16(self.version);
        sealed.put_u32(payload.len().try_into().expect("stored values are under 4 GiB"));
        sealed.put_slice(payload);
        sealed.put_u32(crc32c(&sealed));
        sealed
    }

    /// Returns the payload of the envelope at the start of `bytes`, and ignores what follows it.
    pub fn unseal(self, bytes: &[u8]) -> Result<&[u8], FormatError> {
        const CUT_SHORT: FormatError = FormatError::Damaged("it is cut short");
        let header = bytes.get(..HEADER_BYTES).ok_or(CUT_SHORT)?;
        let (magic, mut fields) = header.split_at(4);
        if magic != self.magic {
            return Err(FormatError::Damaged("it starts with the wrong bytes"));
        }
        let version = fields.get_u16();
        let end = HEADER_BYTES + fields.get_u32() as usize;
        let mut checksum = bytes.get(end..end + 4).ok_or(CUT_SHORT)?;
        if checksum.get_u32() != crc32c(&bytes[..end]) {
            return Err(FormatError::Damaged("its checksum does not match"));
        }
        if version != self.version {
            return Err(FormatError::UnknownVersion { found: version, known: self.version });
        }
        Ok(&bytes[HEADER_BYTES..end])
    }

    pub fn encode(self, value: &impl Serialize) -> Vec<u8> {
        self.seal(&postcard::to_vec(value).expect("stored types serialize"))
    }

    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, FormatError> {
        postcard::from_bytes(self.unseal(bytes)?)
            .map_err(|_| FormatError::Damaged("its content does not fit its format"))
    }

    /// Replaces the file durably: a crash leaves the old value or the new one.
    pub fn save(self, disk: &dyn Disk, path: &Path, value: &impl Serialize) -> io::Result<()> {
        let draft = path.with_added_extension("new");
        disk.remove(&draft)?;
        let file = disk.create(&draft)?;
        file.write(0, &mut [IoSlice::new(&self.encode(value))])?;
        file.sync()?;
        disk.rename(&draft, path)?;
        Ok(path.parent().map_or(Ok(()), |folder| disk.sync_folder(folder))?)
    }

    /// Reads what [`Format::save`] wrote, or `None` if the file does not exist.
    pub fn load<T: DeserializeOwned>(self, disk: &dyn Disk, path: &Path) -> io::Result<Option<T>> {
        let file = match disk.open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let bytes = file.read(0, file.length()? as usize)?;
        self.decode(&bytes).map(Some).map_err(|error| naming(path)(error.into()))
    }
}

/// Creates the folder if need be, and keeps other processes out until the result is dropped.
pub fn lock_folder(folder: &Path) -> anyhow::Result<File> {
    let name = folder.display();
    let handle = fs::create_dir_all(folder)
        .and_then(|()| File::open(folder))
        .with_context(|| format!("cannot open the data folder {name}"))?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::WouldBlock) => bail!("another process is using the data folder {name}"),
        Err(TryLockError::Error(error)) => bail!("cannot lock the data folder {name}: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: Format = Format { magic: *b"TEST", version: 1 };

    #[test]
    fn every_flipped_bit_and_every_cut_is_detected() {
        let sealed = SAMPLE.seal(b"payload");
        assert_eq!(SAMPLE.unseal(&sealed), Ok(&b"payload"[..]));
        for bit in 0..sealed.len() * 8 {
            let mut flipped = sealed.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(SAMPLE.unseal(&flipped), Err(FormatError::Damaged(_))));
            assert!(matches!(SAMPLE.unseal(&sealed[..bit / 8]), Err(FormatError::Damaged(_))));
        }
    }

    #[test]
    fn a_later_version_is_not_mistaken_for_damage() {
        let later = Format { version: 2, ..SAMPLE }.seal(b"payload");
        assert_eq!(SAMPLE.unseal(&later), Err(FormatError::UnknownVersion { found: 2, known: 1 }));
    }
}
