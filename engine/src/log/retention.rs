//! Deletes old data: by age, by size and on request. Whole segments go, oldest first, and never one
//! that reaches past the high watermark, or that the remote store has yet to take.

use std::rc::Rc;
use std::time::Duration;

use tailrace_runtime::{BlockingPool, Disk};

use super::durability::report;
use super::names::Kind;
use super::segment::Segment;
use super::state::{ShardLog, State};
use crate::error::Result;
use crate::types::{Offset, millis};

/// How long one round of unlinks may give way to other threads. A truncation waits for the round.
const SHED_PATIENCE: Duration = Duration::from_millis(100);

impl ShardLog {
    /// Makes `offset` the start of the log, durably, unless it starts later already. Returns the start.
    pub async fn delete_before(self: &Rc<Self>, offset: Offset) -> Result<Offset> {
        {
            let _tending = self.tending.lock().await;
            self.check()?;
            if offset > self.bounds().high_watermark {
                return Err(self.state.borrow().out_of_range(offset));
            }
            self.raise_start(offset);
            self.wake_watchers();
            self.disk.run(BlockingPool::Recovery, Disk::release_space_if_short).await?;
            self.checkpoint_on(BlockingPool::Recovery).await?;
        }
        let log = self.clone();
        tokio::task::spawn_local(async move { report(log.enforce_retention().await) });
        Ok(self.bounds().start)
    }

    /// Rolls the active segment if it is old enough, and deletes the segments that have expired.
    pub async fn enforce_retention(self: &Rc<Self>) -> Result<()> {
        self.check()?;
        let mut rolled = Ok(());
        if self.is_roll_due() {
            let _writing = self.writing.lock().await;
            self.check()?;
            if self.is_roll_due() {
                rolled = self.roll().await;
            }
        }
        // The checkpoint's segment must stay. On a full disk it may be that only deleting the others
        // makes room to move the checkpoint on, which compaction waits for too.
        let deleted = self.delete_expired().await;
        let is_behind = |state: &State| state.checkpoint.mark.segment < state.active().base;
        if is_behind(&self.state.borrow()) {
            let _tending = self.tending.lock().await;
            self.check()?;
            self.disk.run(BlockingPool::Background, Disk::release_space_if_short).await?;
            self.checkpoint_on(BlockingPool::Background).await?;
        }
        rolled.and(deleted).and(self.delete_expired().await)
    }

    fn raise_start(&self, offset: Offset) {
        let start = self.bounds().start.max(offset);
        self.state.borrow_mut().start = start;
        let earliest = self.bounds().earliest;
        self.state.borrow_mut().epochs.truncate_before(earliest);
    }

    /// How many of the expired segments have no record that would be lost to the remote store.
    fn deletable_segments(&self) -> usize {
        let expired = self.expired_segments();
        if !self.config.borrow().awaits_upload {
            return expired;
        }
        let tiered = self.tiered.get().filter(|it| self.agrees_with(it.end, it.last_epoch));
        let state = self.state.borrow();
        let safe = tiered.map_or(state.start, |it| it.end.max(state.start));
        state.segments_with_ends().take(expired).take_while(|it| it.1 <= safe).count()
    }

    fn is_roll_due(&self) -> bool {
        let (state, config) = (self.state.borrow(), self.config.borrow());
        let active = state.active();
        let max_lag = config.compaction.as_ref().and_then(|compaction| compaction.max_lag);
        let age_limit_ms = self.span_ms(&config, active.base).min(max_lag.map_or(i64::MAX, millis));
        let is_old = self.context.now_ms().saturating_sub(active.opened_ms) >= age_limit_ms;
        active.size_bytes > 0 && (is_old || self.expired_segments() == state.segments.len())
    }

    /// How many of the oldest segments may go, the active one included.
    fn expired_segments(&self) -> usize {
        let (state, config) = (self.state.borrow(), self.config.borrow());
        let cutoff_ms = config.retention.map(|it| self.context.now_ms().saturating_sub(millis(it)));
        let mut remaining_bytes = state.size_bytes();
        let is_expired = |&(segment, end): &(&Segment, Offset)| {
            remaining_bytes -= segment.size_bytes;
            let is_old = cutoff_ms.is_some_and(|cutoff_ms| {
                segment.size_bytes == 0 || segment.newest_ms() < cutoff_ms
            });
            let is_excess = config.retention_bytes.is_some_and(|limit| remaining_bytes >= limit);
            end > segment.base
                && end <= state.high_watermark.offset
                && (end <= state.start || is_old || is_excess)
        };
        state.segments_with_ends().take_while(is_expired).count()
    }

    async fn delete_expired(&self) -> Result<()> {
        if self.deletable_segments() > 0 {
            let _tending = self.tending.lock().await;
            self.check()?;
            let (count, start) = {
                let (expired, state) = (self.deletable_segments(), self.state.borrow());
                let count = expired.min(
                    state.segments.partition_point(|it| it.base < state.checkpoint.mark.segment),
                );
                (count, state.segments[count].base)
            };
            if count > 0 {
                self.doomed.borrow_mut().extend(self.replace_segments(0..count, None));
                self.raise_start(start);
            }
        }
        self.unlink_doomed().await
    }

    /// One at a time and in order, so that neither a failure nor a power cut leaves a hole. A fetch in
    /// progress keeps its file open.
    pub(super) async fn unlink_doomed(&self) -> Result<()> {
        let _unlinking = self.unlinking.lock().await;
        let mut patience = SHED_PATIENCE;
        loop {
            let Some(base) = self.doomed.borrow().front().copied() else { return Ok(()) };
            self.check()?;
            let (dir, path) = (self.dir.clone(), Kind::Log.path(&self.dir, base));
            // A page that went between a fetch's check and its `sendfile` would block the shard.
            let is_held = self.context.is_still_held(&path);
            let remove = move |disk: &Disk| {
                let given = if is_held { Duration::ZERO } else { disk.shed_pages(&path, patience) };
                Segment::remove_files(disk, &dir, base)?;
                disk.remove_file(&Kind::Snapshot.path(&dir, base))?;
                disk.sync_dir(&dir)?;
                Ok::<_, crate::Error>(given)
            };
            patience =
                patience.saturating_sub(self.disk.run(BlockingPool::Background, remove).await?);
            self.doomed.borrow_mut().pop_front();
        }
    }
}
