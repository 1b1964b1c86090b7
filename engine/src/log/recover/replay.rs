//! Works out from a log's files what is otherwise kept up batch by batch. It blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use tailrace_runtime::{Disk, IoOwner, OpenMode};

use crate::error::{Error, Result};
use crate::format::aborts::Aborts;
use crate::format::names::{self, Kind};
use crate::format::producers::Producers;
use crate::format::{Scanner, snapshot};
use crate::types::Offset;

pub struct Replay<'a> {
    pub disk: &'a Disk,
    pub dir: &'a Path,
    pub now_ms: i64,
}

/// The next marker of some producers.
pub struct Endings {
    /// By producer, for those that have one.
    pub is_commit: BTreeMap<i64, bool>,
    /// What ended the search before all were found.
    pub damage: Option<Error>,
}

impl Replay<'_> {
    /// The producers at the segment boundary `end`, from the last snapshot at a boundary up to there.
    pub fn producers_at(&self, end: Offset) -> Result<Producers> {
        if let Some(producers) = self.snapshot(end)? {
            return Ok(producers);
        }
        let entries = self.disk.list(self.dir)?;
        let logs = entries.iter().filter_map(|entry| match names::parse(&entry.name)? {
            (Kind::Log, base) if base < end => Some((base, entry.size_bytes)),
            _ => None,
        });
        let (logs, mut producers, mut first) = (Vec::from_iter(logs), Producers::default(), 0);
        for (at, &(base, _)) in logs.iter().enumerate().rev() {
            if let Some(found) = self.snapshot(base)? {
                (producers, first) = (found, at);
                break;
            }
        }
        for &(base, size_bytes) in &logs[first..] {
            self.segment(base, 0..size_bytes, &mut producers)?;
        }
        Ok(producers)
    }

    /// The same, after these parts of the segment at `base`.
    pub fn producers_within(&self, base: Offset, parts: Vec<Range<u64>>) -> Result<Producers> {
        let mut producers = self.producers_at(base)?;
        for part in parts {
            self.segment(base, part, &mut producers)?;
        }
        Ok(producers)
    }

    /// Searches these parts of segments, no further than it must or than the first damage.
    pub fn next_endings(
        &self,
        producer_ids: &[i64],
        parts: &[(Offset, Range<u64>)],
    ) -> Result<Endings> {
        let mut endings = BTreeMap::new();
        let mut scan = |(base, part): &(Offset, Range<u64>)| -> Result<()> {
            if endings.len() == producer_ids.len() {
                return Ok(());
            }
            let file = self.disk.open(&Kind::Log.path(self.dir, *base), OpenMode::Read)?;
            let mut scanner =
                Scanner::cold(self.disk, IoOwner::CATCH_UP, file, part.start, part.end);
            while endings.len() < producer_ids.len()
                && let Some(header) = scanner.next_header()?
            {
                scanner.with_verified(|_| Ok(()))?;
                let marker = scanner.marker(&header)?;
                if let Some(marker) = marker.filter(|it| producer_ids.contains(&it.producer_id)) {
                    endings.entry(marker.producer_id).or_insert(marker.is_commit);
                }
            }
            Ok(())
        };
        match parts.iter().try_for_each(&mut scan) {
            Ok(()) => Ok(Endings { is_commit: endings, damage: None }),
            Err(it) if it.is_damage() => Ok(Endings { is_commit: endings, damage: Some(it) }),
            Err(error) => Err(error),
        }
    }

    /// `None` if it is missing or damaged.
    pub fn snapshot(&self, offset: Offset) -> Result<Option<Producers>> {
        let bytes = self.disk.read_file(&Kind::Snapshot.path(self.dir, offset))?;
        Ok(bytes.and_then(|it| snapshot::decode(&it, self.now_ms)))
    }

    fn segment(&self, base: Offset, part: Range<u64>, producers: &mut Producers) -> Result<Aborts> {
        let file = self.disk.open(&Kind::Log.path(self.dir, base), OpenMode::Read)?;
        let mut scanner = Scanner::cold(self.disk, IoOwner::BACKGROUND, file, part.start, part.end);
        let mut aborts = Aborts::none();
        while let Some(header) = scanner.next_header()? {
            // Any batch may be a marker whose header is altered, or stand where one was lost.
            scanner.with_verified(|_| Ok(()))?;
            if let Some(abort) = producers.apply(&header, scanner.marker(&header)?, self.now_ms) {
                aborts.add(abort);
            }
            producers.commit_through(header.last_offset().next());
        }
        Ok(aborts)
    }

    /// Writes a segment's `.txnindex` anew, durably. It takes the producers at the segment's start,
    /// if they are known, and returns those at its end.
    pub fn rebuild_aborts(
        &self,
        base: Offset,
        size_bytes: u64,
        producers: Option<Producers>,
    ) -> Result<(Aborts, Producers)> {
        let mut producers = producers.map_or_else(|| self.producers_at(base), Ok)?;
        let mut aborts = self.segment(base, 0..size_bytes, &mut producers)?;
        let path = Kind::Aborts.path(self.dir, base);
        match aborts.count() {
            0 => self.disk.remove_file(&path)?,
            _ => self.disk.replace_file(&path, &aborts.entries.pending)?,
        }
        self.disk.sync_dir(self.dir)?;
        aborts.note_stored(aborts.entries.pending.len());
        Ok((aborts, producers))
    }
}
