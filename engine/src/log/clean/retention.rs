//! Deletes old data: by age, by size and on request. Whole segments go, oldest first, and never one
//! that reaches past the high watermark, or that the remote store has yet to take.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tailrace_runtime::{BlockingPool, Disk};
use tokio::sync::Mutex;

use crate::error::{Result, report};
use crate::format::names::Kind;
use crate::format::segment::Segment;
use crate::log::append::Appender;
use crate::log::flush::Flusher;
use crate::log::state::LogState;
use crate::types::{Offset, millis};

/// How long one round of unlinks may give way to other threads. A truncation waits for the round.
const GIVE_WAY_FOR: Duration = Duration::from_millis(100);

/// See the module.
pub struct Retention {
    state: Rc<LogState>,
    flusher: Rc<Flusher>,
    appender: Rc<Appender>,
    /// False while another replica decides where the log starts.
    decides_start: Cell<bool>,
    /// Segments that have left the log and still have files, oldest first.
    doomed: RefCell<VecDeque<Offset>>,
    /// The one before those, whose files are being removed. It stays here if that fails.
    unlinking: Mutex<Option<Offset>>,
}

impl Retention {
    pub fn new(state: Rc<LogState>, flusher: Rc<Flusher>, appender: Rc<Appender>) -> Retention {
        let (doomed, unlinking) = Default::default();
        Retention { state, flusher, appender, decides_start: Cell::new(true), doomed, unlinking }
    }

    pub fn set_decides_start(&self, decides: bool) {
        self.decides_start.set(decides);
    }

    /// Raises the start durably, and leaves the files to the background. Returns the start.
    pub async fn delete_before(self: &Rc<Self>, offset: Offset) -> Result<Offset> {
        let (segments, mut lock) = (self.state.segments(), self.flusher.lock().await);
        segments.check()?;
        if offset > self.state.bounds().high_watermark {
            return Err(segments.list().out_of_range(offset));
        }
        self.state.raise_start(offset);
        self.state.wake_watchers();
        segments.disk().run(BlockingPool::Recovery, Disk::release_space_if_short).await?;
        lock.checkpoint(BlockingPool::Recovery).await?;
        let retention = self.clone();
        tokio::task::spawn_local(async move { report(retention.enforce().await) });
        Ok(segments.list().start())
    }

    /// Rolls the active segment if it is old enough, and deletes the segments that have expired.
    pub async fn enforce(&self) -> Result<()> {
        let segments = self.state.segments();
        segments.check()?;
        let mut rolled = Ok(());
        if self.is_roll_due() {
            let mut end = self.appender.lock().await;
            segments.check()?;
            if self.is_roll_due() {
                rolled = self.appender.roll(&mut end).await;
            }
        }
        // The checkpoint's segment must stay. On a full disk it may be that only deleting the others
        // makes room to move the checkpoint on, which compaction waits for too.
        let deleted = self.delete_expired().await;
        if self.flusher.checkpoint().mark.segment < segments.list().end().segment {
            let mut lock = self.flusher.lock().await;
            segments.check()?;
            segments.disk().run(BlockingPool::Background, Disk::release_space_if_short).await?;
            lock.checkpoint(BlockingPool::Background).await?;
        }
        rolled.and(deleted).and(self.delete_expired().await)
    }

    /// How many of the expired segments have no record that would be lost to the remote store.
    fn deletable_segments(&self) -> usize {
        let (state, expired) = (&self.state, self.expired_segments());
        if !state.config().awaits_upload {
            return expired;
        }
        // The store's copy counts only if this log has its last epoch at its last offset.
        let tiered = state.tiered().filter(|it| state.agrees_with(it.end, it.last_epoch));
        let list = state.list();
        let safe = tiered.map_or(list.start(), |it| it.end.max(list.start()));
        list.with_ends().take(expired).take_while(|it| it.1 <= safe).count()
    }

