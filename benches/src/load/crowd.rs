//! Clients that connect, ask for the API versions and leave, over and over. They share one thread,
//! which gets only the CPU that the measuring clients leave.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use super::cluster::CLIENT_ID;
use super::idle::on_idle_thread;
use super::link::{self, Address};

const CLIENTS: usize = 256;

/// Returns how many connections were made.
pub async fn reconnect(address: Address, duration: Duration) -> Result<u64> {
    let end = Instant::now() + duration;
    let crowd = async move {
        let clients: JoinSet<_> = (0..CLIENTS).map(|_| client(address.clone(), end)).collect();
        clients.join_all().await.into_iter().sum()
    };
    on_idle_thread("crowd", crowd)?.await?
}

async fn client(address: Address, end: Instant) -> Result<u64> {
    let mut connections = 0;
    while Instant::now() < end {
        link::connect(&address, CLIENT_ID).await?;
        connections += u64::from(Instant::now() < end);
    }
    Ok(connections)
}
