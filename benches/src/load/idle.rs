//! The clients that disturb a measurement, and are not themselves timed: their threads, and a crowd.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::link::Address;
use crate::sys::{Priority, lower_this_thread};

const CROWD: usize = 256;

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

/// Has clients on one such thread connect, ask for the API versions and leave, over and over.
/// Returns how many connections they made.
pub async fn reconnect(address: &Address, duration: Duration) -> Result<u64> {
    let end = Instant::now() + duration;
    let client = move |address: Address| async move {
        let mut connections = 0;
        while Instant::now() < end {
            address.connect().await?;
            connections += u64::from(Instant::now() < end);
        }
        anyhow::Ok(connections)
    };
    let clients = vec![address.clone(); CROWD].into_iter().map(client);
    let crowd = async { JoinSet::from_iter(clients).join_all().await.into_iter().sum() };
    on_idle_thread("crowd", crowd)?.await?
}
