//! The engine with a journal and one shard, called from outside it and on it. Both check each batch.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::Result;
use tailrace_engine::batch::{BatchRules, Decompressor};
use tailrace_engine::local::ShardLog;
use tailrace_engine::{BatchBuilder, Bytes, Engine, Log, LogConfig};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::contender::{Contender, WRITERS, turns, value};

thread_local! {
    /// On the shard's thread, the logs of an [`OnShard`].
    static SHARD_LOGS: RefCell<Vec<Rc<ShardLog>>> = RefCell::default();
}

/// The writers are tasks of another thread, which call [`Log::append`].
pub struct ThroughHandles {
    engine: Engine,
    logs: Arc<[Log]>,
    runtime: Runtime,
}

impl ThroughHandles {
    pub fn open(dir: &Path, logs: usize, cpu: usize) -> Result<Self> {
        let engine = Engine::builder().cores([cpu]).journal_dir(dir).start()?;
        let runtime = Builder::new_current_thread().build()?;
        let open = |index| {
            runtime
                .block_on(engine.open_log(dir.join(format!("log-{index}")), LogConfig::default()))
        };
        let logs = (0..logs).map(open).collect::<Result<_, _>>()?;
        Ok(Self { engine, logs, runtime })
    }
}

impl Contender for ThroughHandles {
    fn append_until(&mut self, end: Instant) -> Result<u64> {
        self.runtime.block_on(async {
            let writers = (0..WRITERS).map(|writer| write(writer, self.logs.clone(), end));
            JoinSet::from_iter(writers).join_all().await.into_iter().sum()
        })
    }

    fn close(self: Box<Self>) -> Result<u64> {
        let length = |log: &Log| Ok(self.runtime.block_on(log.offsets())?.end.0 as u64);
        let held = self.logs.iter().map(length).sum();
        self.engine.shutdown()?;
        held
    }
}

async fn write(writer: usize, logs: Arc<[Log]>, end: Instant) -> Result<u64> {
    let batch = batch()?;
    let mut appends = 0;
    for index in turns(writer, logs.len()).take_while(|_| Instant::now() < end) {
        logs[index].append(batch.clone()).await?;
        appends += 1;
    }
    Ok(appends)
}

/// The writers are tasks of the shard, which call [`ShardLog::append`].
pub struct OnShard(ThroughHandles);

impl OnShard {
    pub fn open(dir: &Path, logs: usize, cpu: usize) -> Result<Self> {
        let handles = ThroughHandles::open(dir, logs, cpu)?;
        for log in handles.logs.iter() {
            let keep = async |log| SHARD_LOGS.with_borrow_mut(|logs| logs.push(log));
            handles.runtime.block_on(log.on_shard(keep))?;
        }
        Ok(Self(handles))
    }
}

impl Contender for OnShard {
    fn append_until(&mut self, end: Instant) -> Result<u64> {
        let write = async move |_| {
            let logs: Rc<[_]> = SHARD_LOGS.with_borrow(|logs| logs[..].into());
            let mut writers = JoinSet::new();
            for writer in 0..WRITERS {
                writers.spawn_local(write_on_shard(writer, logs.clone(), end));
            }
            writers.join_all().await.into_iter().sum()
        };
        self.0.runtime.block_on(self.0.engine.on_shard(0, write))?
    }

    fn close(self: Box<Self>) -> Result<u64> {
        self.0.runtime.block_on(self.0.engine.on_shard(0, async |_| drop(SHARD_LOGS.take())))?;
        Box::new(self.0).close()
    }
}

async fn write_on_shard(writer: usize, logs: Rc<[Rc<ShardLog>]>, end: Instant) -> Result<u64> {
    let batch = batch()?;
    let mut decompressor = Decompressor::default();
    let mut appends = 0;
    for index in turns(writer, logs.len()).take_while(|_| Instant::now() < end) {
        let checked = BatchRules::default().validate(&batch, now_ms()?, &mut decompressor)?;
        let log = &logs[index];
        log.append(checked, log.latest_epoch().unwrap_or_default()).await?;
        appends += 1;
    }
    Ok(appends)
}

fn batch() -> Result<Bytes> {
    let mut batch = BatchBuilder::new();
    batch.push(now_ms()?, None, Some(&value()));
    Ok(batch.build()?)
}

fn now_ms() -> Result<i64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64)
}
