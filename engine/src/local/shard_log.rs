//! The calls on one log. Each is passed to the part of `crate::log` that owns the answer.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use tailrace_runtime::{BlockingPool, Disk, IoOwner, Socket};

use super::context::LogContext;
use crate::batch::{BatchHeader, ValidBatch};
use crate::error::{Error, Result};
use crate::format::History;
use crate::log::append::{Appending, Outcome, Tally};
use crate::log::config::LogConfig;
use crate::log::export::{self, Backlog, Export};
use crate::log::heal::Patch;
use crate::log::lifecycle::Parts;
use crate::log::read::timed::{self, TimedOffset};
use crate::log::read::{self, ReadPlan, ReadRequest, Source};
use crate::log::state::{Bounds, Commit, ProducerState, Tiered, Visibility, Watcher};
use crate::log::stats::{self, Footprint};
use crate::types::{LeaderEpoch, Offset};

/// A log, on the shard that owns it.
pub struct ShardLog {
    parts: Rc<Parts>,
    context: Rc<LogContext>,
}

/// # Opening and closing
impl ShardLog {
    /// Recovers the log in `dir`, or makes an empty one. All that it holds is then durable, provided
    /// that the directory above `dir` is. The caller sees to it that nobody else has it open, and that
    /// any journal which it used has been [replayed](super::JournalDir::recover).
    pub async fn open(
        context: &Rc<LogContext>,
        disk: &Disk,
        dir: &Path,
        config: LogConfig,
        commit: Commit,
    ) -> Result<Rc<ShardLog>> {
        let (resources, journal) = (context.resources().clone(), context.journal_for(disk));
        let parts = Rc::new(
            Parts::open(resources, disk.clone(), dir.into(), config, commit, journal).await?,
        );
        context.add(&parts);
        Ok(Rc::new(ShardLog { parts, context: context.clone() }))
    }

    /// What it shares with the other logs of its shard.
    pub fn context(&self) -> &Rc<LogContext> {
        &self.context
    }

    /// The disk that holds it. [`Disk::offline`] tells of a failure, which watchers do not hear of.
    pub fn disk(&self) -> &Disk {
        self.parts.state.segments().disk()
    }

    /// Replaces its settings. They apply at once, to the open segment too.
    pub fn reconfigure(&self, config: LogConfig) {
        self.parts.state.reconfigure(config);
    }

    /// Fails if the log is closed or its directory is offline.
    pub fn check(&self) -> Result<()> {
        self.parts.state.segments().check()
    }

    /// Refuses new work, writes what is queued, and checkpoints, so that the next open scans nothing.
    pub async fn close(&self) -> Result<()> {
        self.parts.close().await
    }

    /// Closes a log whose directory is about to be deleted, and stores nothing more. Once this
    /// returns, it changes no file again.
    pub async fn discard(&self) {
        self.parts.discard().await;
    }
}

/// # Appending
impl ShardLog {
    /// Queues a batch to get the next offsets. When the result says so it is visible, and as durable
    /// as [`LogConfig::durability`] asks. The caller bounds what it queues.
    pub fn append(&self, batch: ValidBatch, epoch: LeaderEpoch) -> Appending {
        let (outcome, appending) = Outcome::awaited();
        self.parts.appender.enqueue(batch, Some(epoch), outcome);
        appending
    }

    /// As [`ShardLog::append`], with the outcome going to a slot of `tally`.
    pub fn append_to_tally(
        &self,
        batch: ValidBatch,
        epoch: LeaderEpoch,
        (tally, slot): (Rc<dyn Tally>, usize),
    ) {
        self.parts.appender.enqueue(batch, Some(epoch), Outcome::Tallied(tally, slot));
    }

    /// As [`ShardLog::append`], for a batch that has its offsets and epoch from a leader.
    pub fn append_as_follower(&self, batch: ValidBatch) -> Appending {
        let (outcome, appending) = Outcome::awaited();
        self.parts.appender.enqueue(batch, None, outcome);
        appending
    }

    /// For a log whose disk hangs: answers now, with [`DiskHung`](crate::Error::DiskHung), for every
    /// batch of a tally.
    pub fn refuse_waiting(&self) {
        self.parts.appender.refuse_tallied();
    }

