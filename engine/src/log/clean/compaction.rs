//! Compaction, as the shard sees it: when a log is due, what a pass covers, and taking in its results.
//!
//! A pass maps each key in the dirty part of the log to its latest offset, stops where the map is
//! full, and rewrites the segments up to there. It covers only segments that are sealed, checkpointed
//! and stable. Appends and reads go on through it, but for the moment in which a read's own segment
//! is swapped.

use std::cell::Cell;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tailrace_runtime::{BlockingPool, Disk, IoOwner};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::cleaner::{Cleaned, Input, Pass};
use crate::error::{Error, Result};
use crate::format::checkpoint::Progress;
use crate::format::placement::Placement;
use crate::format::segment::{MAX_SEGMENT_BYTES, Segment};
use crate::format::{Epochs, swap};
use crate::log::config::{CompactionConfig, LogConfig};
use crate::log::flush::Flusher;
use crate::log::read::{Access, aborts_in};
use crate::log::state::LogState;
use crate::types::{Offset, millis};

/// A log whose pass failed, as on damage or a full disk, is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(300);

/// Segments that become one.
struct Run {
    offsets: Range<Offset>,
    inputs: Vec<Input>,
    size_bytes: u64,
    written_ms: i64,
}

/// When a pass may start. Whoever holds it keeps any other from starting.
#[derive(Default)]
pub struct Schedule {
    retry_at: Option<Instant>,
}

/// See the module.
pub struct Compactor {
    state: Rc<LogState>,
    flusher: Rc<Flusher>,
    schedule: Mutex<Schedule>,
    /// Tells the thread of a pass to give up.
    is_cancelled: Arc<AtomicBool>,
    /// Tombstones and markers from here on stay, since another replica may still need them.
    kept_from: Cell<Offset>,
    /// The first that the last pass kept only for that reason.
    first_held: Cell<Option<Offset>>,
}

impl Compactor {
    pub fn new(state: Rc<LogState>, flusher: Rc<Flusher>) -> Compactor {
        let (schedule, is_cancelled, first_held) = Default::default();
        let kept_from = Cell::new(Offset(i64::MAX));
        Compactor { state, flusher, schedule, is_cancelled, kept_from, first_held }
    }

    pub fn keep_tombstones_from(&self, offset: Offset) {
        self.kept_from.set(offset);
    }

    pub fn first_held(&self) -> Option<Offset> {
        self.first_held.get()
    }

