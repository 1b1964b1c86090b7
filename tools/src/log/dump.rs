//! `tailrace log dump`

use std::collections::BTreeSet;
use std::io::{BufWriter, StdoutLock, Write};
use std::ops::Range;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tailrace_engine::format::Scanner;
use tailrace_engine::format::journal::{self, Contents, Journaled};
use tailrace_engine::{Batch, BatchError, Offset};
use tailrace_runtime::{Disk, OpenMode};

use super::journals::{self, LogPath};
use crate::content::record_json;

pub fn run(path: &Path, as_json: bool) -> Result<ExitCode> {
    let out = BufWriter::new(std::io::stdout().lock());
    let mut dump =
        Dump { disk: Disk::real(&[]), out, as_json, from_journals: 0, has_failed: false };
    let extension = path.extension().and_then(|it| it.to_str());
    if path.is_dir() {
        dump.directory(path)?;
    } else if path.file_name().and_then(|it| it.to_str()).is_some_and(journal::is_journal) {
        dump.journals(&[Contents::read(&dump.disk, path)?])?;
    } else if matches!(extension, Some("index" | "timeindex" | "snapshot")) {
        bail!("{} is not a segment; give the .log file beside it", path.display());
    } else {
        let held = dump.segment(path)?;
        if let Some(base) = base_of(path) {
            let journals =
                dump.journals_of(&LogPath::new(&dump.disk, path.parent().unwrap_or(path))?);
            dump.rest_of_segment(&journals, base, &held)?;
        }
    }
    dump.out.flush()?;
    if dump.from_journals > 0 {
        eprintln!(
            "warning: {} batches came from the journal; a start, or `tailrace log replay`, puts \
             them in their segments",
            dump.from_journals
        );
    }
    Ok(if dump.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The base offset in a segment's name.
fn base_of(path: &Path) -> Option<Offset> {
    path.file_name()?.to_str()?.strip_suffix(".log")?.parse().ok().map(Offset)
}

/// The batches that a segment's file gave.
#[derive(Default)]
struct Held {
    /// The offset after the last one.
    end: Offset,
    /// The base offsets of those that could not be shown.
    damaged: BTreeSet<Offset>,
}

struct Dump {
    disk: Disk,
    out: BufWriter<StdoutLock<'static>>,
    as_json: bool,
    from_journals: u64,
    has_failed: bool,
}

impl Dump {
    /// A partition's segments in order, or else the journals of a data directory.
    fn directory(&mut self, dir: &Path) -> Result<()> {
        let names = self.disk.list(dir)?.into_iter().map(|entry| entry.name);
        let files = BTreeSet::from_iter(names.filter_map(|name| base_of(name.as_ref())));
        let Some(&first) = files.first() else {
            if !journals::are_in(&self.disk, dir) {
                eprintln!("warning: {} holds no segment and no journal", dir.display());
            }
            return self.journals(&journal::inspect(&self.disk, dir)?);
        };
        let journals = self.journals_of(&LogPath::new(&self.disk, dir)?);
        let writes = journals.iter().flat_map(|it| &it.logs).flat_map(|log| &log.writes);
        // A power cut can lose a new file. An earlier one has been deleted.
        let mut bases = BTreeSet::from_iter(writes.map(|it| it.segment).filter(|&it| it > first));
        bases.extend(&files);
        for base in bases {
            let held = match files.contains(&base) {
                true => self.segment(&dir.join(format!("{:020}.log", base.0)))?,
                false => Held::default(),
            };
            self.rest_of_segment(&journals, base, &held)?;
        }
        Ok(())
    }

    fn segment(&mut self, path: &Path) -> Result<Held> {
        let file = self.disk.open(path, OpenMode::Read)?;
        let mut scanner = Scanner::new(file.clone(), 0, file.size_bytes()?);
        let mut held = Held::default();
        while let Some(header) = self.unless_damaged(scanner.next_header()).flatten() {
            let position = scanner.position();
            // If the framing holds, the batches after a damaged one can still be shown.
            match self.unless_damaged(scanner.with_verified(|batch| describe(batch, position))) {
                Some(batch) => {
                    held.end = header.last_offset().next();
                    self.print(&batch)?;
                }
                None => drop(held.damaged.insert(header.base_offset())),
            }
        }
        Ok(held)
    }

    /// What the data directory's journals hold of one log.
    fn journals_of(&mut self, log: &LogPath) -> Vec<Contents> {
        if journals::is_locked(&log.root) {
            eprintln!("warning: a broker is running here, so the last second may be missing");
            return Vec::new();
        }
        let journals = self.unless_damaged(log.journals(&self.disk)).unwrap_or_default();
        self.report_damage(&journals);
        journals
    }

    /// The batches of the segment at `base` that only a journal has.
    fn rest_of_segment(&mut self, journals: &[Contents], base: Offset, held: &Held) -> Result<()> {
        self.journaled(journals, |segment, offsets| {
            segment == base
                && (offsets.end > held.end || held.damaged.iter().any(|it| offsets.contains(it)))
        })
    }

    /// Every batch in these journals.
    fn journals(&mut self, journals: &[Contents]) -> Result<()> {
        if journals.iter().any(|it| it.path.parent().is_some_and(journals::is_locked)) {
            eprintln!("warning: a broker is running here, and its writes may be taken for damage");
        }
        self.report_damage(journals);
        self.journaled(journals, |_, _| true)
    }

    /// `wants` is given a segment's base offset, and offsets in it.
    fn journaled(
        &mut self,
        journals: &[Contents],
        wants: impl Fn(Offset, Range<Offset>) -> bool,
    ) -> Result<()> {
        for Contents { path, logs, .. } in journals {
            let file = self.disk.open(path, OpenMode::Read)?;
            for Journaled { dir, writes, .. } in logs {
                for write in writes.iter().filter(|it| wants(it.segment, it.offsets.clone())) {
                    let Range { start, end } = write.stored_at;
                    let mut scanner = Scanner::new(file.clone(), start, end);
                    while let Some(header) = self.unless_damaged(scanner.next_header()).flatten() {
                        if !wants(write.segment, header.base_offset()..header.last_offset().next())
                        {
                            continue;
                        }
                        let position = write.position + (scanner.position() - start);
                        let batch = scanner.with_verified(|batch| describe(batch, position));
                        let Some(mut batch) = self.unless_damaged(batch) else { continue };
                        batch["journal"] = file_name(path).into();
                        batch["log"] = file_name(dir).into();
                        self.from_journals += 1;
                        self.print(&batch)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn report_damage(&mut self, journals: &[Contents]) {
        for damage in journals.iter().flat_map(|journal| &journal.damage) {
            self.unless_damaged::<()>(Err(damage.clone()));
        }
    }

    fn unless_damaged<T>(&mut self, result: tailrace_engine::Result<T>) -> Option<T> {
        self.has_failed |= result.is_err();
        result.inspect_err(|damage| eprintln!("error: {damage}")).ok()
    }

    fn print(&mut self, batch: &Value) -> std::io::Result<()> {
        if self.as_json { writeln!(self.out, "{batch}") } else { print_text(&mut self.out, batch) }
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

fn describe(batch: Batch<'_>, position: u64) -> Result<Value, BatchError> {
    let header = batch.header();
    let records = batch.records()?;
    let records = records.iter().map(|record| record.map(|record| record_json(&record)));
    Ok(json!({
        "base_offset": header.base_offset().0,
        "last_offset": header.last_offset().0,
        "position": position,
        "size_bytes": header.size_bytes(),
        "leader_epoch": header.leader_epoch().0,
        "compression": format!("{:?}", header.compression()?).to_lowercase(),
        "max_timestamp": header.max_timestamp(),
        "log_append_time": header.is_log_append_time(),
        "producer_id": header.producer_id(),
        "producer_epoch": header.producer_epoch(),
        "base_sequence": header.base_sequence(),
        "transactional": header.is_transactional(),
        "control": header.is_control(),
        "crc": header.crc(),
        "records": records.collect::<Result<Value, _>>()?,
    }))
}

/// Values stay in JSON's quoting, so that no record can put control codes on a terminal.
fn print_text(out: &mut impl Write, batch: &Value) -> std::io::Result<()> {
    let line = |object: &Value| {
        let fields =
            object.as_object().into_iter().flatten().filter(|(name, _)| *name != "records");
        let text =
            fields.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ");
        text.replace(char::is_control, "\u{fffd}")
    };
    writeln!(out, "batch {}", line(batch))?;
    let mut records = batch["records"].as_array().into_iter().flatten();
    records.try_for_each(|record| writeln!(out, "  {}", line(record)))
}
