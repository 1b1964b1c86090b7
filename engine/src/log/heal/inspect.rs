//! Looks at all the files of a segment, in the scrubber's turn or because a read has failed there.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tailrace_runtime::{BlockingPool, Disk, IoOwner, OpenMode};

use super::scrub::SegmentScrub;
use crate::error::{Error, Result, report};
use crate::format::index::sum_of;
use crate::format::names::{self, Kind};
use crate::format::placement::Gaps;
use crate::log::lifecycle::Parts;
use crate::types::Offset;

/// After a look that a failed read asked for. Reads that go on failing must not keep the disk busy.
const REST: Duration = Duration::from_secs(5);

const ENTRIES_AT_ONCE: u32 = 1 << 14;

/// The segments in which reads have failed.
#[derive(Default)]
pub struct Inspector {
    due: RefCell<BTreeSet<Offset>>,
    has_task: Cell<bool>,
}

/// An index, with the number and the sum of the entries that its file should have.
type Stored = (Kind, u32, u32);

impl Parts {
    /// Has the segment that `error` blames looked at, unless its damage is known.
    pub fn note_failure(self: &Rc<Self>, error: &Error) {
        let (path, position) = match error {
            Error::Corrupt { path, position, .. } => (path, Some(*position)),
            Error::Io { path, .. }
                if error.is_not_found() || error.is_media_error() || error.is_doubt() =>
            {
                (path, None)
            }
            _ => return,
        };
        let Some((kind, base)) = path.file_name().and_then(|it| names::parse(it.to_str()?)) else {
            return;
        };
        let list = self.state.list();
        let Ok(segment) = list.get(base) else { return };
        let is_known = match (kind, position) {
            (Kind::Aborts, _) => segment.aborts.are_lost(),
            (_, Some(at)) => list.damage(base).after(at).is_some_and(|it| it.positions.start <= at),
            (_, None) => false,
        };
        if !is_known {
            self.inspect_soon(base);
        }
    }

    /// Reads again what the disk has refused to, which it may no longer do.
    pub fn retry_unreadable(self: &Rc<Self>) {
        self.state.list().with_unreadable().for_each(|base| self.inspect_soon(base));
    }

    fn inspect_soon(self: &Rc<Self>, base: Offset) {
        self.inspector.due.borrow_mut().insert(base);
        if self.inspector.has_task.replace(true) {
            return;
        }
        let parts = Rc::downgrade(self);
        tokio::task::spawn_local(async move {
            while let Some(log) = parts.upgrade() {
                let due = log.inspector.due.take();
                if due.is_empty() {
                    return log.inspector.has_task.set(false);
                }
                for base in due {
                    log.inspect(base, u64::MAX).await;
                }
                drop(log);
                tokio::time::sleep(REST).await;
            }
        });
    }

    /// Checks every segment. It starts anywhere, so that a broker which restarts often still gets round
    /// them all.
    pub async fn scrub(&self, bytes_per_second: u64) {
        let mut bases = Vec::from_iter(self.state.list().all().iter().map(|it| it.base));
        let first = fastrand::usize(..bases.len());
        bases.rotate_left(first);
        for base in bases {
            self.inspect(base, bytes_per_second).await;
        }
    }

    async fn inspect(&self, base: Offset, bytes_per_second: u64) {
        let damage = || (self.state.list().damaged(), self.state.list().damage(base).all().len());
        let (segments, known) = (self.state.segments(), damage());
        let inspected = async {
            let wrong = segments.stable(base, || self.wrong_files(base)).await?;
            if !wrong.is_empty() {
                Box::pin(self.rebuild(base, wrong)).await?;
            }
            let scrub = segments.stable(base, || SegmentScrub::of(&self.state, base)).await?;
            scrub.run(bytes_per_second).await
        };
        if let Err(error @ Error::Io { .. }) = inspected.await {
            tracing::error!("the scrubber cannot finish a segment: {error}");
        }
        if damage() != known {
            let mut lock = self.flusher.lock().await;
            // Past the checkpoint, a recovery would take the damage for a torn end.
            if lock.is_behind(base) {
                report(lock.checkpoint(BlockingPool::Background).await);
            }
            report(lock.list_segments(None).await);
        }
    }