    /// Ends a pass that is running, and keeps another from starting until the result is dropped.
    pub async fn stop(&self) -> MutexGuard<'_, Schedule> {
        self.is_cancelled.store(true, Ordering::Relaxed);
        let schedule = self.schedule.lock().await;
        self.is_cancelled.store(false, Ordering::Relaxed);
        schedule
    }

    /// Whether its last pass failed a short while ago.
    pub fn is_resting(&self) -> bool {
        self.schedule.try_lock().is_ok_and(|it| it.retry_at.is_some_and(|at| at > Instant::now()))
    }

    /// If a pass is due: the share of the log that is dirty, or more than 1 if a deadline has passed.
    pub fn need(&self) -> Option<f64> {
        let (list, config, now_ms) = (self.state.list(), self.state.config(), self.state.sure_ms());
        let compaction = config.compaction.as_ref()?;
        self.state.segments().check().ok()?;
        // It could drop a tombstone whose older values a repair then brings back.
        if list.holes().next().is_some() {
            return None;
        }
        let cleaned = self.flusher.checkpoint().cleaned;
        let first_dirty = cleaned.to.max(list.start());
        let (mut dirty_bytes, mut total_bytes, mut oldest_dirty_ms) = (0, 0, i64::MAX);
        for (segment, end) in list.with_ends().take(self.cleanable(compaction)) {
            total_bytes += segment.size_bytes;
            if end > first_dirty && segment.size_bytes > 0 {
                dirty_bytes += segment.size_bytes;
                oldest_dirty_ms = oldest_dirty_ms.min(segment.opened_ms);
            }
        }
        let is_late = compaction
            .max_lag
            .is_some_and(|lag| oldest_dirty_ms <= now_ms.saturating_sub(millis(lag)));
        let horizon_ms = match self.first_held.get() {
            Some(held) if held >= self.kept_from.get() => None,
            _ => cleaned.next_horizon_ms,
        };
        let has_dead_tombstones = total_bytes > 0 && horizon_ms.is_some_and(|it| it <= now_ms);
        let ratio = dirty_bytes as f64 / total_bytes.max(1) as f64;
        let is_wanted = dirty_bytes > 0 && first_dirty < self.state.wanted_compacted();
        if is_late || has_dead_tombstones || is_wanted {
            return Some(1.0 + ratio);
        }
        (dirty_bytes > 0 && ratio >= compaction.min_dirty_ratio).then_some(ratio)
    }

    /// How many of the oldest segments a pass may cover.
    fn cleanable(&self, compaction: &CompactionConfig) -> usize {
        if self.state.has_unsure_markers() {
            return 0;
        }
        let limit = self.flusher.settled_end();
        let (list, cutoff_ms) = (self.state.list(), self.state.ago_ms(compaction.min_lag));
        let is_old_enough = |segment: &Segment| {
            compaction.min_lag.is_zero()
                || segment.size_bytes == 0
                || segment.newest_ms() <= cutoff_ms
        };
        let sealed = list.with_ends().take(list.all().len() - 1);
        sealed.take_while(|&(segment, end)| end <= limit && is_old_enough(segment)).count()
    }

    pub async fn compact(&self, map_bytes: usize) -> Result<()> {
        let mut schedule = self.schedule.lock().await;
        let result = self.run_pass(map_bytes).await;
        if result.as_ref().is_err_and(|error| !matches!(error, Error::Closed)) {
            schedule.retry_at = Some(Instant::now() + RETRY_AFTER);
        }
        result
    }

    async fn run_pass(&self, map_bytes: usize) -> Result<()> {
        let segments = self.state.segments();
        segments.check()?;
        let Some((mut pass, dirty, mut runs)) = self.plan_pass() else { return Ok(()) };
        let covered = runs[0].offsets.start..dirty.end;
        let access = Access::cold(&self.state, IoOwner::BACKGROUND);
        let aborts = segments.stable(covered.start, || aborts_in(&access, covered.clone())).await?;
        pass.aborts = aborts.into_iter().map(|it| ((it.producer_id, it.last), it.first)).collect();
        let dirty_runs = runs.iter().filter(|run| run.offsets.end > dirty.start);
        let inputs: Vec<Input> = dirty_runs.flat_map(|run| run.inputs.clone()).collect();
        let map = move |disk: &Disk| {
            pass.map_keys(disk, &inputs, dirty.start, dirty.end, map_bytes).map(|()| pass)
        };
        let mapped = segments.disk().run(BlockingPool::Compaction, map).await;
        self.position_of(&runs[0])?;
        let pass = Arc::new(mapped?);
        // The manifest is stored before each swap.
        self.state.note_dropped_below(pass.kept_from.min(pass.keys.end));

        runs.retain(|run| run.offsets.start < pass.keys.end);
        let mut next_horizon_ms = None;
        // Oldest first, each durable before the next: a tombstone must outlast the values before it.
        for (at, run) in runs.iter().enumerate() {
            let result = self.clean_run(&pass, run, at + 1 == runs.len()).await;
            let base = run.offsets.start;
            let abandon = move |disk: &Disk, dir: &Path| swap::abandon(disk, dir, base);
            let abandoned = segments.run(BlockingPool::Compaction, abandon).await;
            next_horizon_ms = next_horizon_ms.into_iter().chain(result?).min();
            abandoned?;
        }
        self.first_held.set(pass.first_held.get().copied());
        let mut lock = self.flusher.lock().await;
        segments.check()?;
        let to = self.flusher.checkpoint().cleaned.to.max(pass.keys.end);
        lock.note_cleaned(Progress { to, next_horizon_ms }).await
    }

    fn plan_pass(&self) -> Option<(Pass, Range<Offset>, Vec<Run>)> {
        let (list, config, now_ms) = (self.state.list(), self.state.config(), self.state.sure_ms());
        let compaction = config.compaction.as_ref()?;
        let runs =
            runs(list.with_ends().take(self.cleanable(compaction)), &config, &self.state.epochs());
        let end = runs.last()?.offsets.end;
        let producers = self.state.producers();
        let last_batches = producers.iter().filter_map(|(_, producer)| producer.last_batch());
        let pass = Pass {
            dir: self.state.segments().dir().clone(),
            cancelled: self.is_cancelled.clone(),
            now_ms,
            horizon_ms: self.state.now_ms().saturating_add(millis(compaction.tombstone_retention)),
            index_interval_bytes: config.index_interval_bytes,
            uses_reserve: config.uses_reserve,
            producer_ends: last_batches.map(|batch| batch.last_offset).collect(),
            kept_from: self.kept_from.get(),
            first_held: Default::default(),
            keys: Default::default(),
            aborts: Default::default(),
            unfinished: Default::default(),
        };
        let first_dirty = self.flusher.checkpoint().cleaned.to.max(list.all()[0].base);
        Some((pass, first_dirty.min(end)..end, runs))
    }

    /// Where the run starts among the segments. If retention has taken it, the pass must start again.
    fn position_of(&self, run: &Run) -> Result<usize> {
        self.state.list().index_of(run.offsets.start).ok_or(Error::Closed)
    }

    /// Returns when the first of the run's remaining tombstones may go.
    async fn clean_run(&self, pass: &Arc<Pass>, run: &Run, is_last: bool) -> Result<Option<i64>> {
        let (segments, pass, inputs) = (self.state.segments(), pass.clone(), run.inputs.clone());
        let clean = move |disk: &Disk| pass.clean(disk, &inputs, is_last);
        let cleaned = segments.disk().run(BlockingPool::Compaction, clean).await;
        let mut lock = self.flusher.lock().await;
        segments.check()?;
        let first = self.position_of(run)?;
        let Cleaned { segment, next_horizon_ms } = cleaned?;
        let Some(mut segment) = segment else { return Ok(next_horizon_ms) };
        segment.written_ms = run.written_ms;
        segment.opened_ms = segments.list().all()[first].opened_ms;
        let next = first + run.inputs.len();
        assert_eq!(segments.list().all()[next].base, run.offsets.end, "the run is as it was");

        lock.list_segments(Some(run.offsets.clone())).await?;
        let rewrite = segments.begin_rewrite(run.offsets.end);
        let (offsets, has_aborts) = (run.offsets.clone(), segment.aborts.count() > 0);
        let swap = move |disk: &Disk, dir: &Path| match swap::commit(disk, dir, &offsets) {
            Err(error) if error.is_out_of_space() => Err(error),
            // Only recovery can tell how far any other failure got.
            committed => committed
                .and_then(|()| swap::install(disk, dir, &offsets, has_aborts))
                .map_err(|it| disk.take_offline(it).into()),
        };
        segments.run(BlockingPool::Recovery, swap).await?;
        self.state.replace_segments(first..next, Some(segment));
        drop(rewrite);
        lock.list_segments(None).await.map(|()| next_horizon_ms)
    }
}

