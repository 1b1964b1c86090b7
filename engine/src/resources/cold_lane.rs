//! The cold lane of one shard: it stages ranges of files in a bounded pool, a piece at a time.
//!
//! A range's memory is reserved all at once before any of it is read, so nobody holds part of what
//! they need while waiting for the rest.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustc_hash::FxHashMap;
use tailrace_runtime::{
    ALIGN_BYTES, Backoff, Buffers, Disk, FairSemaphore, File, FileRange, Io, IoOwner, PIECE_BYTES,
    Permit, STUCK_AFTER, aligned, unstuck,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use crate::error::{Error, Result};

/// The least and the most that is staged at once, unless one batch is larger.
const STAGE_BYTES: (usize, usize) = (128 << 10, 4 << 20);

/// How many of one range's pieces ask for the device at once.
const PIECES_AT_ONCE: usize = 8;

const SHRINK_AFTER: Duration = Duration::from_secs(30);

/// See the module.
pub struct ColdLane {
    pool: FairSemaphore,
    stage_bytes: usize,
    /// The most that one owner holds, in pages.
    share_pages: u32,
    /// The shares that are in use.
    shares: RefCell<FxHashMap<IoOwner, Weak<Semaphore>>>,
    /// Since the task that shrinks the buffers last looked. `None` while there is no such task.
    was_used: Rc<Cell<Option<bool>>>,
}

/// One piece. Each gives its memory back as it is sent, so that reading and sending overlap.
struct Piece {
    bytes: Bytes,
    _reservation: (Option<OwnedSemaphorePermit>, Permit),
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl ColdLane {
    pub fn new(pool: FairSemaphore) -> ColdLane {
        let share_bytes = pool.capacity_bytes() / 2;
        ColdLane {
            pool,
            stage_bytes: (share_bytes / 4).clamp(STAGE_BYTES.0, STAGE_BYTES.1),
            share_pages: u32::try_from(share_bytes / ALIGN_BYTES).unwrap_or(u32::MAX >> 3).max(1),
            shares: RefCell::default(),
            was_used: Rc::default(),
        }
    }

    /// The most that one read should ask for.
    pub fn stage_bytes(&self) -> usize {
        self.stage_bytes
    }

    /// Reads `range`, through `direct` if its file has such a twin.
    pub async fn stage(
        &self,
        io: &Io,
        disk: &Disk,
        owner: IoOwner,
        range: &FileRange,
        direct: Option<&File>,
    ) -> Result<Vec<Bytes>> {
        // The readers of a stuck file must not keep the pool from the others. On a device that is
        // only slow, one of the tries lasts long enough.
        let mut backoff = Backoff::new(STUCK_AFTER, Duration::MAX);
        loop {
            unstuck(&range.file).await;
            let stuck = async {
                sleep(backoff.fail()).await;
                while !range.file.is_stuck() {
                    sleep(STUCK_AFTER).await;
                }
            };
            tokio::select! {
                biased;
                staged = self.try_stage(io, disk, owner, range, direct) => return staged,
                () = stuck => {}
            }
        }
    }

    async fn try_stage(
        &self,
        io: &Io,
        disk: &Disk,
        owner: IoOwner,
        range: &FileRange,
        direct: Option<&File>,
    ) -> Result<Vec<Bytes>> {
        let (from, to) = (range.position, range.position + range.size_bytes as u64);
        let pieces = (aligned(from, 0).0..to).step_by(PIECE_BYTES).map(|start| {
            let (start, end) = (start.max(from), to.min(start + PIECE_BYTES as u64));
            (start, (end - start) as usize)
        });
        let cost = |(start, len)| Buffers::cost_bytes(aligned(start, len).1);
        let cost_bytes: usize = pieces.clone().map(cost).sum();
        let pages = ((cost_bytes / ALIGN_BYTES) as u32).min(self.share_pages);
        let mut share =
            self.share(owner).acquire_many_owned(pages).await.map_err(|_| Error::Closed)?;
        let mut pooled = self.pool.enter(owner, cost_bytes).await;
        self.note_use(io);
        let read = |(start, len)| {
            let cost_bytes = cost((start, len));
            let pages = share.num_permits().min(cost_bytes / ALIGN_BYTES);
            let _reservation = (share.split(pages), pooled.split(cost_bytes));
            async move {
                let bytes = io.read_piece(disk, (&range.file, direct), owner, start, len).await?;
                Ok(Bytes::from_owner(Piece { bytes, _reservation }))
            }
        };
        stream::iter(pieces).map(read).buffered(PIECES_AT_ONCE).try_collect().await
    }

    /// Has the buffers given back to the kernel once the cold lane has been idle for a while.
    fn note_use(&self, io: &Io) {
        if self.was_used.replace(Some(true)).is_some() {
            return;
        }
        let (was_used, pool, io) = (self.was_used.clone(), self.pool.clone(), io.clone());
        tokio::task::spawn_local(async move {
            loop {
                if was_used.replace(Some(false)) == Some(true) || pool.used_bytes() > 0 {
                    sleep(SHRINK_AFTER).await;
                } else if io.buffers().shrink() {
                    tokio::task::yield_now().await;
                } else {
                    return was_used.set(None);
                }
            }
        });
    }

    fn share(&self, owner: IoOwner) -> Arc<Semaphore> {
        let mut shares = self.shares.borrow_mut();
        if let Some(share) = shares.get(&owner).and_then(Weak::upgrade) {
            return share;
        }
        if shares.len() == shares.capacity() {
            shares.retain(|_, share| share.strong_count() > 0);
        }
        let share = Arc::new(Semaphore::new(self.share_pages as usize));
        shares.insert(owner, Arc::downgrade(&share));
        share
    }
}
