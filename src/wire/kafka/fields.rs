//! Kafka's primitive encodings, for the messages on the data path.
//!
//! `kafka-protocol` would copy a fetch's records, and hands out a produce's records read-only.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::wire::frame::invalid;

#[inline]
pub fn take_unsigned_varint(rest: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

pub fn put_unsigned_varint(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

/// Whether a version uses varint lengths and tagged fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Classic,
    Flexible,
}

impl Encoding {
    pub fn flexible_if(flexible: bool) -> Self {
        if flexible { Self::Flexible } else { Self::Classic }
    }

    /// The length of an array or of bytes.
    pub fn put_length(self, out: &mut BytesMut, length: usize) {
        match self {
            Self::Classic => out.put_u32(length as u32),
            Self::Flexible => put_unsigned_varint(out, length as u64 + 1),
        }
    }

    pub fn put_null(self, out: &mut BytesMut) {
        match self {
            Self::Classic => out.put_i32(-1),
            Self::Flexible => out.put_u8(0),
        }
    }

    pub fn put_string(self, out: &mut BytesMut, text: &str) {
        match self {
            Self::Classic => out.put_u16(text.len() as u16),
            Self::Flexible => self.put_length(out, text.len()),
        }
        out.put_slice(text.as_bytes());
    }

    /// Ends a structure, with at most one tagged field.
    pub fn put_tags(self, out: &mut BytesMut, field: Option<(u8, &[u8])>) {
        if self == Self::Classic {
            return;
        }
        out.put_u8(field.is_some().into());
        if let Some((tag, value)) = field {
            out.put_u8(tag);
            put_unsigned_varint(out, value.len() as u64);
            out.put_slice(value);
        }
    }
}

pub struct FieldReader {
    pub rest: BytesMut,
    pub encoding: Encoding,
}

fn cut_short() -> io::Error {
    invalid("the request is cut short")
}

impl FieldReader {
    pub fn i16(&mut self) -> io::Result<i16> {
        self.rest.try_get_i16().map_err(|_| cut_short())
    }

    pub fn i32(&mut self) -> io::Result<i32> {
        self.rest.try_get_i32().map_err(|_| cut_short())
    }

    pub fn uuid(&mut self) -> io::Result<Uuid> {
        self.rest.try_get_u128().map(Uuid::from_u128).map_err(|_| cut_short())
    }

    /// The length of an array; null counts as empty.
    pub fn length(&mut self) -> io::Result<usize> {
        match self.encoding {
            Encoding::Classic => Ok(self.i32()?.max(0) as usize),
            Encoding::Flexible => Ok(self.varint()?.saturating_sub(1)),
        }
    }

    /// Null counts as empty.
    pub fn bytes(&mut self) -> io::Result<BytesMut> {
        let length = self.length()?;
        self.take(length)
    }

    /// Null counts as empty. The text is copied, so that it does not keep the request in memory.
    pub fn string(&mut self) -> io::Result<StrBytes> {
        let length = match self.encoding {
            Encoding::Classic => self.i16()?.max(0) as usize,
            Encoding::Flexible => self.length()?,
        };
        let text = bytes::Bytes::copy_from_slice(self.rest.get(..length).ok_or_else(cut_short)?);
        self.rest.advance(length);
        StrBytes::from_utf8(text).map_err(invalid)
    }

    pub fn skip_tags(&mut self) -> io::Result<()> {
        if self.encoding == Encoding::Flexible {
            for _ in 0..self.varint()? {
                let (_tag, length) = (self.varint()?, self.varint()?);
                self.take(length)?;
            }
        }
        Ok(())
    }

    fn varint(&mut self) -> io::Result<usize> {
        let mut rest = &self.rest[..];
        let value = take_unsigned_varint(&mut rest).ok_or_else(cut_short)?;
        self.rest.advance(self.rest.len() - rest.len());
        Ok(value as usize)
    }

    fn take(&mut self, length: usize) -> io::Result<BytesMut> {
        if length <= self.rest.len() { Ok(self.rest.split_to(length)) } else { Err(cut_short()) }
    }
}