    /// The files of a segment that are missing, or are indexes with other entries than were written.
    async fn wrong_files(&self, base: Offset) -> Result<Vec<Kind>> {
        let indexes: Vec<Stored> = {
            let list = self.state.list();
            let segment = list.get(base)?;
            let all = segment.index_entries().into_iter();
            let checked = all.filter(|it| {
                it.stored > 0 && !(it.kind == Kind::Aborts && segment.aborts.are_lost())
            });
            checked.filter_map(|it| Some((it.kind, it.stored, it.stored_sum?))).collect()
        };
        let look = move |disk: &Disk, dir: &Path| {
            let mut wrong = Vec::new();
            for index in [(Kind::Log, 0, 0)].into_iter().chain(indexes) {
                match is_as_written(disk, &index.0.path(dir, base), index) {
                    Ok(true) => {}
                    Ok(false) | Err(Error::Corrupt { .. }) => wrong.push(index.0),
                    Err(error) if error.is_not_found() => wrong.push(index.0),
                    Err(error) => return Err(error),
                }
            }
            Ok(wrong)
        };
        self.state.segments().run(BlockingPool::Scrub, look).await
    }

    /// Gives each damaged range of a segment a header that fails its checksum. Call it before the index
    /// is made anew, which would take a batch that has moved at its word.
    pub async fn spoil_damage(&self, base: Offset) -> Result<()> {
        let segments = self.state.segments();
        let bridges = self.bridges(base);
        if bridges.is_empty() {
            return Ok(());
        }
        let file = segments.file(base, Kind::Log, BlockingPool::Recovery).await?;
        let write = move |_: &Disk, _: &Path| {
            bridges
                .iter()
                .try_for_each(|(at, header)| file.write_all_at(header.as_bytes(), *at))?;
            Ok(file.sync()?)
        };
        segments.run(BlockingPool::Recovery, write).await
    }

    async fn rebuild(&self, base: Offset, wrong: Vec<Kind>) -> Result<()> {
        let segments = self.state.segments();
        for kind in &wrong {
            let path = kind.path(segments.dir(), base);
            tracing::error!(
                "{} is missing or altered, so its log is recovered again",
                path.display()
            );
        }
        let paused = self.settle(base).await?;
        if !wrong.contains(&Kind::Log) && self.state.list().get(base)?.gaps == Gaps::Indexed {
            self.spoil_damage(base).await?;
        }
        // Recovery checks the other two itself.
        let remove = move |disk: &Disk, dir: &Path| {
            let hints = wrong.iter().filter(|it| matches!(it, Kind::OffsetIndex | Kind::TimeIndex));
            Ok(hints.into_iter().try_for_each(|kind| disk.remove_file(&kind.path(dir, base)))?)
        };
        self.rewrite_in_place(paused, remove).await
    }
}

pub(super) fn is_as_written(disk: &Disk, path: &Path, (kind, count, sum): Stored) -> Result<bool> {
    let (file, entry_bytes) = (disk.open(path, OpenMode::Read)?, kind.entry_bytes());
    let (mut found, mut bytes) = (0u32, Vec::new());
    for first in (0..count).step_by(ENTRIES_AT_ONCE as usize) {
        bytes.resize((count - first).min(ENTRIES_AT_ONCE) as usize * entry_bytes, 0);
        let position = u64::from(first) * entry_bytes as u64;
        disk.read_cold(&file, IoOwner::BACKGROUND, &mut bytes, position)?;
        found = found.wrapping_add(sum_of(kind, first, &bytes));
    }
    Ok(found == sum)
}

impl Error {
    /// Whether the bytes that were read are wrong, or cannot be had.
    pub(crate) fn is_damage(&self) -> bool {
        matches!(self, Error::Corrupt { .. }) || self.is_media_error()
    }

    /// Whether the device could not give the bytes, as for a bad sector.
    pub(super) fn is_media_error(&self) -> bool {
        let is_eio = |cause: &io::Error| cause.raw_os_error() == Some(5);
        matches!(self, Error::Io { action: "read", cause, .. } if is_eio(cause))
    }
}
