//! Blocks a command on the network or the clock. A signal can end the wait, and a long one shows on
//! the terminal.

use std::ffi::c_int;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::runtime::{Builder, Runtime};

use crate::admin::terminal;
use crate::output::plain;

/// A wait shows on the terminal once it is this long.
pub const NOTICEABLE: Duration = Duration::from_secs(1);

/// The error of a wait that a signal cut short.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

pub struct Waiter {
    /// `None` only while this is dropped.
    runtime: Option<Runtime>,
    is_interrupted: Arc<AtomicBool>,
    /// The command's own progress line. While there is one, waits do not draw theirs.
    pub progress: Option<ProgressBar>,
}

impl Waiter {
    pub(super) fn new() -> io::Result<Waiter> {
        let runtime = Some(Builder::new_current_thread().enable_all().build()?);
        Ok(Waiter { runtime, is_interrupted: Arc::default(), progress: None })
    }

    /// Once `signal` has come, every wait ends with [`Interrupted`].
    pub fn interrupt_on(&self, signal: c_int) -> io::Result<()> {
        // A second signal ends the process, even if it is stuck in a write.
        signal_hook::flag::register_conditional_default(signal, self.is_interrupted.clone())?;
        signal_hook::flag::register(signal, self.is_interrupted.clone()).map(drop)
    }

    /// Lets a command wait again while it cleans up.
    pub fn ignore_interrupt(&mut self) {
        self.is_interrupted = Arc::default();
    }

    /// Whether a wait that began at `start` should now draw a line of its own.
    pub(super) fn needs_line(&self, start: Instant) -> bool {
        self.progress.is_none() && start.elapsed() > NOTICEABLE
    }

    pub(super) fn wait<T>(&self, whom: &str, work: impl Future<Output = T>) -> Result<T> {
        let watch = async {
            let (start, mut line) = (Instant::now(), None);
            while !self.is_interrupted.load(Ordering::Relaxed) {
                tokio::time::sleep(Duration::from_millis(50)).await;
                if line.is_none() && self.needs_line(start) {
                    line = Some(spinner(&format!("waiting for {whom}")));
                }
            }
        };
        self.runtime.as_ref().expect("only the drop takes it").block_on(async {
            tokio::select! {
                biased;
                () = watch => Err(Interrupted.into()),
                done = work => Ok(done),
            }
        })
    }

    pub fn pause(&self, time: Duration) -> Result<()> {
        self.wait("the cluster", async { tokio::time::sleep(time).await })
    }

    /// Whether stdout is a pipe that has lost its reader. It writes nothing to find out.
    pub fn is_output_closed(&self) -> bool {
        let probe = async {
            // A file cannot be watched.
            let out = io::stdout().as_fd().try_clone_to_owned();
            let Ok(out) = out.and_then(pipe::Sender::from_owned_fd_unchecked) else {
                return false;
            };
            tokio::time::timeout(Duration::from_millis(1), out.ready(Interest::ERROR)).await.is_ok()
        };
        self.wait("stdout", probe).unwrap_or(false)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // A name look-up that hangs must not hold up the exit.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub fn spinner(message: &str) -> ProgressBar {
    terminal::progress("{spinner} {elapsed} {wide_msg}").with_message(plain(message).into_owned())
}
