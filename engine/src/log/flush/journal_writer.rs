//! Makes a log's appends durable in its shard's journal, and leaves the segments to follow.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tailrace_runtime::BlockingPool;

use super::writer::{SegmentWriter, WriteSlot};
use crate::error::Result;
use crate::journal::{Dependent, Member};
use crate::log::config::Durability;
use crate::log::state::LogState;
use crate::types::{Mark, Offset};

/// A write this large pays for a sync of its own, and so is written once and not twice.
const BYPASS_FROM_BYTES: u64 = 128 << 10;

/// See the module.
pub struct JournalWriter {
    state: Rc<LogState>,
    writer: Rc<SegmentWriter>,
    member: Member,
    /// Where its last entry ends.
    end: Cell<Option<Offset>>,
}

impl JournalWriter {
    pub fn new(state: Rc<LogState>, writer: Rc<SegmentWriter>, member: Member) -> JournalWriter {
        JournalWriter { state, writer, member, end: Cell::new(None) }
    }

    /// Whether `write` should go to the journal. All before it must be durable one way or the other,
    /// which it is not in a log that has been buffered.
    pub fn suits(&self, Range { start, end }: &Range<Mark>) -> bool {
        self.state.config().durability == Durability::Synced
            && end.position - start.position < BYPASS_FROM_BYTES
            && (self.end.get() == Some(start.offset)
                || self.writer.durable_offset() == start.offset)
            && !self.state.segments().is_stuck()
    }

    /// Returns how long it took, or `None` if the journal has no room. The caller publishes the write
    /// before it waits for anything.
    pub async fn write(
        self: &Rc<Self>,
        slot: &mut Option<WriteSlot<'_>>,
        write: &Range<Mark>,
        pieces: &[Bytes],
    ) -> Result<Option<Duration>> {
        let (segments, started) = (self.state.segments(), Instant::now());
        let Some(ticket) = self.member.append(write, pieces).await else { return Ok(None) };
        slot.take();
        ticket.durable().await.map_err(|cause| segments.disk().take_offline(cause))?;
        if !segments.hold_unwritten(self.member.behind(), write, pieces) {
            // The write is durable whatever comes of this. A failure refuses the next one.
            let _ = Box::pin(segments.write_out()).await;
        }
        self.end.set(Some(write.end.offset));
        self.member.settle(ticket, self);
        Ok(Some(started.elapsed()))
    }

    /// See [`Flusher::leave_journal`](super::Flusher::leave_journal).
    pub async fn leave(&self) -> Result<()> {
        self.sync().await?;
        self.fence().await
    }

    /// See [`Flusher::abandon`](super::Flusher::abandon).
    pub async fn abandon(&self) {
        // A failure has taken the directory offline, and then it is not deleted.
        let _ = self.fence().await;
        self.state.segments().forget_unwritten().await;
    }

    /// Once this returns, the journal neither replays the log nor syncs it.
    async fn fence(&self) -> Result<()> {
        self.end.set(None);
        let fenced = self.member.fence().await;
        self.writer.finish_syncs().await;
        Ok(fenced.map_err(|cause| self.state.segments().disk().take_offline(cause))?)
    }
}

impl Dependent for JournalWriter {
    fn sync(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            if !self.member.has_entries() {
                return Ok(());
            }
            let end = self.state.list().end();
            self.writer.sync_through(end, BlockingPool::Journal).await
        })
    }
}
