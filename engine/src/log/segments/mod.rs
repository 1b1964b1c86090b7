//! A log's segments, and the way to their bytes: open files, the memory tail, and the bytes that
//! have yet to reach their file.
//!
//! A read takes no lock. If segments are deleted, swapped or cut under it, it notices and starts again.

mod damage;
mod list;
mod recent;
mod unwritten;
mod vouched;

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
pub use damage::{Damage, Damaged};
pub use list::SegmentList;
use recent::Recent;
use tailrace_runtime::{BlockingPool, Disk, File, OpenMode};
use tokio::sync::Notify;
use unwritten::Unwritten;
use vouched::Vouched;

use crate::error::{Error, Result};
use crate::format::names::Kind;
use crate::format::segment::Segment;
use crate::resources::{FileKey, Resources, Tail};
use crate::types::{Mark, Offset};

/// See the module.
pub struct Segments {
    resources: Rc<Resources>,
    disk: Disk,
    dir: Arc<Path>,
    list: RefCell<SegmentList>,
    tail: Rc<Tail>,
    /// What is taken to be cached when the kernel cannot say.
    recent: Recent<15_000, { 128 << 20 }>,
    vouched: Vouched,
    unwritten: Unwritten,
    /// This log's part of a [`FileKey`].
    key: Cell<u64>,
    /// Rises whenever segments are removed or replaced.
    generation: Cell<u64>,
    /// While files are being rewritten, reads below this offset wait for `rewritten`.
    rewriting_below: Cell<Option<Offset>>,
    rewritten: Notify,
    is_closed: Cell<bool>,
}

/// See [`Segments::begin_rewrite`].
pub struct Rewrite<'a>(&'a Segments);

impl Drop for Rewrite<'_> {
    fn drop(&mut self) {
        self.0.rewriting_below.set(None);
        self.0.generation.update(|it| it + 1);
        self.0.rewritten.notify_waiters();
    }
}

impl Segments {
    pub fn new(resources: Rc<Resources>, disk: Disk, dir: Arc<Path>, list: SegmentList) -> Self {
        Segments {
            key: resources.files.new_log_key().into(),
            resources,
            disk,
            dir,
            list: list.into(),
            tail: Rc::default(),
            recent: Recent::default(),
            vouched: Vouched::default(),
            unwritten: Unwritten::default(),
            generation: Cell::new(0),
            rewriting_below: Cell::new(None),
            rewritten: Notify::new(),
            is_closed: Cell::new(false),
        }
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn dir(&self) -> &Arc<Path> {
        &self.dir
    }

    /// Of the log file of the segment at `base`.
    pub fn path(&self, base: Offset) -> PathBuf {
        Kind::Log.path(&self.dir, base)
    }

    pub fn list(&self) -> Ref<'_, SegmentList> {
        self.list.borrow()
    }

