//! The tasks that look after all the logs of a shard: retention, compaction and scrubbing.

use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::context::LogContext;
use super::durability::report;
use super::state::ShardLog;
use crate::error::Error;
use crate::types::millis;

/// A log whose pass failed, as on damage or a full disk, is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(300);

/// The scrubber leaves a broker that has just started to its clients for this long.
const FIRST_SCRUB_AFTER: Duration = Duration::from_secs(600);

/// How a shard's logs are looked after.
#[derive(Clone, Copy, Debug)]
pub struct Upkeep {
    /// How often retention and timed rolls are checked.
    pub check_interval: Duration,
    /// How long the cleaner rests when no log is due.
    pub cleaner_backoff: Duration,
    /// The most that a pass takes for its key map.
    pub cleaner_map_bytes: usize,
}

impl LogContext {
    /// Starts the tasks. They end with the context.
    pub fn start_upkeep(self: &Rc<Self>, upkeep: Upkeep) {
        tokio::task::spawn_local(retain(Rc::downgrade(self), upkeep));
        tokio::task::spawn_local(clean(Rc::downgrade(self), upkeep));
    }

    /// Starts a task that checks every log once in each `interval`, at no more than `bytes_per_second`.
    pub fn start_scrubber(self: &Rc<Self>, interval: Duration, bytes_per_second: u64) {
        tokio::task::spawn_local(scrub(Rc::downgrade(self), interval, bytes_per_second));
    }
}

fn open_logs(context: &Weak<LogContext>) -> Option<Vec<Rc<ShardLog>>> {
    let context = context.upgrade()?;
    let mut logs = context.logs.borrow_mut();
    logs.retain(|log| log.strong_count() > 0);
    Some(logs.iter().filter_map(|log| log.upgrade()?.downcast().ok()).collect())
}

async fn retain(context: Weak<LogContext>, upkeep: Upkeep) {
    // A first look comes early, or a broker that restarts often would never delete anything.
    let mut rest = upkeep.check_interval.min(Duration::from_secs(30));
    loop {
        if let Some(context) = context.upgrade() {
            context.next_check_ms.set(context.now_ms().saturating_add(millis(rest)));
        }
        sleep(rest.max(Duration::from_millis(1))).await;
        let (Some(logs), started) = (open_logs(&context), Instant::now()) else { return };
        for log in logs {
            report(log.enforce_retention().await);
            tokio::task::coop::consume_budget().await;
        }
        rest = upkeep.check_interval.saturating_sub(started.elapsed());
    }
}

async fn clean(context: Weak<LogContext>, upkeep: Upkeep) {
    while let Some(logs) = open_logs(&context) {
        let mut due = Vec::new();
        for log in logs
            .into_iter()
            .filter(|log| log.compact_after.get().is_none_or(|at| at <= Instant::now()))
        {
            due.extend(log.compaction_need().map(|need| (need, log)));
            tokio::task::coop::consume_budget().await;
        }
        due.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut has_progressed = false;
        for (_, log) in due {
            let result = log.compact(upkeep.cleaner_map_bytes).await;
            if result.as_ref().is_err_and(|error| !matches!(error, Error::Closed)) {
                log.compact_after.set(Some(Instant::now() + RETRY_AFTER));
            }
            has_progressed |= result.is_ok();
            report(result);
        }
        sleep(
            if has_progressed { Duration::ZERO } else { upkeep.cleaner_backoff }
                .max(Duration::from_millis(10)),
        )
        .await;
    }
}

async fn scrub(context: Weak<LogContext>, interval: Duration, bytes_per_second: u64) {
    let mut rest = interval.min(FIRST_SCRUB_AFTER);
    loop {
        sleep(rest.max(Duration::from_millis(1))).await;
        let (Some(logs), started) = (open_logs(&context), Instant::now()) else { return };
        // A pass can take days, and must not keep deleted logs in memory.
        let mut logs: Vec<_> = logs.into_iter().map(|log| Rc::downgrade(&log)).collect();
        fastrand::shuffle(&mut logs);
        for log in logs.iter().filter_map(Weak::upgrade) {
            log.scrub(bytes_per_second).await;
            tokio::task::coop::consume_budget().await;
        }
        rest = interval.saturating_sub(started.elapsed());
    }
}
