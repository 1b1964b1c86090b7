//! A shard's event loop, on tokio-uring or on plain tokio.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use io_uring::{IoUring, Probe, opcode};
use tokio::task::LocalSet;

use super::ring::Ring;
use super::shard_io::{Io, RING_WORKERS};
use super::sys;
use crate::counters::Counters;
use crate::error::{Error, Result};

const RING_ENTRIES: u32 = 512;

/// The longest that a queued operation waits for a busy shard to submit it.
const SUBMIT_WITHIN: Duration = Duration::from_micros(200);

/// How shards do their disk I/O.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring, or epoll with a warning where a ring cannot be set up.
    #[default]
    Auto,
    /// io_uring, or fail to start.
    IoUring,
    /// epoll, with disk I/O on a pool of threads.
    Epoll,
}

/// The runtime of one shard thread.
pub struct Driver {
    runtime: Runtime,
    io: Io,
    /// Why `Backend::Auto` did without a ring.
    pub fallback_reason: Option<String>,
}

enum Runtime {
    Ring(tokio_uring::Runtime),
    Epoll(tokio::runtime::Runtime),
}

impl Driver {
    /// Sets up the calling thread. The ring's kernel workers are kept on `worker_cores`.
    pub fn new(
        backend: Backend,
        worker_cores: &[usize],
        counters: Arc<Counters>,
    ) -> Result<Driver> {
        let mut fallback_reason = None;
        if backend != Backend::Epoll {
            match start_ring(worker_cores) {
                Ok(runtime) => {
                    let io = Io::new(Some(Ring::new(counters.clone())), counters);
                    return Ok(Driver { runtime: Runtime::Ring(runtime), io, fallback_reason });
                }
                Err(cause) if backend == Backend::Auto => fallback_reason = Some(diagnose(&cause)),
                Err(cause) => return Err(Error::Setup(diagnose(&cause))),
            }
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime =
            runtime.map_err(|cause| Error::Setup(format!("cannot set up epoll: {cause}")))?;
        let io = Io::without_ring(counters);
        Ok(Driver { runtime: Runtime::Epoll(runtime), io, fallback_reason })
    }

    /// This shard's access to files.
    pub fn io(&self) -> Io {
        self.io.clone()
    }

    /// Runs `main` and the local tasks that it spawns, which end when it does.
    pub fn run<T>(self, main: impl Future<Output = T>) -> T {
        let turns = &self.io.counters().turns;
        let main = async {
            let local = LocalSet::new();
            let mut tasks = pin!(local.run_until(main));
            poll_fn(|context| turns.time(|| tasks.as_mut().poll(context))).await
        };
        match (&self.runtime, self.io.ring()) {
            (Runtime::Ring(runtime), Some(ring)) => runtime.block_on(keep_submitting(ring, main)),
            (Runtime::Ring(runtime), None) => runtime.block_on(main),
            (Runtime::Epoll(runtime), _) => runtime.block_on(main),
        }
    }
}

/// Polls `tasks`, one turn at a time. tokio-uring submits only when its thread runs out of work,
/// which a busy shard never does, so when an operation has waited too long this holds every task
/// back until a no-op has been through the ring.
async fn keep_submitting<T>(ring: &Ring, tasks: impl Future<Output = T>) -> T {
    let mut tasks = pin!(tasks);
    let metrics = tokio::runtime::Handle::current().metrics();
    let mut parks = 0;
    loop {
        let finished = poll_fn(|context| {
            if std::mem::replace(&mut parks, metrics.worker_park_count(0)) != parks {
                ring.queued_at.set(None);
            }
            if ring.queued_at.get().is_some_and(|at| at.elapsed() > SUBMIT_WITHIN) {
                return Poll::Ready(None);
            }
            ring.wrote_this_turn.set(false);
            tasks.as_mut().poll(context).map(Some)
        });
        if let Some(output) = finished.await {
            return output;
        }
        // If the no-op fails, so does the submit, and the operations report that themselves.
        let _ = tokio_uring::no_op().await;
        ring.queued_at.set(None);
    }
}

/// Sets up the rings of shards on these cores, all on this thread, and closes them again.
pub fn try_rings(cores: &[usize]) -> io::Result<()> {
    cores.iter().map(|&core| start_ring(&[core])).collect::<io::Result<Vec<_>>>().map(drop)
}

fn start_ring(worker_cores: &[usize]) -> io::Result<tokio_uring::Runtime> {
    // A seccomp filter can allow one call and deny the next, so try them all on a small ring.
    let mut trial = IoUring::new(2)?;
    let mut probe = Probe::new();
    trial.submitter().register_probe(&mut probe)?;
    if ![opcode::Read::CODE, opcode::Splice::CODE].iter().all(|&code| probe.is_supported(code)) {
        return Err(io::Error::from_raw_os_error(libc::ENOSYS));
    }
    // SAFETY: a no-op refers to nothing.
    unsafe { trial.submission().push(&opcode::Nop::new().build()) }.map_err(io::Error::other)?;
    trial.submit()?;

    let runtime = tokio_uring::Runtime::new(tokio_uring::builder().entries(RING_ENTRIES))?;
    // Workers belong to the thread, not to a ring, so the trial ring can set them up. Both calls
    // need Linux 5.15.
    trial.submitter().register_iowq_aff(&sys::cpu_set(worker_cores))?;
    trial.submitter().register_iowq_max_workers(&mut [RING_WORKERS, 0])?;
    Ok(runtime)
}

/// For the calling thread's ring. Workers belong to the thread, so any ring of its own can say.
pub(super) fn set_max_workers(count: u32) -> io::Result<()> {
    IoUring::new(2)?.submitter().register_iowq_max_workers(&mut [count, 0])
}

fn diagnose(cause: &io::Error) -> String {
    let fix = match cause.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile, \
             and set the sysctl kernel.io_uring_disabled to 0"
        }
        Some(libc::ENOMEM) => "raise the locked-memory limit (ulimit -l, or LimitMEMLOCK)",
        Some(libc::EMFILE) => "raise the open-file limit (ulimit -n, or LimitNOFILE)",
        _ => "use Linux 5.15 or later, and allow io_uring in the seccomp profile",
    };
    format!("io_uring is unavailable ({cause}); to use it, {fix}")
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;
    use crate::io::disk::Disk;
    use crate::io::filesystem::OpenMode;

    #[test]
    fn write_completes_on_a_shard_that_is_never_idle() {
        let dir = tempfile::tempdir().unwrap();
        let disk = Disk::real(&[]);
        let file = disk.open(&dir.path().join("file"), OpenMode::Create).unwrap();
        let cores = crate::io::choose_cores(None).unwrap();
        let driver = Driver::new(Backend::Auto, &cores, Arc::default()).unwrap();
        let io = driver.io();
        assert!(io.ring().is_some() || std::env::var_os("CI").is_none(), "CI must test the ring");
        let written_while_busy = driver.run(async {
            let written = Rc::new(Cell::new(false));
            let seen = written.clone();
            let busy = tokio::task::spawn_local(async move {
                let started = std::time::Instant::now();
                while !seen.get() && started.elapsed() < Duration::from_secs(30) {
                    tokio::task::yield_now().await;
                }
                seen.get()
            });
            io.write(&disk, &file, vec!["bytes".into()], 0).await.unwrap();
            written.set(true);
            busy.await.unwrap()
        });
        disk.stop();
        assert!(written_while_busy);
    }
}
