//! A real filesystem that is small enough to fill.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

/// A tmpfs on a temporary directory. It is unmounted on drop.
pub struct Tmpfs(TempDir);

impl Tmpfs {
    /// If mounting is not permitted the test is skipped aloud, or fails when `CI` is set.
    pub fn mount(size_bytes: u64) -> Option<Tmpfs> {
        let directory = tempfile::tempdir().unwrap();
        let options = ["-t", "tmpfs", "-o", &format!("size={size_bytes}"), "tailrace-test"];
        let mounted = Command::new("mount").args(options).arg(directory.path()).output().unwrap();
        if mounted.status.success() {
            return Some(Tmpfs(directory));
        }
        let reason =
            format!("this host denies a tmpfs: {}", String::from_utf8_lossy(&mounted.stderr));
        assert!(std::env::var_os("CI").is_none(), "{reason}");
        // Unlike eprintln!, this is shown for a test that passes.
        let _ = write!(std::io::stderr(), "not run: {reason}");
        None
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.path()).status();
    }
}
