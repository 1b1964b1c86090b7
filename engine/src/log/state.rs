//! A log's state on its shard, and the questions that need no I/O.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tailrace_runtime::{BlockingPool, Disk, File, OpenMode};
use tokio::sync::{Mutex, MutexGuard, Semaphore};
use tokio::time::Instant;

use super::checkpoint::Checkpoint;
use super::config::LogConfig;
use super::context::{FileKey, LogContext};
use super::epochs::Epochs;
use super::names::Kind;
use super::outcome::Outcome;
use super::producers::Producers;
use super::recovery::Recovered;
use super::segment::Segment;
use super::watchers::Watchers;
use crate::batch::ValidBatch;
use crate::error::{Error, Result};
use crate::read::{Bounds, Recent, Tail};
use crate::tier::Tiered;
use crate::types::{LeaderEpoch, Mark, Offset};

/// Where an appended batch is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// The offset of its last record.
    pub last_offset: Offset,
    /// Its largest timestamp.
    pub max_timestamp: i64,
    /// Whether this was a retry, and the offsets are those of the original.
    pub is_duplicate: bool,
}

/// What moves the high watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// Each append does: there is no other replica to wait for.
    OnAppend,
    /// Only [`ShardLog::commit_through`] does.
    ByCaller,
}

/// A batch that waits for its turn to be written.
pub struct Queued {
    pub batch: ValidBatch,
    /// The epoch to write it in. `None` if it came from a leader with offsets and epoch in place.
    pub epoch: Option<LeaderEpoch>,
    pub outcome: Outcome,
}

/// All that a checkpoint stores, as it was at one moment.
pub struct Capture {
    pub checkpoint: Checkpoint,
    pub snapshot: Vec<u8>,
    pub epochs: Epochs,
}

/// A log, on the shard that owns it.
pub struct ShardLog {
    pub(super) context: Rc<LogContext>,
    pub(super) disk: Disk,
    pub(super) write_turns: Rc<Semaphore>,
    pub(super) dir: Arc<Path>,
    /// Differs between logs, so that those which grow evenly do not all do their chores at once.
    pub(super) phase: u64,
    pub(super) config: RefCell<LogConfig>,
    pub(super) commit: Cell<Commit>,
    pub(super) tiered: Cell<Option<Tiered>>,
    pub(super) state: RefCell<State>,
    pub(super) queue: RefCell<VecDeque<Queued>>,
    pub(super) watchers: Watchers,
    pub(super) end_watchers: Watchers,
    pub(super) tail: Rc<Tail>,
    pub(super) recent: Recent,
    pub(super) is_closed: Cell<bool>,
    pub(super) tasks: Tasks,
    /// Rises whenever segments are removed or replaced, so that a read in progress starts again.
    pub(super) generation: Cell<u64>,
    /// While files are being rewritten, reads below this offset wait for `rewriting`.
    pub(super) rewriting_below: Cell<Option<Offset>>,
    /// Segments that have left the log and still have files, oldest first.
    pub(super) doomed: RefCell<VecDeque<Offset>>,
    pub(super) cancel_compaction: Arc<AtomicBool>,
    pub(super) compact_after: Cell<Option<Instant>>,
    /// Held through a compaction pass. The locks are taken in this order.
    pub(super) compacting: Mutex<()>,
    /// Held to write or cut the log files.
    pub(super) writing: Mutex<()>,
    /// Held to write the other files.
    pub(super) tending: Mutex<()>,
    /// Held to remove the files of `doomed` segments.
    pub(super) unlinking: Mutex<()>,
    pub(super) rewriting: Mutex<()>,
    /// Held to sync a log file. The kernel reports a failure to only one of two concurrent syncs.
    pub(super) syncing: Mutex<()>,
}

/// See [`ShardLog::begin_rewrite`].
pub struct Rewrite<'a> {
    log: &'a ShardLog,
    _lock: MutexGuard<'a, ()>,
}

