//! Puts a log's parts together, and does what must stop them all: truncating and closing.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use tailrace_runtime::{BlockingPool, Disk, IoOwner};
use tokio::sync::MutexGuard;

use super::append::{Appender, LogEnd};
use super::clean::{Compactor, Retention, Schedule};
use super::config::LogConfig;
use super::flush::{CheckpointLock, Flusher};
use super::heal::Inspector;
use super::heal::scrub::SegmentScrub;
use super::read::{self, Access};
use super::recover::{self, Cut, Recovered, recover};
use super::segments::{SegmentList, Segments};
use super::state::{Commit, LogState};
use crate::error::{Error, Result, report};
use crate::format::History;
use crate::format::index::Which;
use crate::format::journal::topic_mark;
use crate::format::placement::Gaps;
use crate::journal::Journal;
use crate::resources::Resources;
use crate::types::{Mark, Offset};

/// One log.
pub struct Parts {
    pub state: Rc<LogState>,
    pub flusher: Rc<Flusher>,
    pub appender: Rc<Appender>,
    pub retention: Rc<Retention>,
    pub compactor: Compactor,
    pub inspector: Inspector,
    /// Set through a rewrite, which has to find them again. The log must not look whole meanwhile.
    holes_before_rewrite: RefCell<Option<Vec<Range<Offset>>>>,
}

/// While this is held, nothing else changes the log's files.
pub(super) struct Paused<'a> {
    pub checkpoint: CheckpointLock<'a>,
    end: MutexGuard<'a, LogEnd>,
    _compaction: MutexGuard<'a, Schedule>,
}

impl Parts {
    pub async fn open(
        resources: Rc<Resources>,
        disk: Disk,
        dir: Arc<Path>,
        config: LogConfig,
        commit: Commit,
        journal: Option<Rc<Journal>>,
    ) -> Result<Parts> {
        let (path, interval_bytes) = (dir.clone(), config.index_interval_bytes);
        let now_ms = resources.now_ms();
        resources.io.add_disk(&disk);
        let open = move |disk: &Disk| {
            Ok::<_, Error>((
                recover(disk, &path, interval_bytes, now_ms)?,
                topic_mark(disk, &path)?,
            ))
        };
        let (Recovered { list, producers, epochs, point, suspects, dropped_below }, topic) =
            disk.run(BlockingPool::Recovery, open).await?;
        let member = journal.map(|journal| journal.member(&dir, topic));
        let segments = Segments::new(resources, disk, dir, list);
        let state = Rc::new(LogState::new(segments, producers, epochs, config, commit));
        state.note_dropped_below(dropped_below);
        let flusher = Rc::new(Flusher::new(state.clone(), point, member));
        let appender = Rc::new(Appender::new(state.clone(), flusher.clone()));
        let retention = Rc::new(Retention::new(state.clone(), flusher.clone(), appender.clone()));
        let compactor = Compactor::new(state.clone(), flusher.clone());
        let parts = Parts {
            state,
            flusher,
            appender,
            retention,
            compactor,
            inspector: Inspector::default(),
            holes_before_rewrite: RefCell::default(),
        };
        let checkpoint = parts.flusher.checkpoint();
        let is_open_damaged = suspects.last() >= Some(&checkpoint.mark.segment);
        parts.resume(Some(checkpoint.high_watermark), suspects).await?;
        if is_open_damaged && checkpoint.mark < parts.state.list().end() {
            // Until then, only the synced mark keeps a recovery from ending the log at the damage.
            report(parts.flusher.lock().await.checkpoint(BlockingPool::Recovery).await);
        }
        Ok(parts)
    }

    /// Picks up after a recovery. With no `committed` offset, the high watermark is in place already.
    async fn resume(&self, committed: Option<Offset>, suspects: Vec<Offset>) -> Result<()> {
        for base in suspects {
            self.examine(base).await?;
        }
        if let Some(committed) = committed {
            let mut mark = self.state.list().end();
            if self.state.commit() == Commit::ByCaller {
                mark = self.mark_at(committed).await?;
                // No checksum covers the offset in a header, so a damaged one must not commit more.
                mark.offset = mark.offset.min(committed.max(self.state.list().start()));
            }
            self.state.restore_high_watermark(mark.max(self.state.high_watermark()));
        }
        self.flusher.note_recovered();
        Ok(())
    }

