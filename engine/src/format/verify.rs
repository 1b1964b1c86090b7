//! Checks every log under a directory, reading all of it and writing nothing. It blocks.

use std::collections::BTreeMap;
use std::path::Path;

use tailrace_runtime::{Disk, OpenMode};

use super::aborts::Aborts;
use super::checkpoint::Checkpoint;
use super::epochs::Epochs;
use super::index::{Entry, Which};
use super::journal;
use super::manifest::Manifest;
use super::names::{self, Kind};
use super::scan::Scanner;
use super::snapshot;
use crate::batch::BatchHeader;
use crate::error::{Error, Result};
use crate::types::Offset;

/// Deeper than any data directory, and an end to loops of links.
const MAX_DEPTH: usize = 8;

/// What a check found.
#[derive(Debug, Default)]
pub struct Verified {
    /// Directories that hold segments.
    pub logs: u64,
    /// Segments read.
    pub segments: u64,
    /// Sound batches.
    pub batches: u64,
    /// The records in them.
    pub records: u64,
    /// Their size.
    pub size_bytes: u64,
    /// What a crash has left in journals. The segments may lack it until it is replayed.
    pub journaled: Vec<journal::Contents>,
    /// The first fault of each file that has one.
    pub problems: Vec<Error>,
}

/// Checks the logs in and under `dir`. An index or snapshot may be missing or lag behind, since
/// both are rebuilt, but what it does say must be true.
pub fn verify(disk: &Disk, dir: &Path) -> Result<Verified> {
    let mut verified = Verified::default();
    verified.directory(disk, dir, MAX_DEPTH)?;
    Ok(verified)
}

impl Verified {
    fn directory(&mut self, disk: &Disk, dir: &Path, depth: usize) -> Result<()> {
        let (mut sizes, entries) = (BTreeMap::new(), disk.list(dir)?);
        if entries.iter().any(|entry| journal::needs_replay(&entry.name)) {
            self.journals(disk, dir);
        }
        for entry in entries {
            let path = dir.join(&entry.name);
            let result = match names::parse(&entry.name) {
                _ if entry.is_dir && (depth == 0 || entry.name == "lost+found") => Ok(()),
                _ if entry.is_dir => self.directory(disk, &path, depth - 1),
                Some((Kind::Log, base)) => {
                    sizes.insert(base, entry.size_bytes);
                    Ok(())
                }
                Some((Kind::Snapshot, _)) => {
                    decodes(disk, &path, |it| snapshot::decode(it, 0).is_some())
                }
                None if entry.name == names::EPOCHS => {
                    decodes(disk, &path, |it| it.is_empty() || Epochs::decode(it).is_some())
                }
                _ => Ok(()),
            };
            self.problems.extend(result.err());
        }
        self.problems.extend(check_checkpoint(disk, dir, &sizes).err());
        let listed = self.manifest(disk, dir, &sizes);
        self.problems.extend(listed.err());
        self.logs += u64::from(!sizes.is_empty());
        let mut due = Offset(0);
        for (&base, &size_bytes) in &sizes {
            self.segments += 1;
            let result = self.segment(disk, dir, base, size_bytes, &mut due);
            self.problems.extend(result.err());
        }
        Ok(())
    }

    fn manifest(&mut self, disk: &Disk, dir: &Path, sizes: &BTreeMap<Offset, u64>) -> Result<()> {
        let Some(manifest) = Manifest::read(disk, dir)? else { return Ok(()) };
        let checkpoint = Checkpoint::read(disk, dir).ok().flatten().unwrap_or(manifest.checkpoint);
        for listed in manifest.sealed(&checkpoint) {
            let size = sizes.get(&listed.base).copied();
            if size < Some(listed.size_bytes) {
                self.problems.push(missing_or_short(dir, listed.base, size, listed.size_bytes));
            }
        }
        for listed in manifest.sealed(&checkpoint).chain(manifest.open(&checkpoint)) {
            if Aborts::load_listed(disk, dir, listed)?.is_none() {
                let [.., (count, _)] = listed.indexes;
                let detail = format!("it lacks the {count} aborted transactions that were synced");
                self.problems.push(Error::corrupt(&Kind::Aborts.path(dir, listed.base), 0, detail));
            }
        }
        Ok(())
    }

    fn journals(&mut self, disk: &Disk, dir: &Path) {
        match journal::inspect(disk, dir) {
            Ok(journals) => {
                self.problems.extend(journals.iter().filter_map(|it| it.damage.first().cloned()));
                self.journaled.extend(journals);
            }
            Err(problem) => self.problems.push(problem),
        }
    }

