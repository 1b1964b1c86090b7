//! Compaction, as the shard sees it: when a log is due, what a pass covers, and taking in its results.
//!
//! A pass covers only segments that are sealed, checkpointed and stable. Appends and reads go on
//! through it, but for the moment in which a read's own segment is swapped.

use std::ops::Range;
use std::sync::Arc;

use tailrace_runtime::{BlockingPool, Disk, IoOwner};

use super::cleaner::{Cleaned, Input, Pass};
use super::cold::ReadMode;
use super::config::{CompactionConfig, LogConfig};
use super::segment::{MAX_SEGMENT_BYTES, Segment};
use super::state::{ShardLog, State};
use super::swap;
use crate::error::{Error, Result};
use crate::types::{Offset, millis};

/// Segments that become one.
struct Run {
    offsets: Range<Offset>,
    inputs: Vec<Input>,
    size_bytes: u64,
    written_ms: i64,
}

impl ShardLog {
    /// How badly the log needs a pass, if it is due: the share of it that is dirty, or more than 1 if
    /// a deadline has passed.
    pub fn compaction_need(&self) -> Option<f64> {
        let (state, config, now_ms) =
            (self.state.borrow(), self.config.borrow(), self.context.now_ms());
        let compaction = config.compaction.as_ref().filter(|_| self.check().is_ok())?;
        let cleanable = self.cleanable(&state, compaction);
        let first_dirty = state.checkpoint.cleaned.to.max(state.start);
        let (mut dirty_bytes, mut total_bytes, mut oldest_dirty_ms) = (0, 0, i64::MAX);
        for (segment, end) in state.segments_with_ends().take(cleanable) {
            total_bytes += segment.size_bytes;
            if end > first_dirty && segment.size_bytes > 0 {
                dirty_bytes += segment.size_bytes;
                oldest_dirty_ms = oldest_dirty_ms.min(segment.opened_ms);
            }
        }
        let is_late = compaction
            .max_lag
            .is_some_and(|lag| oldest_dirty_ms <= now_ms.saturating_sub(millis(lag)));
        let has_dead_tombstones = total_bytes > 0
            && state.checkpoint.cleaned.next_horizon_ms.is_some_and(|it| it <= now_ms);
        let ratio = dirty_bytes as f64 / total_bytes.max(1) as f64;
        if is_late || has_dead_tombstones {
            return Some(1.0 + ratio);
        }
        (dirty_bytes > 0 && ratio >= compaction.min_dirty_ratio).then_some(ratio)
    }

    /// How many of the oldest segments a pass may cover.
    fn cleanable(&self, state: &State, compaction: &CompactionConfig) -> usize {
        let limit = self.bounds().last_stable.min(state.checkpoint.mark.segment);
        let cutoff_ms = self.context.now_ms().saturating_sub(millis(compaction.min_lag));
        let is_old_enough = |segment: &Segment| {
            compaction.min_lag.is_zero()
                || segment.size_bytes == 0
                || segment.newest_ms() <= cutoff_ms
        };
        let sealed = state.segments_with_ends().take(state.segments.len() - 1);
        sealed.take_while(|&(segment, end)| end <= limit && is_old_enough(segment)).count()
    }

    /// Runs one pass, with a key map of at most `map_bytes`. If the keys do not fit, the next pass
    /// goes on from where they stopped.
    pub async fn compact(&self, map_bytes: usize) -> Result<()> {
        let _compacting = self.compacting.lock().await;
        self.check()?;
        let Some((mut pass, dirty, runs)) = self.plan_pass() else { return Ok(()) };
        let (covered, patience) =
            (runs[0].offsets.start..dirty.end, ReadMode::Waits(IoOwner::BACKGROUND));
        let aborts =
            self.stable(covered.start, || self.aborts_in(covered.clone(), patience)).await?;
        pass.aborts = aborts.into_iter().map(|it| ((it.producer_id, it.last), it.first)).collect();
        let inputs: Vec<Input> = runs
            .iter()
            .filter(|run| run.offsets.end > dirty.start)
            .flat_map(|run| run.inputs.clone())
            .collect();
        let map = move |disk: &Disk| {
            pass.map_keys(disk, &inputs, dirty.start, dirty.end, map_bytes).map(|()| pass)
        };
        let mapped = self.disk.run(BlockingPool::Compaction, map).await;
        self.position_of(&runs[0])?;
        let pass = Arc::new(mapped?);

        let runs: Vec<Run> =
            runs.into_iter().filter(|run| run.offsets.start < pass.keys.end).collect();
        let mut next_horizon_ms = None;
        // Oldest first, each durable before the next: a tombstone must outlast the values before it.
        for (at, run) in runs.iter().enumerate() {
            let result = self.clean_run(&pass, run, at + 1 == runs.len()).await;
            let (dir, base) = (self.dir.clone(), run.offsets.start);
            let abandoned = self
                .disk
                .run(BlockingPool::Compaction, move |disk| swap::abandon(disk, &dir, base))
                .await;
            next_horizon_ms = next_horizon_ms.into_iter().chain(result?).min();
            abandoned?;
        }
        let _tending = self.tending.lock().await;
        self.check()?;
        let mut checkpoint = self.state.borrow().checkpoint;
        checkpoint.cleaned.to = checkpoint.cleaned.to.max(pass.keys.end);
        checkpoint.cleaned.next_horizon_ms = next_horizon_ms;
        self.state.borrow_mut().checkpoint.cleaned = checkpoint.cleaned;
        self.rewrite_checkpoint().await
    }

