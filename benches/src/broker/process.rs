//! Child processes. A [`Process`] is killed when it is dropped, and when this program dies.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cpus::Cpus;
use crate::sys::die_with_parent;

const LOG_LINES_SHOWN: usize = 15;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Process {
    child: Child,
    pub log: PathBuf,
}

impl Process {
    /// Call it from the main thread: the child lives no longer than the thread that starts it.
    pub fn spawn(mut command: Command, cpus: &Cpus, log: PathBuf) -> Result<Self> {
        let output =
            File::create(&log).with_context(|| format!("cannot create {}", log.display()))?;
        // In its own group the child does not see Ctrl-C, so it is stopped in one way only.
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        die_with_parent(&mut command);
        // The child inherits the affinity, and so sizes its thread pools by it from the start.
        let own_cpus = Cpus::allowed()?;
        cpus.confine_this_thread()?;
        let process = command.spawn().map(|child| Self { child, log });
        own_cpus.confine_this_thread()?;
        process.with_context(|| format!("cannot run {}", command.get_program().display()))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| anyhow::bail!("it ended with {status}"))
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once it has been waited for, its id may be another process's.
        self.ensure_running()?;
        kill(self.pid(), signal).with_context(|| format!("cannot send {signal}"))
    }

    /// Asks it to end, and waits a while for that.
    pub fn shut_down(&mut self) {
        let _ = self.signal(Signal::SIGCONT).and_then(|()| self.signal(Signal::SIGTERM));
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        while self.ensure_running().is_ok() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// The end of what it has printed.
    pub fn last_output(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a command to its end and returns its standard output.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{program} ended with {}:\n{stdout}{stderr}", output.status);
    Ok(stdout.trim().to_owned())
}
