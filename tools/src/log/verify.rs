//! `tailrace log verify`

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use tailrace_engine::format::{self, Verified};
use tailrace_runtime::Disk;

use super::journals::{self, LogPath};
use crate::output::plain;

pub fn run(path: &Path) -> anyhow::Result<ExitCode> {
    let disk = Disk::real(&[]);
    // A segment is judged by its neighbours, its indexes and the checkpoint.
    let is_segment = path.is_file() && path.extension().is_some_and(|it| it == "log");
    let log = LogPath::new(&disk, path.parent().filter(|_| is_segment).unwrap_or(path))?;
    let is_running = journals::is_locked(&log.dir) || journals::is_locked(&log.root);
    if is_running {
        eprintln!("warning: a broker is running here, and its writes may be taken for damage");
    }
    let mut verified = format::verify(&disk, &log.dir)?;
    match log.journals(&disk) {
        Ok(above) => {
            verified.problems.extend(above.iter().filter_map(|it| it.damage.first().cloned()));
            verified.journaled.extend(above);
        }
        Err(error) => verified.problems.push(error),
    }
    verified.problems.iter().for_each(|problem| eprintln!("error: {problem}"));
    // The verdict is the exit code, whether or not anyone reads the summary.
    let _ = summarize(&mut io::stdout().lock(), &verified);
    if !is_running {
        advise(&verified);
    }
    if !verified.problems.is_empty() {
        bail!("{} is not sound", path.display());
    }
    if verified.logs == 0 {
        eprintln!("warning: there are no segments under {}", path.display());
    }
    Ok(ExitCode::SUCCESS)
}

fn summarize(out: &mut impl Write, verified: &Verified) -> io::Result<()> {
    let Verified { logs, segments, batches, records, size_bytes, journaled, problems } = verified;
    writeln!(
        out,
        "{logs} logs, {segments} segments, {batches} batches, {records} records, {size_bytes} bytes, {} problems",
        problems.len()
    )?;
    for journal in journaled {
        for log in &journal.logs {
            let name = log.dir.file_name().unwrap_or_default().display();
            let (offsets, size_bytes) = (journals::offsets(log), log.size_bytes());
            let line = format!(
                "{name}: {size_bytes} bytes of {offsets} are in {}",
                journal.path.display()
            );
            writeln!(out, "{}", plain(&line))?;
        }
    }
    Ok(())
}

fn advise(verified: &Verified) {
    let roots = verified.journaled.chunk_by(|a, b| a.path.parent() == b.path.parent());
    for journals in roots {
        let root = journals[0].path.parent().unwrap_or(Path::new(".")).display();
        if journals.iter().any(|journal| !journal.damage.is_empty()) {
            eprintln!(
                "warning: no broker will use {root} until `tailrace log replay {root} --skip-damage` \
                 gives up the damaged records"
            );
        } else if journals.iter().any(|journal| !journal.logs.is_empty()) {
            eprintln!(
                "warning: segments may be short or torn until a broker starts, or \
                 `tailrace log replay {root}` completes them"
            );
        }
    }
}
