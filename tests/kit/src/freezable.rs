//! A real filesystem whose writes can be made to hang.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::process::output_of;

/// An ext4 in a temporary file. It is unmounted on drop.
pub struct Freezable {
    path: PathBuf,
    _directory: TempDir,
}

/// Writes hang until this is dropped. Drop it before any process that uses the filesystem is waited for.
pub struct Frozen<'a>(&'a Path);

impl Freezable {
    /// If mounting is not permitted the test is skipped aloud, or fails when `CI` is set.
    pub fn mount() -> Option<Freezable> {
        let directory = tempfile::tempdir().unwrap();
        let (image, path) = (directory.path().join("image"), directory.path().join("mounted"));
        std::fs::create_dir(&path).unwrap();
        std::fs::File::create(&image).unwrap().set_len(256 << 20).unwrap();
        let mounted = output_of(admin("mkfs.ext4").arg("-q").arg(&image)).and_then(|_| {
            output_of(Command::new("mount").args(["-o", "loop"]).arg(&image).arg(&path))
        });
        let Err(reason) = mounted else { return Some(Freezable { path, _directory: directory }) };
        assert!(std::env::var_os("CI").is_none(), "this host denies a loop mount: {reason}");
        // Unlike eprintln!, this is shown for a test that passes.
        let _ = writeln!(std::io::stderr(), "not run: this host denies a loop mount: {reason}");
        None
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes every write hang.
    pub fn freeze(&self) -> Frozen<'_> {
        output_of(admin("fsfreeze").arg("--freeze").arg(&self.path)).unwrap();
        Frozen(&self.path)
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let _ = admin("fsfreeze").arg("--unfreeze").arg(self.0).status();
    }
}

impl Drop for Freezable {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.path).status();
    }
}

/// A program that may be outside an ordinary user's `PATH`.
fn admin(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin");
    command
}
