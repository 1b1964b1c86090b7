//! Appends, reads and recovery through the engine's public API. Each call crosses to the shard's
//! thread and back, as it does for a program that embeds the engine.

use std::fs;
use std::path::Path;
use std::time::Instant;

use bytes::Bytes;
use criterion::{Criterion, SamplingMode, Throughput};
use futures_util::future::try_join_all;
use tailrace_engine::Durability::{Buffered, Synced};
use tailrace_engine::{Compression, Engine, Log, LogConfig, Offset};
use tailrace_runtime::block_on;
use tempfile::TempDir;

use crate::batch::batch;

const RECORDS_PER_BATCH: usize = 16;
const RECORD_BYTES: usize = 1024;
const BATCH_PAYLOAD_BYTES: usize = RECORDS_PER_BATCH * RECORD_BYTES;

/// Under `target`, because the system's temporary directory may be in memory.
fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Log directories have a parent of their own, which the engine takes for their disk.
fn open(engine: &Engine, parent: &Path, config: LogConfig) -> Log {
    block_on(engine.open_log(parent.join("bench-0"), config)).unwrap()
}

fn append_together(log: &Log, batch: &Bytes, count: usize) {
    block_on(try_join_all((0..count).map(|_| log.append(batch.clone())))).unwrap();
}

fn fill(log: &Log, batches: usize) {
    append_together(log, &batch(Compression::None, RECORDS_PER_BATCH, RECORD_BYTES), batches);
}

pub fn append(criterion: &mut Criterion, engine: &Engine) {
    let mut group = criterion.benchmark_group("append");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    let dir = scratch();
    let large = (RECORDS_PER_BATCH, RECORD_BYTES);
    for (mode, durability, (records, record_bytes)) in
        [("buffered", Buffered, (1, 100)), ("buffered", Buffered, large), ("synced", Synced, large)]
    {
        let bytes = batch(Compression::None, records, record_bytes);
        let mut config = LogConfig::default();
        config.durability = durability;
        for in_flight in [1, 64] {
            group.throughput(Throughput::Bytes((in_flight * records * record_bytes) as u64));
            let name = format!("{mode}/{records}x{record_bytes}/{in_flight}-in-flight");
            group.bench_function(name, |bencher| {
                // A new log for each sample bounds the use of the disk.
                bencher.iter_custom(|rounds| {
                    let log = open(engine, dir.path(), config.clone());
                    let started = Instant::now();
                    (0..rounds).for_each(|_| append_together(&log, &bytes, in_flight));
                    let elapsed = started.elapsed();
                    block_on(log.close()).unwrap();
                    fs::remove_dir_all(dir.path().join("bench-0")).unwrap();
                    elapsed
                });
            });
        }
    }
    group.finish();
}

pub fn read(criterion: &mut Criterion, engine: &Engine) {
    const BATCHES: usize = 256;
    let dir = scratch();
    let log = open(engine, dir.path(), LogConfig::default());
    // Only a log that has a reader keeps its writes in the memory tail.
    block_on(log.read(Offset(0), 1)).unwrap();
    fill(&log, BATCHES);
    read_in_order(criterion, "read/tail", &log, BATCHES, &[1]);
    // A log opens with an empty tail, and its file is still in the page cache.
    block_on(log.close()).unwrap();
    let log = open(engine, dir.path(), LogConfig::default());
    read_in_order(criterion, "read/file", &log, BATCHES, &[1, 64]);
    block_on(log.close()).unwrap();
}

fn read_in_order(
    criterion: &mut Criterion,
    name: &str,
    log: &Log,
    batches: usize,
    steps: &[usize],
) {
    let mut group = criterion.benchmark_group(name);
    let batch_bytes = batch(Compression::None, RECORDS_PER_BATCH, RECORD_BYTES).len();
    for &step in steps {
        let mut firsts = (0..batches).step_by(step).cycle();
        group.throughput(Throughput::Bytes((step * BATCH_PAYLOAD_BYTES) as u64));
        group.bench_function(format!("{}KiB", step * BATCH_PAYLOAD_BYTES / 1024), |bencher| {
            bencher.iter(|| {
                let offset = Offset((firsts.next().unwrap() * RECORDS_PER_BATCH) as i64);
                let bytes = block_on(log.read(offset, step * batch_bytes)).unwrap();
                assert_eq!(bytes.len(), step * batch_bytes);
            });
        });
    }
    group.finish();
}

pub fn recover(criterion: &mut Criterion, engine: &Engine) {
    const BATCHES: usize = 4096;
    let dir = scratch();
    let log = open(engine, dir.path(), LogConfig::default());
    fill(&log, BATCHES);
    block_on(log.close()).unwrap();

    let mut group = criterion.benchmark_group("recover");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    // With no checkpoint, the log's one segment is scanned as if none of it had been synced.
    for (name, keep_checkpoint) in [("clean/64MiB", true), ("scan/64MiB", false)] {
        let open_once = || {
            if !keep_checkpoint {
                keep_only_segments(&dir.path().join("bench-0"));
            }
            let started = Instant::now();
            let log = open(engine, dir.path(), LogConfig::default());
            let elapsed = started.elapsed();
            let end = block_on(log.offsets()).unwrap().end;
            assert_eq!(end, Offset((BATCHES * RECORDS_PER_BATCH) as i64));
            block_on(log.close()).unwrap();
            elapsed
        };
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|rounds| (0..rounds).map(|_| open_once()).sum());
        });
    }
    group.finish();
}

fn keep_only_segments(dir: &Path) {
    for file in fs::read_dir(dir).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "log") {
            fs::remove_file(path).unwrap();
        }
    }
}
