//! Gets a log onto the disk: syncs, steady writeback, index files and checkpoints.
//!
//! Only a sync that an append waits for uses the ring. The rest runs on the disk's background
//! threads, and no append waits for it.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tailrace_runtime::{BlockingPool, Disk, OpenMode};
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::checkpoint::Checkpoint;
use super::index::Which;
use super::names::{self, Kind};
use super::snapshot;
use super::state::{Capture, Commit, ShardLog, State, Tasks};
use crate::error::{Error, Result};
use crate::types::{Mark, Offset, millis};

/// Index entries are stored each time this much has been appended.
const TEND_EVERY_BYTES: u64 = 8 << 20;

/// Writeback is started in aligned steps of this size. Appends wait behind a larger burst, and a
/// smaller one could reach the folio that the next append touches.
const WRITEBACK_STEP_BYTES: u64 = 1 << 20;

/// A log with less than this past its checkpoint is quicker to scan than to checkpoint again.
const CHECKPOINT_MIN_BYTES: u64 = 1 << 20;

/// A log keeps up to this much of index entries in memory. Storing fewer would dirty more in its
/// two files than it frees.
const STORE_MIN_BYTES: usize = 8 << 10;

impl ShardLog {
    /// Makes every append that has completed survive a power cut.
    pub async fn flush(&self) -> Result<()> {
        self.check()?;
        let _tending = self.tending.lock().await;
        self.sync_to_end().await
    }

    async fn sync_to_end(&self) -> Result<()> {
        let end = self.state.borrow().end;
        self.sync_through(end, BlockingPool::Background).await
    }

    pub(super) fn is_sync_due(&self, end: Mark) -> bool {
        let unsynced = (end.offset.0 - self.state.borrow().synced.offset.0) as u64;
        self.config.borrow().flush_messages.is_some_and(|limit| unsynced >= limit)
            || self.config.borrow().flush_interval == Some(Duration::ZERO)
    }

    pub(super) async fn sync_through(&self, mark: Mark, lane: BlockingPool) -> Result<()> {
        // An append may come to wait for this sync, and so must not wait for the background.
        let lane =
            if self.config.borrow().flush_messages.is_some() { BlockingPool::Sync } else { lane };
        let _syncing = self.syncing.lock().await;
        self.disk.check()?;
        let synced = self.state.borrow().synced;
        if mark <= synced {
            return Ok(());
        }
        let unsynced: Vec<Offset> = {
            let state = self.state.borrow();
            let segments =
                state.segments_from(synced.segment).iter().take_while(|it| it.base <= mark.segment);
            let written_to =
                |base, size_bytes| if base == mark.segment { mark.position } else { size_bytes };
            let synced_to = |base| if base == synced.segment { synced.position } else { 0 };
            segments
                .filter(|it| written_to(it.base, it.size_bytes) > synced_to(it.base))
                .map(|it| it.base)
                .collect()
        };
        for base in unsynced {
            let file = self.file(base, Kind::Log, lane).await?;
            self.context.io.counters().syncs.add(1);
            match lane {
                BlockingPool::Sync => self.context.io.sync(&self.disk, &file).await?,
                _ => self.disk.run(lane, move |_| file.sync()).await?,
            }
        }
        if mark.segment != synced.segment {
            let dir = self.dir.clone();
            self.disk.run(lane, move |disk| disk.sync_dir(&dir)).await?;
        }
        self.state.borrow_mut().synced = mark;
        Ok(())
    }

    /// A number below `range` that is steady for one log and segment, and differs between them.
    pub(super) fn spread(&self, base: Offset, range: i64) -> i64 {
        if range <= 0 {
            return 0;
        }
        (rustc_hash::FxBuildHasher.hash_one((self.phase, base)) % range as u64) as i64
    }

