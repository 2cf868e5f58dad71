//! Output that is assembled without copying the large parts.

use std::io::IoSlice;

use bytes::{Bytes, BytesMut};

use super::log::Run;

/// Below this, a copy is cheaper than another entry in a vectored write.
const COPY_BELOW_BYTES: usize = 1024;

#[derive(Clone)]
pub enum Piece {
    Memory(Bytes),
    File(Run),
}

impl Piece {
    pub fn length(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(run) => run.length(),
        }
    }

    pub fn load(self) -> std::io::Result<Bytes> {
        match self {
            Self::Memory(bytes) => Ok(bytes),
            Self::File(run) => run.load(),
        }
    }
}

#[derive(Default)]
pub struct Gather {
    pieces: Vec<Piece>,
    /// Follows the last piece.
    open: BytesMut,
}

impl Gather {
    /// Where to write small fields.
    pub fn fields(&mut self) -> &mut BytesMut {
        &mut self.open
    }

    pub fn push(&mut self, piece: Piece) {
        match piece {
            Piece::Memory(bytes) if bytes.len() < COPY_BELOW_BYTES => {
                self.open.extend_from_slice(&bytes);
            }
            piece => {
                self.close();
                self.pieces.push(piece);
            }
        }
    }

    pub fn length(&self) -> usize {
        self.pieces.iter().map(Piece::length).sum::<usize>() + self.open.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.open.is_empty()
    }

    /// Empties it, in order.
    pub fn take(&mut self) -> Vec<Piece> {
        self.close();
        std::mem::take(&mut self.pieces)
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push(Piece::Memory(self.open.split().freeze()));
        }
    }
}

/// The pieces up to the first that is in a file.
pub fn leading_slices(pieces: &[Piece]) -> Vec<IoSlice<'_>> {
    let slices = pieces.iter().map_while(|piece| match piece {
        Piece::Memory(bytes) => Some(IoSlice::new(bytes)),
        Piece::File(_) => None,
    });
    slices.collect()
}
