//! Moves the recovery point: stores indexes, producers and epochs, the manifest, and then the checkpoint.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use tailrace_runtime::{BlockingPool, Disk, OpenMode};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::writer::SegmentWriter;
use crate::error::Result;
use crate::format::checkpoint::{Checkpoint, Progress};
use crate::format::index::Which;
use crate::format::manifest::{Listed, Manifest};
use crate::format::names::Kind;
use crate::format::producers::Producer;
use crate::format::{History, synced};
use crate::log::recover::RecoveryPoint;
use crate::log::state::{Commit, LogState};
use crate::types::{Mark, Offset};

/// All that a checkpoint stores, as it was at one moment.
struct Capture {
    checkpoint: Checkpoint,
    open: Listed,
    history: History,
}

/// See the module.
pub struct Checkpointer {
    state: Rc<LogState>,
    /// What the file says. Only a [`CheckpointLock`] changes it.
    stored: Cell<Checkpoint>,
    /// Its segment, as it was then.
    open: Cell<Listed>,
    /// What this run has put in `tailrace.synced`.
    noted: Cell<Option<Mark>>,
    /// Whether the log was opened as one that has no other replica.
    is_only_copy: bool,
    /// The snapshots that the next checkpoint replaces.
    old_snapshots: Mutex<Vec<Offset>>,
    /// Taken at a roll, and not yet stored.
    waiting: RefCell<Option<Capture>>,
    /// What has been written since the last capture, and when the first of it was.
    uncaptured_bytes: Cell<u64>,
    uncaptured_since: Cell<Option<Instant>>,
}

impl Checkpointer {
    pub fn new(state: Rc<LogState>, point: RecoveryPoint) -> Checkpointer {
        Checkpointer {
            is_only_copy: state.commit() == Commit::OnAppend,
            state,
            stored: point.checkpoint.into(),
            open: point.open.into(),
            noted: Cell::new(None),
            old_snapshots: point.old_snapshots.into(),
            waiting: RefCell::new(None),
            uncaptured_bytes: point.scanned_bytes.into(),
            uncaptured_since: Cell::new(None),
        }
    }

    pub fn stored(&self) -> Checkpoint {
        self.stored.get()
    }

    pub fn has_noted_synced(&self) -> bool {
        self.noted.get().is_some()
    }

    pub fn uncaptured_bytes(&self) -> u64 {
        self.uncaptured_bytes.get()
    }

    /// Returns when the first write since the last capture was.
    pub fn note_written(&self, bytes: u64) -> Instant {
        self.uncaptured_bytes.update(|sum| sum + bytes);
        let since = self.uncaptured_since.get().unwrap_or_else(Instant::now);
        self.uncaptured_since.set(Some(since));
        since
    }

    /// Leaves the log as it is now for [`CheckpointLock::store_waiting`]. If rolls outpace the disk,
    /// this replaces a capture whose snapshot nothing depends on.
    pub fn capture_for_later(&self) {
        self.waiting.replace(Some(self.capture()));
    }

    fn capture(&self) -> Capture {
        let state = &self.state;
        state.forget_idle_producers();
        state.segments().list_mut().close_time_index();
        self.uncaptured_bytes.set(0);
        self.uncaptured_since.set(None);
        let list = state.list();
        let checkpoint = Checkpoint {
            mark: list.end(),
            index_entries: Which::BOTH.map(|which| list.active().indexes.count(which)),
            log_start: list.start(),
            high_watermark: state.high_watermark().offset,
            cleaned: self.stored().cleaned,
        };
        let history = History::of(&state.producers(), &state.epochs());
        Capture { checkpoint, open: Listed::of(list.active()), history }
    }

    pub async fn lock<'a>(&'a self, writer: &'a SegmentWriter) -> CheckpointLock<'a> {
        let old_snapshots = self.old_snapshots.lock().await;
        CheckpointLock { checkpointer: self, state: &self.state, writer, old_snapshots }
    }
}

/// The right to write a log's files, other than by appending. Whoever takes segments out of the log
/// holds it too, so that no sync or checkpoint meets a file that is going.
pub struct CheckpointLock<'a> {
    checkpointer: &'a Checkpointer,
    state: &'a LogState,
    writer: &'a SegmentWriter,
    old_snapshots: MutexGuard<'a, Vec<Offset>>,
}

