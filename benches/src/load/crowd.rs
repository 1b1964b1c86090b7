//! Clients that connect, ask for the API versions and leave, over and over. They share one thread,
//! which gets only the CPU that the measuring clients leave.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::cluster::CLIENT_ID;
use super::link::{self, Address};
use crate::sys::{Priority, lower_this_thread};

const CLIENTS: usize = 256;

/// Returns how many connections were made.
pub async fn reconnect(address: Address, duration: Duration) -> Result<u64> {
    let (end, (report, outcome)) = (Instant::now() + duration, oneshot::channel());
    let work = move || {
        lower_this_thread(Priority::Idle).context("cannot lower a thread's priority")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let clients: JoinSet<_> = (0..CLIENTS).map(|_| client(address.clone(), end)).collect();
            clients.join_all().await.into_iter().sum()
        })
    };
    std::thread::Builder::new().name("crowd".to_owned()).spawn(move || report.send(work()))?;
    outcome.await?
}

async fn client(address: Address, end: Instant) -> Result<u64> {
    let mut connections = 0;
    while Instant::now() < end {
        link::connect(&address, CLIENT_ID).await?;
        connections += u64::from(Instant::now() < end);
    }
    Ok(connections)
}