impl Drop for Rewrite<'_> {
    fn drop(&mut self) {
        self.log.rewriting_below.set(None);
        self.log.generation.update(|it| it + 1);
    }
}

/// Which of a log's tasks exist. An idle log has none.
#[derive(Default)]
pub struct Tasks {
    pub writer: Cell<bool>,
    pub tender: Cell<bool>,
    pub flush_timer: Cell<bool>,
    pub checkpoint_timer: Cell<bool>,
}

pub struct State {
    /// This log's part of a [`FileKey`].
    pub key: u64,
    /// In order, and never empty. The last is the active one.
    pub segments: Vec<Segment>,
    pub start: Offset,
    /// After the last acknowledged batch, in the active segment.
    pub end: Mark,
    pub high_watermark: Mark,
    /// Where the writes above the high watermark begin.
    pub uncommitted: VecDeque<Mark>,

    /// Log files, and their names, are durable up to here.
    pub synced: Mark,
    pub checkpoint: Checkpoint,
    pub producers: Producers,
    pub epochs: Epochs,
    /// Set from the first attempt at a roll until one succeeds, since the new file may exist.
    pub must_roll: bool,
    /// The largest write that the disk has had no room for since it last had, or 0.
    pub refused_bytes: u64,
    pub untended_bytes: u64,
    pub is_writeback_due: bool,
    pub uncheckpointed_bytes: u64,
    /// The first write since the last checkpoint was taken.
    pub uncheckpointed_since: Option<Instant>,
    /// Taken at a roll, and not yet stored.
    pub capture: Option<Capture>,
    pub old_snapshots: Vec<Offset>,
    /// When it was first appended to since it was opened, and how many bytes since.
    pub appended: Option<(i64, u64)>,
}

impl State {
    /// The high watermark is left at the start of the log.
    pub fn new(key: u64, recovered: Recovered) -> State {
        let Recovered {
            segments,
            end,
            checkpoint,
            producers,
            epochs,
            old_snapshots,
            scanned_bytes,
        } = recovered;
        State {
            key,
            start: checkpoint.log_start,
            high_watermark: Mark::start_of(segments[0].base),
            segments,
            end,
            uncommitted: VecDeque::new(),

            synced: end,
            checkpoint,
            producers,
            epochs,
            must_roll: false,
            refused_bytes: 0,
            untended_bytes: 0,
            is_writeback_due: false,
            uncheckpointed_bytes: scanned_bytes,
            uncheckpointed_since: None,
            capture: None,
            appended: None,
            old_snapshots,
        }
    }

    pub fn active(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        let last = self.segments.len() - 1;
        &mut self.segments[last]
    }

    /// The segment that would hold `offset`, and those after it.
    pub fn segments_from(&self, offset: Offset) -> &[Segment] {
        &self.segments[self.segments.partition_point(|it| it.base <= offset).saturating_sub(1)..]
    }

    /// Each segment, with the offset where the next begins or the log ends.
    pub fn segments_with_ends(&self) -> impl Iterator<Item = (&Segment, Offset)> {
        self.segments
            .iter()
            .zip(self.segments[1..].iter().map(|next| next.base).chain([self.end.offset]))
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size_bytes).sum()
    }

    /// Fails if the segment has gone since the caller last looked.
    pub fn segment(&self, base: Offset) -> Result<&Segment> {
        self.segments_from(base)
            .first()
            .filter(|it| it.base == base)
            .ok_or_else(|| self.out_of_range(base))
    }

    pub fn out_of_range(&self, offset: Offset) -> Error {
        Error::OffsetOutOfRange { offset, start: self.start, end: self.end.offset }
    }
}

impl ShardLog {
    /// The log's offsets now.
    pub fn bounds(&self) -> Bounds {
        let state = self.state.borrow();
        let high_watermark = state.high_watermark.offset.max(state.start);
        let undecided = state.producers.first_undecided().unwrap_or(high_watermark);
        let last_stable = undecided.clamp(state.start, high_watermark);
        let earliest = self.tiered.get().map_or(state.start, |it| it.start.min(state.start));
        Bounds { earliest, start: state.start, last_stable, high_watermark, end: state.end.offset }
    }

