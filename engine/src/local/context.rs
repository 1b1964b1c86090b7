//! One shard's side of the engine: what its logs share, and the list of them.

use std::rc::Rc;
use std::time::Duration;

use tailrace_runtime::{Counters, Io};

use super::upkeep::{OpenLogs, Upkeep};
use crate::log::lifecycle::Parts;
use crate::resources::{Budget, Resources};

/// What the logs of one shard share: its I/O, and bounded caches of files, index pages and tails.
pub struct LogContext {
    resources: Rc<Resources>,
    logs: Rc<OpenLogs>,
}

impl LogContext {
    /// The context for one shard. An [`Engine`](crate::Engine) makes its own.
    pub fn new(io: Io, budget: &Budget, max_open_files: usize) -> Rc<LogContext> {
        let resources = Rc::new(Resources::new(io, budget, max_open_files));
        Rc::new(LogContext { logs: Rc::new(OpenLogs::new(resources.clone())), resources })
    }

    pub(super) fn resources(&self) -> &Rc<Resources> {
        &self.resources
    }

    pub(super) fn add(&self, log: &Rc<Parts>) {
        self.logs.add(log);
    }

    /// Starts the tasks for retention and compaction, which an [`Engine`](crate::Engine) does by
    /// itself. They end once the context and its logs are gone.
    pub fn start_upkeep(&self, upkeep: Upkeep) {
        self.logs.start_upkeep(upkeep);
    }

    /// Starts a task that checks every log once in each `interval`, at no more than `bytes_per_second`.
    pub fn start_scrubber(&self, interval: Duration, bytes_per_second: u64) {
        self.logs.start_scrubber(interval, bytes_per_second);
    }

    /// When retention is next checked, or when the check in progress began.
    pub fn next_check_ms(&self) -> i64 {
        self.logs.next_check_ms()
    }

    /// The shard's totals: what it has appended, synced, scrubbed and sent, and from where.
    pub fn counters(&self) -> &Counters {
        self.resources.io.counters()
    }

    /// The most that the cold lane stages for one read, unless one batch is larger.
    pub fn stage_bytes(&self) -> usize {
        self.resources.cold_lane.stage_bytes()
    }

    /// The age of the oldest write in the shard's memory tail.
    pub fn tail_span(&self) -> Duration {
        self.resources.tails.span()
    }

    /// For tests: the time of day is `now_ms` from here, and moves with tokio's clock.
    pub fn simulate_clock(&self, now_ms: i64) {
        self.resources.clock.simulate(now_ms);
    }

    /// Milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> i64 {
        self.resources.clock.now_ms()
    }
}
