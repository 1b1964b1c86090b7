//! A child process with a log. It is killed on drop.

use std::fs::{self, File};
use std::io::{self, Error};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

const LOG_LINES_SHOWN: usize = 15;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// A broker, or any other program that a test or a benchmark keeps running.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts it with its stderr in `log`, and does not wait.
    pub fn spawn(command: &mut Command, log: PathBuf) -> io::Result<Process> {
        command.stdin(Stdio::null()).stderr(create(&log)?);
        Process::start(command, log)
    }

    /// The same with its stdout in `log` too, and under [`die_with_parent`]. It has a process group
    /// of its own, where it does not see Ctrl-C, so that it is stopped in one way only.
    pub fn spawn_tied(command: &mut Command, log: PathBuf) -> io::Result<Process> {
        let output = create(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        Process::start(die_with_parent(command), log)
    }

    fn start(command: &mut Command, log: PathBuf) -> io::Result<Process> {
        let child = command.spawn().map_err(|error| cannot_run(command, error))?;
        Ok(Process { child, log })
    }

    /// The process id.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// Fails if it has ended.
    pub fn ensure_running(&mut self) -> io::Result<()> {
        self.status()?.map_or(Ok(()), |status| Err(Error::other(format!("it ended with {status}"))))
    }

    /// Fails if it has ended: once it has been waited for, its id may be another process's.
    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        self.ensure_running()?;
        Ok(kill_process(self.pid(), signal)?)
    }

    /// Asks it to end, even if it is paused, and waits a while for that.
    pub fn shut_down(&mut self) {
        let _ = self.signal(Signal::CONT).and_then(|()| self.signal(Signal::TERM));
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        while self.ensure_running().is_ok() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// The file of all that it has printed.
    pub fn log(&self) -> &Path {
        &self.log
    }

    /// All that it has printed.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The end of that.
    pub fn last_output(&self) -> String {
        let output = self.output();
        let lines = Vec::from_iter(output.lines());
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Has the kernel kill the child when the *thread* that spawns it ends, even by SIGKILL.
///
/// Tests do without it. It makes the spawn a full `fork`, and until its `exec` the child would hold
/// the locks and ports of every other test's embedded broker.
#[allow(unsafe_code)]
pub fn die_with_parent(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one async-signal-safe system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }
}

/// Keeps from the child those of our environment's variables whose names start so.
pub fn hide_variables<'a>(command: &'a mut Command, prefix: &str) -> &'a mut Command {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command to its end, which must be a success, and returns its trimmed stdout.
pub fn output_of(command: &mut Command) -> io::Result<String> {
    let output = command.output().map_err(|error| cannot_run(command, error))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        let program = command.get_program().display();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let status = output.status;
        return Err(Error::other(format!("{program} ended with {status}:\n{stdout}{stderr}")));
    }
    Ok(stdout.trim().to_owned())
}

fn create(log: &Path) -> io::Result<File> {
    File::create(log).map_err(|error| {
        Error::new(error.kind(), format!("cannot create {}: {error}", log.display()))
    })
}

fn cannot_run(command: &Command, error: Error) -> Error {
    Error::new(error.kind(), format!("cannot run {}: {error}", command.get_program().display()))
}
