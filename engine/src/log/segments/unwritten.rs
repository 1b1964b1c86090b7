//! The end of the active segment, while the journal and memory hold it and the file does not.
//!
//! It is a buffer in front of the file, and nothing is read from it. A reader that keeps up has the
//! memory tail, and any other has these bytes written first. If they cannot be, they go to the tail.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tailrace_runtime::{BlockingPool, Disk};
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use super::Segments;
use crate::error::{Error, Result};
use crate::format::names::Kind;
use crate::log::phase::Phase;
use crate::resources::{Block, Lagging, WriteBehind};
use crate::types::{Mark, Offset};

/// Each time this much has been appended, what waits is written.
const PIECE_BYTES: u64 = 256 << 10;

/// How long a read that must not wait for the disk waits for a write to the page cache.
const PROMPT_WITHIN: Duration = Duration::from_millis(50);

/// What no write has taken yet.
#[derive(Default)]
struct Waiting {
    start: Option<Mark>,
    full: Vec<Bytes>,
    open: Option<Block>,
}

impl Waiting {
    fn close_block(&mut self) {
        self.full.extend(self.open.take().map(Bytes::from_owner));
    }

    fn spare_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, Block::spare_bytes)
    }

    /// Fills the open block, and goes on in `blocks`, which have room for the rest.
    fn copy(&mut self, pieces: &[Bytes], mut blocks: Vec<Block>) {
        for piece in pieces {
            let mut rest = self.open.as_mut().map_or(&piece[..], |open| open.fill(piece));
            while !rest.is_empty() {
                self.close_block();
                let next = blocks.pop().expect("room is claimed for all of a write");
                rest = self.open.insert(next).fill(rest);
            }
        }
    }
}

/// See the module.
#[derive(Default)]
pub struct Unwritten {
    behind: OnceCell<Rc<WriteBehind>>,
    phase: OnceCell<Phase>,
    /// Where the first of them belongs, if there are any.
    start: Cell<Option<Mark>>,
    /// What comes before `waiting`, and is being written. It stays here if that fails.
    writing: Mutex<Vec<Bytes>>,
    waiting: RefCell<Waiting>,
    /// When the write in progress began to wait for its turn.
    writing_since: Cell<Option<Instant>>,
    has_failed: Cell<bool>,
    is_queued: Cell<bool>,
    is_piece_due: Cell<bool>,
}

impl Unwritten {
    pub fn is_empty(&self) -> bool {
        self.start.get().is_none()
    }
}

impl Segments {
    /// Whether the file of the segment at `base` lacks any of the bytes before `end`.
    pub fn is_unwritten(&self, base: Offset, end: u64) -> bool {
        self.unwritten
            .start
            .get()
            .is_some_and(|start| start.segment == base && start.position < end)
    }

    /// How much of the active segment its file holds.
    pub fn written_bytes(&self) -> u64 {
        self.unwritten.start.get().unwrap_or_else(|| self.list().end()).position
    }

    /// Whether the last attempt to write them failed. No more may be added until one succeeds.
    pub fn is_stuck(&self) -> bool {
        self.unwritten.has_failed.get()
    }

    /// Takes the bytes of a write that is durable in the journal. With no memory for a copy it keeps
    /// `pieces` themselves and returns false, and the caller must then [`Segments::write_out`].
    pub fn hold_unwritten(
        self: &Rc<Self>,
        behind: &Rc<WriteBehind>,
        write: &Range<Mark>,
        pieces: &[Bytes],
    ) -> bool {
        let unwritten = &self.unwritten;
        unwritten.behind.get_or_init(|| behind.clone());
        unwritten.start.update(|start| start.or(Some(write.start)));
        let mut waiting = unwritten.waiting.borrow_mut();
        let size_bytes = (write.end.position - write.start.position) as usize;
        let missing_bytes = size_bytes.saturating_sub(waiting.spare_bytes());
        waiting.start.get_or_insert(write.start);
        let Some(blocks) = behind.claim(missing_bytes, &self.disk) else {
            waiting.close_block();
            waiting.full.extend_from_slice(pieces);
            return false;
        };
        waiting.copy(pieces, blocks);
        self.queue();
        let phase = unwritten.phase.get_or_init(|| Phase::of(&self.dir));
        if phase.passes_step(PIECE_BYTES, write.start.position, write.end.position)
            && !unwritten.is_piece_due.replace(true)
        {
            spawn_local(self.clone().write_unwritten());
        }
        true
    }

