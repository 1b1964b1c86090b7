//! `raft-engine` with sync on, set up to be at its best: its files are written ahead, so that a sync
//! changes no metadata, and it does not try to compress.
//!
//! It takes a log's entries only in order, so writers cannot share one. Where there are fewer logs
//! than writers, each has its own. All logs share one file in any case.

use std::path::Path;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, Engine, LogBatch, MessageExt, ReadableSize};

use crate::contender::{Contender, WRITERS, value};

#[derive(Debug, Clone, Copy)]
pub enum Callers {
    /// Its write blocks, so each writer is a thread, and it gathers their writes itself.
    Threads,
    /// One thread puts an entry of every writer into each write.
    One,
}

pub struct Raft {
    engine: Engine,
    writers: Vec<Writer>,
    callers: Callers,
}

impl Raft {
    pub fn open(dir: &Path, logs: usize, callers: Callers) -> Result<Self> {
        let engine = Engine::open(Config {
            dir: dir.to_str().context("the directory's name is not UTF-8")?.to_owned(),
            batch_compression_threshold: ReadableSize(0),
            prefill_for_recycle: true,
            prefill_limit: Some(ReadableSize::gb(1)),
            ..Config::default()
        })?;
        let writer = |first| Writer {
            logs: (first..logs.max(WRITERS) as u64).step_by(WRITERS).collect(),
            appends: 0,
            entry: BytesValue { value: value(), ..BytesValue::default() },
        };
        Ok(Self { engine, writers: (0..WRITERS as u64).map(writer).collect(), callers })
    }
}

impl Contender for Raft {
    fn append_until(&mut self, end: Instant) -> Result<u64> {
        let engine = &self.engine;
        let write = move |writers: &mut [Writer]| {
            let mut batch = LogBatch::default();
            let mut appends = 0;
            while Instant::now() < end {
                writers.iter_mut().try_for_each(|writer| writer.add_to(&mut batch))?;
                engine.write(&mut batch, true)?;
                appends += writers.len() as u64;
            }
            anyhow::Ok(appends)
        };
        let share = match self.callers {
            Callers::Threads => 1,
            Callers::One => WRITERS,
        };
        thread::scope(|scope| {
            let shares = self.writers.chunks_mut(share);
            let threads = Vec::from_iter(shares.map(|writers| scope.spawn(move || write(writers))));
            threads.into_iter().map(|thread| thread.join().expect("a writer panicked")).sum()
        })
    }

    fn close(self: Box<Self>) -> Result<u64> {
        Ok(self
            .engine
            .raft_groups()
            .into_iter()
            .filter_map(|log| self.engine.last_index(log))
            .sum())
    }
}

struct Writer {
    logs: Vec<u64>,
    appends: u64,
    /// It starts with its index in the log, from 1.
    entry: BytesValue,
}

impl Writer {
    fn add_to(&mut self, batch: &mut LogBatch) -> Result<()> {
        let count = self.logs.len() as u64;
        let log = self.logs[(self.appends % count) as usize];
        self.entry.value[..8].copy_from_slice(&(self.appends / count + 1).to_le_bytes());
        self.appends += 1;
        Ok(batch.add_entries::<Self>(log, std::slice::from_ref(&self.entry))?)
    }
}

impl MessageExt for Writer {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        u64::from_le_bytes(*entry.value.first_chunk().expect("an entry starts with its index"))
    }
}
