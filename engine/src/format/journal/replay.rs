//! Completes segments from journals, and then removes the journals.
//!
//! An entry names its place in a segment, so a replay that is interrupted is simply done again. A log's
//! own recovery follows, and finds the batches as it would any others past its checkpoint.

use std::path::{Path, PathBuf};

use tailrace_runtime::{Disk, File, OpenMode};

use super::read::{Contents, Journaled, Write};
use super::{files, inspect, topic_mark};
use crate::batch::Batches;
use crate::error::{Error, Result};
use crate::format::Scanner;
use crate::format::checkpoint::Checkpoint;
use crate::format::manifest::Manifest;
use crate::format::names::{self, Kind};
use crate::types::Mark;

/// Neighbouring writes are joined up to this size.
const RUN_BYTES: usize = 1 << 20;

/// What a replay does with a damaged journal, or with records that fit in no log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDamage {
    /// It fails and keeps the journals, which may have the only copy of those records.
    Refuse,
    /// It replays what can be read. A log that needed the rest ends before that.
    Skip,
}

/// What a replay did.
#[derive(Debug, Default)]
pub struct Replayed {
    /// The journals that it removed.
    pub journals: usize,
    /// The logs that it wrote to.
    pub logs: usize,
    /// How much it wrote.
    pub size_bytes: u64,
    /// The damage that it skipped, and the records that had no place to go. Each has been logged.
    pub problems: Vec<Error>,
}

/// Replays the journals in `dir`, which no shard may be using, and none of whose logs may be open.
/// A log that is no longer in `dir` is looked for in the directories `elsewhere`.
pub fn replay(
    disk: &Disk,
    dir: &Path,
    elsewhere: &[PathBuf],
    on_damage: OnDamage,
) -> Result<Replayed> {
    match replay_once(disk, dir, elsewhere, on_damage) {
        Err(error) if error.is_out_of_space() => {
            disk.release_ballast(dir)?;
            replay_once(disk, dir, elsewhere, on_damage)
        }
        result => result,
    }
}

fn replay_once(
    disk: &Disk,
    dir: &Path,
    elsewhere: &[PathBuf],
    on_damage: OnDamage,
) -> Result<Replayed> {
    let journals = inspect(disk, dir)?;
    let problems = Vec::from_iter(journals.iter().flat_map(|it| it.damage.iter().cloned()));
    if let Some(damage) = problems.first().filter(|_| on_damage == OnDamage::Refuse) {
        return Err(damage.clone());
    }
    let mut replayed = Replayed { journals: journals.len(), problems, ..Replayed::default() };
    for Contents { path, logs, .. } in journals.iter().filter(|it| !it.logs.is_empty()) {
        let journal = disk.open(path, OpenMode::Read)?;
        for log in logs {
            match find(disk, log, elsewhere)? {
                Some(dir) => {
                    Target { disk, journal: &journal, dir }.complete(log, &mut replayed)?
                }
                None => {
                    let detail = lost(&log.writes, "has gone, or holds another topic");
                    let detail = format!("{} {detail}", log.dir.display());
                    replayed.problems.push(Error::corrupt(
                        path,
                        log.writes[0].stored_at.start,
                        detail,
                    ));
                }
            }
        }
    }
    if let Some(problem) = replayed.problems.first().filter(|_| on_damage == OnDamage::Refuse) {
        return Err(problem.clone());
    }
    replayed.problems.iter().for_each(|problem| tracing::error!("{problem}"));
    files::remove_drafts(disk, dir)?;
    files::remove(disk, dir, &files::numbers(disk, dir)?)?;
    Ok(replayed)
}

fn lost(writes: &[Write], why: &str) -> String {
    let (first, last) = (writes[0].offsets.start, writes[writes.len() - 1].offsets.end.0 - 1);
    format!("{why}, so offsets {first} to {last} cannot be replayed")
}