impl CheckpointLock<'_> {
    /// Makes the log durable up to `mark`, and leaves the recovery point where it is.
    pub async fn sync_through(&self, mark: Mark, pool: BlockingPool) -> Result<()> {
        assert!(mark <= self.state.list().end(), "only what is written is synced");
        self.writer.sync_through(mark, pool).await
    }

    pub async fn sync_to_end(&self, pool: BlockingPool) -> Result<()> {
        let end = self.state.list().end();
        self.sync_through(end, pool).await
    }

    /// Whether an open log's recovery point has yet to pass the segment at `base`.
    pub fn is_behind(&self, base: Offset) -> bool {
        self.state.segments().check().is_ok() && self.checkpointer.stored().mark.segment <= base
    }

    /// Moves the recovery point to the end of the log.
    pub async fn checkpoint(&mut self, pool: BlockingPool) -> Result<()> {
        let earlier = self.checkpointer.waiting.take();
        for capture in earlier.into_iter().chain([self.checkpointer.capture()]) {
            self.store(capture, pool).await?;
        }
        Ok(())
    }

    /// The same for a log that is closing, which then needs no synced mark.
    pub async fn last_checkpoint(&mut self) -> Result<()> {
        self.checkpoint(BlockingPool::Recovery).await?;
        self.forget_synced().await
    }

    async fn forget_synced(&mut self) -> Result<()> {
        match self.checkpointer.noted.take() {
            Some(_) => self.state.segments().run(BlockingPool::Recovery, synced::remove).await,
            None => Ok(()),
        }
    }

    /// Stores how far the log is synced, if no file says so yet and no other replica is waited for.
    pub async fn note_synced(&mut self) -> Result<()> {
        if self.state.commit() == Commit::ByCaller {
            return self.forget_synced().await;
        }
        // Recovery has to guess at the transactions in a hole, and a repair would not undo that.
        let is_transactional =
            |it: &Producer| it.transaction.is_some() || it.coordinator_epoch.is_some();
        if !self.checkpointer.is_only_copy
            && self.state.producers().iter().any(|it| is_transactional(it.1))
        {
            return Ok(());
        }
        let (mark, noted) = (self.writer.durable_mark(), &self.checkpointer.noted);
        if mark <= self.checkpointer.stored().mark || Some(mark) == noted.replace(Some(mark)) {
            return Ok(());
        }
        let write = move |disk: &Disk, dir: &Path| synced::write(disk, dir, mark);
        self.state.segments().run(BlockingPool::Background, write).await
    }

    /// Stores how far compaction has come.
    pub async fn note_cleaned(&mut self, cleaned: Progress) -> Result<()> {
        let checkpoint = Checkpoint { cleaned, ..self.checkpointer.stored() };
        self.checkpointer.stored.set(checkpoint);
        let write = move |disk: &Disk, dir: &Path| checkpoint.write(disk, dir);
        self.state.segments().run(BlockingPool::Background, write).await
    }

    /// Stores the manifest as the segments now are, but for those that start in `changing`.
    pub async fn list_segments(&mut self, changing: Option<Range<Offset>>) -> Result<()> {
        self.store_manifest(self.manifest(changing)).await
    }

    /// The same for a log that is about to start at the segment `start`.
    pub async fn list_segments_from(&mut self, start: Offset) -> Result<()> {
        let mut manifest = self.manifest(Some(Offset(0)..start));
        manifest.checkpoint.log_start = manifest.checkpoint.log_start.max(start);
        self.store_manifest(manifest).await
    }

    async fn store_manifest(&mut self, manifest: Manifest) -> Result<()> {
        self.state.segments().check()?;
        let write = move |disk: &Disk, dir: &Path| {
            manifest.write(disk, dir)?;
            Ok(disk.sync_dir(dir)?)
        };
        self.state.segments().run(BlockingPool::Background, write).await
    }

    pub fn manifest(&self, changing: Option<Range<Offset>>) -> Manifest {
        let mut manifest =
            self.manifest_at(self.checkpointer.stored(), self.checkpointer.open.get());
        manifest.segments.retain(|it| changing.as_ref().is_none_or(|run| !run.contains(&it.base)));
        manifest
    }

    fn manifest_at(&self, checkpoint: Checkpoint, open: Listed) -> Manifest {
        let list = self.state.list();
        let sealed = list.all().iter().take_while(|it| it.base < open.base).map(Listed::of);
        Manifest {
            checkpoint: Checkpoint { log_start: list.start(), ..checkpoint },
            segments: sealed.chain([open]).collect(),
            damaged: list.damaged(),
            dropped_below: self.state.dropped_below(),
            epochs: self.state.epochs().clone(),
        }
    }

    /// Goes on after another recovery.
    pub(super) fn reset(&mut self, point: RecoveryPoint) {
        *self.old_snapshots = point.old_snapshots;
        self.checkpointer.stored.set(point.checkpoint);
        self.checkpointer.open.set(point.open);
        self.checkpointer.noted.take();
        self.checkpointer.waiting.take();
        self.checkpointer.uncaptured_bytes.set(point.scanned_bytes);
        self.checkpointer.uncaptured_since.set(None);
    }

    /// `None` if no capture is waiting.
    pub(super) async fn store_waiting(&mut self) -> Option<Result<()>> {
        let capture = self.checkpointer.waiting.take()?;
        Some(self.store(capture, BlockingPool::Background).await)
    }

    async fn store(&mut self, capture: Capture, pool: BlockingPool) -> Result<()> {
        let Capture { mut checkpoint, open, history } = capture;
        let previous = self.checkpointer.stored();
        assert!(previous.mark <= checkpoint.mark, "only a truncation lowers the recovery point");
        // A pass may have ended since the capture.
        checkpoint.cleaned = previous.cleaned;
        let key = |it: &Checkpoint| (it.mark, it.index_entries, it.log_start);
        let by_caller = self.state.commit() == Commit::ByCaller;
        if key(&checkpoint) == key(&previous) && (!by_caller || checkpoint == previous) {
            return Ok(());
        }
        self.sync_through(checkpoint.mark, pool).await?;
        self.store_indexes(pool).await?;
        let offset = checkpoint.mark.offset;
        self.old_snapshots.retain(|&old| old != offset);
        let replaced = self.old_snapshots.clone();
        self.old_snapshots.extend((checkpoint.mark.position > 0).then_some(offset));
        let manifest =
            (key(&checkpoint) != key(&previous)).then(|| self.manifest_at(checkpoint, open));
        let write = move |disk: &Disk, dir: &Path| {
            manifest.iter().try_for_each(|it| it.write(disk, dir))?;
            history.write(disk, dir, offset)?;
            checkpoint.write(disk, dir)?;
            for old in replaced {
                disk.remove_file(&Kind::Snapshot.path(dir, old))?;
            }
            Ok(())
        };
        self.state.segments().run(pool, write).await?;
        self.checkpointer.stored.set(checkpoint);
        self.checkpointer.open.set(open);
        self.old_snapshots.retain(|&old| old == offset);
        Ok(())
    }

    /// Stores the pending entries of every segment since the checkpoint. Each file is synced before it
    /// is closed, or a failure to write it back could go unseen.
    pub(super) async fn store_indexes(&mut self, pool: BlockingPool) -> Result<()> {
        let mut writes = Vec::new();
        for segment in self.state.list().from(self.checkpointer.stored().mark.segment) {
            for entries in segment.index_entries() {
                if !entries.pending.is_empty() {
                    writes.push((segment.base, entries.clone()));
                }
            }
        }
        if writes.is_empty() {
            return Ok(());
        }
        let write = move |disk: &Disk, dir: &Path| {
            for (base, entries) in &writes {
                let file = disk.open(&entries.kind.path(dir, *base), OpenMode::Create)?;
                file.write_all_at(&entries.pending, entries.stored_bytes())?;
                file.sync()?;
            }
            Ok(writes)
        };
        let segments = self.state.segments();
        for (base, entries) in segments.run(pool, write).await? {
            segments.list_mut().note_stored(base, entries.kind, entries.pending.len());
        }
        Ok(())
    }
}
