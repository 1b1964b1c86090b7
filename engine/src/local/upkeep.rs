//! The tasks that look after all the logs of a shard: retention, compaction and scrubbing.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use crate::error::report;
use crate::log::lifecycle::Parts;
use crate::resources::Resources;
use crate::types::millis;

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

/// The logs of one shard. The tasks end with it.
pub struct OpenLogs {
    resources: Rc<Resources>,
    logs: RefCell<Vec<Weak<Parts>>>,
    next_check_ms: Cell<i64>,
}

impl OpenLogs {
    pub fn new(resources: Rc<Resources>) -> OpenLogs {
        OpenLogs { resources, logs: RefCell::default(), next_check_ms: Cell::new(0) }
    }

    pub fn add(&self, log: &Rc<Parts>) {
        self.logs.borrow_mut().push(Rc::downgrade(log));
    }

    pub fn next_check_ms(&self) -> i64 {
        self.next_check_ms.get()
    }

    pub fn start_upkeep(self: &Rc<Self>, upkeep: Upkeep) {
        spawn_local(retain(Rc::downgrade(self), upkeep));
        spawn_local(clean(Rc::downgrade(self), upkeep));
    }

    pub fn start_scrubber(self: &Rc<Self>, interval: Duration, bytes_per_second: u64) {
        spawn_local(scrub(Rc::downgrade(self), interval, bytes_per_second));
    }
}

fn list(open: &Weak<OpenLogs>) -> Option<Vec<Rc<Parts>>> {
    let open = open.upgrade()?;
    let mut logs = open.logs.borrow_mut();
    logs.retain(|log| log.strong_count() > 0);
    Some(logs.iter().filter_map(Weak::upgrade).collect())
}

async fn retain(open: Weak<OpenLogs>, upkeep: Upkeep) {
    // A first look comes early, or a broker that restarts often would never delete anything.
    let mut rest = upkeep.check_interval.min(Duration::from_secs(30));
    loop {
        if let Some(open) = open.upgrade() {
            open.next_check_ms.set(open.resources.clock.now_ms().saturating_add(millis(rest)));
        }
        sleep(rest.max(Duration::from_millis(1))).await;
        let (Some(logs), started) = (list(&open), Instant::now()) else { return };
        for log in logs {
            report(log.retention.enforce().await);
            tokio::task::coop::consume_budget().await;
        }
        rest = upkeep.check_interval.saturating_sub(started.elapsed());
    }
}

async fn clean(open: Weak<OpenLogs>, upkeep: Upkeep) {
    while let Some(logs) = list(&open) {
        let mut due = Vec::new();
        for log in logs.into_iter().filter(|log| !log.compactor.is_resting()) {
            due.extend(log.compactor.need().map(|need| (need, log)));
            tokio::task::coop::consume_budget().await;
        }
        due.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut has_progressed = false;
        for (_, log) in due {
            let result = log.compactor.compact(upkeep.cleaner_map_bytes).await;
            has_progressed |= result.is_ok();
            report(result);
        }
        let rest = if has_progressed { Duration::ZERO } else { upkeep.cleaner_backoff };
        sleep(rest.max(Duration::from_millis(10))).await;
    }
}

async fn scrub(open: Weak<OpenLogs>, interval: Duration, bytes_per_second: u64) {
    let mut rest = interval.min(FIRST_SCRUB_AFTER);
    loop {
        sleep(rest.max(Duration::from_millis(1))).await;
        let (Some(logs), started) = (list(&open), Instant::now()) else { return };
        // A pass can take days, and must not keep deleted logs in memory.
        let mut logs: Vec<_> = logs.into_iter().map(|log| Rc::downgrade(&log)).collect();
        fastrand::shuffle(&mut logs);
        for log in logs.iter().filter_map(Weak::upgrade) {
            crate::log::scrub::scrub(&log.state, bytes_per_second).await;
            tokio::task::coop::consume_budget().await;
        }
        rest = interval.saturating_sub(started.elapsed());
    }
}
