//! Threads for the clients that disturb a measurement, and are not themselves timed.

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use crate::sys::{Priority, lower_this_thread};

/// Starts `work` on a thread that gets only the CPU that the measuring clients leave, as do its
/// children. If the receiver is dropped, the thread goes on until the work or the program ends.
pub fn on_idle_thread<T: Send + 'static>(
    name: &str,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<oneshot::Receiver<Result<T>>> {
    let (report, outcome) = oneshot::channel();
    let lowered = || {
        lower_this_thread(Priority::Idle).context("cannot lower a thread's priority")?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
    };
    std::thread::Builder::new().name(name.to_owned()).spawn(|| drop(report.send(lowered())))?;
    Ok(outcome)
}
