//! Starts a bare loop, and loads it as a workload would load a broker.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tailrace_engine::BatchBuilder;
use tailrace_kit::launch::free_address;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::FETCH_BYTES;
use crate::broker::site::temporary_dir;
use crate::cpus::Cpus;
use crate::load::Traffic;
use crate::measure::{Meter, Sample, Subject, cached_bytes, size_of_all, warm_free_pages};
use crate::wait::until;
use crate::workloads::Workload;

const PATIENCE: Duration = Duration::from_secs(30);

pub async fn run(workload: &Workload, work_dir: &Path, cpus: &Cpus) -> Result<Sample> {
    let (dir, address) = (temporary_dir(work_dir)?, free_address()?);
    let is_fetch = workload.reads_from_cache();
    let block @ Block { size_bytes: block_bytes, .. } = Block::of(workload)?;
    let files = create_files(workload, dir.path(), block_bytes)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["bare-loop", &address.to_string()]);
    command.arg(if is_fetch { 0 } else { block_bytes }.to_string()).args(&files);
    let mut server = cpus.spawn(&mut command, dir.path())?;
    let mut sockets = Vec::new();
    let are_connected = async || {
        server.ensure_running()?;
        sockets.extend(TcpStream::connect(address).await);
        Ok(sockets.len() == workload.producers.connections)
    };
    let connected =
        until("a bare loop listens", PATIENCE, Duration::from_millis(1), are_connected).await;
    connected.with_context(|| server.last_output())?;
    sockets.iter().try_for_each(|socket| socket.set_nodelay(true))?;

    let subject = Subject { pids: vec![server.pid()], data_dirs: vec![dir.path().into()] };
    warm_free_pages(&subject, if is_fetch { 0 } else { workload.max_payload_bytes })?;
    let meter = Meter::start(&subject)?;
    let (duration, in_flight) = (workload.plan().duration, workload.producers.in_flight);
    let (end, most_bytes) =
        (Instant::now() + duration, workload.max_payload_bytes / sockets.len() as u64);
    let mut clients = JoinSet::new();
    for socket in sockets {
        match is_fetch {
            true => clients.spawn(fetch(socket, end)),
            false => clients.spawn(produce(socket, end, block, in_flight, most_bytes)),
        };
    }
    let mut traffic = Traffic::default();
    let parts = tokio::time::timeout(duration + PATIENCE, clients.join_all()).await;
    for part in parts.context("the bare loop has stopped answering")? {
        traffic.add(&part.context("the bare loop failed")?);
    }
    let sample = meter.stop(&traffic, workload.producers.connections)?;
    let stored_bytes = size_of_all(&files);
    ensure!(
        is_fetch || stored_bytes == traffic.requests * block_bytes as u64,
        "the bare loop lost data"
    );
    let cached_bytes = if is_fetch { cached_bytes(&files)? } else { None };
    let resident_share = cached_bytes.map(|it| it as f64 / stored_bytes as f64);
    Ok(Sample { resident_share, ..sample })
}

/// The size of one of the workload's batches, and of the values in it. Blocks of the second size
/// would be aligned to pages, which those of no Kafka log are.
#[derive(Clone, Copy)]
struct Block {
    size_bytes: usize,
    value_bytes: u64,
}

impl Block {
    fn of(workload: &Workload) -> Result<Self> {
        let (payload, mut batch) = (workload.payload(), BatchBuilder::new());
        for value in payload.values() {
            batch.push(0, None, Some(value));
        }
        Ok(Self { size_bytes: batch.build()?.len(), value_bytes: payload.batch_bytes() })
    }
}

/// Those to be sent are written in blocks, as a broker's are, which decides the size of their pages.
fn create_files(workload: &Workload, dir: &Path, block_bytes: usize) -> Result<Vec<PathBuf>> {
    let count = workload.topic.partitions as usize;
    let size_bytes = (workload.max_payload_bytes as usize / count).max(FETCH_BYTES);
    let blocks = if workload.reads_from_cache() { size_bytes.div_ceil(block_bytes) } else { 0 };
    let block = random(block_bytes);
    let create = |index| {
        let path = dir.join(format!("{index}.log"));
        let mut file = File::create(&path)?;
        (0..blocks).try_for_each(|_| file.write_all(&block))?;
        Ok(path)
    };
    (0..count).map(create).collect()
}

fn random(size_bytes: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(size_bytes).collect()
}

async fn produce(
    mut socket: TcpStream,
    end: Instant,
    Block { size_bytes, value_bytes }: Block,
    in_flight: usize,
    most_bytes: u64,
) -> Result<Traffic> {
    let (block, mut answers) = (random(size_bytes), vec![0; in_flight]);
    let (mut traffic, mut unanswered) = (Traffic::default(), 0);
    loop {
        if unanswered < in_flight && Instant::now() < end && traffic.payload_bytes < most_bytes {
            socket.write_all(&block).await?;
            traffic.requests += 1;
            traffic.payload_bytes += value_bytes;
            unanswered += 1;
        } else if unanswered > 0 {
            let count = socket.read(&mut answers).await?;
            ensure!(count > 0, "it closed the connection");
            unanswered -= count;
        } else {
            return Ok(traffic);
        }
    }
}

async fn fetch(mut socket: TcpStream, end: Instant) -> Result<Traffic> {
    let (mut buffer, mut traffic) = (vec![0; FETCH_BYTES], Traffic::default());
    while Instant::now() < end {
        socket.write_u8(0).await?;
        socket.read_exact(&mut buffer).await?;
        traffic.requests += 1;
        traffic.payload_bytes += FETCH_BYTES as u64;
    }
    Ok(traffic)
}
