//! The ceiling for a replay: threads on the broker's CPUs that do nothing but read the history with
//! `O_DIRECT` and send it over loopback, encrypted if the replay is. While one waits for the disk,
//! another sends.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::cpus::Cpus;
use crate::experiments::history::Log;
use crate::load::{Address, CLIENT_ID, Identity, Replay, Source};
use crate::sys::prefer_huge_pages;

const THREADS_PER_CPU: usize = 4;
const PIECE_BYTES: usize = 1024 * 1024;
/// Encrypted for one send. It stays in the CPU's cache until then.
const TLS_STEP_BYTES: usize = 256 * 1024;
const HUGE_PAGE_BYTES: usize = 2 * 1024 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// In bytes a second.
pub async fn rate(logs: &[Log], cpus: &Cpus, duration: Duration, is_tls: bool) -> Result<f64> {
    let threads = (cpus.count() * THREADS_PER_CPU).min(logs.len());
    let (mut senders, mut sources, mut listeners) = (JoinSet::new(), Vec::new(), Vec::new());
    for first in 0..threads {
        let logs: Vec<_> = logs[first..].iter().step_by(threads).cloned().collect();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let sizes = logs.iter().map(Log::size_bytes).collect();
        sources.push(Source::Bare(Address::new(listener.local_addr()?, is_tls), sizes));
        listeners.push((listener, logs));
    }
    let replay = Replay::start(CLIENT_ID, sources)?;
    for (listener, logs) in listeners {
        let accepted = tokio::time::timeout(CONNECT_TIMEOUT, listener.accept()).await;
        let socket = accepted.context("no receiver connected to the bare loop")??.0.into_std()?;
        let cpus = cpus.clone();
        // A thread of its own, because the runtime's would keep the affinity.
        let (report, outcome) = oneshot::channel();
        std::thread::spawn(move || report.send(serve(socket, &logs, &cpus, is_tls)));
        senders.spawn(outcome);
    }
    let (started, before) = (Instant::now(), replay.received().bytes);
    tokio::time::sleep(duration).await;
    let rate = (replay.received().bytes - before) as f64 / started.elapsed().as_secs_f64();
    let received = replay.finish(false).await;
    while let Some(outcome) = senders.join_next().await {
        outcome??.context("the bare loop failed")?;
    }
    received.map(|_| rate)
}

fn serve(mut socket: TcpStream, logs: &[Log], cpus: &Cpus, is_tls: bool) -> Result<()> {
    cpus.confine_this_thread()?;
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    if !is_tls {
        return send(socket, logs);
    }
    let mut session = Identity::get()?.session()?;
    session.set_buffer_limit(Some(TLS_STEP_BYTES));
    session.complete_io(&mut socket)?;
    send(rustls::StreamOwned::new(session, socket), logs)
}

/// Sends the logs over and over, until the receiver goes.
fn send(mut socket: impl Write, logs: &[Log]) -> Result<()> {
    let mut memory = vec![0; 2 * HUGE_PAGE_BYTES];
    let start = memory.as_ptr().align_offset(HUGE_PAGE_BYTES);
    let page = &mut memory[start..][..HUGE_PAGE_BYTES];
    prefer_huge_pages(page);
    let buffer = &mut page[..PIECE_BYTES];
    for path in logs.iter().flat_map(|log| &log.files).cycle() {
        let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path);
        let mut file = file.with_context(|| format!("cannot open {}", path.display()))?;
        let mut left_bytes = file.metadata()?.len();
        while left_bytes > 0 {
            let size_bytes = file.read(buffer)?;
            ensure!(size_bytes > 0, "{} has shrunk", path.display());
            if socket.write_all(&buffer[..size_bytes]).is_err() {
                return Ok(());
            }
            left_bytes = left_bytes.saturating_sub(size_bytes as u64);
        }
    }
    Ok(())
}
