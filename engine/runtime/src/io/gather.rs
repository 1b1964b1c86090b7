//! Collects buffers for one vectored write.

use bytes::{Bytes, BytesMut};

/// Below this size, copying a buffer costs less than giving it an `iovec`.
const COPY_BELOW_BYTES: usize = 1024;

/// Bytes in order: the small pieces copied together, the large ones shared.
#[derive(Default)]
pub struct Gather {
    closed: Vec<Bytes>,
    open: BytesMut,
}

impl Gather {
    /// Where to encode the next small piece.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.open
    }

    /// Makes room for pairs of sizes: bytes to be encoded, then bytes to be pushed.
    pub fn reserve_for(&mut self, sizes: impl Iterator<Item = (usize, usize)>) {
        let copied =
            |(encoded, pushed)| encoded + if pushed < COPY_BELOW_BYTES { pushed } else { 0 };
        self.open.reserve(sizes.map(copied).sum());
    }

    /// Adds `bytes`.
    pub fn push(&mut self, bytes: Bytes) {
        if bytes.len() < COPY_BELOW_BYTES {
            self.open.extend_from_slice(&bytes);
        } else {
            self.close();
            self.closed.push(bytes);
        }
    }

    /// Takes everything added so far. No piece is empty.
    pub fn take(&mut self) -> Vec<Bytes> {
        self.close();
        std::mem::take(&mut self.closed)
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            // Sharing a buffer takes an allocation.
            let is_full = self.open.len() == self.open.capacity();
            let piece = if is_full { std::mem::take(&mut self.open) } else { self.open.split() };
            self.closed.push(piece.freeze());
        }
    }
}

/// Drops the first `done_bytes` of `pieces`.
pub(super) fn advance(pieces: &mut Vec<Bytes>, mut done_bytes: usize) {
    pieces.retain_mut(|piece| {
        let taken = done_bytes.min(piece.len());
        done_bytes -= taken;
        bytes::Buf::advance(piece, taken);
        !piece.is_empty()
    });
}
