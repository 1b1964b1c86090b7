//! The cold lane of one shard: it stages ranges of files in a bounded pool, a piece at a time.
//!
//! A range's memory is reserved all at once before any of it is read, so nobody holds part of what
//! they need while waiting for the rest.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustc_hash::FxHashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::device::{Gate, PIECE_BYTES, Permit, Reader};
use crate::error::{Error, Result};
use crate::io::{ALIGN_BYTES, Disk, File, FileRange, Io};

/// The least and the most that is staged at once, unless one batch is larger.
const STAGE_BYTES: (usize, usize) = (128 << 10, 4 << 20);

/// How many of one range's pieces ask for the device at once.
const PIECES_AT_ONCE: usize = 4;

/// See the module.
pub struct ColdLane {
    pool: Gate,
    stage_bytes: usize,
    /// The most that one reader holds, in pages.
    share_pages: u32,
    /// The shares that are in use.
    shares: RefCell<FxHashMap<Reader, Weak<Semaphore>>>,
}

/// One piece. The last of a range to be dropped gives the range's memory back.
struct Piece {
    bytes: Bytes,
    _reservation: Arc<(OwnedSemaphorePermit, Permit)>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl ColdLane {
    pub fn new(pool: Gate) -> ColdLane {
        let share_bytes = pool.capacity_bytes() / 2;
        ColdLane {
            pool,
            stage_bytes: (share_bytes / 4).clamp(STAGE_BYTES.0, STAGE_BYTES.1),
            share_pages: u32::try_from(share_bytes / ALIGN_BYTES).unwrap_or(u32::MAX >> 3).max(1),
            shares: RefCell::default(),
        }
    }

    /// The most that one read should ask for.
    pub fn stage_bytes(&self) -> usize {
        self.stage_bytes
    }

    /// Reads `range`, through `direct` if its file has such a twin.
    pub async fn stage(
        &self,
        (io, disk): (&Io, &Disk),
        reader: Reader,
        range: &FileRange,
        direct: Option<&File>,
    ) -> Result<Vec<Bytes>> {
        let (from, to) = (range.position, range.position + range.size_bytes as u64);
        let starts = (from - from % ALIGN_BYTES as u64..to).step_by(PIECE_BYTES);
        // Each piece has a page of padding, and the two ends are rounded out.
        let pages = range.size_bytes / ALIGN_BYTES + starts.clone().count() + 2;
        let share = self.share(reader).acquire_many_owned((pages as u32).min(self.share_pages));
        let share = share.await.map_err(|_| Error::Closed)?;
        let reservation = &Arc::new((share, self.pool.enter(reader, pages * ALIGN_BYTES).await));
        let read = |start: u64| async move {
            let (start, end) = (start.max(from), to.min(start + PIECE_BYTES as u64));
            let read =
                io.read_cold(disk, (&range.file, direct), reader, start, (end - start) as usize);
            let bytes = read.await?;
            Ok(Bytes::from_owner(Piece { bytes, _reservation: reservation.clone() }))
        };
        stream::iter(starts).map(read).buffered(PIECES_AT_ONCE).try_collect().await
    }

    fn share(&self, reader: Reader) -> Arc<Semaphore> {
        let mut shares = self.shares.borrow_mut();
        if let Some(share) = shares.get(&reader).and_then(Weak::upgrade) {
            return share;
        }
        if shares.len() == shares.capacity() {
            shares.retain(|_, share| share.strong_count() > 0);
        }
        let share = Arc::new(Semaphore::new(self.share_pages as usize));
        shares.insert(reader, Arc::downgrade(&share));
        share
    }
}
