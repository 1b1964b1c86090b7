//! A journal's file: it is made at the first append, grows ahead of its use, and is freed by its header.

use std::cell::{Cell, Ref, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tailrace_runtime::{BlockingPool, Buffer, Disk, OpenMode};
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::time::Instant;

use super::JournalStats;
use super::extents::Extents;
use super::file::JournalFile;
use crate::error::{Error, Result};
use crate::format::journal::files;
use crate::format::journal::layout::{BLOCK_BYTES, FRAMES_START, Header, VERSION};

/// A new file has the least of these, and one step of growth adds at most the other.
const STEP_EXTENTS: Range<u64> = 2..8;

/// An append needs this many frames to be free, and a block for each log that may need a fence. So logs
/// can be cut, closed and deleted when the journal is full and cannot be freed.
const APPEND_FRAMES: u64 = 3;

/// How long it stays as it is after it could not grow.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Store {
    disk: Disk,
    dir: Arc<Path>,
    number: usize,
    salt: u64,
    frame_bytes: usize,
    max_extents: u64,
    file: RefCell<Option<JournalFile>>,
    /// The frames' two buffers, when they are not in use. They come with the file.
    pub buffers: RefCell<Vec<Buffer>>,
    extents: RefCell<Extents>,
    /// As it is in the file. Whoever frees space holds it throughout.
    header: Mutex<Header>,
    /// From the header, for those who must not wait for it.
    first_sequence: Cell<u64>,
    /// How many logs may need a fence.
    pub unfenced: Cell<u64>,
    is_growing: Cell<bool>,
    grown: Notify,
    failed_at: Cell<Option<Instant>>,
    is_missing: Cell<bool>,
    is_closed: Cell<bool>,
    stats: Arc<JournalStats>,
}

impl Store {
    pub fn new(
        disk: Disk,
        (dir, number): (Arc<Path>, usize),
        frame_bytes: usize,
        max_bytes: u64,
        stats: Arc<JournalStats>,
    ) -> Store {
        // The hasher's key is the system's randomness.
        let salt = RandomState::new().hash_one(number);
        let extents = Extents::new(frame_bytes as u64);
        stats.max_bytes.set(max_bytes);
        Store {
            max_extents: max_bytes.saturating_sub(FRAMES_START) / extents.each_bytes(),
            header: Mutex::new(Header { version: VERSION, salt, serial: 0, frames: 0..0 }),
            extents: extents.into(),
            disk,
            dir,
            number,
            salt,
            frame_bytes,
            file: RefCell::default(),
            buffers: RefCell::default(),
            first_sequence: Cell::new(0),
            unfenced: Cell::new(0),
            is_growing: Cell::new(false),
            grown: Notify::new(),
            failed_at: Cell::new(None),
            is_missing: Cell::new(false),
            is_closed: Cell::new(false),
            stats,
        }
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn stats(&self) -> &Arc<JournalStats> {
        &self.stats
    }

    pub fn salt(&self) -> u64 {
        self.salt
    }

    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    fn file(&self) -> Option<JournalFile> {
        self.file.borrow().clone()
    }

    fn has_file(&self) -> bool {
        self.file.borrow().is_some()
    }

    pub fn has_or_awaits_file(&self) -> bool {
        self.has_file() || self.is_growing.get()
    }

    /// No replay reads a frame before this one.
    pub fn first_sequence(&self) -> u64 {
        self.first_sequence.get()
    }

    pub fn extents(&self) -> Ref<'_, Extents> {
        self.extents.borrow()
    }

    /// What its extents come to once it has grown in full.
    pub fn capacity_bytes(&self) -> u64 {
        self.max_extents * self.extents().each_bytes()
    }

    /// How much must be free for an append.
    fn margin_bytes(&self) -> u64 {
        let fence_bytes = self.unfenced.get() * BLOCK_BYTES as u64;
        APPEND_FRAMES * self.frame_bytes as u64 + fence_bytes.min(self.capacity_bytes() / 4)
    }

    /// Whether it has room only for fences.
    pub fn is_full(&self) -> bool {
        self.extents().free_bytes() < self.margin_bytes()
    }

    /// Whether it can take an append, or else a fence. If it is short of room, it starts to grow.
    pub fn has_room(self: &Rc<Self>, is_append: bool) -> bool {
        if self.wanted_extents() > 0 && !self.is_growing.replace(true) {
            tokio::task::spawn_local(self.clone().grow());
        }
        let fits = match is_append {
            true => !self.is_full() && !self.is_missing.get(),
            false => self.extents().free_frames() > 0,
        };
        fits && !self.is_closed.get() && self.disk.check().is_ok()
    }

    /// Where the next frame goes.
    pub fn place(&self, sequence: u64, size_bytes: usize) -> (JournalFile, u64) {
        let position = self.extents.borrow_mut().place(sequence, size_bytes as u64);
        self.stats.used_bytes.set(self.extents().used_bytes());
        (self.file().expect("extents come with the file"), position)
    }

