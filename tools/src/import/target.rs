//! The new data directory. It blocks.
//!
//! All is built in a subdirectory, moved up, and only then is that removed. No broker starts in a
//! directory that has it, and the next import clears what an interrupted one left.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::path::Component::ParentDir;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tailrace_quorum::{IDENTITY_NAME, IMPORT_NAME, STORE_NAME};

use super::error::During;
use super::files;

/// Locked against brokers and other imports.
pub struct Target {
    path: PathBuf,
    /// `None` while the directory does not exist.
    lock: Option<File>,
    /// What an interrupted import left.
    leftovers: Vec<PathBuf>,
}

impl Target {
    /// Checks, without writing, that `path` lies outside `sources` and can take these `partitions`.
    pub fn examine(
        path: &Path,
        sources: &[PathBuf],
        partitions: &HashSet<&str>,
        needed_bytes: u64,
    ) -> Result<Target> {
        let (shown, absolute) = (path.display(), std::path::absolute(path).during("open", path)?);
        let existing = absolute.ancestors().find(|it| it.exists()).unwrap_or(&absolute);
        if absolute.components().skip(existing.components().count()).any(|it| it == ParentDir) {
            bail!("{shown} passes through a directory that does not exist");
        }
        let resolved = existing.canonicalize().during("open", existing)?;
        for source in sources {
            if resolved.starts_with(source.canonicalize().during("open", source)?) {
                let source = source.display();
                bail!("{shown} is within Kafka's {source}; choose another place");
            }
        }
        rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).during("write in", existing)?;
        let mut target = Target { path: path.to_owned(), lock: None, leftovers: Vec::new() };
        if path.exists() {
            target.claim(partitions)?;
        }
        // What is left over is cleared first, and its space is checked by the copy itself.
        let volume = rustix::fs::statvfs(existing).during("measure", existing)?;
        let free_bytes = volume.f_bavail.saturating_mul(volume.f_frsize);
        if target.leftovers.is_empty() && free_bytes < needed_bytes {
            let [needed, free] = [needed_bytes, free_bytes].map(|it| it >> 20);
            bail!("the copy needs {needed} MiB, and {shown} has {free} MiB free");
        }
        Ok(target)
    }

    fn claim(&mut self, partitions: &HashSet<&str>) -> Result<()> {
        let (path, shown) = (&self.path, self.path.display());
        let dir = File::open(path).during("open", path)?;
        match dir.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("{shown} is in use by a broker or another import");
            }
            other => other.during("lock", path)?,
        }
        let mut names = files::list(path)?;
        names.remove("lost+found");
        let was_interrupted = names.remove(IMPORT_NAME).is_some();
        let is_ours = |name: &str| {
            was_interrupted
                && (partitions.contains(name) || [IDENTITY_NAME, STORE_NAME].contains(&name))
        };
        if let Some(name) = names.keys().find(|name| !is_ours(name)) {
            bail!("{shown} is not empty: it holds {name}; import into a new directory");
        }
        let staged =
            if was_interrupted { files::list(&self.staging())? } else { Default::default() };
        let staged = staged.into_keys().map(|name| self.staging().join(name));
        self.leftovers = names.into_keys().map(|name| path.join(name)).chain(staged).collect();
        self.lock = Some(dir);
        Ok(())
    }

    /// Where to build.
    pub fn staging(&self) -> PathBuf {
        self.path.join(IMPORT_NAME)
    }

    /// Leaves the staging directory there, and empty.
    pub fn begin(&mut self) -> Result<()> {
        if self.lock.is_none() {
            fs::create_dir_all(&self.path).during("create", &self.path)?;
            self.claim(&HashSet::new())?;
        }
        for path in self.leftovers.drain(..) {
            let removed =
                if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            removed.during("remove", &path)?;
        }
        let staging = self.staging();
        fs::create_dir_all(&staging).during("create", &staging)?;
        sync(&self.path)
    }

    /// Gives back the space of a failed import. If that fails too, the next import clears it.
    pub fn abandon(self) {
        let _ = fs::remove_dir_all(self.staging());
    }

    pub fn commit(self) -> Result<()> {
        let staging = self.staging();
        for name in files::list(&staging)?.keys() {
            let from = staging.join(name);
            fs::rename(&from, self.path.join(name)).during("move", &from)?;
        }
        sync(&staging)?;
        sync(&self.path)?;
        fs::remove_dir(&staging).during("remove", &staging)?;
        sync(&self.path)
    }
}

fn sync(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|it| it.sync_all()).during("sync", dir)
}