/// Joins neighbours that fit in one segment. Where data expires, only empty ones are joined to
/// another, since a segment lives as long as its newest record.
fn runs<'a>(
    segments: impl Iterator<Item = (&'a Segment, Offset)>,
    config: &LogConfig,
    epochs: &Epochs,
) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (segment, end) in segments {
        let joins = |run: &Run| {
            // Stamping tombstones can make a segment grow a little.
            run.size_bytes + segment.size_bytes <= config.segment_bytes.min(MAX_SEGMENT_BYTES / 2)
                && end.0.abs_diff(run.offsets.start.0) <= i32::MAX as u64
                && (config.retention.is_none() || run.size_bytes == 0 || segment.size_bytes == 0)
        };
        let mut run = runs.pop_if(|run| joins(run)).unwrap_or_else(|| Run {
            offsets: segment.base..end,
            inputs: Vec::new(),
            size_bytes: 0,
            written_ms: i64::MIN,
        });
        run.offsets.end = end;
        let placement = Placement::of(segment, end, epochs);
        run.inputs.push(Input { base: segment.base, size_bytes: segment.size_bytes, placement });
        run.size_bytes += segment.size_bytes;
        run.written_ms = run.written_ms.max(segment.written_ms);
        runs.push(run);
    }
    runs
}
