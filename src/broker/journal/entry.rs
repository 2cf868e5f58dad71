//! The encoding of one journal entry.
//!
//! ```text
//! checksum (4) | topic ID (16) | partition (4) | length (4) | batch
//! ```
//!
//! The checksum covers the file's salt, these fields and the start of the batch, up to where the
//! batch's own checksum takes over. The salt tells an entry from one of the file's earlier laps.

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use crate::broker::batch::{Header, UNCHECKED_BYTES};
use crate::broker::gather::{Gather, Piece};
use crate::broker::ids::{PartitionId, TopicId};
use crate::stored::crc32c;

const FIELDS_BYTES: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Append(PartitionId, Bytes),
    /// Voids the log's earlier entries. It must be durable before the log is cut or removed.
    Forget(PartitionId),
}

impl Entry {
    fn parts(&self) -> (PartitionId, &[u8]) {
        match self {
            Self::Append(partition, batch) => (*partition, batch),
            Self::Forget(partition) => (*partition, &[]),
        }
    }

    pub fn size(&self) -> usize {
        4 + FIELDS_BYTES + self.parts().1.len()
    }

    pub(super) fn encode(&self, salt: u64, out: &mut Gather) {
        let (partition, batch) = self.parts();
        let mut fields = [0; FIELDS_BYTES];
        let mut cursor = &mut fields[..];
        cursor.put_u128(partition.topic.0.as_u128());
        cursor.put_i32(partition.index);
        cursor.put_u32(batch.len() as u32);
        out.fields().put_u32(checksum(salt, &fields, batch));
        out.fields().put_slice(&fields);
        if let Self::Append(_, batch) = self {
            out.push(Piece::Memory(batch.clone()));
        }
    }

    /// Reads the entry at the start of `bytes`, if a whole one is there.
    pub(super) fn decode(salt: u64, mut bytes: Bytes) -> Option<Self> {
        let expected = bytes.try_get_u32().ok()?;
        let fields: [u8; FIELDS_BYTES] = *bytes.first_chunk()?;
        let topic = TopicId(Uuid::from_u128(bytes.get_u128()));
        let partition = PartitionId { topic, index: bytes.get_i32() };
        let length = bytes.get_u32() as usize;
        if checksum(salt, &fields, bytes.get(..length)?) != expected {
            return None;
        }
        if length == 0 {
            return Some(Self::Forget(partition));
        }
        bytes.truncate(length);
        Header::verify(&bytes).ok()?;
        Some(Self::Append(partition, bytes))
    }
}

fn checksum(salt: u64, fields: &[u8; FIELDS_BYTES], batch: &[u8]) -> u32 {
    let mut covered = [0; 8 + FIELDS_BYTES + UNCHECKED_BYTES];
    let mut cursor = &mut covered[..];
    cursor.put_u64(salt);
    cursor.put_slice(fields);
    cursor.put_slice(&batch[..batch.len().min(UNCHECKED_BYTES)]);
    crc32c(&covered)
}
