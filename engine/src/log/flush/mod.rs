//! Decides when an append is durable, and makes it so. No other part writes or syncs an append.
//!
//! | Caller | Calls |
//! |---|---|
//! | The appender | [`Flusher::slot`] and [`Flusher::write`], whose `Ok` lets a write be seen and acknowledged; then [`Flusher::note_published`]; and [`Flusher::note_rolled`] |
//! | Whoever needs more to be durable, or removes segments | [`Flusher::lock`] |
//! | Whoever cuts the log, closes it or discards it | [`Flusher::leave_journal`], [`Flusher::abandon`] |
//! | Whoever must stay behind the recovery point | [`Flusher::checkpoint`], [`Flusher::settled_end`] |
//!
//! This file owns the timers and the background task, of which an idle log has none.

mod checkpointer;
mod journal_writer;
mod writer;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
pub use checkpointer::CheckpointLock;
use checkpointer::Checkpointer;
use journal_writer::JournalWriter;
use tailrace_runtime::BlockingPool::Background;
use tokio::task::spawn_local;
use tokio::time::Instant;
use writer::SegmentWriter;
pub use writer::WriteSlot;

use super::config::Durability;
use super::phase::Phase;
use super::recover::RecoveryPoint;
use super::state::{Commit, LogState};
use crate::error::{Result, report};
use crate::format::checkpoint::Checkpoint;
use crate::format::names::Kind;
use crate::journal::Member;
use crate::types::{Mark, Offset};

/// Index entries are stored each time this much has been appended.
const STORE_EVERY_BYTES: u64 = 8 << 20;

/// Writeback is started in aligned steps of this size, so that dirty pages do not pile up. Appends
/// wait behind a larger burst, and a smaller one could reach the folio that the next append touches.
const WRITEBACK_STEP_BYTES: u64 = 1 << 20;

/// A log with less than this past its checkpoint is quicker to scan than to checkpoint again.
const CHECKPOINT_MIN_BYTES: u64 = 1 << 20;

/// However little a log has written, it is checkpointed within this many intervals.
const CHECKPOINT_MAX_INTERVALS: u32 = 10;

/// How often a log with no other copy stores how far it is synced, while that may be changing.
const NOTE_SYNCED_EVERY: Duration = Duration::from_secs(10);

/// A log keeps up to this much of index entries in memory. Storing fewer would dirty more in its
/// two files than it frees.
const STORE_MIN_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
enum Timer {
    Flush,
    Checkpoint,
    Overdue,
    Synced,
}

/// See the module.
pub struct Flusher {
    state: Rc<LogState>,
    writer: Rc<SegmentWriter>,
    /// `None` if the shard has no journal for its disk.
    journal: Option<Rc<JournalWriter>>,
    checkpointer: Checkpointer,
    phase: Phase,
    /// Appended since the background task last stored index entries.
    unstored_bytes: Cell<u64>,
    is_writeback_due: Cell<bool>,
    has_task: Cell<bool>,
    /// By [`Timer`].
    is_timer_set: [Cell<bool>; 4],
}

impl Flusher {
    pub fn new(state: Rc<LogState>, point: RecoveryPoint, member: Option<Member>) -> Flusher {
        let writer = Rc::new(SegmentWriter::new(state.clone()));
        Flusher {
            journal: member
                .map(|it| Rc::new(JournalWriter::new(state.clone(), writer.clone(), it))),
            writer,
            checkpointer: Checkpointer::new(state.clone(), point),
            phase: Phase::of(state.segments().dir()),
            state,
            unstored_bytes: Cell::new(0),
            is_writeback_due: Cell::new(false),
            has_task: Cell::new(false),
            is_timer_set: Default::default(),
        }
    }

    /// Goes on after the log has been cut, and recovered again.
    pub async fn reset(&self, lock: &mut CheckpointLock<'_>, point: RecoveryPoint) {
        self.writer.reset().await;
        lock.reset(point);
        self.unstored_bytes.set(0);
        self.is_writeback_due.set(false);
    }