    pub fn list_mut(&self) -> RefMut<'_, SegmentList> {
        self.list.borrow_mut()
    }

    pub fn tail(&self) -> &Tail {
        &self.tail
    }

    /// Runs `job` on the log's directory, where it may block.
    pub async fn run<T: Send + 'static>(
        &self,
        pool: BlockingPool,
        job: impl FnOnce(&Disk, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.dir.clone();
        self.disk.run(pool, move |disk| job(disk, &dir)).await
    }

    /// Fails if the log is closed or its directory is offline.
    pub fn check(&self) -> Result<()> {
        if self.is_closed.get() { Err(Error::Closed) } else { Ok(self.disk.check()?) }
    }

    /// Refuses new work. Returns whether the log was open.
    pub fn close(&self) -> bool {
        !self.is_closed.replace(true)
    }

    pub fn file_key(&self, base: Offset, kind: Kind) -> FileKey {
        FileKey { log: self.key.get(), base, edition: self.list().edition(base), kind }
    }

    /// One of a segment's files, from the shard's cache or opened on `pool`. The active segment's log
    /// file may lack its end: to read it, use [`Segments::file_through`].
    pub async fn file(&self, base: Offset, kind: Kind, pool: BlockingPool) -> Result<File> {
        self.list().get(base)?;
        let key = self.file_key(base, kind);
        if let Some(file) = self.resources.files.get(&key) {
            return Ok(file);
        }
        let (path, generation) = (kind.path(&self.dir, base), self.generation());
        let open = self.disk.run(pool, move |disk| disk.open(&path, OpenMode::Write));
        let _room = Box::pin(self.resources.files.room(&self.disk)).await;
        let file = Box::pin(open).await?;
        if self.may_cache(base, generation) {
            self.resources.files.put(key, file.clone());
        }
        Ok(file)
    }

    /// A segment's log file, once it holds the bytes before `end`.
    pub async fn file_through(
        self: &Rc<Self>,
        base: Offset,
        end: u64,
        pool: BlockingPool,
    ) -> Result<File> {
        if self.is_unwritten(base, end) {
            Box::pin(self.write_out()).await?;
        }
        self.file(base, Kind::Log, pool).await
    }

    /// A handle to a log file for direct reads, if its filesystem has them.
    pub async fn direct_file(&self, base: Offset) -> Option<File> {
        let key = self.file_key(base, Kind::Log);
        if let Some(known) = self.resources.files.get_direct(&key) {
            return known;
        }
        let (path, generation) = (self.path(base), self.generation());
        let open = move |disk: &Disk, _: &Path| Ok(disk.open(&path, OpenMode::Direct)?);
        let file = match self.run(BlockingPool::Read, open).await {
            Ok(file) => Some(file),
            Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::InvalidInput => None,
            Err(_) => return None,
        };
        if self.may_cache(base, generation) {
            self.resources.files.put_direct(key, file.clone());
        }
        file
    }

    /// Whether a handle that was asked for in `generation` is still the segment's. One that is not
    /// would keep a deleted file's blocks in use.
    fn may_cache(&self, base: Offset, generation: u64) -> bool {
        !self.is_closed.get() && generation == self.generation() && !self.is_in_rewrite(base)
    }

    /// Notes a write that has ended, and keeps a `copy` of it in the memory tail if there is one.
    pub fn note_write(&self, write: &Range<Mark>, copy: Option<Vec<Bytes>>, now_ms: i64) {
        match copy {
            Some(pieces) => self.resources.tails.push(&self.tail, write.start, &pieces),
            None => self.tail.clear(),
        }
        self.recent.note_write(now_ms, write.start, write.end.position - write.start.position);
        self.vouched.note_write(now_ms, write.start);
    }

    /// Whether these bytes of a segment's `file` may leave without a check.
    pub fn is_vouched(&self, base: Offset, file: &File, positions: &Range<u64>) -> bool {
        self.vouched.look_at(base, file);
        self.vouched.covers(self.resources.now_ms(), base, positions)
    }

    /// Notes cached bytes that passed a check which began in `generation`.
    pub fn note_checked(&self, generation: u64, base: Offset, positions: Range<u64>) {
        if self.may_cache(base, generation) {
            self.vouched.note_checked(self.resources.now_ms(), base, positions);
        }
    }

    pub fn note_damage(&self, base: Offset, damaged: Damaged) {
        self.vouched.clear();
        self.list_mut().note_damage(base, damaged);
    }

    /// Where the known damage after `position` begins, or else the segment ends.
    pub fn sound_bytes(&self, base: Offset, position: u64) -> Result<u64> {
        let list = self.list();
        let next = list.damage(base).after(position).map(|it| it.positions.start);
        Ok(next.filter(|&start| start > position).unwrap_or(list.get(base)?.size_bytes))
    }

    /// Call before a write to the active segment's `file`.
    pub fn note_file_writing(&self, file: &File) {
        self.vouched.note_file_writing(self.list().end().segment, file);
    }

    /// Call after it, whether or not it failed.
    pub fn note_file_written(&self, file: &File) {
        let key = self.file_key(self.list().end().segment, Kind::Log);
        self.vouched.note_file_written(key.base);
        self.resources.files.note_written(key, file, &self.disk);
    }

    /// Whether this byte was just written, and so is taken to be cached when the kernel cannot say.
    pub fn is_recent(&self, base: Offset, position: u64) -> bool {
        let start = self.recent.start(self.resources.now_ms());
        start.is_some_and(|start| (base, position) >= (start.segment, start.position))
    }

    /// Starts a new segment at the end. That completes one file and creates others: nothing is synced.
    pub async fn roll(self: &Rc<Self>) -> Result<()> {
        self.write_out().await?;
        let end = self.list().end();
        let create = move |disk: &Disk, dir: &Path| Segment::create_files(disk, dir, end.offset);
        let file = self.run(BlockingPool::Append, create).await?;
        assert_eq!(self.list().end(), end, "nothing is written during a roll");
        self.list_mut().roll();
        self.resources.files.put(self.file_key(end.offset, Kind::Log), file);
        Ok(())
    }

    /// See [`SegmentList::replace`]. Returns where the segment after them begins.
    pub fn replace(&self, range: Range<usize>, with: Option<Segment>) -> Offset {
        let next = self.list().all()[range.end].base;
        self.close_files(&self.list().all()[range.clone()]);
        self.list_mut().replace(range, with);
        self.tail.drop_before(next);
        self.vouched.forget_checked_before(next);
        self.generation.update(|it| it + 1);
        next
    }

    /// Goes on with what a recovery has found.
    pub fn reset(&self, list: SegmentList) {
        assert!(self.rewriting_below.get().is_some(), "reads are held back");
        assert!(self.unwritten.is_empty(), "the files hold all that there is");
        self.key.set(self.resources.files.new_log_key());
        self.list.replace(list);
    }

    /// Lets go of everything cached for this log.
    pub fn forget_files(&self) {
        self.close_files(self.list().all());
        self.key.set(self.resources.files.new_log_key());
        self.generation.update(|it| it + 1);
        self.vouched.clear();
        self.tail.clear();
    }

    fn close_files(&self, segments: &[Segment]) {
        for segment in segments {
            self.resources.files.close_segment(self.file_key(segment.base, Kind::Log));
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation.get()
    }

    /// Holds back the reads below `end` until the result is dropped.
    pub fn begin_rewrite(&self, end: Offset) -> Rewrite<'_> {
        let other = self.rewriting_below.replace(Some(end));
        assert_eq!(other, None, "the checkpoint's lock keeps rewrites apart");
        Rewrite(self)
    }

    pub fn is_in_rewrite(&self, offset: Offset) -> bool {
        self.rewriting_below.get().is_some_and(|end| offset < end)
    }

    /// Runs `look`, which reads from `offset` on, and again if the files were changed under it.
    pub async fn stable<T, F: Future<Output = Result<T>>>(
        &self,
        offset: Offset,
        look: impl Fn() -> F,
    ) -> Result<T> {
        loop {
            while self.is_in_rewrite(offset) {
                self.rewritten.notified().await;
            }
            self.check()?;
            let generation = self.generation();
            let result = look().await;
            if generation == self.generation() && !self.is_in_rewrite(offset) {
                return self.check().and(result);
            }
        }
    }
}