    /// Returns once every batch queued so far has been written, or has failed.
    pub async fn drain_queue(&self) {
        self.parts.appender.drain().await;
    }

    /// Puts every append that has completed in its segment, and syncs that.
    pub async fn flush(&self) -> Result<()> {
        self.check()?;
        self.parts.flusher.lock().await.sync_to_end(BlockingPool::Background).await
    }

    /// Notes a batch that was refused and will be sent again, so that those behind it wait for it.
    pub fn expect_retry(&self, header: &BatchHeader) {
        self.parts.state.expect_retry(header, header.base_sequence());
    }

    /// One producer, if it is remembered.
    pub fn producer(&self, id: i64) -> Option<ProducerState> {
        self.parts.state.producers().get(id).map(|it| ProducerState::of(id, it))
    }

    /// All that have written here.
    pub fn producers(&self) -> Vec<ProducerState> {
        let producers = self.parts.state.producers();
        let all = producers.iter().map(|(id, it)| ProducerState::of(id, it));
        all.filter(|it| it.last_sequence.is_some() || it.coordinator_epoch.is_some()).collect()
    }
}

/// # Reading
impl ShardLog {
    /// The log's offsets now.
    pub fn bounds(&self) -> Bounds {
        self.parts.state.bounds()
    }

    /// The plan for a reader that has caught up, which is most of what readers at the tail ask.
    /// `None` means that [`ShardLog::read_hot`] must answer.
    pub fn read_caught_up(&self, offset: Offset, visibility: Visibility) -> Option<ReadPlan> {
        read::caught_up(&self.parts.state, offset, visibility)
    }

    /// Says where the requested batches are, if that is in memory or the page cache. `None` means
    /// that they, or the way to them, are on the disk. A read of the tail finishes without waiting.
    pub fn read_hot(&self, request: ReadRequest) -> impl Future<Output = Result<Option<ReadPlan>>> {
        read::hot(&self.parts.state, request).inspect_err(|error| self.parts.note_failure(error))
    }

    /// The same, wherever they are. Those on the disk are staged, in `owner`'s share of what appends
    /// leave of it. It gives at most [`LogContext::stage_bytes`], or one batch.
    pub async fn read_cold(&self, request: ReadRequest, owner: IoOwner) -> Result<ReadPlan> {
        self.noting(read::cold(&self.parts.state, request, owner).await)
    }

    /// The requested batches, in a buffer of the caller's own.
    pub async fn read(&self, request: ReadRequest, owner: IoOwner) -> Result<Bytes> {
        let plan = match self.read_hot(request).await? {
            Some(plan) => plan,
            None => self.read_cold(request, owner).await?,
        };
        self.load(plan.source).await
    }

    /// Copies a plan's batches into one buffer.
    pub async fn load(&self, source: Source) -> Result<Bytes> {
        read::load(self.parts.state.segments(), source).await
    }

    /// Sends a plan's batches as they are stored: those in the page cache by `sendfile`, and cold ones
    /// in the steps that appends leave room for. A staged copy stays
    /// in `owner`'s share of the cold lane's memory until the peer has taken it.
    pub async fn send(&self, source: Source, socket: &Socket, owner: IoOwner) -> io::Result<()> {
        read::send(self.parts.state.segments(), source, socket, owner).await
    }

    /// Tells `watcher` of every move from `seen` of the high watermark, or of the end of the log if it
    /// may read that far, until it stops waiting.
    pub fn watch(&self, visibility: Visibility, seen: Offset, watcher: Rc<dyn Watcher>) {
        self.parts.state.watch(visibility, seen, watcher);
    }

    /// Has every watcher look again.
    pub fn wake_watchers(&self) {
        self.parts.state.wake_watchers();
    }

    /// The first record whose timestamp is at least `timestamp_ms`. It may be uncommitted.
    pub async fn find_time(
        &self,
        timestamp_ms: i64,
        owner: IoOwner,
    ) -> Result<Option<TimedOffset>> {
        self.noting(timed::find_time(&self.parts.state, timestamp_ms, owner).await)
    }

    /// The largest timestamp in the indexes, if any record has had one. That record may be gone: see
    /// [`ShardLog::max_remaining_timestamp`].
    pub fn max_timestamp(&self) -> Option<i64> {
        let list = self.parts.state.list();
        list.all().iter().map(|it| it.indexes.max_timestamp()).max().filter(|&it| it >= 0)
    }