    fn queue(self: &Rc<Self>) {
        if let Some(behind) = self.unwritten.behind.get()
            && !self.unwritten.is_queued.replace(true)
        {
            behind.add(self.clone());
        }
    }

    /// Puts all that waits now in the file.
    pub async fn write_out(self: &Rc<Self>) -> Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        // Waiting here keeps tasks from piling up behind a write that hangs.
        drop(self.unwritten.writing.lock().await);
        // In a task of its own: a write that its reader had given up could land after a truncation.
        spawn_local(self.clone().write_unwritten()).await.unwrap_or(Err(Error::Closed))
    }

    /// The same, unless the disk is slow or failing. Returns whether it did.
    pub async fn write_out_promptly(self: &Rc<Self>) -> bool {
        let is_slow =
            self.unwritten.writing_since.get().is_some_and(|at| at.elapsed() >= PROMPT_WITHIN);
        !is_slow
            && !self.is_stuck()
            && matches!(timeout(PROMPT_WITHIN, self.write_out()).await, Ok(Ok(())))
    }

    /// How far the file of the segment at `base` can be read.
    pub fn readable_bytes(&self, base: Offset) -> Result<u64> {
        let size_bytes = self.list().get(base)?.size_bytes;
        let is_short = self.is_stuck() && self.is_unwritten(base, size_bytes);
        Ok(if is_short { self.written_bytes() } else { size_bytes })
    }

    /// Has the memory tail serve what the file refuses: `failed`, from `start`, and what waits.
    fn lend_to_tail(&self, start: Mark, failed: &[Bytes]) {
        // A write that is not published yet joins the tail by itself.
        let size_bytes = (self.list().end().position - start.position) as usize;
        if size_bytes > 0 && !self.tail.holds(start.segment, start.position) {
            let mut waiting = self.unwritten.waiting.borrow_mut();
            waiting.close_block();
            let bytes = Bytes::from([failed, &waiting.full].concat().concat());
            self.tail.clear();
            self.resources.tails.push(&self.tail, start, &[bytes.slice(..size_bytes)]);
        }
    }

    /// Drops what waits, once no write is in flight.
    pub async fn forget_unwritten(&self) {
        let mut writing = self.unwritten.writing.lock().await;
        writing.clear();
        self.unwritten.waiting.take();
        self.unwritten.start.set(None);
        self.unwritten.has_failed.set(false);
    }

    async fn write_unwritten(self: Rc<Self>) -> Result<()> {
        let unwritten = &self.unwritten;
        let mut writing = unwritten.writing.lock().await;
        let (Some(start), Some(behind)) = (unwritten.start.get(), unwritten.behind.get()) else {
            return Ok(());
        };
        self.disk.check()?;
        unwritten.writing_since.set(Some(Instant::now()));
        let _turn = behind.writes.acquire().await;
        let mut waiting = unwritten.waiting.take();
        waiting.close_block();
        writing.append(&mut waiting.full);
        unwritten.is_piece_due.set(false);
        let mut result = self.write_at(&writing, start).await;
        if result.as_ref().is_err_and(Error::is_out_of_space) {
            // Another process has taken the space that was promised.
            let _ = self.disk.run(BlockingPool::Append, Disk::release_space_if_short).await;
            result = self.write_at(&writing, start).await;
        }
        unwritten.writing_since.set(None);
        let had_failed = unwritten.has_failed.replace(result.is_err());
        if let Err(error) = &result {
            if !had_failed {
                tracing::error!("{error}; the journal keeps its records, and appends are refused");
            }
            self.lend_to_tail(start, &writing);
            self.queue();
            return result;
        }
        let size_bytes: usize = std::mem::take(&mut *writing).iter().map(Bytes::len).sum();
        let next = unwritten.waiting.borrow().start;
        assert!(
            next.is_none_or(|next| next.position == start.position + size_bytes as u64),
            "no gap"
        );
        unwritten.start.set(next);
        Ok(())
    }

    async fn write_at(&self, pieces: &[Bytes], Mark { segment, position, .. }: Mark) -> Result<()> {
        let file = self.file(segment, Kind::Log, BlockingPool::Append).await?;
        self.note_file_writing(&file);
        let written =
            self.resources.io.write_behind(&self.disk, &file, pieces.to_vec(), position).await;
        self.note_file_written(&file);
        Ok(written?)
    }
}

impl Lagging for Segments {
    fn catch_up(self: Rc<Self>) -> LocalBoxFuture<'static, Result<()>> {
        self.unwritten.is_queued.set(false);
        Box::pin(self.write_unwritten())
    }
}