    fn plan_pass(&self) -> Option<(Pass, Range<Offset>, Vec<Run>)> {
        let (state, config, now_ms) =
            (self.state.borrow(), self.config.borrow(), self.context.now_ms());
        let compaction = config.compaction.as_ref()?;
        let runs =
            runs(state.segments_with_ends().take(self.cleanable(&state, compaction)), &config);
        let end = runs.last()?.offsets.end;
        let last_batches = state
            .producers
            .iter()
            .filter_map(|(_, producer)| producer.batches.iter().flatten().next_back());
        let pass = Pass {
            dir: self.dir.clone(),
            cancelled: self.cancel_compaction.clone(),
            now_ms,
            horizon_ms: now_ms.saturating_add(millis(compaction.tombstone_retention)),
            index_interval_bytes: config.index_interval_bytes,
            uses_reserve: config.uses_reserve,
            producer_ends: last_batches.map(|batch| batch.last_offset).collect(),
            keys: Default::default(),
            aborts: Default::default(),
            unfinished: Default::default(),
        };
        Some((pass, state.checkpoint.cleaned.to.max(state.segments[0].base).min(end)..end, runs))
    }

    /// Where the run starts among the segments. If retention has taken it, the pass must start again.
    fn position_of(&self, run: &Run) -> Result<usize> {
        let found =
            self.state.borrow().segments.binary_search_by_key(&run.offsets.start, |it| it.base);
        found.map_err(|_| Error::Closed)
    }

    /// Returns when the first of the run's remaining tombstones may go.
    async fn clean_run(&self, pass: &Arc<Pass>, run: &Run, is_last: bool) -> Result<Option<i64>> {
        let (pass, inputs) = (pass.clone(), run.inputs.clone());
        let cleaned = self
            .disk
            .run(BlockingPool::Compaction, move |disk| pass.clean(disk, &inputs, is_last))
            .await;
        let _tending = self.tending.lock().await;
        self.check()?;
        let first = self.position_of(run)?;
        let Cleaned { segment, next_horizon_ms } = cleaned?;
        let Some(mut segment) = segment else { return Ok(next_horizon_ms) };
        (segment.written_ms, segment.opened_ms) =
            (run.written_ms, self.state.borrow().segments[first].opened_ms);

        let _rewriting = self.begin_rewrite(run.offsets.end).await;
        let (dir, offsets, has_aborts) =
            (self.dir.clone(), run.offsets.clone(), segment.aborts.count() > 0);
        let swap = move |disk: &Disk| match swap::commit(disk, &dir, &offsets) {
            Err(error) if error.is_out_of_space() => Err(error),
            // Only recovery can tell how far any other failure got.
            committed => committed
                .and_then(|()| swap::install(disk, &dir, &offsets, has_aborts))
                .map_err(|it| disk.take_offline(it).into()),
        };
        self.disk.run(BlockingPool::Recovery, swap).await?;
        self.replace_segments(first..first + run.inputs.len(), Some(segment));
        Ok(next_horizon_ms)
    }
}

/// Groups neighbours that fit in one segment. Where data expires, only empty ones are joined to
/// another, since a segment lives as long as its newest record.
fn runs<'a>(segments: impl Iterator<Item = (&'a Segment, Offset)>, config: &LogConfig) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (segment, end) in segments {
        let joins = |run: &Run| {
            // Stamping tombstones can make a segment grow a little.
            run.size_bytes + segment.size_bytes <= config.segment_bytes.min(MAX_SEGMENT_BYTES / 2)
                && end.0.abs_diff(run.offsets.start.0) <= i32::MAX as u64
                && (config.retention.is_none() || run.size_bytes == 0 || segment.size_bytes == 0)
        };
        let run = match runs.pop_if(|run| joins(run)) {
            Some(run) => runs.push_mut(run),
            None => runs.push_mut(Run {
                offsets: segment.base..end,
                inputs: Vec::new(),
                size_bytes: 0,
                written_ms: i64::MIN,
            }),
        };
        run.offsets.end = end;
        run.inputs.push((segment.base, segment.size_bytes));
        run.size_bytes += segment.size_bytes;
        run.written_ms = run.written_ms.max(segment.written_ms);
    }
    runs
}