    /// The largest timestamp of the records that are neither before the log's start nor compacted
    /// away. It reads the segments whose indexes leave room for that.
    pub async fn max_remaining_timestamp(&self, owner: IoOwner) -> Result<Option<i64>> {
        self.noting(timed::max_remaining(&self.parts.state, owner).await)
    }

    fn noting<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.parts.note_failure(error))
    }
}

/// # Replicating
impl ShardLog {
    /// Changes what moves the high watermark. [`Commit::OnAppend`] commits all that is written.
    pub fn set_commit(&self, commit: Commit) {
        if commit != self.parts.state.commit() {
            self.parts.state.set_commit(commit);
            self.parts.flusher.note_synced_later();
        }
    }

    /// Raises the high watermark to `offset`, or to the end of the last write below it. That takes
    /// no look at a file.
    pub fn commit_through(&self, offset: Offset) {
        self.parts.state.commit_through(offset);
    }

    /// With false, retention deletes only what lies before the start, or what the remote store has.
    /// It is for a replica that does not lead, whose start follows its leader's.
    pub fn set_decides_start(&self, decides: bool) {
        self.parts.retention.set_decides_start(decides);
    }

    /// Starts a leader epoch at the end of the log.
    pub fn begin_epoch(&self, epoch: LeaderEpoch) {
        self.parts.state.begin_epoch(epoch);
    }

    /// The last epoch begun or written in.
    pub fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.parts.state.epochs().latest()
    }

    /// The epoch that wrote `offset`, or that will.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.parts.state.epochs().at(offset)
    }

    /// The latest epoch up to `epoch`, and the offset where it ends.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.parts.state.epochs().end_of(epoch, self.bounds().end)
    }

    /// The offset below which no key has two records, durably.
    pub fn compacted_to(&self) -> Offset {
        self.parts.flusher.checkpoint().cleaned.to
    }

    /// Has compaction keep the tombstones and markers from `offset` on, however old they are. Until
    /// this is called, it keeps none for longer than the settings say.
    pub fn keep_tombstones_from(&self, offset: Offset) {
        self.parts.compactor.keep_tombstones_from(offset);
    }

    /// Below this it may lack tombstones and markers, and has none of the records that they ended.
    pub fn dropped_below(&self) -> Offset {
        self.parts.state.dropped_below()
    }

    /// Says the same of a log that this one copies. It is stored with the next checkpoint.
    pub fn note_dropped_below(&self, offset: Offset) {
        self.parts.state.note_dropped_below(offset);
    }

    /// The first tombstone or marker that the last pass kept only for that reason.
    pub fn held_tombstone(&self) -> Option<Offset> {
        self.parts.compactor.first_held()
    }

    /// Has the records before `offset` sealed and compacted, however few of the log's they are.
    pub fn want_compacted_to(&self, offset: Offset) {
        self.parts.state.want_compacted_to(offset);
    }

    /// Removes, durably, every batch that reaches `offset`, after writing those that are queued.
    /// If that fails part-way, the directory goes offline.
    pub async fn truncate_to(&self, offset: Offset) -> Result<()> {
        self.parts.truncate_to(offset).await
    }

    /// Removes every record, durably, and has the log go on from `offset`. A crash leaves the start
    /// of the old log, or the new one. If it fails part-way, the directory goes offline.
    pub async fn restart_at(&self, offset: Offset) -> Result<()> {
        self.restart_with(offset, None).await
    }

    /// The same, with the epochs and producers that the records before `offset` left behind.
    pub async fn restart_with(&self, offset: Offset, history: Option<History>) -> Result<()> {
        self.parts.restart_at(offset, history).await
    }
}

/// # Deleting and checking
///
/// All but the first are what [`LogContext`]'s tasks do, for a caller that chooses the moment.
impl ShardLog {
    /// Makes `offset` the start of the log, durably, unless it starts later already. Returns the start.
    pub async fn delete_before(&self, offset: Offset) -> Result<Offset> {
        self.parts.retention.delete_before(offset).await
    }

    /// Rolls the active segment if it is old enough, and deletes the segments that have expired.
    pub async fn enforce_retention(&self) -> Result<()> {
        self.parts.retention.enforce().await
    }