/// The directory that has the log now.
fn find(disk: &Disk, log: &Journaled, elsewhere: &[PathBuf]) -> Result<Option<PathBuf>> {
    let moved = elsewhere.iter().map(|root| root.join(log.label.dir()));
    for dir in [log.dir.clone()].into_iter().chain(moved) {
        match disk.list(&dir) {
            Ok(_) if topic_mark(disk, &dir)? == log.label.topic() => return Ok(Some(dir)),
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(None)
}

struct Target<'a> {
    disk: &'a Disk,
    journal: &'a File,
    dir: PathBuf,
}

impl Target<'_> {
    fn complete(&self, log: &Journaled, replayed: &mut Replayed) -> Result<()> {
        let trusted = self.recovery_point()?;
        let is_synced = |write: &&Write| {
            (write.segment, write.position + write.size_bytes())
                <= (trusted.segment, trusted.position)
        };
        let writes = Vec::from_iter(log.writes.iter().filter(|it| !is_synced(it)).cloned());
        replayed.logs += usize::from(!writes.is_empty());
        for writes in writes.chunk_by(|a, b| a.segment == b.segment) {
            match self.complete_segment(writes) {
                Ok(()) => replayed.size_bytes += writes.iter().map(Write::size_bytes).sum::<u64>(),
                Err(problem @ Error::Corrupt { .. }) => {
                    replayed.problems.push(problem);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        if writes.last().is_some_and(|last| last.segment > trusted.segment) {
            self.disk.sync_dir(&self.dir)?;
        }
        Ok(())
    }

    /// What lies before it is synced, and may have been compacted or deleted since.
    fn recovery_point(&self) -> Result<Mark> {
        match Checkpoint::read(self.disk, &self.dir) {
            Ok(Some(checkpoint)) => return Ok(checkpoint.mark),
            Ok(None) | Err(Error::Corrupt { .. }) => {}
            Err(error) => return Err(error),
        }
        // As recovery does.
        match Manifest::read(self.disk, &self.dir) {
            Ok(Some(manifest)) => return Ok(manifest.checkpoint.mark),
            Ok(None) | Err(Error::Corrupt { .. }) => {}
            Err(error) => return Err(error),
        }
        let names = self.disk.list(&self.dir)?.into_iter().filter_map(|it| names::parse(&it.name));
        let last = names.filter(|(kind, _)| *kind == Kind::Log).map(|(_, base)| base).max();
        Ok(Mark::start_of(last.unwrap_or_default()))
    }

    fn complete_segment(&self, writes: &[Write]) -> Result<()> {
        let path = Kind::Log.path(&self.dir, writes[0].segment);
        let mode = if writes[0].position == 0 { OpenMode::Create } else { OpenMode::Write };
        let file = match self.disk.open(&path, mode) {
            Err(error) if error.is_not_found() => {
                return Err(Error::corrupt(&path, 0, lost(writes, "it is missing")));
            }
            other => other?,
        };
        let written = self.write_runs(&file, writes);
        file.sync()?;
        written
    }

    /// Writes even what the file seems to hold, since the page cache is no proof of that.
    fn write_runs(&self, file: &File, mut writes: &[Write]) -> Result<()> {
        let mut run = Vec::new();
        while let Some(&Write { position, .. }) = writes.first() {
            run.clear();
            let mut count = 0;
            while let Some(next) = writes.get(count)
                && next.position == position + run.len() as u64
                && run.len() < RUN_BYTES
            {
                let filled = run.len();
                run.resize(filled + next.size_bytes() as usize, 0);
                self.journal.read_exact_at(&mut run[filled..], next.stored_at.start)?;
                count += 1;
            }
            if let Some(why) = misfit(file, position, &run)? {
                return Err(Error::corrupt(file.path(), position, lost(writes, why)));
            }
            file.write_all_at(&run, position)?;
            writes = &writes[count..];
        }
        Ok(())
    }
}

/// Why `run` must not be written at `position`. A crash leaves only our bytes there, or zeros, so
/// another sound batch means that something else has written to the log since.
fn misfit(file: &File, position: u64, run: &[u8]) -> Result<Option<&'static str>> {
    let size_bytes = file.size_bytes()?;
    let Some(beyond) = size_bytes.checked_sub(position) else { return Ok(Some("it ends early")) };
    let mut found = vec![0; beyond.min(run.len() as u64) as usize];
    file.read_exact_at(&mut found, position)?;
    let mut at = 0;
    for ours in Batches::new(run).map_while(Result::ok) {
        let (start, ours) = (at, ours.as_bytes());
        at += ours.len();
        if ours.starts_with(&found[start.min(found.len())..at.min(found.len())]) {
            continue;
        }
        let mut scanner = Scanner::new(file.clone(), position + start as u64, size_bytes);
        // The checksum, and all that it covers.
        let differs = scanner.next_header().and_then(|_| {
            scanner.with_verified(|theirs| Ok(theirs.as_bytes()[17..] != ours[17..]))
        });
        match differs {
            Ok(true) => return Ok(Some("it has other records")),
            Ok(false) | Err(Error::Corrupt { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
