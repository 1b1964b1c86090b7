//! `tailrace log verify`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use tailrace_engine::format::{Verified, verify};
use tailrace_runtime::Disk;

pub fn run(dir: &Path) -> anyhow::Result<ExitCode> {
    let Verified { logs, segments, batches, records, size_bytes, problems } =
        verify(&Disk::real(&[]), dir)?;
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