    /// Starts whatever these newly written bytes call for.
    pub(super) fn note_written(self: &Rc<Self>, bytes: u64) {
        let (tend, unsynced, since) = {
            let mut state = self.state.borrow_mut();
            let start = Mark { position: state.end.position - bytes, ..state.end };
            self.recent.note_write(state.active().written_ms, start, bytes);
            state.untended_bytes += bytes;
            state.uncheckpointed_bytes += bytes;
            state.is_writeback_due |= passes_step(self.phase, start.position, state.end.position);
            let is_due = state.is_writeback_due || state.untended_bytes >= TEND_EVERY_BYTES;
            let since = *state.uncheckpointed_since.get_or_insert_with(Instant::now);
            (is_due, state.synced < state.end, since)
        };
        if tend {
            self.start_tending();
        }
        if let Some(delay) = self.config.borrow().flush_interval.filter(|_| unsynced) {
            self.after(|tasks| &tasks.flush_timer, || delay, async |log| log.sync_to_end().await);
        }
        if !self.is_worth_storing() {
            return;
        }
        self.after(
            |tasks| &tasks.checkpoint_timer,
            || self.until_checkpoint(since),
            async |log| {
                if log.state.borrow().uncheckpointed_bytes >= CHECKPOINT_MIN_BYTES {
                    return log.checkpoint_on(BlockingPool::Background).await;
                }
                log.store_indexes(false, BlockingPool::Background).await
            },
        );
    }

    /// The time to the next of this log's turns, which count from `since` whether or not a timer ran.
    fn until_checkpoint(&self, since: Instant) -> Duration {
        let interval = self.config.borrow().checkpoint_interval;
        let jitter = interval / 1000 * self.spread(Offset(0), 1000) as u32;
        let period = (interval / 2).saturating_add(jitter);
        period - Duration::from_nanos_u128(since.elapsed().as_nanos() % period.as_nanos().max(1))
    }

    /// Stores what recovery has just scanned or rebuilt, if that is much.
    pub(super) fn note_recovered(self: &Rc<Self>) {
        let State { checkpoint, end, .. } = *self.state.borrow();
        let has_rolled = checkpoint.mark.segment < end.segment;
        let was_cut = checkpoint.index_entries == Checkpoint::UNKNOWN_ENTRIES;
        if has_rolled || was_cut || self.is_worth_storing() {
            self.checkpoint_in_background();
        }
    }

    /// Until it is, a log needs no timer, so thousands that are seldom written cost nothing.
    fn is_worth_storing(&self) -> bool {
        let state = self.state.borrow();
        let pending = state.active().index_files().map(|(_, entries, _)| entries.pending.len());
        state.uncheckpointed_bytes >= CHECKPOINT_MIN_BYTES
            || pending.iter().sum::<usize>() >= STORE_MIN_BYTES
    }

    /// Runs `job`, holding `tending`, after a delay. Nothing happens if that `timer` is set already, or
    /// if the log closes first.
    fn after(
        self: &Rc<Self>,
        timer: fn(&Tasks) -> &Cell<bool>,
        delay: impl FnOnce() -> Duration,
        job: impl AsyncFnOnce(&ShardLog) -> Result<()> + 'static,
    ) {
        if timer(&self.tasks).replace(true) {
            return;
        }
        let (log, delay) = (Rc::downgrade(self), delay());
        spawn_local(async move {
            tokio::time::sleep(delay).await;
            let Some(log) = log.upgrade() else { return };
            // The timer stays set through this wait, or a slow disk would let tasks pile up.
            let _tending = log.tending.lock().await;
            timer(&log.tasks).set(false);
            if log.check().is_ok() {
                report(Box::pin(job(&log)).await);
            }
        });
    }

    pub(super) fn checkpoint_in_background(self: &Rc<Self>) {
        // If rolls outpace the disk, this replaces a capture whose snapshot nothing depends on.
        let capture = self.capture();
        self.state.borrow_mut().capture = Some(capture);
        self.start_tending();
    }