    /// How many to add now.
    fn wanted_extents(&self) -> u64 {
        let extents = self.extents();
        let ahead_bytes = extents.used_bytes().max(self.frame_bytes as u64) / 2;
        let is_short = extents.free_bytes() < self.margin_bytes() + ahead_bytes;
        if !is_short
            || self.max_extents < STEP_EXTENTS.start
            || self.is_closed.get()
            || self.is_missing.get()
            || self.failed_at.get().is_some_and(|at| at.elapsed() < RETRY_AFTER)
        {
            return 0;
        }
        let step = (extents.count() / 2).clamp(STEP_EXTENTS.start, STEP_EXTENTS.end);
        step.min(self.max_extents - extents.count())
    }

    async fn grow(self: Rc<Self>) {
        while let count @ 1.. = self.wanted_extents() {
            match self.add_extents(count).await {
                Ok(()) => continue,
                Err(Error::Offline(_) | Error::DiskFull(_)) => {}
                Err(error) if error.is_out_of_space() => {}
                Err(error) => tracing::warn!("the journal cannot grow: {error}"),
            }
            self.failed_at.set(Some(Instant::now()));
        }
        self.is_growing.set(false);
        self.grown.notify_waiters();
    }

    async fn add_extents(&self, count: u64) -> Result<()> {
        let (start, added_bytes) = (self.extents().end(), count * self.extents().each_bytes());
        let (file, frame_bytes) = (self.file(), self.frame_bytes);
        let (dir, number) = (self.dir.clone(), self.number);
        let header = Header { version: VERSION, salt: self.salt, serial: 0, frames: 0..0 };
        let add = move |disk: &Disk| {
            disk.check()?;
            if !disk.can_spare(added_bytes)? {
                return Err(Error::DiskFull(files::path(&dir, number)));
            }
            if let Some(file) = file {
                return file.extend(start..start + added_bytes).map(|()| None);
            }
            let file = JournalFile::create(disk, (&dir, number), &header, start + added_bytes)?;
            Ok(Some((file, Buffer::pair(frame_bytes))))
        };
        if let Some((file, buffers)) = self.disk.run(BlockingPool::Journal, add).await? {
            self.file.replace(Some(file));
            self.buffers.replace(buffers);
        }
        self.extents.borrow_mut().add(count);
        self.stats.written_bytes.add(added_bytes);
        self.stats.size_bytes.set(start + added_bytes);
        Ok(())
    }

    pub async fn lock_header(&self) -> MutexGuard<'_, Header> {
        self.header.lock().await
    }

    /// Has the header name `frames`, and only then lets those before them be overwritten.
    pub async fn store_header(&self, header: &mut Header, frames: Range<u64>) -> Result<()> {
        self.disk.check()?;
        let Some(file) = self.file().filter(|_| header.frames != frames) else {
            return Ok(());
        };
        assert!(header.frames.start <= frames.start && frames.start <= frames.end);
        // A new start goes in both blocks, or damage to one could bring back frames that are void.
        let copies = if frames.start > header.frames.start { 2 } else { 1 };
        let mut next = Header { frames, ..*header };
        let store = move |_: &Disk| {
            for _ in 0..copies {
                next.serial += 1;
                file.store_header(&next)?;
            }
            Ok::<_, Error>(next)
        };
        let stored = self.disk.run(BlockingPool::Journal, store).await;
        *header = stored.map_err(|cause| self.disk.take_offline(cause))?;
        self.first_sequence.set(header.frames.start);
        self.extents.borrow_mut().free_before(header.frames.start);
        self.stats.used_bytes.set(self.extents().used_bytes());
        self.stats.written_bytes.add(copies * BLOCK_BYTES as u64);
        Ok(())
    }

    /// Looks whether someone else has removed the file. If so it takes no more appends.
    pub async fn check_presence(&self) {
        if self.is_missing.get() || !self.has_file() {
            return;
        }
        let path = files::path(&self.dir, self.number);
        let look = move |disk: &Disk| disk.open(&path, OpenMode::Read).map(drop);
        let found = self.disk.run(BlockingPool::Journal, look).await;
        if found.is_err_and(|it| it.is_not_found()) && !self.is_closed.get() {
            self.is_missing.set(true);
            let path = files::path(&self.dir, self.number);
            tracing::error!(
                "{} has been removed; until a restart, each log syncs itself",
                path.display()
            );
        }
    }

    /// Whether that has been found, and it has yet to be given up.
    pub fn is_missing(&self) -> bool {
        self.is_missing.get() && self.has_file()
    }

    /// Takes no more frames. Returns whether there may be a file.
    pub async fn close(&self) -> bool {
        self.is_closed.set(true);
        while self.is_growing.get() {
            self.grown.notified().await;
        }
        // A creation can fail after its rename.
        self.has_file() || self.failed_at.get().is_some()
    }

    /// Call once no log depends on it.
    pub async fn remove(&self) -> Result<()> {
        let (dir, number) = (self.dir.clone(), self.number);
        let remove = move |disk: &Disk| files::remove(disk, &dir, &[number].into());
        self.disk.run(BlockingPool::Journal, remove).await?;
        self.file.take();
        self.stats.size_bytes.set(0);
        Ok(())
    }
}
