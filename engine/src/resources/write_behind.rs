//! Bounds the bytes that a journal holds and that have yet to be written to their segments, in time
//! and in memory. Each journal has its own, so a disk that hangs holds up only the logs of its journal.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use tailrace_runtime::Disk;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use super::blocks::{Block, Blocks};
use crate::error::Result;

/// A log's bytes wait at most this long for more to join them.
const MAX_LAG: Duration = Duration::from_secs(1);

/// Fewer than the ring has workers.
const WRITES_AT_ONCE: usize = 16;

/// How often the blocks that a burst has left are given back.
const SHRINK_EVERY: Duration = Duration::from_secs(10);

const REST_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// A log that has such bytes.
pub trait Lagging {
    /// Writes them. If that fails, the log comes again by itself.
    fn catch_up(self: Rc<Self>) -> LocalBoxFuture<'static, Result<()>>;
}

/// See the module.
pub struct WriteBehind {
    blocks: Blocks,
    /// A write holds one of these.
    pub writes: Semaphore,
    oldest_first: RefCell<VecDeque<(Instant, Rc<dyn Lagging>)>>,
    running_short: Notify,
    has_task: Cell<bool>,
}

/// The logs hold this, so it must let go of them when the shard drops its tasks.
struct Task(Rc<WriteBehind>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.has_task.set(false);
        self.0.oldest_first.take();
        self.0.blocks.shrink();
    }
}

impl WriteBehind {
    pub fn new(blocks: Blocks) -> WriteBehind {
        let (oldest_first, running_short, has_task) = Default::default();
        let writes = Semaphore::new(WRITES_AT_ONCE);
        WriteBehind { blocks, writes, oldest_first, running_short, has_task }
    }

    /// Room for `bytes` more. `None` if there is none, and the caller must write at once.
    pub fn claim(&self, bytes: usize, disk: &Disk) -> Option<Vec<Block>> {
        let blocks = self.blocks.take(bytes, disk);
        if bytes > 0 && self.blocks.is_short() {
            self.running_short.notify_one();
        }
        blocks
    }

    /// Has `log` catch up in its turn.
    pub fn add(self: &Rc<Self>, log: Rc<dyn Lagging>) {
        self.oldest_first.borrow_mut().push_back((Instant::now() + MAX_LAG, log));
        if !self.has_task.replace(true) {
            let task = Task(self.clone());
            tokio::task::spawn_local(async move { task.0.keep().await });
        }
    }

    async fn keep(&self) {
        let next_due = || self.oldest_first.borrow().front().map(|(due, _)| *due);
        let mut shrunk = Instant::now();
        while let Some(due) = next_due() {
            let (now, is_short) = (Instant::now(), self.blocks.is_short());
            if now - shrunk >= SHRINK_EVERY {
                self.blocks.shrink();
                shrunk = now;
            }
            if !is_short && now < due {
                let _ = timeout_at(due, self.running_short.notified()).await;
                continue;
            }
            let take = || self.oldest_first.borrow_mut().pop_front_if(|it| is_short || it.0 <= now);
            let logs = std::iter::from_fn(take).take(WRITES_AT_ONCE);
            if join_all(logs.map(|(_, log)| log.catch_up())).await.iter().any(Result::is_err) {
                sleep(REST_AFTER_FAILURE).await;
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