    fn start_tending(self: &Rc<Self>) {
        if self.tasks.tender.replace(true) {
            return;
        }
        let log = self.clone();
        spawn_local(async move {
            while let Some(result) = log.tend_once().await {
                report(result);
            }
            log.tasks.tender.set(false);
        });
    }

    /// `None` when there is nothing left to do.
    async fn tend_once(&self) -> Option<Result<()>> {
        let _tending = self.tending.lock().await;
        self.check().ok()?;
        let capture = self.state.borrow_mut().capture.take();
        if let Some(capture) = capture {
            return Some(self.store(capture, BlockingPool::Background).await);
        }
        let (end, has_entries) = {
            let state = &mut *self.state.borrow_mut();
            let end = std::mem::take(&mut state.is_writeback_due).then_some(state.end);
            let has_entries = state.untended_bytes >= TEND_EVERY_BYTES;
            (end, has_entries.then(|| state.untended_bytes = 0).is_some())
        };
        let written = match end {
            Some(end) => self.write_back(end).await,
            None => has_entries.then_some(Ok(()))?,
        };
        let stored = if has_entries {
            self.store_indexes(false, BlockingPool::Background).await
        } else {
            Ok(())
        };
        Some(written.and(stored))
    }

    async fn write_back(&self, end: Mark) -> Result<()> {
        let size_bytes = end.position - end.position % WRITEBACK_STEP_BYTES;
        if size_bytes == 0 {
            return Ok(());
        }
        let file = self.file(end.segment, Kind::Log, BlockingPool::Background).await?;
        let start = move |_: &Disk| {
            file.start_writeback(0, size_bytes);
            Ok(())
        };
        self.disk.run(BlockingPool::Background, start).await
    }

    /// Writes the pending entries of every segment since the checkpoint. The caller holds `tending`.
    async fn store_indexes(&self, sync: bool, lane: BlockingPool) -> Result<()> {
        let mut writes = Vec::new();
        {
            let state = self.state.borrow();
            for segment in state.segments_from(state.checkpoint.mark.segment) {
                for (kind, entries, entry_bytes) in segment.index_files() {
                    if !entries.pending.is_empty() || sync && entries.stored > 0 {
                        let position = u64::from(entries.stored) * entry_bytes as u64;
                        writes.push((segment.base, kind, position, entries.pending.clone()));
                    }
                }
            }
        }
        if writes.is_empty() {
            return Ok(());
        }
        let dir = self.dir.clone();
        let write = move |disk: &Disk| -> Result<_> {
            for (base, kind, position, pending) in &writes {
                let file = disk.open(&kind.path(&dir, *base), OpenMode::Create)?;
                file.write_all_at(pending, *position)?;
                if sync {
                    file.sync()?;
                }
            }
            Ok(writes)
        };
        let written = self.disk.run(lane, write).await?;
        let segments = &mut self.state.borrow_mut().segments;
        for (base, kind, _, pending) in written {
            if let Ok(at) = segments.binary_search_by_key(&base, |it| it.base) {
                segments[at].note_stored(kind, pending.len());
            }
        }
        Ok(())
    }

    fn capture(&self) -> Capture {
        let state = &mut *self.state.borrow_mut();
        let expiration_ms = millis(self.config.borrow().producer_expiration);
        state.producers.forget_idle_since(self.context.now_ms().saturating_sub(expiration_ms));
        state.active_mut().indexes.close_time_index();
        (state.uncheckpointed_bytes, state.uncheckpointed_since) = (0, None);
        let checkpoint = Checkpoint {
            mark: state.end,
            index_entries: Which::BOTH.map(|which| state.active().indexes.count(which)),
            log_start: state.start,
            high_watermark: state.high_watermark.offset,
            cleaned: state.checkpoint.cleaned,
        };
        Capture {
            checkpoint,
            snapshot: snapshot::encode(&state.producers),
            epochs: state.epochs.clone(),
        }
    }