    /// Waits until the log may have a write in flight.
    pub fn slot(&self) -> impl Future<Output = Result<WriteSlot<'_>>> {
        self.writer.slot()
    }

    /// Stores `pieces` at the end of the log, as durably as its settings ask, and returns how long
    /// that took. After an error nothing is stored, or the directory is offline.
    pub async fn write(
        &self,
        slot: WriteSlot<'_>,
        write: &Range<Mark>,
        pieces: Vec<Bytes>,
    ) -> Result<Duration> {
        let mut slot = Some(slot);
        self.writer.admit(&mut slot, write.end.position - write.start.position).await?;
        if let Some(journal) = self.journal.as_ref().filter(|it| it.suits(write))
            && let Some(took) = journal.write(&mut slot, write, &pieces).await?
        {
            return Ok(took);
        }
        self.writer.write(slot, write, pieces).await
    }

    /// Makes the segments durable by themselves, and sees to it that no replay touches them again.
    /// Nothing may be appended meanwhile.
    pub async fn leave_journal(&self) -> Result<()> {
        match &self.journal {
            Some(journal) => journal.leave().await,
            None => Ok(()),
        }
    }

    /// The same for a log that is about to be deleted, whose segments are left as they are.
    pub async fn abandon(&self) {
        if let Some(journal) = &self.journal {
            journal.abandon().await;
        }
    }

    /// What the checkpoint file says.
    pub fn checkpoint(&self) -> Checkpoint {
        self.checkpointer.stored()
    }

    /// Segments that end here or before are checkpointed, and hold only decided transactions.
    pub fn settled_end(&self) -> Offset {
        self.state.bounds().last_stable.min(self.checkpoint().mark.segment)
    }

    pub async fn lock(&self) -> CheckpointLock<'_> {
        self.checkpointer.lock(&self.writer).await
    }

    /// Starts whatever a write calls for, once it is visible.
    pub fn note_published(self: &Rc<Self>, Range { start, end }: &Range<Mark>) {
        let since = self.checkpointer.note_written(end.position - start.position);
        self.unstored_bytes.update(|sum| sum + end.position - start.position);
        if self.phase.passes_step(WRITEBACK_STEP_BYTES, start.position, end.position) {
            self.is_writeback_due.set(true);
        }
        if self.is_writeback_due.get() || self.unstored_bytes.get() >= STORE_EVERY_BYTES {
            self.start_task();
        }
        if let Some(delay) = self.state.config().flush_interval
            && self.state.config().durability == Durability::Buffered
            && self.writer.durable_offset() < end.offset
        {
            self.set_timer(Timer::Flush, || delay);
        }
        if self.is_worth_storing() {
            self.set_timer(Timer::Checkpoint, || self.until_checkpoint(since));
        }
        self.set_timer(Timer::Overdue, || self.until_overdue());
        self.note_synced_later();
    }

    /// Call it too when what commits a record has changed.
    pub fn note_synced_later(self: &Rc<Self>) {
        if self.state.commit() == Commit::OnAppend || self.checkpointer.has_noted_synced() {
            self.set_timer(Timer::Synced, || NOTE_SYNCED_EVERY);
        }
    }

    /// Has the sealed segment synced in the background, and the recovery point moved past it.
    pub fn note_rolled(self: &Rc<Self>) {
        self.checkpointer.capture_for_later();
        self.start_task();
    }

    /// Stores what recovery has just scanned or rebuilt, if that is much.
    pub fn note_recovered(self: &Rc<Self>) {
        let checkpoint = self.checkpoint();
        let has_rolled = checkpoint.mark.segment < self.state.list().end().segment;
        let was_cut = checkpoint.index_entries == Checkpoint::UNKNOWN_ENTRIES;
        if has_rolled || was_cut || self.is_worth_storing() {
            self.note_rolled();
        } else if self.checkpointer.uncaptured_bytes() > 0 {
            self.set_timer(Timer::Overdue, || self.until_overdue());
            self.note_synced_later();
        }
    }

    /// Until it is, only [`Timer::Overdue`] checkpoints, so thousands that are seldom written cost little.
    fn is_worth_storing(&self) -> bool {
        let pending = self.state.list().active().index_entries().map(|it| it.pending.len());
        self.checkpointer.uncaptured_bytes() >= CHECKPOINT_MIN_BYTES
            || pending.iter().sum::<usize>() >= STORE_MIN_BYTES
    }

    /// The time to the end of this log's period. Those count from `since` whether or not a timer ran.
    fn until_checkpoint(&self, since: Instant) -> Duration {
        let interval = self.state.config().checkpoint_interval;
        let jitter = interval / 1000 * self.phase.spread(Offset(0), 1000) as u32;
        let period = (interval / 2).saturating_add(jitter);
        period - Duration::from_nanos_u128(since.elapsed().as_nanos() % period.as_nanos().max(1))
    }

    fn until_overdue(&self) -> Duration {
        let most = self.state.config().checkpoint_interval.saturating_mul(CHECKPOINT_MAX_INTERVALS);
        most - most / 2000 * self.phase.spread(Offset(0), 1000) as u32
    }

    /// Nothing happens if it is set already, or if the log closes first.
    fn set_timer(self: &Rc<Self>, timer: Timer, delay: impl FnOnce() -> Duration) {
        if self.is_timer_set[timer as usize].replace(true) {
            return;
        }
        let (flusher, delay) = (Rc::downgrade(self), delay());
        spawn_local(async move {
            tokio::time::sleep(delay).await;
            if let Some(flusher) = flusher.upgrade() {
                report(Box::pin(flusher.on_timer(timer)).await);
            }
        });
    }

    async fn on_timer(self: &Rc<Self>, timer: Timer) -> Result<()> {
        // The timer stays set through this wait, or a slow disk would let tasks pile up.
        let mut lock = self.lock().await;
        self.is_timer_set[timer as usize].set(false);
        self.state.segments().check()?;
        match timer {
            Timer::Flush => lock.sync_to_end(Background).await,
            Timer::Checkpoint if self.checkpointer.uncaptured_bytes() >= CHECKPOINT_MIN_BYTES => {
                lock.checkpoint(Background).await
            }
            Timer::Checkpoint => lock.store_indexes(Background).await,
            Timer::Overdue if self.checkpoint().mark < self.state.list().end() => {
                let again = |_: &_| self.set_timer(Timer::Overdue, || self.until_overdue());
                lock.checkpoint(Background).await.inspect_err(again)
            }
            Timer::Overdue => Ok(()),
            Timer::Synced => {
                if self.writer.durable_mark() < self.state.list().end() {
                    self.note_synced_later();
                }
                lock.note_synced().await
            }
        }
    }

    fn start_task(self: &Rc<Self>) {
        if self.has_task.replace(true) {
            return;
        }
        let flusher = self.clone();
        spawn_local(async move {
            while let Some(result) = flusher.work_once().await {
                report(result);
            }
            flusher.has_task.set(false);
        });
    }

    /// `None` when there is nothing left to do.
    async fn work_once(&self) -> Option<Result<()>> {
        let mut lock = self.lock().await;
        self.state.segments().check().ok()?;
        if let Some(stored) = lock.store_waiting().await {
            return Some(stored);
        }
        let has_entries = self.unstored_bytes.get() >= STORE_EVERY_BYTES;
        if has_entries {
            self.unstored_bytes.set(0);
        }
        let written = match self.is_writeback_due.take() {
            true => self.write_back().await,
            false => has_entries.then_some(Ok(()))?,
        };
        let stored = if has_entries { lock.store_indexes(Background).await } else { Ok(()) };
        Some(written.and(stored))
    }

    async fn write_back(&self) -> Result<()> {
        let (segments, end) = (self.state.segments(), self.state.list().end());
        let size_bytes = segments.written_bytes() / WRITEBACK_STEP_BYTES * WRITEBACK_STEP_BYTES;
        if size_bytes == 0 {
            return Ok(());
        }
        let file = segments.file(end.segment, Kind::Log, Background).await?;
        let started = segments.run(Background, move |_, _| {
            file.start_writeback(0, size_bytes);
            Ok(())
        });
        started.await
    }
}
