//! `tailrace log replay`

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use tailrace_engine::format::journal::{self, OnDamage, Replayed};
use tailrace_quorum::disallow_journals;
use tailrace_runtime::{Disk, Error};

use super::journals::{self, LogPath};

const GIVE_UP: &str = "--skip-damage gives those records up";

pub fn run(dir: &Path, skips_damage: bool) -> Result<ExitCode> {
    let disk = Disk::real(&[]);
    let _lock = match disk.lock_dir(dir) {
        Err(Error::InUse(_)) => bail!("{} is in use; stop its broker first", dir.display()),
        other => other?,
    };
    let LogPath { root, .. } = LogPath::new(&disk, dir)?;
    if !journals::are_in(&disk, dir) && journals::are_in(&disk, &root) {
        bail!(
            "{} has no journal of its own; give its data directory, {}",
            dir.display(),
            root.display()
        );
    }
    if !skips_damage {
        check_whole(&disk, dir)?;
    }
    let on_damage = if skips_damage { OnDamage::Skip } else { OnDamage::Refuse };
    let Replayed { journals, logs, size_bytes, problems } =
        match journal::replay(&disk, dir, &[], on_damage) {
            Err(misfit @ tailrace_engine::Error::Corrupt { .. }) => {
                bail!("{misfit}\nthe journals were kept; {GIVE_UP}")
            }
            other => other?,
        };
    problems.iter().for_each(|problem| eprintln!("warning: {problem}"));
    disallow_journals(dir)?;
    // The verdict is the exit code, whether or not anyone reads the summary.
    let _ = writeln!(
        io::stdout(),
        "{journals} journals, {logs} logs, {size_bytes} bytes, {} problems",
        problems.len()
    );
    Ok(ExitCode::SUCCESS)
}

/// Refuses, before anything is changed, what a look at the journals shows.
fn check_whole(disk: &Disk, dir: &Path) -> Result<()> {
    for journal in journal::inspect(disk, dir)? {
        if let Some(damage) = journal.damage.first() {
            bail!("{damage}\nnothing was changed; {GIVE_UP}");
        }
        if let Some(log) = journal.logs.iter().find(|log| !log.dir.is_dir()) {
            bail!(
                "{} has gone, and the journal holds its {}\nnothing was changed; if it was moved to \
                 another of log.dirs, start the broker, which looks there; {GIVE_UP}",
                log.dir.display(),
                journals::offsets(log)
            );
        }
    }
    Ok(())
}