    fn is_roll_due(&self) -> bool {
        let (list, config) = (self.state.list(), self.state.config());
        let active = list.active();
        let max_lag = config.compaction.as_ref().and_then(|compaction| compaction.max_lag);
        let age_limit_ms = self.appender.span_ms(active.base).min(max_lag.map_or(i64::MAX, millis));
        let is_old = self.state.now_ms().saturating_sub(active.opened_ms) >= age_limit_ms;
        let is_wanted = config.compaction.is_some() && active.base < self.state.wanted_compacted();
        active.size_bytes > 0
            && (is_old || is_wanted || self.expired_segments() == list.all().len())
    }

    /// How many of the oldest segments may go, the active one included.
    fn expired_segments(&self) -> usize {
        let (list, config) = (self.state.list(), self.state.config());
        // Deleting what the remote store has leaves the start of the partition where it is.
        let may_expire = self.decides_start.get() || config.awaits_upload;
        let cutoff_ms = config.retention.map(|age| self.state.ago_ms(age));
        let committed = self.state.high_watermark().offset;
        let mut remaining_bytes = list.size_bytes();
        let is_expired = |&(segment, end): &(&Segment, Offset)| {
            remaining_bytes -= segment.size_bytes;
            let is_old = cutoff_ms.is_some_and(|cutoff_ms| {
                segment.size_bytes == 0 || segment.newest_ms() < cutoff_ms
            });
            let is_excess = config.retention_bytes.is_some_and(|limit| remaining_bytes >= limit);
            end > segment.base
                && end <= committed
                && (end <= list.start() || may_expire && (is_old || is_excess))
        };
        list.with_ends().take_while(is_expired).count()
    }

    async fn delete_expired(&self) -> Result<()> {
        if self.deletable_segments() > 0 {
            let mut lock = self.flusher.lock().await;
            self.state.segments().check()?;
            let checkpointed = self.flusher.checkpoint().mark.segment;
            let before_checkpoint =
                self.state.list().all().partition_point(|it| it.base < checkpointed);
            let count = self.deletable_segments().min(before_checkpoint);
            if count > 0 {
                let start = self.state.list().all()[count].base;
                // First, or recovery would take them for lost.
                lock.list_segments_from(start).await?;
                self.doomed
                    .borrow_mut()
                    .extend(self.state.list().all()[..count].iter().map(|it| it.base));
                self.state.replace_segments(0..count, None);
                self.state.raise_start(start);
            }
        }
        self.unlink_doomed().await
    }

    /// One at a time and in order, so that neither a failure nor a power cut leaves a hole. A fetch in
    /// progress keeps its file open. Once the log is closed, this only waits for the one in progress.
    pub async fn unlink_doomed(&self) -> Result<()> {
        let (segments, mut unlinking) = (self.state.segments(), self.unlinking.lock().await);
        let mut allowance = GIVE_WAY_FOR;
        loop {
            *unlinking = unlinking.or_else(|| self.doomed.borrow_mut().pop_front());
            let Some(base) = *unlinking else { return Ok(()) };
            segments.check()?;
            // An unlink frees a file's cached pages in one call, which can keep a shard off its CPU
            // for milliseconds, so they are first dropped in steps. But a page that went between a
            // fetch's check and its `sendfile` would block the shard, so a segment that a read still
            // holds frees them at once, as those do that compaction or a truncation removes.
            let path = segments.path(base);
            let is_held = segments.resources().files.is_still_held(&path);
            let remove = move |disk: &Disk, dir: &Path| {
                let given =
                    if is_held { Duration::ZERO } else { disk.shed_pages(&path, allowance) };
                Segment::remove_files(disk, dir, base)?;
                disk.remove_file(&Kind::Snapshot.path(dir, base))?;
                disk.sync_dir(dir)?;
                Ok(given)
            };
            let given = segments.run(BlockingPool::Background, remove).await?;
            allowance = allowance.saturating_sub(given);
            *unlinking = None;
        }
    }
}
