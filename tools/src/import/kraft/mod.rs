//! Reads KRaft's metadata: the newest snapshot, and then the log from where that ends.
//!
//! A gap, damage or an unknown record refuses the import, since any of them may hide a setting.

mod records;

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use records::Replay;
pub use records::{Entity, Metadata, Resource};
use tailrace_engine::format::Scanner;
use tailrace_engine::{Batch, Offset};
use tailrace_runtime::{Disk, OpenMode};

use super::error::FileError;
use super::files::{self, parse_offset};

/// The key of the control record that ends a snapshot.
const SNAPSHOT_FOOTER: &[u8] = &[0, 0, 0, 4];

pub fn read(disk: &Disk, dir: &Path) -> Result<Metadata> {
    replay(disk, dir).map_err(|why| match why.is::<FileError>() {
        true => why,
        false => anyhow!("cannot read Kafka's topics and settings: {why}"),
    })
}

fn replay(disk: &Disk, dir: &Path) -> Result<Metadata> {
    let listing = files::list(dir)?;
    let snapshots = listing.keys().filter_map(|name| {
        let (offset, _epoch) = name.strip_suffix(".checkpoint")?.split_once('-')?;
        Some((parse_offset(offset)?, name))
    });
    let (mut replay, mut due) = (Replay::default(), Offset(0));
    if let Some((end, name)) = snapshots.max() {
        let (path, mut is_whole) = (dir.join(name), false);
        each_batch(disk, &path, |batch| {
            let records = batch.records()?;
            is_whole = batch.header().is_control()
                && records.iter().flatten().any(|it| it.key == Some(SNAPSHOT_FOOTER));
            take(&mut replay, batch, Offset(0))
        })?;
        if !is_whole {
            bail!("{} has lost its end", path.display());
        }
        due = end;
    }
    let segments = files::numbered(&listing, "log");
    let first = segments.partition_point(|it| it.0 <= due).saturating_sub(1);
    for &(base, _) in &segments[first..] {
        let path = files::path_of(dir, base, "log");
        let missing = |due, next| format!("the records from offset {due} up to {next} are missing");
        if base > due {
            bail!("before {}, {}", path.display(), missing(due, base));
        }
        each_batch(disk, &path, |batch| {
            let header = batch.header();
            if header.base_offset() > due {
                bail!(missing(due, header.base_offset()));
            }
            take(&mut replay, batch, due)?;
            due = due.max(header.last_offset().next());
            Ok(())
        })?;
    }
    if segments.is_empty() {
        bail!("{} has no segment", dir.display());
    }
    Ok(replay.finish())
}

fn take(replay: &mut Replay, batch: Batch<'_>, from: Offset) -> Result<()> {
    if batch.header().is_control() {
        return Ok(());
    }
    for record in batch.records()?.iter() {
        let record = record?;
        if record.offset >= from {
            let applied = replay.apply(record.value.unwrap_or_default());
            applied.map_err(|why| anyhow!("the record at offset {}: {why}", record.offset))?;
        }
    }
    Ok(())
}

fn each_batch(
    disk: &Disk,
    path: &Path,
    mut visit: impl FnMut(Batch<'_>) -> Result<()>,
) -> Result<()> {
    let file = disk.open(path, OpenMode::Read)?;
    let mut scanner = Scanner::new(file.clone(), 0, file.size_bytes()?);
    while scanner.next_header()?.is_some() {
        if let Err(why) = scanner.with_verified(|batch| Ok(visit(batch)))? {
            bail!("in {}, {why}", path.display());
        }
    }
    Ok(())
}