    /// The size of its segments.
    pub fn size_bytes(&self) -> u64 {
        self.state.borrow().size_bytes()
    }

    /// The disk that holds it.
    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// Replaces its settings. They apply at once, to the open segment too.
    pub fn reconfigure(&self, config: LogConfig) {
        self.config.replace(config);
    }

    /// Fails if the log is closed or its directory is offline.
    pub fn check(&self) -> Result<()> {
        if self.is_closed.get() { Err(Error::Closed) } else { Ok(self.disk.check()?) }
    }

    /// Finishes once the log's directory is offline, which its watchers are not told.
    pub async fn offline(&self) {
        self.disk.offline().await;
    }

    /// Starts a leader epoch at the end of the log.
    pub fn begin_epoch(&self, epoch: LeaderEpoch) {
        let state = &mut *self.state.borrow_mut();
        state.epochs.assign(epoch, state.end.offset);
    }

    /// The last epoch begun or written in.
    pub fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.latest()
    }

    /// The epoch that wrote `offset`, or that will.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.at(offset)
    }

    /// The latest epoch up to `epoch`, and the offset where it ends.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let state = self.state.borrow();
        state.epochs.end_of(epoch, state.end.offset)
    }

    pub(super) fn file_key(&self, base: Offset, kind: Kind) -> FileKey {
        let state = self.state.borrow();
        (state.key, base, state.segment(base).map_or(u32::MAX, |it| it.edition), kind)
    }

    /// Holds back the reads below `end` until the result is dropped.
    pub(super) async fn begin_rewrite(&self, end: Offset) -> Rewrite<'_> {
        let _lock = self.rewriting.lock().await;
        self.rewriting_below.set(Some(end));
        Rewrite { log: self, _lock }
    }

    /// Takes sealed segments out of the log, or puts one in their place. Returns their base offsets.
    pub(super) fn replace_segments(
        &self,
        range: Range<usize>,
        with: Option<Segment>,
    ) -> Vec<Offset> {
        let state = &mut *self.state.borrow_mut();
        let (edition, next) =
            (state.segments[range.start].edition + 1, state.segments[range.end].base);
        let removed =
            state.segments.splice(range, with.map(|segment| Segment { edition, ..segment }));
        let bases = removed.map(|segment| {
            self.context.close_files(state.key, &segment);
            segment.base
        });
        let bases = bases.collect();
        state.high_watermark = state.high_watermark.max(Mark::start_of(next));
        self.tail.drop_before(next);
        self.generation.update(|it| it + 1);
        bases
    }

    /// One of this log's files, from the shard's cache or opened on `lane`.
    pub(super) async fn file(&self, base: Offset, kind: Kind, lane: BlockingPool) -> Result<File> {
        self.state.borrow().segment(base)?;
        let key = self.file_key(base, kind);
        if let Some(file) = self.context.cached_file(&key) {
            return Ok(file);
        }
        let (path, generation) = (kind.path(&self.dir, base), self.generation.get());
        let open = self.disk.run(lane, move |disk| disk.open(&path, OpenMode::Write));
        let file = Box::pin(open).await?;
        if self.may_cache(base, generation) {
            self.context.cache_file(key, file.clone());
        }
        Ok(file)
    }

    /// Whether a handle that was asked for in `generation` is still the segment's. One that is not
    /// would keep a deleted file's blocks in use.
    pub(super) fn may_cache(&self, base: Offset, generation: u64) -> bool {
        !self.is_closed.get()
            && generation == self.generation.get()
            && self.rewriting_below.get().is_none_or(|end| base >= end)
    }

    /// Lets go of everything cached for this log.
    pub(super) fn forget_files(&self) {
        let mut state = self.state.borrow_mut();
        for segment in &state.segments {
            self.context.close_files(state.key, segment);
        }
        state.key = self.context.new_key();
        self.generation.update(|it| it + 1);
        self.tail.clear();
    }
}