    fn segment(
        &mut self,
        disk: &Disk,
        dir: &Path,
        base: Offset,
        size_bytes: u64,
        due: &mut Offset,
    ) -> Result<()> {
        let mut indexes = [
            IndexCheck::new(disk, dir, base, Which::Offsets)?,
            IndexCheck::new(disk, dir, base, Which::Times)?,
        ];
        let mut scanner =
            Scanner::new(disk.open(&Kind::Log.path(dir, base), OpenMode::Read)?, 0, size_bytes);
        if std::mem::replace(due, base) > base {
            self.problems
                .push(scanner.damage("the segment before this one runs past its base offset"));
        }
        while let Some(header) = scanner.next_header()? {
            let offsets = header.base_offset()..=header.last_offset();
            let (count, in_order) = scanner.with_verified(|batch| {
                let (records, mut previous) = (batch.records()?, None);
                records.iter().try_fold((0, true), |(count, in_order), record| {
                    let offset = record?.offset;
                    let rises = previous.replace(offset) < Some(offset);
                    Ok((count + 1, in_order && rises && offsets.contains(&offset)))
                })
            })?;
            if !in_order || offsets.is_empty() || header.base_offset() < *due {
                return Err(scanner.damage(format!("the offsets are out of order after {due}")));
            }
            *due = header.last_offset().next();
            self.batches += 1;
            self.records += count;
            self.size_bytes += header.size_bytes() as u64;
            indexes.iter_mut().for_each(|index| index.see(scanner.position(), &header));
        }
        self.problems.extend(indexes.iter().filter_map(|index| index.finish(dir).err()));
        Ok(())
    }
}

fn decodes(disk: &Disk, path: &Path, decode: impl Fn(&[u8]) -> bool) -> Result<()> {
    match disk.read_file(path)? {
        Some(bytes) if !decode(&bytes) => Err(Error::corrupt(path, 0, "it cannot be decoded")),
        _ => Ok(()),
    }
}

fn check_checkpoint(disk: &Disk, dir: &Path, sizes: &BTreeMap<Offset, u64>) -> Result<()> {
    let Some(Checkpoint { mark, .. }) = Checkpoint::read(disk, dir)? else { return Ok(()) };
    match sizes.get(&mark.segment).copied() {
        size if size >= Some(mark.position) => Ok(()),
        size => Err(missing_or_short(dir, mark.segment, size, mark.position)),
    }
}

fn missing_or_short(dir: &Path, base: Offset, size: Option<u64>, synced_bytes: u64) -> Error {
    let detail = format!("it is missing or short: {synced_bytes} bytes were synced");
    Error::corrupt(&Kind::Log.path(dir, base), size.unwrap_or(0), detail)
}

/// Walks an index beside its segment. An entry that no batch bears out is never passed.
struct IndexCheck {
    which: Which,
    base: Offset,
    bytes: Vec<u8>,
    passed: usize,
    max_timestamp: i64,
    /// Whether the next offset entry's position has been seen to start a batch.
    is_at_batch: bool,
}

impl IndexCheck {
    fn new(disk: &Disk, dir: &Path, base: Offset, which: Which) -> Result<IndexCheck> {
        let bytes = disk.read_file(&which.kind().path(dir, base))?.unwrap_or_default();
        Ok(IndexCheck { which, base, bytes, passed: 0, max_timestamp: -1, is_at_batch: false })
    }

    fn see(&mut self, position: u64, header: &BatchHeader) {
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp());
        let Some(Entry { offset, value }) = self.which.decode(&self.bytes, self.passed, self.base)
        else {
            return;
        };
        let is_borne_out = match self.which {
            // A Kafka follower indexes a run of batches by its first position and its last offset.
            Which::Offsets => {
                self.is_at_batch |= value == position as i64;
                self.is_at_batch && offset == header.last_offset()
            }
            Which::Times => {
                (header.base_offset()..=header.last_offset()).contains(&offset)
                    && value == self.max_timestamp
            }
        };
        if is_borne_out {
            (self.passed, self.is_at_batch) = (self.passed + 1, false);
        }
    }

    /// Kafka pads an open index with zeros.
    fn finish(&self, dir: &Path) -> Result<()> {
        let position = self.passed * self.which.entry_bytes();
        let rest = &self.bytes[position..];
        if rest.len().is_multiple_of(self.which.entry_bytes()) && rest.iter().all(|&byte| byte == 0)
        {
            return Ok(());
        }
        let detail = format!("entry {} does not match the segment", self.passed);
        Err(Error::corrupt(&self.which.kind().path(dir, self.base), position as u64, detail))
    }
}
