//! Runs the real `tailrace` binary, and never leaves it running.

use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::backend::Backend;
use crate::client::Client;
use crate::wait::eventually;

/// Cargo builds a binary only for the tests of its own package, so we ask for this one.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    // Examples bring in the dev-dependencies' features, so that the libraries which
    // `cargo test --workspace` built are reused.
    cargo.args(["build", "--workspace", "--bin=tailrace", "--examples"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.arg("--message-format=json-render-diagnostics").current_dir(env!("CARGO_MANIFEST_DIR"));
    // Build scripts that watch these would otherwise run again, here and in the next build.
    for (key, _) in std::env::vars_os() {
        let set_for_tests = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if set_for_tests.iter().any(|prefix| key.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(key);
        }
    }
    let built = cargo.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    serde_json::Deserializer::from_slice(&built.stdout)
        .into_iter::<serde_json::Value>()
        .filter_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from))
        .find(|executable| executable.ends_with("tailrace"))
        .expect("cargo names the binary")
});

/// The `tailrace` command, with no arguments and none of our environment's `KAFKA_*` settings.
pub fn tailrace() -> Command {
    let mut command = Command::new(&*BINARY);
    for (key, _) in std::env::vars_os() {
        if key.to_string_lossy().starts_with("KAFKA_") {
            command.env_remove(key);
        }
    }
    command
}

/// `tailrace serve` on free loopback ports.
pub fn serve(data_dir: &Path, backend: Backend) -> Command {
    let mut command = tailrace();
    command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(data_dir);
    command.arg(format!("--override=tailrace.io.backend={}", backend.name()));
    command.arg("--override=tailrace.http.listener=127.0.0.1:0");
    command
}

/// A broker process. It is killed on drop.
pub struct Server {
    child: Child,
    stderr: NamedTempFile,
}

impl Server {
    /// Starts the process, without waiting for it to be ready.
    pub fn spawn(command: &mut Command) -> Server {
        let stderr = NamedTempFile::new().unwrap();
        let child = command.stdin(Stdio::null()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Server { child, stderr }
    }

    /// Waits until it listens, and returns `HOST:PORT`.
    pub fn address(&mut self) -> String {
        eventually("the broker listens", || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the broker has exited");
            let log = self.stderr();
            let (line, _) = log.split_once("listening on ")?.1.split_once('\n')?;
            Some(line.chars().take_while(|&c| c.is_ascii_digit() || ".:".contains(c)).collect())
        })
    }

    /// Waits until it serves HTTP, which is before it recovers its logs.
    pub fn http_address(&mut self) -> SocketAddr {
        eventually("the broker serves HTTP", || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the broker has exited");
            let log = self.stderr();
            log.split_once("metrics are at http://")?.1.split_once("/metrics\n")?.0.parse().ok()
        })
    }

    /// A new connection, once it listens.
    pub fn client(&mut self) -> Client {
        Client::connect(&self.address())
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has written to stderr.
    pub fn stderr(&self) -> String {
        let mut bytes = Vec::new();
        self.stderr.reopen().unwrap().read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits for it to exit.
    pub fn wait(&mut self) -> ExitStatus {
        let status = eventually("the broker exits", || self.child.try_wait().unwrap());
        assert!(!self.stderr().contains("panicked"));
        status
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the broker has exited");
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    /// Sends SIGTERM, and requires exit status 0.
    pub fn stop(&mut self) {
        self.terminate();
        assert_eq!(self.wait().code(), Some(0));
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the broker has exited");
        self.child.kill().unwrap();
        self.wait();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // These fail only if it is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The broker's stderr:\n{}", self.stderr());
        }
    }
}
