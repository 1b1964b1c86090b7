//! Stands in for memory pressure: keeps taking the live stream's pages out of the page cache.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::experiments::history::Log;
use crate::measure::{Keep, evict};
use crate::sys::{Priority, lower_this_thread};

/// Each partition is visited this often, one at a time so that no step is long. A dirty page is
/// written at one visit and dropped at the next.
const PERIOD: Duration = Duration::from_millis(100);
/// The active segment, and the one before it in case it has just rolled.
const NEWEST_SEGMENTS: usize = 2;

/// Dropping it ends its thread.
pub struct Evictor {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Evictor {
    /// Evicts all that earlier phases wrote before it returns.
    pub fn start(logs: Vec<Log>) -> Result<Self> {
        logs.iter().flat_map(Log::live_files).try_for_each(|file| evict(&file, Keep::OpenPage))?;
        let (stop, stopped) = mpsc::channel();
        let work = move || {
            // Not `Idle`: behind the replay it would wait while holding locks that appends need.
            lower_this_thread(Priority::Batch)?;
            let pause = PERIOD / logs.len() as u32;
            for log in logs.iter().cycle() {
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
                for file in log.live_files().iter().rev().take(NEWEST_SEGMENTS) {
                    evict(file, Keep::OpenPage)?;
                }
            }
            Ok(())
        };
        Ok(Self { stop, thread: thread::Builder::new().name("evictor".to_owned()).spawn(work)? })
    }

    pub fn finish(self) -> Result<()> {
        drop(self.stop);
        self.thread.join().map_err(|_| anyhow!("the evictor panicked"))?
    }
}