    /// Moves the recovery point to the end of the log. The caller holds `tending`.
    pub(super) async fn checkpoint_on(&self, lane: BlockingPool) -> Result<()> {
        let earlier = self.state.borrow_mut().capture.take();
        let now = self.capture();
        for capture in earlier.into_iter().chain([now]) {
            self.store(capture, lane).await?;
        }
        Ok(())
    }

    /// Stores the checkpoint again, for a change that does not move it. The caller holds `tending`.
    pub(super) async fn rewrite_checkpoint(&self) -> Result<()> {
        let (checkpoint, dir) = (self.state.borrow().checkpoint, self.dir.clone());
        self.disk.run(BlockingPool::Background, move |disk| checkpoint.write(disk, &dir)).await
    }

    async fn store(&self, capture: Capture, lane: BlockingPool) -> Result<()> {
        let Capture { mut checkpoint, snapshot, epochs } = capture;
        let previous = self.state.borrow().checkpoint;
        // A pass may have ended since the capture.
        checkpoint.cleaned = previous.cleaned;
        let key = |it: &Checkpoint| (it.mark, it.index_entries, it.log_start);
        let by_caller = self.commit.get() == Commit::ByCaller;
        if key(&checkpoint) == key(&previous) && (!by_caller || checkpoint == previous) {
            return Ok(());
        }
        self.sync_through(checkpoint.mark, lane).await?;
        self.store_indexes(true, lane).await?;
        let (dir, offset) = (self.dir.clone(), checkpoint.mark.offset);
        let replaced: Vec<Offset> = {
            let mut state = self.state.borrow_mut();
            state.old_snapshots.retain(|&old| old != offset);
            let replaced = state.old_snapshots.clone();
            state.old_snapshots.extend((checkpoint.mark.position > 0).then_some(offset));
            replaced
        };
        let write = move |disk: &Disk| -> Result<_> {
            disk.replace_file(&Kind::Snapshot.path(&dir, offset), &snapshot)?;
            disk.replace_file(&dir.join(names::EPOCHS), epochs.encode().as_bytes())?;
            disk.sync_dir(&dir)?;
            checkpoint.write(disk, &dir)?;
            Ok(replaced
                .iter()
                .try_for_each(|&old| disk.remove_file(&Kind::Snapshot.path(&dir, old)))?)
        };
        self.disk.run(lane, write).await?;
        let mut state = self.state.borrow_mut();
        state.checkpoint = checkpoint;
        state.old_snapshots.retain(|&old| old == offset);
        Ok(())
    }
}

/// See [`ShardLog::phase`].
pub(super) fn phase(dir: &Path) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(dir.as_os_str())
}

/// Whether a write takes a log past its next step of writeback.
fn passes_step(phase: u64, from: u64, to: u64) -> bool {
    let phase = phase % WRITEBACK_STEP_BYTES;
    (from + phase) / WRITEBACK_STEP_BYTES != (to + phase) / WRITEBACK_STEP_BYTES
}

/// Background work that fails is done again by the next round. A disk that is offline or full reports
/// that itself.
pub(super) fn report(result: Result<()>) {
    match result {
        Ok(()) | Err(Error::Offline(_) | Error::DiskFull(_) | Error::Closed) => {}
        Err(error) => tracing::warn!("{error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_that_grow_evenly_take_turns_at_writeback() {
        const WRITE_BYTES: u64 = WRITEBACK_STEP_BYTES / 64;
        let starting = |turn: u64| {
            let (from, to) = (turn * WRITE_BYTES, (turn + 1) * WRITE_BYTES);
            (0..16)
                .filter(|it| passes_step(phase(format!("data/t-{it}").as_ref()), from, to))
                .count()
        };
        let counts = Vec::from_iter((0..128).map(starting));
        assert_eq!(counts.iter().sum::<usize>(), 32);
        assert!(counts.iter().all(|&count| count <= 3), "{counts:?}");
    }
}
