//! The write path. Batches queue, and each turn of the loop the queue becomes one vectored write.
//!
//! Offsets and producer state are worked out on the side and applied only once the flusher has stored
//! the write. So a failure has nothing to undo here. The next write gathers meanwhile.

mod outcome;
mod write_group;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

pub use outcome::{Appended, Appending, Outcome, Receipt, Tally};
use tailrace_runtime::BlockingPool;
use tokio::sync::{Mutex, MutexGuard, Notify};
use write_group::WriteGroup;

use super::flush::{Flusher, WriteSlot};
use super::phase::Phase;
use super::state::LogState;
use crate::batch::{BatchHeader, Check, ValidBatch};
use crate::error::{Error, Result};
use crate::format::segment::MAX_SEGMENT_BYTES;
use crate::resources::Pulse;
use crate::types::{LeaderEpoch, Mark, Offset, millis};

/// One write takes at most this many batches, and stops growing at this size.
const WRITE_BATCHES: usize = 256;
const WRITE_BYTES: u64 = 1 << 20;

/// A batch that waits to be written.
struct Queued {
    batch: ValidBatch,
    /// The epoch to write it in. `None` if it came from a leader with offsets and epoch in place.
    epoch: Option<LeaderEpoch>,
    outcome: Outcome,
}

impl Queued {
    /// Its header as it would be stored if `next` were the next offset.
    fn header_at(&self, next: Offset) -> BatchHeader {
        let mut header = self.batch.header;
        if let Some(epoch) = self.epoch {
            header.set_base_offset(next);
            header.set_leader_epoch(epoch);
        }
        header
    }
}

/// The end of the log, which only one task at a time may write, roll or cut.
#[derive(Default)]
pub struct LogEnd {
    /// Set from the first attempt at a roll until one succeeds, since the new file may exist.
    must_roll: bool,
}

/// See the module.
pub struct Appender {
    state: Rc<LogState>,
    flusher: Rc<Flusher>,
    phase: Phase,
    queue: RefCell<VecDeque<Queued>>,
    /// Who waits for the write in flight.
    writing: RefCell<Vec<(Outcome, Appended)>>,
    pulse: Rc<Pulse>,
    /// An idle log has none.
    has_task: Cell<bool>,
    task_ended: Notify,
    end: Mutex<LogEnd>,
}

impl Appender {
    pub fn new(state: Rc<LogState>, flusher: Rc<Flusher>) -> Appender {
        let (queue, writing, has_task, task_ended, end) = Default::default();
        Appender {
            phase: Phase::of(state.segments().dir()),
            pulse: state.segments().resources().pulses.of(state.segments().disk()),
            state,
            flusher,
            queue,
            writing,
            has_task,
            task_ended,
            end,
        }
    }

    /// With no `epoch`, the batch keeps the offsets and the epoch that it has.
    pub fn enqueue(
        self: &Rc<Self>,
        batch: ValidBatch,
        epoch: Option<LeaderEpoch>,
        outcome: Outcome,
    ) {
        if let Err(error) = self.state.segments().check() {
            return outcome.settle(Err(error));
        }
        if let Some(sequence) = batch.follows {
            self.state.expect_retry(&batch.header, sequence);
        }
        self.queue.borrow_mut().push_back(Queued { batch, epoch, outcome });
        if self.pulse.is_refusing.get() {
            self.refuse_tallied();
        }
        if !self.has_task.replace(true) {
            // It runs after the tasks that are ready now, so their batches join this one.
            let appender = self.clone();
            tokio::task::spawn_local(async move {
                appender.write_queued().await;
                appender.has_task.set(false);
                appender.task_ended.notify_waiters();
            });
        }
    }

    /// Returns once every batch queued so far has been written, or has failed.
    pub async fn drain(&self) {
        while self.has_task.get() {
            self.task_ended.notified().await;
        }
        drop(self.lock().await);
    }

    /// Only the task calls this. A write that a caller gave up half-way would be stored, and its
    /// place given to the next.
    async fn write_queued(&self) {
        loop {
            let mut end = self.lock().await;
            if self.queue.borrow().is_empty() {
                return self.queue.borrow_mut().shrink_to(4);
            }
            if let Err(error) = self.write_next(&mut end).await {
                // Writing these now would reorder them with the retries of those that failed.
                self.fail_queued(&error);
            }
        }
    }

    pub fn fail_queued(&self, error: &Error) {
        for Queued { batch, outcome, .. } in self.queue.take() {
            self.state.expect_retry(&batch.header, batch.header.base_sequence());
            outcome.settle(Err(error.clone()));
        }
    }

    /// Tells a tally's batches that the disk hangs. Those in the queue are dropped, and those in flight
    /// may yet be stored. Whoever awaits a batch needs to know which it was, and goes on waiting.
    pub fn refuse_tallied(&self) {
        let is_tallied = |it: &Outcome| matches!(it, Outcome::Tallied(..));
        let in_flight =
            Vec::from_iter(self.writing.borrow_mut().extract_if(.., |it| is_tallied(&it.0)));
        let (queued, kept): (VecDeque<_>, _) =
            self.queue.take().into_iter().partition(|it| is_tallied(&it.outcome));
        self.queue.replace(kept);
        queued.iter().for_each(|it| {
            self.state.expect_retry(&it.batch.header, it.batch.header.base_sequence())
        });
        for outcome in
            in_flight.into_iter().map(|it| it.0).chain(queued.into_iter().map(|it| it.outcome))
        {
            outcome.settle(Err(Error::DiskHung(self.state.segments().dir().to_path_buf())));
        }
    }

