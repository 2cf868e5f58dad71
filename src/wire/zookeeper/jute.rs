//! Jute, ZooKeeper's encoding: big-endian numbers, and a length before anything longer.

use super::{ErrorCode, Result};

pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk().ok_or(ErrorCode::Marshalling)?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn bool(&mut self) -> Result<bool> {
        Ok(self.array()? != [0])
    }

    pub fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// `None` stands for null.
    fn length(&mut self) -> Result<Option<usize>> {
        match self.int()? {
            -1 => Ok(None),
            length => usize::try_from(length).map(Some).map_err(|_| ErrorCode::Marshalling),
        }
    }

    pub fn buffer(&mut self) -> Result<Option<&'a [u8]>> {
        let length = self.length()?;
        length.map(|length| self.0.split_off(..length).ok_or(ErrorCode::Marshalling)).transpose()
    }

    /// Some clients send an empty string as null.
    pub fn string(&mut self) -> Result<&'a str> {
        str::from_utf8(self.buffer()?.unwrap_or_default()).map_err(|_| ErrorCode::BadArguments)
    }

    /// The list grows as items are read, so its stated length reserves nothing.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.length()?.unwrap_or(0)).map(|_| item(self)).collect()
    }
}
