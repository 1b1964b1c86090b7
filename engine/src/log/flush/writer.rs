//! Puts appends in the segment files, syncs those, and keeps the durable mark.
//!
//! Only a sync that an append waits for uses the ring. The rest run on the disk's threads.

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tailrace_runtime::{BlockingPool, File};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::error::{Error, Result};
use crate::format::names::Kind;
use crate::log::config::Durability;
use crate::log::state::LogState;
use crate::types::{Mark, Offset};

/// Leave to have one write in flight.
pub type WriteSlot<'a> = SemaphorePermit<'a>;

/// Keeps `slot` through `work` unless that has to wait. Other logs must not wait while this one opens
/// a file or has the space measured. It has waited for a slot once, so it then writes without one.
async fn unless_it_waits<T>(slot: &mut Option<WriteSlot<'_>>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    let polled = poll_fn(|context| {
        let poll = work.as_mut().poll(context);
        slot.take_if(|_| poll.is_pending());
        poll
    });
    polled.await
}

/// See the module.
pub struct SegmentWriter {
    state: Rc<LogState>,
    slots: Rc<Semaphore>,
    /// The largest write that the disk has had no room for since it last had, or 0.
    refused_bytes: Cell<u64>,
    /// Log files, and their names, are durable up to here. It is held through every sync, since the
    /// kernel reports a failure to only one of two that overlap.
    durable: Mutex<Mark>,
    /// A copy, for an append that must not wait for a sync to learn whether it needs one.
    durable_mark: Cell<Mark>,
}

impl SegmentWriter {
    /// For a log that has just been recovered, and so is durable.
    pub fn new(state: Rc<LogState>) -> SegmentWriter {
        let (segments, end) = (state.segments(), state.list().end());
        SegmentWriter {
            slots: segments.resources().write_slots.of(segments.disk()),
            refused_bytes: Cell::new(0),
            durable: Mutex::new(end),
            durable_mark: Cell::new(end),
            state,
        }
    }

    /// The same after another recovery.
    pub async fn reset(&self) {
        let (mut durable, end) = (self.durable.lock().await, self.state.list().end());
        *durable = end;
        self.durable_mark.set(end);
        self.refused_bytes.set(0);
    }

    pub fn durable_offset(&self) -> Offset {
        self.durable_mark().offset
    }

    pub fn durable_mark(&self) -> Mark {
        self.durable_mark.get()
    }

    /// Returns once the syncs that have begun have ended.
    pub async fn finish_syncs(&self) {
        drop(self.durable.lock().await);
    }

    pub async fn slot(&self) -> Result<WriteSlot<'_>> {
        self.slots.acquire().await.map_err(|_| Error::Closed)
    }

    /// Returns how long it took, with the sync if one was due.
    pub async fn write(
        &self,
        mut slot: Option<WriteSlot<'_>>,
        write: &Range<Mark>,
        pieces: Vec<Bytes>,
    ) -> Result<Duration> {
        assert!(self.durable_offset() <= write.start.offset, "what is durable is not overwritten");
        let segments = self.state.segments();
        let file =
            segments.file_through(write.start.segment, write.start.position, BlockingPool::Append);
        let file = unless_it_waits(&mut slot, file).await?;
        let (is_sync_due, started) = (self.is_sync_due(write.end), Instant::now());
        segments.note_file_writing(&file);
        let written =
            segments.resources().io.write(segments.disk(), &file, pieces, write.start.position);
        let mut result = written.await.map_err(Error::from);
        drop(slot);
        segments.note_file_written(&file);
        if result.is_ok() && is_sync_due {
            result = Box::pin(self.sync_through(write.end, BlockingPool::Sync)).await;
        }
        match result {
            Ok(()) => Ok(started.elapsed()),
            Err(error) => Err(Box::pin(self.undo(file, write.start.position, error)).await),
        }
    }

    fn is_sync_due(&self, end: Mark) -> bool {
        let (config, unsynced) = (self.state.config(), end.offset.0 - self.durable_offset().0);
        config.durability == Durability::Synced
            || config.flush_messages.is_some_and(|limit| unsynced as u64 >= limit)
            || config.flush_interval == Some(Duration::ZERO)
    }

    /// Fails unless the disk has room for this write, and for the last one that found none. A smaller
    /// batch would overtake that one, and only an idempotent producer's has a number that says so.
    pub async fn admit(&self, slot: &mut Option<WriteSlot<'_>>, size_bytes: u64) -> Result<()> {
        let disk = self.state.segments().disk();
        if self.state.config().uses_reserve {
            return Ok(unless_it_waits(slot, disk.admit(size_bytes, true)).await?);
        }
        let needed_bytes = size_bytes.max(self.refused_bytes.get());
        let admitted = unless_it_waits(slot, disk.admit(needed_bytes, false)).await;
        self.refused_bytes.set(if admitted.is_ok() { 0 } else { needed_bytes });
        Ok(admitted?)
    }

    /// Cuts off what a failed write may have left. Returns the error to report.
    async fn undo(&self, file: File, position: u64, error: Error) -> Error {
        let (disk, durable) = (self.state.segments().disk(), self.durable.lock().await);
        assert!(*durable <= self.state.list().end(), "what is durable is not cut off");
        let cut = disk.run(BlockingPool::Sync, move |disk| {
            // The write may have met a disk that another process has filled. A look ends the allowance.
            let _ = disk.refresh_space();
            disk.check().and_then(|()| file.cut_to(position))
        });
        cut.await.map_or_else(|cause| disk.take_offline(cause).into(), |()| error)
    }

    /// Makes the log durable up to `mark`.
    pub async fn sync_through(&self, mark: Mark, pool: BlockingPool) -> Result<()> {
        // An append may come to wait for this sync, and so must not wait for the background.
        let is_awaited = {
            let config = self.state.config();
            config.durability == Durability::Synced || config.flush_messages.is_some()
        };
        let pool = match pool {
            BlockingPool::Journal => pool,
            _ if is_awaited => BlockingPool::Sync,
            _ => pool,
        };
        let (segments, mut durable) = (self.state.segments(), self.durable.lock().await);
        let (disk, io) = (segments.disk(), &segments.resources().io);
        disk.check()?;
        if mark <= *durable {
            return Ok(());
        }
        for base in self.segments_written(*durable..mark) {
            let end = if base == mark.segment { mark.position } else { u64::MAX };
            let file = segments.file_through(base, end, pool).await?;
            io.counters().syncs.add(1);
            let sync = async {
                match pool {
                    BlockingPool::Sync => io.sync(disk, &file).await,
                    _ => disk.run(pool, move |_| file.sync()).await,
                }
            };
            segments.resources().files.sync(segments.file_key(base, Kind::Log), disk, sync).await?;
        }
        if mark.segment != durable.segment {
            segments.run(pool, |disk, dir| Ok(disk.sync_dir(dir)?)).await?;
        }
        *durable = mark;
        self.durable_mark.set(mark);
        Ok(())
    }

    /// The segments that have bytes between two marks.
    fn segments_written(&self, Range { start, end }: Range<Mark>) -> Vec<Offset> {
        let list = self.state.list();
        let from = |base| if base == start.segment { start.position } else { 0 };
        let to = |base, size_bytes| if base == end.segment { end.position } else { size_bytes };
        let within = list.from(start.segment).iter().take_while(|it| it.base <= end.segment);
        within.filter(|it| to(it.base, it.size_bytes) > from(it.base)).map(|it| it.base).collect()
    }
}
