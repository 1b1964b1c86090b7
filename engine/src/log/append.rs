//! The write path. Batches queue, and each turn the queue becomes one vectored write.
//!
//! Offsets and producer state are worked out on the side and applied only once the write, and the
//! sync if one is due, has completed. So a failure has nothing to undo but the file's length.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tailrace_runtime::{BlockingPool, File};
use tokio::sync::SemaphorePermit;

use super::config::LogConfig;
use super::group::WriteGroup;
use super::names::Kind;
use super::outcome::{Appending, Outcome, Receipt, Tally};
use super::segment::{MAX_SEGMENT_BYTES, Segment};
use super::state::{Queued, ShardLog, State};
use crate::batch::{BatchHeader, Check, ValidBatch};
use crate::error::{Error, Result};
use crate::types::{LeaderEpoch, Mark, Offset, millis};

/// One write takes at most this many batches, and stops growing at this size.
const GROUP_BATCHES: usize = 256;
const GROUP_BYTES: u64 = 1 << 20;

impl ShardLog {
    /// Queues a batch to get the next offsets. It is written, and visible, when the result says so,
    /// and synced if `flush_messages` asks for it. The caller bounds what it queues.
    pub fn append(self: &Rc<Self>, batch: ValidBatch, epoch: LeaderEpoch) -> Appending {
        let (outcome, appending) = Outcome::awaited();
        self.enqueue(batch, Some(epoch), outcome);
        appending
    }

    /// As [`ShardLog::append`], with the outcome going to a slot of `tally`.
    pub fn append_to_tally(
        self: &Rc<Self>,
        batch: ValidBatch,
        epoch: LeaderEpoch,
        (tally, slot): (Rc<dyn Tally>, usize),
    ) {
        self.enqueue(batch, Some(epoch), Outcome::Tallied(tally, slot));
    }

    /// As [`ShardLog::append`], for a batch that has its offsets and epoch from a leader.
    pub fn append_as_follower(self: &Rc<Self>, batch: ValidBatch) -> Appending {
        let (outcome, appending) = Outcome::awaited();
        self.enqueue(batch, None, outcome);
        appending
    }

    fn enqueue(self: &Rc<Self>, batch: ValidBatch, epoch: Option<LeaderEpoch>, outcome: Outcome) {
        if let Err(error) = self.check() {
            outcome.settle(Err(error));
        } else {
            if let Some(sequence) = batch.follows {
                self.expect_retry_at(&batch.header, sequence);
            }
            self.queue.borrow_mut().push_back(Queued { batch, epoch, outcome });
            if !self.tasks.writer.replace(true) {
                // It runs after the tasks that are ready now, so their batches join this one.
                let log = self.clone();
                tokio::task::spawn_local(async move {
                    log.drain_queue().await;
                    log.tasks.writer.set(false);
                });
            }
        }
    }

    /// Returns once every batch queued so far has been written, or has failed.
    pub async fn drain_queue(self: &Rc<Self>) {
        loop {
            let _writing = self.writing.lock().await;
            if self.queue.borrow().is_empty() {
                self.queue.borrow_mut().shrink_to(4);
                return;
            }
            if let Err(error) = self.write_next_group().await {
                // Writing these now would reorder them with the retries of those that failed.
                self.fail_queued(&error);
            }
        }
    }

    pub(super) fn fail_queued(&self, error: &Error) {
        for queued in self.queue.take() {
            self.expect_retry(&queued.batch.header);
            queued.outcome.settle(Err(error.clone()));
        }
    }

    async fn write_next_group(self: &Rc<Self>) -> Result<()> {
        self.disk.check()?;
        if self.is_segment_full() {
            Box::pin(self.roll()).await?;
        }
        // Batches go on joining the queue through this wait.
        let turn = self.write_turns.acquire().await.map_err(|_| Error::Closed)?;
        self.disk.check()?;
        let mut group = self.take_group();
        let mut result = self.write(&mut group, turn).await;
        if result.is_err() {
            for (header, _) in &group.batches {
                self.expect_retry(header);
            }
        } else if group.has_gap {
            // Past the checkpoint, recovery would take the gap for the end of the log.
            let checkpointed = Box::pin(async {
                let _tending = self.tending.lock().await;
                self.checkpoint_on(BlockingPool::Recovery).await
            });
            result = checkpointed
                .await
                .map_err(|error| self.disk.take_offline(error).into())
                .and(result);
        }
        let bounds = self.bounds();
        for (outcome, appended) in group.outcomes {
            outcome.settle(result.clone().map(|time| {
                let disk_time = if appended.is_duplicate { Duration::ZERO } else { time };
                Receipt { appended, bounds, disk_time }
            }));
        }
        result.map(drop)
    }