    /// Finds a segment's damage. It does not wait for a rewrite, so it can be part of one.
    async fn examine(&self, base: Offset) -> Result<()> {
        Box::pin(async { SegmentScrub::of(&self.state, base).await?.run(u64::MAX).await }).await
    }

    /// Within damage, it is where that begins.
    async fn mark_at(&self, offset: Offset) -> Result<Mark> {
        let access = Access::cold(&self.state, IoOwner::CATCH_UP);
        match read::mark_at(&access, offset).await {
            Err(Error::Corrupt { .. }) => {
                let base = self.state.list().from(offset)[0].base;
                self.examine(base).await?;
                read::mark_at(&access, offset).await
            }
            found => found,
        }
    }

    /// The offsets that are known to be damaged or missing, in order.
    pub fn holes(&self) -> Vec<Range<Offset>> {
        if let Some(known) = &*self.holes_before_rewrite.borrow() {
            return known.clone();
        }
        let list = self.state.list();
        let from_start = |it: &Range<Offset>| it.start.max(list.start())..it.end;
        let mut holes = Vec::from_iter(list.holes().map(|(_, it)| from_start(&it.offsets)));
        holes.sort_by_key(|it| it.end);
        holes
    }

    /// Pauses the log for the segment at `base` to be indexed again, and moves the recovery point to its end.
    pub(super) async fn settle(&self, base: Offset) -> Result<Paused<'_>> {
        // Once that has begun, a full disk would take the directory offline.
        let index_bytes = self
            .state
            .list()
            .get(base)
            .map(|it| it.size_bytes / 64 + it.indexes.entries(Which::Offsets).stored_bytes())?;
        self.state.segments().disk().admit(index_bytes, true).await?;
        let mut paused = self.pause().await?;
        self.flusher.leave_journal().await?;
        paused.checkpoint.checkpoint(BlockingPool::Recovery).await?;
        Ok(paused)
    }

    /// A rewrite of a settled log that leaves its offsets, and its leader's epoch, as they are.
    pub(super) async fn rewrite_in_place(
        &self,
        paused: Paused<'_>,
        change: impl FnOnce(&Disk, &Path) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let committed = self.state.bounds().high_watermark;
        self.rewrite(paused, (committed, true), change).await
    }

    /// Writes what is queued, and removes the files that retention has given up.
    async fn pause(&self) -> Result<Paused<'_>> {
        let _compaction = self.compactor.stop().await;
        self.appender.drain().await;
        let end = self.appender.lock().await;
        let checkpoint = self.flusher.lock().await;
        self.state.segments().check()?;
        self.retention.unlink_doomed().await?;
        Ok(Paused { checkpoint, end, _compaction })
    }

    pub async fn truncate_to(&self, offset: Offset) -> Result<()> {
        let (state, paused) = (&self.state, self.pause().await?);
        let offset = offset.max(state.bounds().start);
        if offset < state.bounds().end {
            self.check_before_cut(offset).await?;
        }
        let at = self.mark_at(offset).await?;
        if at.offset >= state.bounds().end {
            return Ok(());
        }
        if at.offset < state.bounds().high_watermark {
            // The segment will be copied. Once that has begun, a full disk would take the directory offline.
            state.segments().disk().admit(at.position, false).await?;
        }
        self.flusher.leave_journal().await?;
        paused.checkpoint.sync_through(at, BlockingPool::Recovery).await?;

        // In a gap, the batch after the cut starts later than the one before it ends.
        let end = if at.position == 0 { at.segment } else { at.offset.min(offset) };
        let (cut, committed) = (self.cut(at, end), state.bounds().high_watermark);
        self.rewrite(paused, (committed, false), move |disk, dir| cut.apply(disk, dir)).await
    }

    /// A batch that has moved must neither decide where the cut is, nor get into the new index.
    async fn check_before_cut(&self, offset: Offset) -> Result<()> {
        let (base, gaps) = self
            .state
            .list()
            .from(offset)
            .first()
            .map(|it| (it.base, it.gaps))
            .expect("a log has a segment");
        let access = Access::cold(&self.state, IoOwner::CATCH_UP);
        if gaps == Gaps::Indexed || read::find_checked(&access, offset).await.is_err() {
            self.examine(base).await?;
        }
        if gaps == Gaps::Indexed { self.spoil_damage(base).await } else { Ok(()) }
    }

    /// The cut at `at` that leaves a log which ends at `end`.
    fn cut(&self, at: Mark, end: Offset) -> Cut {
        // A checkpoint that failed late may be in the file all the same, so it is always rewritten.
        let mut checkpoint = self.flusher.checkpoint().lowered_to(Mark { offset: end, ..at });
        let (bounds, list) = (self.state.bounds(), self.state.list());
        checkpoint.log_start = bounds.start.min(end);
        Cut {
            at,
            checkpoint,
            later_segments: list.from(at.segment)[1..].iter().map(|it| it.base).collect(),
            needs_copy: at.offset < bounds.high_watermark,
        }
    }

    pub async fn restart_at(&self, offset: Offset, history: Option<History>) -> Result<()> {
        let paused = self.pause().await?;
        self.flusher.leave_journal().await?;
        let first = self.state.list().all()[0].base;
        let mut cut = self.cut(Mark::start_of(first), first);
        // Records that were deleted stay so for as long as any of them is left.
        cut.checkpoint.log_start = self.state.bounds().start;
        let restart = move |disk: &Disk, dir: &Path| {
            cut.apply(disk, dir)?;
            recover::start_again(disk, dir, offset, history)
        };
        self.rewrite(paused, (offset, false), restart).await
    }

    /// Has `change` edit the directory, and goes on with what a recovery then finds.
    async fn rewrite(
        &self,
        mut paused: Paused<'_>,
        (committed, keeps_state): (Offset, bool),
        change: impl FnOnce(&Disk, &Path) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (state, segments) = (&self.state, self.state.segments());
        let _rewrite = segments.begin_rewrite(Offset(i64::MAX));
        segments.forget_files();
        self.holes_before_rewrite.replace(Some(self.holes()));
        let (interval_bytes, now_ms) = (state.config().index_interval_bytes, state.now_ms());
        let job = move |disk: &Disk, dir: &Path| {
            change(disk, dir).and_then(|()| recover(disk, dir, interval_bytes, now_ms))
        };
        let result = async {
            let Recovered { list, producers, epochs, point, suspects, .. } =
                segments.run(BlockingPool::Recovery, job).await?;
            // The log's role goes on through a repair, and may have moved the high watermark meanwhile.
            let (old, high_watermark) = (state.high_watermark(), state.bounds().high_watermark);
            let size_in = |list: &SegmentList| list.get(old.segment).ok().map(|it| it.size_bytes);
            let is_in_place = size_in(&list).is_some() && size_in(&list) == size_in(&state.list());
            let kept = match keeps_state {
                true if high_watermark == list.end().offset => Some(list.end()),
                true => Some(old).filter(|_| is_in_place),
                false => None,
            };
            let committed = if keeps_state { high_watermark } else { committed };
            let epochs = if keeps_state { state.epochs().clone() } else { epochs };
            state.reset(list, producers, epochs);
            kept.into_iter().for_each(|mark| state.restore_high_watermark(mark));
            self.flusher.reset(&mut paused.checkpoint, point).await;
            *paused.end = LogEnd::default();
            self.resume(kept.is_none().then_some(committed), suspects).await
        };
        let result = result.await;
        self.holes_before_rewrite.take();
        result.map_err(|cause| segments.disk().take_offline(cause).into())
    }

    pub async fn close(&self) -> Result<()> {
        let (segments, disk) = (self.state.segments(), self.state.segments().disk());
        if !segments.close() {
            return Err(Error::Closed);
        }
        self.state.wake_watchers();
        let _compaction = self.compactor.stop().await;
        self.appender.drain().await;
        let mut lock = self.flusher.lock().await;
        let _ = disk.run(BlockingPool::Recovery, Disk::release_space_if_short).await;
        let result = match self.flusher.leave_journal().await {
            Ok(()) => lock.last_checkpoint().await,
            // Only a replay can complete its segments now, and it must not be opened before one.
            Err(cause) => Err(disk.take_offline(cause).into()),
        };
        let _ = self.retention.unlink_doomed().await;
        segments.forget_files();
        result.and_then(|()| Ok(disk.check()?))
    }

    pub async fn discard(&self) {
        self.state.segments().close();
        self.state.wake_watchers();
        self.appender.fail_queued(&Error::Closed);
        let _compaction = self.compactor.stop().await;
        let _locks = (self.appender.lock().await, self.flusher.lock().await);
        self.flusher.abandon().await;
        let _ = self.retention.unlink_doomed().await;
        self.state.segments().forget_files();
    }
}
