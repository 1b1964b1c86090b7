//! Gathers entries into frames, and writes those one at a time.
//!
//! One buffer fills while the other is being written. A write costs much the same whatever it holds,
//! so it does not begin while entries are still arriving. A lone append waits only for the shard to
//! look at its sockets.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tailrace_runtime::{Buffer, Io};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::store::Store;
use crate::error::Result;
use crate::format::journal::layout::{BLOCK_BYTES, Entry, FRAME_HEADER_BYTES, FrameHeader};

/// The longest that a frame goes on gathering once it could be written.
const GATHER_FOR: Duration = Duration::from_micros(500);

/// It stops sooner after this many turns of the loop with no new entry: one for a request to be read,
/// and one for its log to take it.
const QUIET_TURNS: u32 = 2;

/// A frame takes this many entries for each such time that the last write took, which is more than a
/// shard can make. So a slow disk is not held back. On a quick one a backlog waits in the logs' queues,
/// where it makes fewer entries, and a frame's logs are still in the CPU's cache when its write ends.
const ENTRIES_EACH: (usize, Duration) = (256, Duration::from_millis(2));

struct Frame {
    sequence: u64,
    result: OnceCell<Result<()>>,
    written: Notify,
}

/// A place in a frame. The frame's space is not freed while this lives.
pub struct Ticket(Rc<Frame>);

impl Ticket {
    pub fn sequence(&self) -> u64 {
        self.0.sequence
    }

    /// After an error the journal's directory is offline.
    pub async fn durable(&self) -> Result<()> {
        loop {
            match self.0.result.get() {
                Some(result) => return result.clone(),
                None => self.0.written.notified().await,
            }
        }
    }
}

struct Filling {
    frame: Rc<Frame>,
    buffer: Buffer,
    len: usize,
    entries: usize,
}

/// See the module.
pub struct Frames {
    io: Io,
    store: Rc<Store>,
    filling: RefCell<Option<Filling>>,
    /// Told when the frame that was filling is taken, and when the task ends.
    taken: Notify,
    /// Oldest first, from the oldest that is still being written or has a ticket.
    unsettled: RefCell<VecDeque<(u64, Weak<Frame>)>>,
    next_sequence: Cell<u64>,
    durable_end: Cell<u64>,
    max_entries: Cell<usize>,
    has_task: Cell<bool>,
}

impl Frames {
    pub fn new(io: Io, store: Rc<Store>) -> Frames {
        let (filling, taken, unsettled, next_sequence, durable_end, has_task) = Default::default();
        let max_entries = Cell::new(ENTRIES_EACH.0);
        Frames {
            io,
            store,
            filling,
            taken,
            unsettled,
            next_sequence,
            durable_end,
            max_entries,
            has_task,
        }
    }

    /// The frames before this one are durable.
    pub fn durable_end(&self) -> u64 {
        self.durable_end.get()
    }

    /// The appends in the frames before this one have become parts of their logs.
    pub fn settled_end(&self) -> u64 {
        let mut unsettled = self.unsettled.borrow_mut();
        while unsettled.pop_front_if(|(_, frame)| frame.strong_count() == 0).is_some() {}
        unsettled.front().map_or(u64::MAX, |(sequence, _)| *sequence).min(self.durable_end())
    }

    /// Copies `entry` into the next frame that has room. `None` if the journal has none.
    pub async fn add(self: &Rc<Self>, entry: &Entry<'_>) -> Option<Ticket> {
        let (size_bytes, frame_bytes) = (entry.size_bytes(), self.store.frame_bytes());
        let is_append = entry.append.is_some();
        while FRAME_HEADER_BYTES + size_bytes <= frame_bytes && self.store.has_room(is_append) {
            let is_full = |it: &Filling| {
                it.len + size_bytes > frame_bytes || it.entries >= self.max_entries.get()
            };
            if self.filling.borrow().as_ref().is_some_and(is_full) {
                self.taken.notified().await;
                continue;
            }
            let mut filling = self.filling.borrow_mut();
            let filling = filling.get_or_insert_with(|| self.begin_frame());
            entry.encode(&mut filling.buffer.as_mut()[filling.len..][..size_bytes]);
            filling.len += size_bytes;
            filling.entries += 1;
            return Some(Ticket(filling.frame.clone()));
        }
        None
    }

    /// Waits until no frame is filling or being written.
    pub async fn finish(&self) {
        while self.has_task.get() {
            self.taken.notified().await;
        }
    }

    fn filled_bytes(&self) -> usize {
        self.filling.borrow().as_ref().map_or(0, |filling| filling.len)
    }

    fn begin_frame(self: &Rc<Self>) -> Filling {
        let sequence = self.next_sequence.replace(self.next_sequence.get() + 1);
        let frame = Rc::new(Frame { sequence, result: OnceCell::new(), written: Notify::new() });
        self.settled_end();
        self.unsettled.borrow_mut().push_back((sequence, Rc::downgrade(&frame)));
        if !self.has_task.replace(true) {
            tokio::task::spawn_local(self.clone().write_all());
        }
        let buffer = self.store.buffers.borrow_mut().pop().expect("at most one is being written");
        Filling { frame, buffer, len: FRAME_HEADER_BYTES, entries: 0 }
    }

    async fn write_all(self: Rc<Self>) {
        while self.filled_bytes() > 0 {
            self.gather().await;
            let Some(Filling { frame, buffer, len, .. }) = self.filling.take() else { break };
            self.taken.notify_waiters();
            let result = self.write(frame.sequence, buffer, len).await;
            let result = result.map_err(|cause| self.store.disk().take_offline(cause).into());
            frame.result.get_or_init(|| result);
            frame.written.notify_waiters();
        }
        self.has_task.set(false);
        self.taken.notify_waiters();
    }

    async fn gather(&self) {
        let (started, mut quiet_turns) = (Instant::now(), 0);
        while quiet_turns < QUIET_TURNS && started.elapsed() < GATHER_FOR {
            let before = self.filled_bytes();
            tokio::task::yield_now().await;
            quiet_turns = if self.filled_bytes() == before { quiet_turns + 1 } else { 0 };
        }
    }

    async fn write(&self, sequence: u64, mut buffer: Buffer, len: usize) -> Result<()> {
        let (disk, stats) = (self.store.disk(), self.store.stats());
        disk.check()?;
        assert_eq!(sequence, self.durable_end(), "a frame vouches for the one before it");
        let padded = len.next_multiple_of(BLOCK_BYTES);
        buffer.as_mut()[len..padded].fill(0);
        FrameHeader::encode(&mut buffer.as_mut()[..len], self.store.salt(), sequence);
        let ((file, position), started) = (self.store.place(sequence, padded), Instant::now());
        let target = (&file.frames, file.flush);
        let buffer = self.io.write_durably(disk, target, buffer, padded, position).await?;
        self.store.buffers.borrow_mut().push(buffer);
        self.durable_end.set(sequence + 1);
        let took = started.elapsed();
        self.max_entries.set(ENTRIES_EACH.0 * (1 + took.div_duration_f32(ENTRIES_EACH.1) as usize));
        stats.write_times.record(took);
        stats.writes.add(1);
        stats.written_bytes.add(padded as u64);
        Ok(disk.check()?)
    }
}