    /// Whether the first batch of the queue needs a new segment.
    fn is_segment_full(&self) -> bool {
        let state = self.state.borrow();
        let fits = |first: &Queued| {
            let header = placed(first.batch.header, first.epoch, state.end.offset);
            self.fits(&state, state.end, 0, &header)
        };
        state.must_roll || !self.queue.borrow().front().is_none_or(fits)
    }

    /// Whether a batch may follow `end`, the end of `unindexed` batches, in the active segment.
    fn fits(&self, state: &State, end: Mark, unindexed: usize, header: &BatchHeader) -> bool {
        let (config, segment) = (self.config.borrow(), state.active());
        let span_ms = segment
            .first_timestamp
            .filter(|&first| first >= 0)
            .map(|first| header.max_timestamp().saturating_sub(first));
        end.position == 0
            || end.position + header.size_bytes() as u64
                <= config.segment_bytes.min(MAX_SEGMENT_BYTES)
                && span_ms.is_none_or(|span_ms| span_ms <= self.span_ms(&config, segment.base))
                && segment.can_index(header.last_offset().max(segment.base))
                && !segment.indexes.would_pass(unindexed as u64 + 1, config.segment_index_bytes)
    }

    /// The roll time of the segment at `base`.
    pub(super) fn span_ms(&self, config: &LogConfig, base: Offset) -> i64 {
        millis(config.segment_span)
            - self.spread(base, millis(config.segment_jitter.min(config.segment_span)))
    }

    /// Starts a new segment, and leaves syncing the old one to the background. The caller holds `writing`.
    pub(super) async fn roll(self: &Rc<Self>) -> Result<()> {
        let base = {
            let mut state = self.state.borrow_mut();
            state.must_roll = true;
            state.end.offset
        };
        let dir = self.dir.clone();
        let file = self
            .disk
            .run(BlockingPool::Append, move |disk| Segment::create_files(disk, &dir, base))
            .await?;

        {
            let mut state = self.state.borrow_mut();
            state.active_mut().indexes.close_time_index();
            state.segments.push(Segment::empty(base));
            (state.end, state.must_roll) = (Mark::start_of(base), false);
        }
        self.context.cache_file(self.file_key(base, Kind::Log), file);
        self.checkpoint_in_background();
        Ok(())
    }

    /// Takes from the queue what goes in the next write, and answers those that are refused.
    fn take_group(&self) -> WriteGroup {
        let (state, mut queue) = (self.state.borrow(), self.queue.borrow_mut());
        let count = queue.len().min(GROUP_BATCHES);
        let mut group = WriteGroup::new(state.end, count);
        group.bytes.reserve_for(
            queue.iter().take(count).map(|it| (size_of::<BatchHeader>(), it.batch.body.len())),
        );
        for taken in 0..count {
            let Some(next) = queue.front() else { break };
            let header = placed(next.batch.header, next.epoch, group.end.offset);
            let is_full = group.size_bytes() >= GROUP_BYTES;
            if taken > 0 && (is_full || !self.fits(&state, group.end, group.batches.len(), &header))
            {
                break;
            }
            let Some(Queued { batch, epoch, outcome }) = queue.pop_front() else { break };
            match group.add(&state, header, batch.body, epoch.map_or(Check::None, |_| batch.check))
            {
                Ok(appended) => group.outcomes.push((outcome, appended)),
                Err(refusal) => outcome.settle(Err(refusal)),
            }
        }
        group
    }

