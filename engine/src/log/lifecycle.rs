//! Opening, truncating and closing a log.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tailrace_runtime::{BlockingPool, Disk, IoOwner, OpenMode};
use tokio::sync::MutexGuard;

use super::checkpoint::Checkpoint;
use super::config::LogConfig;
use super::context::LogContext;
use super::durability;
use super::names::{self, Kind};
use super::recovery::{Recovered, recover};
use super::segment::Segment;
use super::state::{Commit, ShardLog, State};
use crate::error::{Error, Result};
use crate::tier::History;
use crate::types::{Mark, Offset};

const COPY_STEP_BYTES: u64 = 1 << 20;

impl ShardLog {
    /// Recovers the log in `dir`, or makes an empty one. All that it holds is then durable, provided
    /// that the directory above `dir` is.
    pub async fn open(
        context: &Rc<LogContext>,
        disk: &Disk,
        dir: &Path,
        config: LogConfig,
        commit: Commit,
    ) -> Result<Rc<ShardLog>> {
        let dir: Arc<Path> = dir.into();
        let (path, interval_bytes, now_ms) =
            (dir.clone(), config.index_interval_bytes, context.now_ms());
        let recovered = disk
            .run(BlockingPool::Recovery, move |disk| recover(disk, &path, interval_bytes, now_ms))
            .await?;
        let log = Rc::new(ShardLog {
            context: context.clone(),
            disk: disk.clone(),
            write_turns: context.write_turns(disk),
            phase: durability::phase(&dir),
            dir,
            config: config.into(),
            commit: commit.into(),
            tiered: Default::default(),
            state: State::new(context.new_key(), recovered).into(),
            queue: Default::default(),
            watchers: Default::default(),
            end_watchers: Default::default(),
            tail: Default::default(),
            recent: Default::default(),
            is_closed: Default::default(),
            tasks: Default::default(),
            generation: Default::default(),
            rewriting_below: Default::default(),
            cancel_compaction: Default::default(),
            compact_after: Default::default(),
            compacting: Default::default(),
            doomed: Default::default(),
            unlinking: Default::default(),
            rewriting: Default::default(),
            writing: Default::default(),
            tending: Default::default(),
            syncing: Default::default(),
        });
        let committed = log.state.borrow().checkpoint.high_watermark;
        log.resume(committed).await?;
        context.logs.borrow_mut().push(Rc::<ShardLog>::downgrade(&log));
        Ok(log)
    }

    /// Picks up after a recovery.
    async fn resume(self: &Rc<Self>, committed: Offset) -> Result<()> {
        let mark = self
            .mark_at(if self.commit.get() == Commit::OnAppend {
                Offset(i64::MAX)
            } else {
                committed
            })
            .await?;
        self.set_high_watermark(mark, u64::MAX);
        self.note_recovered();
        Ok(())
    }

    /// Removes, durably, every batch that reaches `offset`, after writing those that are queued.
    /// If that fails part-way, the directory goes offline.
    pub async fn truncate_to(self: &Rc<Self>, offset: Offset) -> Result<()> {
        let _compacting = self.stop_compaction().await;
        self.drain_queue().await;
        let _locks = (self.writing.lock().await, self.tending.lock().await);
        self.check()?;
        self.unlink_doomed().await?;
        let offset = offset.max(self.bounds().start);
        let cut = self.mark_at(offset).await?;
        let (mut lowered, later) = {
            let state = self.state.borrow();
            if cut.offset >= state.end.offset {
                return Ok(());
            }
            let later: Vec<Offset> =
                state.segments_from(cut.segment)[1..].iter().map(|it| it.base).collect();
            (state.checkpoint, later)
        };
        // In a gap, the batch after the cut starts later than the one before it ends.
        let end = Mark {
            offset: if cut.position == 0 { cut.segment } else { cut.offset.min(offset) },
            ..cut
        };
        if cut.offset < self.bounds().high_watermark {
            // The segment will be copied. Once that has begun, a full disk would take the directory offline.
            self.disk.admit(cut.position, false).await?;
        }
        self.sync_through(cut, BlockingPool::Recovery).await?;
        // A checkpoint that failed late may be in the file all the same, so it is always rewritten.
        if lowered.mark > end {
            (lowered.mark, lowered.index_entries) = (end, Checkpoint::UNKNOWN_ENTRIES);
        }
        lowered.cleaned.to = lowered.cleaned.to.min(end.offset);
        lowered.log_start = self.bounds().start.min(end.offset);
        lowered.high_watermark = lowered.high_watermark.min(end.offset);

        let _rewriting = self.begin_rewrite(Offset(i64::MAX)).await;
        self.forget_files();
        // The high watermark cannot move from here on.
        let committed = self.bounds().high_watermark;
        let copy = cut.offset < committed;
        let (dir, interval_bytes) = (self.dir.clone(), self.config.borrow().index_interval_bytes);
        let now_ms = self.context.now_ms();
        let rewrite = move |disk: &Disk| -> Result<Recovered> {
            lowered.write(disk, &dir)?;
            later.iter().rev().try_for_each(|&base| Segment::remove_files(disk, &dir, base))?;
            disk.sync_dir(&dir)?;
            cut_segment(disk, &Kind::Log.path(&dir, cut.segment), cut.position, copy)?;
            recover(disk, &dir, interval_bytes, now_ms)
        };
        let result = async {
            let recovered = self.disk.run(BlockingPool::Recovery, rewrite).await?;
            self.state.replace(State::new(self.context.new_key(), recovered));
            self.resume(committed).await
        };
        result.await.map_err(|cause| self.disk.take_offline(cause).into())
    }