    /// Waits for the write in flight, and holds back the next.
    pub async fn lock(&self) -> MutexGuard<'_, LogEnd> {
        self.end.lock().await
    }

    /// Starts a new segment, and leaves syncing the old one to the background.
    pub async fn roll(&self, end: &mut LogEnd) -> Result<()> {
        end.must_roll = true;
        self.state.segments().roll().await?;
        end.must_roll = false;
        self.flusher.note_rolled();
        Ok(())
    }

    /// The roll time of the segment at `base`.
    pub fn span_ms(&self, base: Offset) -> i64 {
        let config = self.state.config();
        let jitter_ms = millis(config.segment_jitter.min(config.segment_span));
        millis(config.segment_span) - self.phase.spread(base, jitter_ms)
    }

    async fn write_next(&self, end: &mut LogEnd) -> Result<()> {
        let (disk, _writing) = (self.state.segments().disk(), self.pulse.begin());
        disk.check()?;
        if end.must_roll || self.is_segment_full() {
            Box::pin(self.roll(end)).await?;
        }
        // Batches go on joining the queue through this wait.
        let slot = self.flusher.slot().await?;
        disk.check()?;
        let mut group = self.take_group();
        self.writing.replace(std::mem::take(&mut group.outcomes));
        let mut result = self.write(slot, &mut group).await;
        if result.is_err() {
            for (header, _) in &group.batches {
                self.state.expect_retry(header, header.base_sequence());
            }
        } else if group.has_gap {
            // Past the checkpoint, recovery would take the gap for the end of the log.
            let checkpoint =
                async { self.flusher.lock().await.checkpoint(BlockingPool::Recovery).await };
            let stored = Box::pin(checkpoint).await;
            result = stored.map_err(|error| disk.take_offline(error).into()).and(result);
        }
        group.outcomes = self.writing.take();
        group.settle(&result, self.state.bounds());
        result.map(drop)
    }

    /// Whether the first batch of the queue needs a new segment.
    fn is_segment_full(&self) -> bool {
        let end = self.state.list().end();
        let queue = self.queue.borrow();
        queue.front().is_some_and(|first| !self.fits(end, 0, &first.header_at(end.offset)))
    }

    /// Whether a batch may follow `end`, the end of `unindexed` batches, in the active segment.
    fn fits(&self, end: Mark, unindexed: usize, header: &BatchHeader) -> bool {
        let (config, list) = (self.state.config(), self.state.list());
        let segment = list.active();
        let first_ms = segment.first_timestamp.filter(|&first| first >= 0);
        let span_ms = first_ms.map(|first| header.max_timestamp().saturating_sub(first));
        end.position == 0
            || end.position + header.size_bytes() as u64
                <= config.segment_bytes.min(MAX_SEGMENT_BYTES)
                && span_ms.is_none_or(|span_ms| span_ms <= self.span_ms(segment.base))
                && segment.can_index(header.last_offset().max(segment.base))
                && !segment.indexes.would_pass(unindexed as u64 + 1, config.segment_index_bytes)
    }

    /// Takes from the queue what goes in the next write, and answers those that are refused.
    fn take_group(&self) -> WriteGroup {
        let mut queue = self.queue.borrow_mut();
        let (list, producers) = (self.state.list(), self.state.producers());
        let count = queue.len().min(WRITE_BATCHES);
        let mut group = WriteGroup::new(list.end(), queue.range(..count).map(|it| &it.batch));
        for taken in 0..count {
            let header = queue[0].header_at(group.marks.end.offset);
            let fits = || self.fits(group.marks.end, group.batches.len(), &header);
            if taken > 0 && (group.size_bytes() >= WRITE_BYTES || !fits()) {
                break;
            }
            let Some(Queued { batch, epoch, outcome }) = queue.pop_front() else { break };
            let check = epoch.map_or(Check::None, |_| batch.check);
            match group.add(&list, &producers, header, batch.body, check) {
                Ok(appended) => group.outcomes.push((outcome, appended)),
                Err(refusal) => outcome.settle(Err(refusal)),
            }
        }
        group
    }

    /// Stores the group and makes it visible. Returns how long the disk took.
    async fn write(&self, slot: WriteSlot<'_>, group: &mut WriteGroup) -> Result<Duration> {
        if group.batches.is_empty() {
            return Ok(Duration::ZERO);
        }
        let (segments, pieces) = (self.state.segments(), group.bytes.take());
        // A reader that arrives during the write finds it in the file.
        let copy = segments.tail().is_being_read().then(|| pieces.clone());
        let disk_time = self.flusher.write(slot, &group.marks, pieces).await?;

        let (counters, now_ms) = (segments.resources().io.counters(), self.state.now_ms());
        counters.batches_appended.add(group.batches.len() as u64);
        counters.bytes_appended.add(group.size_bytes());
        segments.note_write(&group.marks, copy, now_ms);
        self.state.publish(&group.marks, &group.batches, now_ms);
        self.flusher.note_published(&group.marks);
        Ok(disk_time)
    }
}