    /// Returns how long it took, with the sync if one was due.
    async fn write(
        self: &Rc<Self>,
        group: &mut WriteGroup,
        turn: SemaphorePermit<'_>,
    ) -> Result<Duration> {
        if group.batches.is_empty() {
            return Ok(Duration::ZERO);
        }
        let (io, tails) = (&self.context.io, &self.context.tails);
        let (start, size_bytes, mut turn) = (group.start, group.size_bytes(), Some(turn));
        let mut prepare = pin!(async {
            self.admit(size_bytes).await?;
            self.file(start.segment, Kind::Log, BlockingPool::Append).await
        });
        let prepared = poll_fn(|context| {
            let poll = prepare.as_mut().poll(context);
            // Other logs must not wait while this one opens a file or has the space measured. It
            // has had its turn, so it then writes without one.
            turn.take_if(|_| poll.is_pending());
            poll
        });
        let file = prepared.await?;
        let pieces = group.bytes.take();
        let sync_due = self.is_sync_due(group.end);
        // A reader that arrives during the write finds this group in the file.
        let for_tail = tails.wants(&self.tail).then(|| pieces.clone());
        let started = Instant::now();
        let mut result =
            io.write(&self.disk, &file, pieces, group.start.position).await.map_err(Error::from);
        drop(turn);
        if result.is_ok() && sync_due {
            result = Box::pin(self.sync_through(group.end, BlockingPool::Sync)).await;
        }
        if let Err(error) = result {
            return Err(Box::pin(self.undo_write(file, group.start.position, error)).await);
        }
        let disk_time = started.elapsed();
        match for_tail {
            Some(pieces) => tails.push(&self.tail, group.start, &pieces),
            None => self.tail.clear(),
        }
        self.publish(group);
        Ok(disk_time)
    }

    /// Fails unless the disk has room for this write, and for the last one that found none. A smaller
    /// batch would overtake that one, and only an idempotent producer's has a number that says so.
    async fn admit(&self, size_bytes: u64) -> Result<()> {
        if self.config.borrow().uses_reserve {
            return Ok(self.disk.admit(size_bytes, true).await?);
        }
        let needed_bytes = size_bytes.max(self.state.borrow().refused_bytes);
        let admitted = self.disk.admit(needed_bytes, false).await;
        self.state.borrow_mut().refused_bytes = if admitted.is_ok() { 0 } else { needed_bytes };
        Ok(admitted?)
    }

    /// Cuts off what a failed write may have left. Returns the error to report.
    async fn undo_write(&self, file: File, position: u64, error: Error) -> Error {
        let _syncing = self.syncing.lock().await;
        let cut = self.disk.run(BlockingPool::Sync, move |disk| {
            // The write may have met a disk that another process has filled. A look ends the allowance.
            let _ = disk.refresh_space();
            disk.check().and_then(|()| file.cut_to(position))
        });
        cut.await.map_or_else(|cause| self.disk.take_offline(cause).into(), |()| error)
    }

    fn publish(self: &Rc<Self>, group: &WriteGroup) {
        let grown_bytes = group.size_bytes();
        {
            let (state, now_ms) = (&mut *self.state.borrow_mut(), self.context.now_ms());
            let (active, interval_bytes) =
                (state.active_mut(), self.config.borrow().index_interval_bytes);
            if active.size_bytes == 0 {
                active.opened_ms = now_ms;
            }
            active.written_ms = now_ms;
            for (header, marker) in &group.batches {
                state.active_mut().add(header, interval_bytes);
                if let Some(abort) = state.producers.apply(header, *marker, now_ms) {
                    state.active_mut().aborts.add(abort);
                }
                state.epochs.assign(header.leader_epoch(), header.base_offset());
            }
            state.end = group.end;
            state.appended.get_or_insert((now_ms, 0)).1 += grown_bytes;
        }
        self.context.io.counters().batches_appended.add(group.batches.len() as u64);
        self.context.io.counters().bytes_appended.add(grown_bytes);
        self.note_appended(group.start, group.end);
        self.note_written(grown_bytes);
    }
}

/// The header as it would be stored next.
fn placed(mut header: BatchHeader, epoch: Option<LeaderEpoch>, next: Offset) -> BatchHeader {
    if let Some(epoch) = epoch {
        header.set_base_offset(next);
        header.set_leader_epoch(epoch);
    }
    header
}
