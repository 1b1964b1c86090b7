//! The write-ahead journal: one write makes the appends to all of a shard's logs durable.
//!
//! | Part | Owns |
//! |---|---|
//! | `file` | Nothing: the blocking calls that make the file, extend it and write its header |
//! | `extents` | Which parts of the file are in use |
//! | `store` | The file, its growth, and its header |
//! | `frames` | Gathering entries, and the one write in flight |
//! | `reclaim` | Which logs depend on the journal, and syncing them to free its space |
//!
//! Nothing waits for room. With none, or no file yet, a log syncs its own segment.

mod extents;
mod file;
mod frames;
mod reclaim;
mod store;

use std::cell::Cell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use frames::Frames;
pub use frames::Ticket;
pub use reclaim::Dependent;
use reclaim::Reclaimer;
use store::Store;
use tailrace_runtime::{Charge, Counter, Disk, Gauge, Histogram, MemoryPool};

use crate::error::Result;
use crate::format::journal::layout::{BLOCK_BYTES, Entry, Label, MAX_FRAME_BYTES};
use crate::format::journal::{self, OnDamage};
use crate::resources::{Blocks, Resources, WriteBehind};
use crate::types::Mark;

/// A directory whose journals have been replayed, so that its logs may be opened.
#[derive(Clone)]
pub struct JournalDir {
    disk: Disk,
    path: Arc<Path>,
    real_path: Arc<Path>,
    journals: Arc<AtomicUsize>,
}

