//! This checkout's `tailrace` binary in a test, which is never left running.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use rustix::process::Signal;
use tempfile::{NamedTempFile, TempPath};

use crate::backend::Backend;
use crate::client::Client;
use crate::launch;
use crate::process::{Process, hide_variables, output_of};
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
    hide_variables(&mut cargo, "CARGO_PKG_");
    hide_variables(&mut cargo, "CARGO_MANIFEST_");
    let built = output_of(&mut cargo).unwrap_or_else(|error| panic!("{error}"));
    serde_json::Deserializer::from_str(&built)
        .into_iter::<serde_json::Value>()
        .filter_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from))
        .find(|executable| executable.ends_with("tailrace"))
        .expect("cargo names the binary")
});

/// The `tailrace` command, with no arguments and none of our environment's `KAFKA_*` settings.
pub fn tailrace() -> Command {
    launch::command(&BINARY)
}

/// `tailrace serve` on free loopback ports.
pub fn serve(data_dir: &Path, backend: Backend) -> Command {
    let settings = [
        format!("tailrace.io.backend={}", backend.name()),
        "tailrace.http.listener=127.0.0.1:0".to_owned(),
    ];
    let mut command = launch::serve(&BINARY, data_dir, &settings);
    command.args(["--listen", "127.0.0.1:0"]);
    command
}

/// A broker process. It is killed on drop.
pub struct Server {
    process: Process,
    _log: TempPath,
}

impl Server {
    /// Starts the process, without waiting for it to be ready.
    pub fn spawn(command: &mut Command) -> Server {
        let log = NamedTempFile::new().unwrap().into_temp_path();
        Server { process: Process::spawn(command, log.to_path_buf()).unwrap(), _log: log }
    }

    /// Waits until it listens, and returns `HOST:PORT`.
    pub fn address(&mut self) -> String {
        eventually("the broker listens", || {
            self.process.ensure_running().unwrap();
            let log = self.stderr();
            let (line, _) = log.split_once("listening on ")?.1.split_once('\n')?;
            Some(line.chars().take_while(|&c| c.is_ascii_digit() || ".:".contains(c)).collect())
        })
    }

    /// Waits until it serves HTTP, which is before it recovers its logs.
    pub fn http_address(&mut self) -> SocketAddr {
        eventually("the broker serves HTTP", || {
            self.process.ensure_running().unwrap();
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
        self.process.pid().as_raw_pid() as u32
    }

    /// All that it has written to stderr.
    pub fn stderr(&self) -> String {
        self.process.output()
    }

    /// Waits for it to exit.
    pub fn wait(&mut self) -> ExitStatus {
        let status = eventually("the broker exits", || self.process.status().unwrap());
        assert!(!self.stderr().contains("panicked"));
        status
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&mut self) {
        self.process.signal(Signal::TERM).unwrap();
    }

    /// Sends SIGTERM, and requires exit status 0.
    pub fn stop(&mut self) {
        self.terminate();
        assert_eq!(self.wait().code(), Some(0));
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL).unwrap();
        self.wait();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The broker's stderr:\n{}", self.stderr());
        }
    }
}
