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
use crate::log::state::LogState;
use crate::types::{Mark, Offset};

/// Leave to have one write in flight.
pub type WriteSlot<'a> = SemaphorePermit<'a>;

/// See the module.
pub struct SegmentWriter {
    state: Rc<LogState>,
    slots: Rc<Semaphore>,
    /// The largest write that the disk has had no room for since it last had, or 0.
    refused_bytes: Cell<u64>,
    /// Log files, and their names, are durable up to here. It is held through every sync, since the
    /// kernel reports a failure to only one of two that overlap.
    durable: Mutex<Mark>,
    /// Its offset, for an append that must not wait for a sync to learn whether it needs one.
    durable_offset: Cell<Offset>,
}

impl SegmentWriter {
    /// For a log that has just been recovered, and so is durable.
    pub fn new(state: Rc<LogState>) -> SegmentWriter {
        let (segments, end) = (state.segments(), state.list().end());
        SegmentWriter {
            slots: segments.resources().write_slots.of(segments.disk()),
            refused_bytes: Cell::new(0),
            durable: Mutex::new(end),
            durable_offset: Cell::new(end.offset),
            state,
        }
    }

    /// The same after another recovery.
    pub fn reset(&self) {
        let end = self.state.list().end();
        *self.durable.try_lock().expect("whoever syncs holds a lock that a truncation takes") = end;
        self.durable_offset.set(end.offset);
        self.refused_bytes.set(0);
    }

    pub fn durable_offset(&self) -> Offset {
        self.durable_offset.get()
    }

    pub async fn slot(&self) -> Result<WriteSlot<'_>> {
        self.slots.acquire().await.map_err(|_| Error::Closed)
    }

    /// Returns how long it took, with the sync if one was due.
    pub async fn write(
        &self,
        slot: WriteSlot<'_>,
        write: &Range<Mark>,
        pieces: Vec<Bytes>,
    ) -> Result<Duration> {
        assert!(self.durable_offset() <= write.start.offset, "what is durable is not overwritten");
        let (segments, mut slot) = (self.state.segments(), Some(slot));
        let mut prepare = pin!(async {
            self.admit(write.end.position - write.start.position).await?;
            segments.file(write.start.segment, Kind::Log, BlockingPool::Append).await
        });
        let prepared = poll_fn(|context| {
            let poll = prepare.as_mut().poll(context);
            // Other logs must not wait while this one opens a file or has the space measured. It
            // has waited for a slot once, so it then writes without one.
            slot.take_if(|_| poll.is_pending());
            poll
        });
        let file = prepared.await?;
        let (is_sync_due, started) = (self.is_sync_due(write.end), Instant::now());
        let written =
            segments.resources().io.write(segments.disk(), &file, pieces, write.start.position);
        let mut result = written.await.map_err(Error::from);
        drop(slot);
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
        config.flush_messages.is_some_and(|limit| unsynced as u64 >= limit)
            || config.flush_interval == Some(Duration::ZERO)
    }

    /// Fails unless the disk has room for this write, and for the last one that found none. A smaller
    /// batch would overtake that one, and only an idempotent producer's has a number that says so.
    async fn admit(&self, size_bytes: u64) -> Result<()> {
        let disk = self.state.segments().disk();
        if self.state.config().uses_reserve {
            return Ok(disk.admit(size_bytes, true).await?);
        }
        let needed_bytes = size_bytes.max(self.refused_bytes.get());
        let admitted = disk.admit(needed_bytes, false).await;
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
        let pool = self.state.config().flush_messages.map_or(pool, |_| BlockingPool::Sync);
        let (segments, mut durable) = (self.state.segments(), self.durable.lock().await);
        let (disk, io) = (segments.disk(), &segments.resources().io);
        disk.check()?;
        if mark <= *durable {
            return Ok(());
        }
        for base in self.segments_written(*durable..mark) {
            let file = segments.file(base, Kind::Log, pool).await?;
            io.counters().syncs.add(1);
            match pool {
                BlockingPool::Sync => io.sync(disk, &file).await?,
                _ => disk.run(pool, move |_| file.sync()).await?,
            }
        }
        if mark.segment != durable.segment {
            segments.run(pool, |disk, dir| Ok(disk.sync_dir(dir)?)).await?;
        }
        *durable = mark;
        self.durable_offset.set(mark.offset);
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
