//! `tailrace.manifest`: what a log should hold, up to its recovery point. docs/reference/formats.md has
//! the layout.
//!
//! Kafka's indexes and epochs have no checksum, and a compacted log has honest gaps, so the files
//! cannot show by themselves that one is missing or altered. A segment that is not listed is taken as
//! it is found. So one is listed only once it is synced, and leaves the list before its files change.

use std::path::Path;

use bytes::{Buf, BufMut};
use tailrace_runtime::Disk;

use super::checkpoint::Checkpoint;
use super::envelope::Envelope;
use super::epochs::Epochs;
use super::placement::Gaps;
use super::segment::Segment;
use super::{names, synced};
use crate::error::{Error, Result};
use crate::types::Offset;

const FILE: Envelope = Envelope { what: "manifest", magic: b"TRMF", version: 1 };

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// A copy, which stands in for a file that is lost.
    pub checkpoint: Checkpoint,
    /// By rising base offset. That of the recovery point is listed as far as that point.
    pub segments: Vec<Listed>,
    /// The segments in which damage has been found.
    pub damaged: Vec<Offset>,
    /// The log may lack tombstones and markers below this, and has none of the records that they ended.
    pub dropped_below: Offset,
    pub epochs: Epochs,
}

/// One segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub base: Offset,
    pub size_bytes: u64,
    pub max_timestamp: i64,
    /// As [`Segment::index_entries`] orders them: how many each has, and their sum if it is known.
    pub indexes: [(u32, Option<u32>); 3],
    pub last_abort: Option<Offset>,
    pub gaps: Gaps,
    pub end: Offset,
}

impl Listed {
    pub fn of(segment: &Segment) -> Listed {
        Listed {
            base: segment.base,
            size_bytes: segment.size_bytes,
            max_timestamp: segment.indexes.max_timestamp(),
            indexes: segment.index_entries().map(|it| (it.count(), it.sum())),
            last_abort: segment.aborts.last,
            gaps: segment.gaps,
            end: segment.end,
        }
    }
}

impl Manifest {
    /// Whether it says more than the checkpoint does.
    pub fn lists_records(&self) -> bool {
        self.segments.iter().any(|it| it.size_bytes > 0)
    }

    /// Replaces the file. That is durable once the directory is synced. With no room it removes the
    /// file, which is safe where an outdated one is not: a full disk must not stop retention.
    pub fn write(&self, disk: &Disk, dir: &Path) -> Result<()> {
        if !self.lists_records() {
            return Manifest::remove(disk, dir);
        }
        let bytes = FILE.seal(|bytes| self.put_fields(bytes));
        match disk.replace_file(&dir.join(names::MANIFEST), &bytes).map_err(Error::from) {
            Err(error) if error.is_out_of_space() => Manifest::remove(disk, dir),
            result => result,
        }
    }

    pub fn remove(disk: &Disk, dir: &Path) -> Result<()> {
        Ok(disk.remove_file(&dir.join(names::MANIFEST))?)
    }

    pub fn read(disk: &Disk, dir: &Path) -> Result<Option<Manifest>> {
        FILE.read(disk, &dir.join(names::MANIFEST), Manifest::decode)
    }

    fn put_fields(&self, bytes: &mut Vec<u8>) {
        self.checkpoint.put_fields(bytes);
        bytes.put_u32(self.segments.len() as u32);
        for listed in &self.segments {
            bytes.put_i64(listed.base.0);
            bytes.put_u64(listed.size_bytes);
            bytes.put_i64(listed.max_timestamp);
            for (count, sum) in listed.indexes {
                bytes.put_u32(count);
                bytes.put_i64(sum.map_or(-1, i64::from));
            }
            bytes.put_i64(listed.last_abort.map_or(-1, |it| it.0));
            bytes.put_u8(listed.gaps as u8);
            bytes.put_i64(listed.end.0);
        }
        bytes.put_u32(self.damaged.len() as u32);
        self.damaged.iter().for_each(|base| bytes.put_i64(base.0));
        bytes.put_i64(self.dropped_below.0);
        bytes.put_i64(self.epochs.exact_from.0);
        bytes.put_slice(self.epochs.encode().as_bytes());
    }

    fn decode(mut body: &[u8]) -> Option<Manifest> {
        let checkpoint = Checkpoint::from_fields(body.split_off(..Checkpoint::FIELD_BYTES)?)?;
        let (mut segments, mut damaged) = (Vec::new(), Vec::new());
        for _ in 0..body.try_get_u32().ok()? {
            let mut entry = body.split_off(..77)?;
            segments.push(Listed {
                base: Offset(entry.get_i64()),
                size_bytes: entry.get_u64(),
                max_timestamp: entry.get_i64(),
                indexes: [(); 3].map(|()| (entry.get_u32(), entry.get_i64().try_into().ok())),
                last_abort: Some(Offset(entry.get_i64())).filter(|it| it.0 >= 0),
                gaps: Gaps::from_code(entry.get_u8())?,
                end: Offset(entry.get_i64()),
            });
        }
        for _ in 0..body.try_get_u32().ok()? {
            damaged.push(Offset(body.try_get_i64().ok()?));
        }
        let dropped_below = Offset(body.try_get_i64().ok()?);
        let exact_from = Offset(body.try_get_i64().ok()?);
        let mut epochs = Epochs::decode(body)?;
        epochs.exact_from = exact_from;
        Some(Manifest { checkpoint, segments, damaged, dropped_below, epochs })
    }

    /// A manifest is written before its checkpoint. If it is behind, a release that has none has run.
    pub fn covers(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.mark <= self.checkpoint.mark
    }

    /// The segments that are sealed as of `checkpoint`, and have records from its start on.
    pub fn sealed(&self, checkpoint: &Checkpoint) -> impl Iterator<Item = &Listed> {
        let is_current = self.covers(checkpoint);
        let ends = self.segments.iter().skip(1).map(|next| next.base);
        let is_live = move |&(listed, end): &(&Listed, Offset)| {
            is_current && listed.base < checkpoint.mark.segment && end > checkpoint.log_start
        };
        self.segments.iter().zip(ends).filter(is_live).map(|(listed, _)| listed)
    }

    /// The segment of the recovery point, if that is the point which it was listed for.
    pub fn open(&self, checkpoint: &Checkpoint) -> Option<&Listed> {
        let key = |it: &Checkpoint| (it.mark, it.index_entries);
        let last = self.segments.last().filter(|it| it.base == checkpoint.mark.segment);
        last.filter(|_| key(&self.checkpoint) == key(checkpoint))
    }
}

/// Removes the manifests and synced marks of the logs in `dir`. Call it before they are opened, if a
/// release that keeps none may have changed them. It blocks.
pub fn forget_manifests(disk: &Disk, dir: &Path) -> Result<()> {
    for entry in disk.list(dir)?.into_iter().filter(|it| it.is_dir && it.name != "lost+found") {
        let log = dir.join(entry.name);
        if disk.list(&log)?.iter().any(|it| [names::MANIFEST, names::SYNCED].contains(&&*it.name)) {
            Manifest::remove(disk, &log)?;
            synced::remove(disk, &log)?;
            disk.sync_dir(&log)?;
        }
    }
    Ok(())
}

/// Whether the log in `dir` says how far it reaches, as one does that was ever opened. It blocks.
pub fn has_recovery_point(disk: &Disk, dir: &Path) -> bool {
    matches!(Checkpoint::read(disk, dir), Ok(Some(_)))
}
