//! Copies one partition, checking every batch on the way. It blocks.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail};
use tailrace_engine::format::Scanner;
use tailrace_engine::{BatchHeader, Error, Offset};
use tailrace_runtime::{Disk, OpenMode};

use super::census::Census;
use super::error::During;
use super::files::{self, Entry};
use super::meter::Meter;
use super::report::Remarks;
use super::source::SourceLog;

const BUFFER_BYTES: usize = 1 << 20;
const WHOLE_FILES: [&str; 2] = ["partition.metadata", "leader-epoch-checkpoint"];
const INDEXES: [&str; 3] = ["index", "timeindex", "txnindex"];

pub struct Copier<'a> {
    pub disk: &'a Disk,
    pub log: &'a SourceLog,
    pub is_offsets: bool,
    /// The partition's new directory. `None` in a dry run.
    pub target: Option<&'a Path>,
    pub census: &'a mut Census,
    pub warnings: &'a mut Remarks,
    pub meter: &'a mut Meter,
}

pub fn segment_bytes(log: &SourceLog) -> u64 {
    files::numbered(&log.listing, "log").iter().map(|it| it.1.size_bytes).sum()
}

/// About what the copy takes on the disk. Kafka pads its open indexes, and those are not copied.
pub fn needed_bytes(log: &SourceLog) -> u64 {
    let sum =
        |kind| files::numbered(&log.listing, kind).iter().map(|it| it.1.size_bytes).sum::<u64>();
    let segments = sum("log");
    segments + sum("snapshot") + INDEXES.map(sum).iter().sum::<u64>().min(segments / 50)
}

impl Copier<'_> {
    /// Returns where the log ends. All that it has written is synced, but for the directory.
    pub fn run(mut self) -> Result<Offset> {
        let log = self.log;
        let segments = files::numbered(&log.listing, "log");
        if segments.is_empty() {
            bail!("{} has no segment", log.path.display());
        }
        self.target.map(|dir| fs::create_dir(dir).during("create", dir)).transpose()?;
        let mut end = Offset(0);
        for (at, &(base, entry)) in segments.iter().enumerate() {
            let next = segments.get(at + 1).map(|it| it.0);
            end = self.segment(base, entry, end, next.is_none())?;
            // The engine builds those of the last segment, and any that are missing.
            if next.is_some_and(|next| log.unsynced_from.is_none_or(|it| next <= it)) {
                for kind in INDEXES {
                    self.file(&format!("{:020}.{kind}", base.0), kind != "txnindex")?;
                }
            }
        }
        for (offset, _) in files::numbered(&log.listing, "snapshot") {
            self.file(&format!("{:020}.snapshot", offset.0), false)?;
        }
        WHOLE_FILES.iter().try_for_each(|name| self.file(name, false))?;
        self.census.end_log(&log.name, self.warnings);
        if files::list(&log.path)? != log.listing {
            let path = log.path.display();
            bail!("{path} changed during the import; stop Kafka, and import again");
        }
        Ok(end)
    }

    /// Returns the offset after its last batch. The segment before it ended at `after`.
    fn segment(
        &mut self,
        base: Offset,
        entry: Entry,
        after: Offset,
        is_last: bool,
    ) -> Result<Offset> {
        let path = files::path_of(&self.log.path, base, "log");
        if base < after {
            bail!("{} overlaps the segment before it", path.display());
        }
        let mut scanner = Scanner::new(self.disk.open(&path, OpenMode::Read)?, 0, entry.size_bytes);
        let mut output = match self.target.map(|dir| files::path_of(dir, base, "log")) {
            Some(to) => {
                let file = File::create_new(&to).during("create", &to)?;
                Some((BufWriter::with_capacity(BUFFER_BYTES, file), to))
            }
            None => None,
        };
        let mut due = base;
        loop {
            let header = match next_sound(&mut scanner, due) {
                Ok(Some(header)) => header,
                Ok(None) => break,
                Err(Error::Corrupt { position, .. })
                    if is_last && self.log.unsynced_from.is_some_and(|it| due >= it) =>
                {
                    let lost_bytes = entry.size_bytes - position;
                    self.warnings.add(format!(
                        "{} ends at offset {due}: as Kafka would after an unclean stop, the import \
                         leaves out the {lost_bytes} bytes after its last sound batch",
                        self.log.name
                    ));
                    self.meter.advance(&self.log.name, lost_bytes);
                    break;
                }
                Err(error) => return Err(error.into()),
            };
            let batch = scanner.batch()?;
            if let Err(why) = self.census.take(batch, self.is_offsets) {
                bail!("cannot read the groups' offsets in {}: {why}", path.display());
            }
            if let Some((output, to)) = &mut output {
                output.write_all(batch.as_bytes()).during("write", to)?;
            }
            self.meter.advance(&self.log.name, header.size_bytes() as u64);
            due = header.last_offset().next();
        }
        if let Some((mut output, to)) = output {
            output.flush().during("write", &to)?;
            // Retention goes by it where records have no timestamps.
            output.get_ref().set_modified(entry.modified).during("write", &to)?;
            output.get_ref().sync_all().during("sync", &to)?;
        }
        Ok(due)
    }

    fn file(&self, name: &str, even_if_empty: bool) -> Result<()> {
        let is_wanted =
            self.log.listing.get(name).is_some_and(|it| even_if_empty || it.size_bytes > 0);
        if !is_wanted {
            return Ok(());
        }
        let from = self.log.path.join(name);
        let mut input = File::open(&from).during("open", &from)?;
        let Some(to) = self.target.map(|dir| dir.join(name)) else { return Ok(()) };
        // Not `fs::copy`, which would carry over the mode of a read-only backup.
        let mut output = File::create_new(&to).during("create", &to)?;
        std::io::copy(&mut input, &mut output).during("copy", &from)?;
        output.sync_all().during("sync", &to)
    }
}

/// The next batch, if it is intact and starts no earlier than `due`. The checksum does not cover that.
fn next_sound(scanner: &mut Scanner, due: Offset) -> Result<Option<BatchHeader>, Error> {
    let Some(header) = scanner.next_header()? else { return Ok(None) };
    let (base, last) = (header.base_offset(), header.last_offset());
    if base < due || last < base || last.0 - due.0 > i32::MAX.into() {
        return Err(scanner.damage(format!("a batch has offsets {base} to {last} after {due}")));
    }
    scanner.with_verified(|_| Ok(Some(header)))
}