    /// Removes every record, durably, and has the log go on from `offset`. A crash leaves the start
    /// of the old log, or the new one. If it fails part-way, the directory goes offline.
    pub async fn restart_at(self: &Rc<Self>, offset: Offset) -> Result<()> {
        self.restart_with(offset, None).await
    }

    /// The same, with the epochs and producers that the records before `offset` left behind.
    pub async fn restart_with(
        self: &Rc<Self>,
        offset: Offset,
        history: Option<History>,
    ) -> Result<()> {
        let _compacting = self.stop_compaction().await;
        self.drain_queue().await;
        let _locks = (self.writing.lock().await, self.tending.lock().await);
        self.check()?;
        self.unlink_doomed().await?;
        // With no checkpoint, recovery trusts all but the last segment.
        let end = self.state.borrow().end;
        self.sync_through(end, BlockingPool::Recovery).await?;

        let _rewriting = self.begin_rewrite(Offset(i64::MAX)).await;
        self.forget_files();
        let (dir, interval_bytes) = (self.dir.clone(), self.config.borrow().index_interval_bytes);
        let now_ms = self.context.now_ms();
        let rewrite = move |disk: &Disk| -> Result<Recovered> {
            remove_all(disk, &dir)?;
            if let Some(History { epochs, producers }) = history {
                disk.replace_file(&dir.join(names::EPOCHS), &epochs)?;
                disk.replace_file(&Kind::Snapshot.path(&dir, offset), &producers)?;
                disk.sync_dir(&dir)?;
            }
            Segment::create_files(disk, &dir, offset)?;
            recover(disk, &dir, interval_bytes, now_ms)
        };
        let result = async {
            let recovered = self.disk.run(BlockingPool::Recovery, rewrite).await?;
            self.state.replace(State::new(self.context.new_key(), recovered));
            self.resume(offset).await
        };
        result.await.map_err(|cause| self.disk.take_offline(cause).into())
    }

    /// Ends a pass that is running, and keeps another from starting until the result is dropped.
    async fn stop_compaction(&self) -> MutexGuard<'_, ()> {
        self.cancel_compaction.store(true, Ordering::Relaxed);
        let compacting = self.compacting.lock().await;
        self.cancel_compaction.store(false, Ordering::Relaxed);
        compacting
    }

    /// Refuses new work, writes what is queued, and checkpoints, so that the next open scans nothing.
    pub async fn close(self: &Rc<Self>) -> Result<()> {
        if self.is_closed.replace(true) {
            return Err(Error::Closed);
        }
        self.wake_watchers();
        let _compacting = self.stop_compaction().await;
        self.drain_queue().await;
        let _tending = self.tending.lock().await;
        self.disk
            .run(BlockingPool::Recovery, Disk::release_space_if_short)
            .await
            .unwrap_or_default();
        let result = self.checkpoint_on(BlockingPool::Recovery).await;
        drop(self.unlinking.lock().await);
        self.forget_files();
        result.and_then(|()| Ok(self.disk.check()?))
    }

    /// Closes a log that is about to be deleted. Once this returns, it changes no file again.
    pub async fn discard(&self) {
        self.is_closed.set(true);
        self.wake_watchers();
        self.fail_queued(&Error::Closed);
        let _compacting = self.stop_compaction().await;
        let _locks =
            (self.writing.lock().await, self.tending.lock().await, self.unlinking.lock().await);
        self.forget_files();
    }
}

/// What describes the segments goes first, and then the segments from the newest, one at a time.
fn remove_all(disk: &Disk, dir: &Path) -> Result<()> {
    disk.remove_file(&dir.join(names::CHECKPOINT))?;
    disk.sync_dir(dir)?;
    disk.remove_file(&dir.join(names::EPOCHS))?;
    let mut bases = Vec::new();
    for entry in disk.list(dir)? {
        match names::parse(&entry.name) {
            Some((Kind::Log, base)) => bases.push(base),
            Some((Kind::Snapshot, _)) => disk.remove_file(&dir.join(entry.name))?,
            _ => {}
        }
    }
    disk.sync_dir(dir)?;
    bases.sort_unstable();
    bases.into_iter().rev().try_for_each(|base| {
        Segment::remove_files(disk, dir, base)?;
        Ok(disk.sync_dir(dir)?)
    })
}

/// The kernel sends pages, not copies, so bytes that may be queued on a socket are left in the old
/// file, and the log goes on in a `copy`.
fn cut_segment(
    disk: &Disk,
    path: &Path,
    size_bytes: u64,
    copy: bool,
) -> tailrace_runtime::Result<()> {
    let old = disk.open(path, OpenMode::Write)?;
    if !copy {
        return old.cut_to(size_bytes);
    }
    disk.replace_file_with(path, |new| {
        let mut buffer = Vec::new();
        (0..size_bytes).step_by(COPY_STEP_BYTES as usize).try_for_each(|position| {
            buffer.resize((size_bytes - position).min(COPY_STEP_BYTES) as usize, 0);
            disk.read_cold(&old, IoOwner::CATCH_UP, &mut buffer, position)?;
            new.write_all_at(&buffer, position)
        })
    })
}