impl JournalDir {
    /// Calls [`journal::replay`], which damage fails. It blocks. The caller has locked `dir`.
    pub fn recover(disk: &Disk, dir: &Path, elsewhere: &[PathBuf]) -> Result<JournalDir> {
        let journal::Replayed { journals, logs, size_bytes, .. } =
            journal::replay(disk, dir, elsewhere, OnDamage::Refuse)?;
        if journals > 0 {
            let dir = dir.display();
            tracing::info!("replayed {size_bytes} bytes to {logs} logs from the journals in {dir}");
        }
        let (path, real_path) = (dir.into(), journal::real_path(dir).into());
        Ok(JournalDir { disk: disk.clone(), path, real_path, journals: Arc::default() })
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// What one shard's journal may use.
#[derive(Clone, Copy, Debug)]
pub struct JournalConfig {
    /// The most that its file grows to. Below 24 KiB there is no file.
    pub max_bytes: u64,
    /// For its two frames, and for the bytes that wait to be written to their segments. It comes out
    /// of [`Budget::tail`](crate::local::Budget::tail).
    pub memory_bytes: usize,
    /// Whether logs on any disk use it, or only those on its own.
    pub serves_every_disk: bool,
}

impl JournalConfig {
    /// A `max_bytes` with which a thousand busy logs are seldom synced.
    pub const MAX_BYTES: u64 = 512 << 20;
}

/// What one journal has done, and how full it is. Any thread may read it.
#[derive(Debug, Default)]
pub struct JournalStats {
    /// How long its writes took.
    pub write_times: Histogram,
    /// The writes that producers waited for.
    pub writes: Counter,
    /// The appends in them. One log's batches that came together are one append.
    pub appends: Counter,
    /// The size of those batches.
    pub appended_bytes: Counter,
    /// All that was written to the file, with padding, headers and the zeros of its growth.
    pub written_bytes: Counter,
    /// How much of the file holds writes that segments may lack.
    pub used_bytes: Gauge,
    /// The size of the file.
    pub size_bytes: Gauge,
    /// The most that it grows to.
    pub max_bytes: Gauge,
    unwritten: Option<MemoryPool>,
}

impl JournalStats {
    /// The memory that holds bytes which wait to be written to their segments.
    pub fn unwritten_bytes(&self) -> u64 {
        self.unwritten.as_ref().map_or(0, |pool| pool.used_bytes() as u64)
    }
}

/// One shard's journal in one directory.
pub struct Journal {
    dir: JournalDir,
    serves_every_disk: bool,
    store: Rc<Store>,
    frames: Rc<Frames>,
    reclaimer: Rc<Reclaimer>,
    behind: Rc<WriteBehind>,
    members: Cell<u64>,
    _frame_memory: Option<Charge>,
}

impl Journal {
    pub fn new(resources: &Resources, dir: &JournalDir, config: JournalConfig) -> Journal {
        let frame_bytes = (config.max_bytes / 16).min(config.memory_bytes as u64 / 8) as usize;
        let frame_bytes =
            frame_bytes.clamp(BLOCK_BYTES, MAX_FRAME_BYTES) / BLOCK_BYTES * BLOCK_BYTES;
        let _frame_memory = resources.tails.make_room(2 * frame_bytes);
        let max_bytes = _frame_memory.as_ref().map_or(0, |_| config.max_bytes);
        let share = MemoryPool::new(config.memory_bytes.saturating_sub(2 * frame_bytes));
        let unwritten = Some(share.clone());
        let stats = Arc::new(JournalStats { unwritten, ..JournalStats::default() });
        let name = (dir.path.clone(), dir.journals.fetch_add(1, Ordering::Relaxed));
        let store = Rc::new(Store::new(dir.disk.clone(), name, frame_bytes, max_bytes, stats));
        let frames = Rc::new(Frames::new(resources.io.clone(), store.clone()));
        Journal {
            dir: dir.clone(),
            serves_every_disk: config.serves_every_disk,
            reclaimer: Rc::new(Reclaimer::new(store.clone(), frames.clone())),
            behind: Rc::new(WriteBehind::new(Blocks::new(share, resources.tails.clone()))),
            members: Cell::new(0),
            store,
            frames,
            _frame_memory,
        }
    }

    pub fn serves(&self, disk: &Disk) -> bool {
        self.serves_every_disk || disk.id() == self.dir.disk.id()
    }

    pub fn stats(&self) -> &Arc<JournalStats> {
        self.store.stats()
    }

    /// For the log in `dir`, with its [`journal::topic_mark`].
    pub fn member(self: Rc<Self>, dir: &Path, topic: u32) -> Member {
        let label = match dir.strip_prefix(&self.dir.path) {
            Ok(within) => Label::new(within, topic),
            Err(_) => Label::new(&journal::way(&self.dir.real_path, dir), topic),
        };
        let id = self.members.replace(self.members.get() + 1);
        Member { journal: self, id, label, last_sequence: Cell::new(None) }
    }

    pub async fn close(&self) -> Result<()> {
        self.store.close().await;
        self.reclaimer.retire().await
    }
}

/// One log's way to its journal.
pub struct Member {
    journal: Rc<Journal>,
    id: u64,
    label: Label,
    /// The frame of its last append, unless a fence has followed that.
    last_sequence: Cell<Option<u64>>,
}

impl Member {
    pub fn behind(&self) -> &Rc<WriteBehind> {
        &self.journal.behind
    }

    /// Whether a replay might write to the log.
    pub fn has_entries(&self) -> bool {
        self.last_sequence.get().is_some()
    }

    /// Copies a write into the next frame, unless there is no room for it.
    pub async fn append(&self, write: &Range<Mark>, pieces: &[Bytes]) -> Option<Ticket> {
        let entry = Entry { label: &self.label, append: Some((write, pieces)) };
        let (ticket, stats) = (self.journal.frames.add(&entry).await, self.journal.stats());
        match &ticket {
            Some(ticket) => {
                if self.last_sequence.replace(Some(ticket.sequence())).is_none() {
                    self.journal.store.unfenced.update(|count| count + 1);
                }
                stats.appends.add(1);
                stats.appended_bytes.add(write.end.position - write.start.position);
            }
            None => self.journal.reclaimer.note_refusal(),
        }
        ticket
    }

    /// Call when the write becomes a part of `log`, so that the log's next sync covers it.
    pub fn settle(&self, ticket: Ticket, log: &Rc<impl Dependent + 'static>) {
        self.journal.reclaimer.note_dependent(self.id, log);
        drop(ticket);
    }

    /// Voids the log's entries, durably. Nothing may be appended meanwhile.
    pub async fn fence(&self) -> Result<()> {
        let Journal { store, frames, reclaimer, .. } = &*self.journal;
        while self.last_sequence.get().is_some_and(|last| last >= store.first_sequence()) {
            if let Some(ticket) = frames.add(&Entry { label: &self.label, append: None }).await {
                ticket.durable().await?;
                break;
            }
            // A round frees nothing while an older append has not settled.
            tokio::time::sleep(Duration::from_millis(1)).await;
            reclaimer.reclaim().await?;
        }
        if self.last_sequence.take().is_some() {
            store.unfenced.update(|count| count - 1);
        }
        Ok(())
    }
}
