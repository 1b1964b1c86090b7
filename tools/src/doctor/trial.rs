//! Calls that are tried in a child process, since a seccomp filter may answer one by killing the
//! caller, and a dead mount may never answer.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::io::{Errno, ReadWriteFlags, preadv2};
use rustix::process::{DumpableBehavior, Signal, set_dumpable_behavior};
use serde::{Deserialize, Serialize};
use tailrace_runtime::{RWF_DONTCACHE, is_cached, try_rings};

const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);
const BLOCK_BYTES: usize = 4096;

/// Writes are timed until there are this many, or until they have taken this long.
const TIMED_WRITES: usize = 15;
const TIMING_FOR: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub enum Trial {
    /// The rings of shards on these cores.
    Rings(Vec<usize>),
    Cachestat,
    /// Something done to a nameless file in this directory, or in the one that it would be made in.
    File(OsString, FileTrial),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum FileTrial {
    Sync,
    /// Writes as a journal's are, to see how long one takes.
    WriteDurably,
    SeeCached,
    ReadDirect,
    ReadUncached,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Refused(Errno),
    /// By `SIGSYS`, which only a seccomp filter sends.
    #[error("a seccomp filter kills the process that tries")]
    Killed,
    #[error("no answer in {} s", PATIENCE.as_secs())]
    Hung,
    /// The trial itself went wrong.
    #[error("could not be tried: {0}")]
    Broken(String),
}

/// What the child prints: the time that it measured, or an errno.
type Outcome = Result<Duration, i32>;

impl Trial {
    pub fn run(&self) -> Result<(), Failure> {
        self.time().map(drop)
    }

    /// Returns what a trial that times something has measured.
    pub fn time(&self) -> Result<Duration, Failure> {
        self.supervise().unwrap_or_else(|error| Err(Failure::Broken(error.to_string())))
    }

    fn supervise(&self) -> io::Result<Result<Duration, Failure>> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["doctor", "--trial", &serde_json::to_string(self)?]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, deadline) = (command.spawn()?, Instant::now() + PATIENCE);
        while child.try_wait()?.is_none() {
            if Instant::now() > deadline {
                // It is not waited for: a process that is stuck in a disk does not die.
                child.kill()?;
                return Ok(Err(Failure::Hung));
            }
            std::thread::sleep(POLL);
        }
        let output = child.wait_with_output()?;
        Ok(match serde_json::from_slice::<Outcome>(&output.stdout) {
            _ if output.status.signal() == Some(Signal::SYS.as_raw()) => Err(Failure::Killed),
            Ok(outcome) => {
                outcome.map_err(|errno| Failure::Refused(Errno::from_raw_os_error(errno)))
            }
            Err(_) => {
                let said = String::from_utf8_lossy(&output.stderr);
                Err(Failure::Broken(format!("{} ({})", said.trim(), output.status)))
            }
        })
    }
}

/// The child's side.
pub fn perform(trial: &str) -> anyhow::Result<ExitCode> {
    // `SIGSYS` would leave a core file.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let result = match serde_json::from_str(trial)? {
        Trial::Rings(cores) => try_rings(&cores).map(|()| Duration::ZERO),
        Trial::Cachestat => cachestat().map(|()| Duration::ZERO),
        Trial::File(dir, trial) => on_file(dir.as_ref(), trial),
    };
    let outcome: Outcome = match result {
        Ok(time) => Ok(time),
        Err(error) => Err(error.raw_os_error().ok_or(error)?),
    };
    writeln!(io::stdout(), "{}", serde_json::to_string(&outcome)?)?;
    Ok(ExitCode::SUCCESS)
}

fn cachestat() -> io::Result<()> {
    let file = memfd_create("tailrace-doctor", MemfdFlags::CLOEXEC)?;
    is_cached(file.as_fd(), 0, 1).map(drop).ok_or_else(io::Error::last_os_error)
}

/// `dir` if it is there, or else the nearest thing above it that is.
pub fn nearest(dir: &Path) -> io::Result<&Path> {
    for path in dir.ancestors().filter(|it| !it.as_os_str().is_empty()) {
        match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return found.map(|_| path),
        }
    }
    Ok(Path::new("."))
}

fn nameless_file(dir: &Path) -> io::Result<File> {
    let (flags, mode) = (OFlags::TMPFILE | OFlags::RDWR, rustix::fs::Mode::RWXU);
    match rustix::fs::open(dir, flags, mode) {
        Err(Errno::OPNOTSUPP) => {
            let path = dir.join(format!(".tailrace-doctor-{}", uuid::Uuid::new_v4()));
            let file = File::create_new(&path)?;
            std::fs::remove_file(path).map(|()| file)
        }
        opened => Ok(opened?.into()),
    }
}

fn on_file(dir: &Path, trial: FileTrial) -> io::Result<Duration> {
    #[repr(align(4096))]
    struct Block([u8; BLOCK_BYTES]);

    let (file, mut block) = (nameless_file(nearest(dir)?)?, Block([1; BLOCK_BYTES]));
    file.write_all_at(&block.0, 0)?;
    let tried = match trial {
        FileTrial::Sync => file.sync_data(),
        FileTrial::WriteDurably => return time_durable_writes(&file, &block.0),
        // A page that has just been written is in the cache.
        FileTrial::SeeCached => match is_cached(file.as_fd(), 0, BLOCK_BYTES as u64) {
            Some(true) => Ok(()),
            _ => Err(Errno::OPNOTSUPP.into()),
        },
        FileTrial::ReadDirect => {
            fcntl_setfl(&file, OFlags::DIRECT)?;
            file.read_exact_at(&mut block.0, 0)
        }
        FileTrial::ReadUncached => {
            let flags = ReadWriteFlags::from_bits_retain(RWF_DONTCACHE.cast_unsigned());
            Ok(preadv2(&file, &mut [IoSliceMut::new(&mut block.0)], 0, flags).map(drop)?)
        }
    };
    tried.map(|()| Duration::ZERO)
}

/// The median time of a write and its sync, over a block that the file has already.
fn time_durable_writes(file: &File, block: &[u8]) -> io::Result<Duration> {
    // A journal does without direct writes too, where there are none.
    if fcntl_setfl(file, OFlags::DIRECT).is_err() || file.write_all_at(block, 0).is_err() {
        fcntl_setfl(file, OFlags::empty())?;
    }
    file.sync_data()?;
    let mut times = Vec::new();
    while times.len() < TIMED_WRITES && times.iter().sum::<Duration>() < TIMING_FOR {
        let started = Instant::now();
        file.write_all_at(block, 0)?;
        file.sync_data()?;
        times.push(started.elapsed());
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}
