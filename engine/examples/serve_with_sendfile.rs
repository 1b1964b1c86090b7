//! Serves one log over TCP, with no broker. A live reader gets new records by `sendfile`, while a
//! throttled one replays history from the disk in the scheduler's lowest class.
//!
//! `cargo run -p tailrace-engine --example serve_with_sendfile`. It works in a temporary directory.
//!
//! A client sends an offset, in 8 bytes. The answer is a length, in 8 bytes, and that much of batches.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, thread};

use futures_executor::block_on;
use rustix::fs::{Advice, fadvise};
use tailrace_engine::local::{IoOwner, ReadRequest, ShardLog, Socket};
use tailrace_engine::{BatchBuilder, Batches, Bytes, Engine, Log, LogConfig, Offset};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Each batch has one record, large enough to be worth a `sendfile`.
const RECORD_BYTES: usize = 64 << 10;
const HISTORY: Range<i64> = 0..64;
const LIVE: Range<i64> = 64..128;

const READ_BYTES: usize = 256 << 10;
const COLD_BYTES_PER_SECOND: f64 = (8 << 20) as f64;

fn main() -> Result<()> {
    let (zero_copy_bytes, disk_bytes) = run()?;
    println!("{zero_copy_bytes} bytes left with no copy, and {disk_bytes} came from the disk");
    Ok(())
}

fn run() -> Result<(u64, u64)> {
    let (dir, engine) = (tempfile::tempdir()?, Engine::builder().start()?);
    let log = block_on(engine.open_log(dir.path(), LogConfig::default()))?;
    HISTORY.into_iter().try_for_each(|_| append(&log))?;
    block_on(log.flush())?;
    evict(dir.path())?;
    append(&log)?;

    let listener = TcpListener::bind("127.0.0.1:0")?;
    thread::scope(|scope| -> Result<()> {
        let mut threads = Vec::new();
        for (offsets, owner) in [(LIVE, IoOwner::EMBEDDER), (HISTORY, IoOwner::BACKGROUND)] {
            let client = TcpStream::connect(listener.local_addr()?)?;
            let (stream, log, handle) = (listener.accept()?.0, &log, log.clone());
            let served = log.on_shard(async move |log| serve(&log, &handle, stream, owner).await);
            threads.push(scope.spawn(|| block_on(served)?));
            threads.push(scope.spawn(|| consume(client, offsets)));
        }
        let appended = LIVE.skip(1).try_for_each(|_| append(&log));
        if appended.is_err() {
            // That ends the live reader's wait.
            block_on(log.close())?;
        }
        appended?;
        threads.into_iter().try_for_each(|it| it.join().map_err(|_| "a thread panicked")?)
    })?;

    let totals = block_on(log.on_shard(async |log| {
        let counters = log.context().counters();
        (counters.zero_copy_bytes.get(), counters.disk_bytes.get())
    }))?;
    engine.shutdown()?;
    Ok(totals)
}

/// Answers one client until it leaves. This runs on the log's shard, so it must never block.
async fn serve(log: &ShardLog, handle: &Log, stream: TcpStream, owner: IoOwner) -> Result<()> {
    let socket = Socket::new(stream)?;
    while let Some(offset) = receive_offset(&socket).await? {
        handle.wait_for(offset).await?;
        let request = ReadRequest::new(offset, READ_BYTES);
        let plan = match log.read_hot(request).await? {
            Some(plan) => plan,
            // This waits for what appends leave of the disk, and adds nothing to the page cache.
            None => log.read_cold(request, owner).await?,
        };
        let size_bytes = plan.source.size_bytes() as u64;
        socket.send(vec![Bytes::copy_from_slice(&size_bytes.to_be_bytes())], true).await?;
        log.send(plan.source, &socket, owner).await?;
        if owner == IoOwner::BACKGROUND {
            let seconds = size_bytes as f64 / COLD_BYTES_PER_SECOND;
            tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
        }
    }
    Ok(())
}

async fn receive_offset(socket: &Socket) -> Result<Option<Offset>> {
    let mut bytes = Vec::with_capacity(8);
    while let missing @ 1.. = 8 - bytes.len() {
        socket.readable().await?;
        if socket.try_receive(&mut bytes, missing)? == Some(0) {
            return Ok(None);
        }
    }
    Ok(Some(Offset(i64::from_be_bytes(bytes[..].try_into()?))))
}

/// The client. It checks the checksums, which a server that copies nothing cannot.
fn consume(mut stream: TcpStream, offsets: Range<i64>) -> Result<()> {
    let mut next = Offset(offsets.start);
    while next.0 < offsets.end {
        stream.write_all(&next.0.to_be_bytes())?;
        let mut length = [0; 8];
        stream.read_exact(&mut length)?;
        let mut bytes = vec![0; u64::from_be_bytes(length).try_into()?];
        stream.read_exact(&mut bytes)?;
        for batch in Batches::new(&bytes) {
            let batch = batch?;
            batch.verify_crc()?;
            assert_eq!(batch.header().base_offset(), next);
            next = batch.header().last_offset().next();
        }
    }
    Ok(())
}

fn append(log: &Log) -> Result<()> {
    let mut batch = BatchBuilder::new();
    batch.push(UNIX_EPOCH.elapsed()?.as_millis() as i64, None, Some(&[b'x'; RECORD_BYTES]));
    block_on(log.append(batch.build()?))?;
    Ok(())
}

/// Drops the log's files from the page cache, as time would. On tmpfs they stay.
fn evict(dir: &Path) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        fadvise(fs::File::open(entry?.path())?, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

#[test]
fn both_readers_get_every_record_and_some_leave_with_no_copy() {
    let (zero_copy_bytes, _) = run().unwrap();
    assert!(zero_copy_bytes >= RECORD_BYTES as u64);
}
