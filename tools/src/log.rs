//! `tailrace log verify` and `dump`, which read logs on disk.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::bail;
use serde_json::{Value, json};
use tailrace_engine::format::{self, Scanner, Verified};
use tailrace_engine::{Batch, BatchError};
use tailrace_runtime::{Disk, OpenMode};

use crate::content::record_json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check every batch and index under a directory, and write nothing
    Verify {
        /// A data directory or one partition's directory, of a broker that is not running
        dir: PathBuf,
    },
    /// Print the batches and records of a segment
    Dump {
        /// A .log file
        file: PathBuf,
        /// Print one JSON object for each batch
        #[arg(long)]
        json: bool,
    },
}

pub fn verify(dir: &Path) -> anyhow::Result<ExitCode> {
    let Verified { logs, segments, batches, records, size_bytes, problems } =
        format::verify(&Disk::real(&[]), dir)?;
    problems.iter().for_each(|problem| eprintln!("error: {problem}"));
    // The verdict is the exit code, whether or not anyone reads the summary.
    let _ = writeln!(
        std::io::stdout(),
        "{logs} logs, {segments} segments, {batches} batches, {records} records, {size_bytes} bytes, {} problems",
        problems.len()
    );
    if !problems.is_empty() {
        bail!("{} is not sound", dir.display());
    }
    if logs == 0 {
        eprintln!("warning: there are no segments under {}", dir.display());
    }
    Ok(ExitCode::SUCCESS)
}

pub fn dump(path: &Path, as_json: bool) -> anyhow::Result<ExitCode> {
    let extension = path.extension().and_then(|it| it.to_str());
    if matches!(extension, Some("index" | "timeindex" | "snapshot")) {
        bail!("{} is not a segment; give the .log file beside it", path.display());
    }
    let file = Disk::real(&[]).open(path, OpenMode::Read)?;
    let mut scanner = Scanner::new(file.clone(), 0, file.size_bytes()?);
    let (mut out, mut code) = (BufWriter::new(std::io::stdout().lock()), ExitCode::SUCCESS);
    while scanner.next_header()?.is_some() {
        let position = scanner.position();
        match scanner.with_verified(|batch| describe(batch, position)) {
            Ok(batch) if as_json => writeln!(out, "{batch}")?,
            Ok(batch) => print_text(&mut out, &batch)?,
            // The framing held, so the batches after this one can still be shown.
            Err(damage) => {
                eprintln!("error: {damage}");
                code = ExitCode::FAILURE;
            }
        }
    }
    out.flush()?;
    Ok(code)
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