    /// How badly the log needs compacting, if that is due: the share of it that is dirty, or more
    /// than 1 if a deadline has passed.
    pub fn compaction_need(&self) -> Option<f64> {
        self.parts.compactor.need()
    }

    /// Runs one pass, with a key map of at most `map_bytes`. If the keys do not fit, the next pass
    /// goes on from where they stopped.
    pub async fn compact(&self, map_bytes: usize) -> Result<()> {
        self.noting(self.parts.compactor.compact(map_bytes).await)
    }

    /// Checks every batch, at no more than `bytes_per_second`, and rebuilds the indexes that are wrong.
    pub async fn scrub(&self, bytes_per_second: u64) {
        self.parts.scrub(bytes_per_second).await;
    }
}

/// # Repairing
impl ShardLog {
    /// The offsets that are known to be damaged or missing, in order. Reads fail there, also after a
    /// restart. A range is empty where the damage took no record.
    pub fn holes(&self) -> Vec<Range<Offset>> {
        self.parts.holes()
    }

    /// Begins to fill one of those.
    pub fn patch(&self, hole: &Range<Offset>) -> Result<Patch> {
        Patch::begin(&self.parts, hole)
    }

    /// Call after a repair that has left holes. It frees what a failed [`Patch`] has written, and tries
    /// again to read what the disk would not give.
    pub async fn after_failed_repair(&self) -> Result<()> {
        self.parts.retry_unreadable();
        Patch::clear_up(&self.parts).await
    }
}

/// # Statistics
impl ShardLog {
    /// The size of its segments.
    pub fn size_bytes(&self) -> u64 {
        self.parts.state.list().size_bytes()
    }

    /// What it takes of its disk, and since when. `None` if it has been empty since it was opened.
    pub fn footprint(&self) -> Option<Footprint> {
        Footprint::of(&self.parts.state, self.parts.flusher.checkpoint().cleaned.to)
    }

    /// The time since its last append.
    pub fn idle_time(&self) -> Option<Duration> {
        stats::idle_time(&self.parts.state)
    }

    /// The age of the oldest record from which on the log is in the page cache. It looks at a few
    /// dozen pages and reads none, so it is an estimate. It may wait for files to be opened.
    pub async fn page_cache_span(&self) -> Result<Duration> {
        stats::page_cache_span(&self.parts.state).await
    }

    /// For how long the oldest open transaction has been open, or known to this log.
    pub fn oldest_transaction(&self) -> Option<Duration> {
        let opened_ms = self.parts.state.producers().oldest_opened_ms()?;
        Some(stats::age(&self.parts.state, opened_ms))
    }
}

/// # Tiering
impl ShardLog {
    /// Says how much of the partition is in the remote store.
    pub fn set_tiered(&self, tiered: Option<Tiered>) {
        self.parts.state.set_tiered(tiered);
    }

    /// What was last said of that.
    pub fn tiered(&self) -> Option<Tiered> {
        self.parts.state.tiered()
    }

    /// Whether this log's records before `end` are those of a log whose last one had `last_epoch`.
    pub fn agrees_with(&self, end: Offset, last_epoch: Option<LeaderEpoch>) -> bool {
        self.parts.state.agrees_with(end, last_epoch)
    }

    /// A time of day that has surely come, by which its records expire. See
    /// [`LogContext::agree_on_time`](super::LogContext::agree_on_time).
    pub fn sure_ms(&self) -> i64 {
        self.parts.state.sure_ms()
    }

    /// What it holds from `from` on.
    pub fn backlog(&self, from: Offset) -> Backlog {
        export::backlog(&self.parts.state, &self.parts.flusher, from)
    }

    /// From `from`, or the start of the log, to the end of that segment, if it is due for upload.
    /// Replicas roll at different offsets, so `from` may lie inside one.
    pub async fn export(&self, from: Offset) -> Result<Option<Export>> {
        let Parts { state, flusher, .. } = &*self.parts;
        self.noting(state.segments().stable(from, || Export::begin(state, flusher, from)).await)
    }

    /// Has the segment looked at in which an [`Export`] has met this error, if it may be damage.
    pub fn note_failure(&self, error: &Error) {
        self.parts.note_failure(error);
    }
}
