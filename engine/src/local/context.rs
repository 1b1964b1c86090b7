//! One shard's side of the engine: what its logs share, and the tasks that look after them all.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use tailrace_runtime::{Counters, Disk, Io};
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Result, report};
use crate::journal::{Journal, JournalConfig, JournalDir, JournalStats};
use crate::log::lifecycle::Parts;
use crate::resources::{Beat, Budget, Resources};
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

/// What the logs of one shard share: its I/O, and bounded caches of files, index pages and tails.
pub struct LogContext {
    resources: Rc<Resources>,
    logs: RefCell<Vec<Weak<Parts>>>,
    journals: RefCell<Vec<Rc<Journal>>>,
    next_check_ms: Cell<i64>,
    upkeep: watch::Sender<Option<Upkeep>>,
}

impl LogContext {
    /// The context for one shard. An [`Engine`](crate::Engine) makes its own.
    pub fn new(io: Io, budget: &Budget, max_open_files: usize) -> Rc<LogContext> {
        let resources = Rc::new(Resources::new(io, budget, max_open_files));
        let (logs, journals, next_check_ms, upkeep) = Default::default();
        Rc::new(LogContext { resources, logs, journals, next_check_ms, upkeep })
    }

    pub(super) fn resources(&self) -> &Rc<Resources> {
        &self.resources
    }

    pub(super) fn add(&self, log: &Rc<Parts>) {
        self.logs.borrow_mut().push(Rc::downgrade(log));
    }

    pub(super) fn journal_for(&self, disk: &Disk) -> Option<Rc<Journal>> {
        self.journals.borrow().iter().find(|journal| journal.serves(disk)).cloned()
    }

    /// Gives the logs that are opened from now on a journal in `dir`. Its file is made when the first
    /// of them appends.
    pub fn add_journal(&self, dir: &JournalDir, config: JournalConfig) -> Arc<JournalStats> {
        let journal = Journal::new(&self.resources, dir, config);
        self.journals.borrow_mut().push_mut(Rc::new(journal)).stats().clone()
    }

    /// Syncs whatever logs still depend on the journals, and removes those. Call it once the logs are
    /// closed. A journal that fails here is left for the next start to replay.
    pub async fn close_journals(&self) -> Result<()> {
        let mut result = Ok(());
        for journal in self.journals.take() {
            result = result.and(journal.close().await);
        }
        result
    }

    /// Starts the tasks for retention and compaction, which an [`Engine`](crate::Engine) does by
    /// itself. They end once the context and its logs are gone. A later call changes the cleaner's values.
    pub fn start_upkeep(self: &Rc<Self>, upkeep: Upkeep) {
        if self.upkeep.send_replace(Some(upkeep)).is_none() {
            spawn_local(retain(Rc::downgrade(self), upkeep));
            spawn_local(clean(Rc::downgrade(self), self.upkeep.subscribe()));
        }
    }

    /// Starts a task that checks every log once in each `interval`, at no more than `bytes_per_second`.
    pub fn start_scrubber(self: &Rc<Self>, interval: Duration, bytes_per_second: u64) {
        spawn_local(scrub(Rc::downgrade(self), interval, bytes_per_second));
    }

    /// When retention is next checked, or when the check in progress began.
    pub fn next_check_ms(&self) -> i64 {
        self.next_check_ms.get()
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

    /// Says what time other machines have. From then on, a clock that is ahead of that deletes nothing
    /// early. With `None`, nothing expires until they have said. If this is never called, a clock that
    /// jumps ahead is believed after an hour.
    pub fn agree_on_time(&self, now_ms: Option<i64>) {
        self.resources.clock.agree(now_ms);
    }

    /// How this shard's appends to `disk` are moving. Call it at even intervals.
    pub fn pulse(&self, disk: &Disk) -> Beat {
        self.resources.pulses.of(disk).look()
    }

    /// While this is set, the logs on `disk` [refuse](super::ShardLog::refuse_waiting) what a tally
    /// appends, so that it holds no memory and no connection.
    pub fn refuse_appends(&self, disk: &Disk, is_refusing: bool) {
        if !self.resources.pulses.of(disk).is_refusing.replace(is_refusing) && is_refusing {
            let logs = Vec::from_iter(self.logs.borrow().iter().filter_map(Weak::upgrade));
            let on_disk = logs.iter().filter(|log| log.state.segments().disk().id() == disk.id());
            on_disk.for_each(|log| log.appender.refuse_tallied());
        }
    }

    /// Changes whenever one of the logs is found to have [holes](super::ShardLog::holes).
    pub fn damage_news(&self) -> u64 {
        self.resources.damage_news.get()
    }

    /// Milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> i64 {
        self.resources.now_ms()
    }
}

fn open_logs(context: &Weak<LogContext>) -> Option<Vec<Rc<Parts>>> {
    let context = context.upgrade()?;
    let mut logs = context.logs.borrow_mut();
    logs.retain(|log| log.strong_count() > 0);
    Some(logs.iter().filter_map(Weak::upgrade).collect())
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
            report(log.retention.enforce().await);
            tokio::task::coop::consume_budget().await;
        }
        rest = upkeep.check_interval.saturating_sub(started.elapsed());
    }
}

async fn clean(context: Weak<LogContext>, mut values: watch::Receiver<Option<Upkeep>>) {
    while let Some(logs) = open_logs(&context) {
        let upkeep = values.borrow_and_update().expect("it is set before the cleaner starts");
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
            report(result.inspect_err(|error| log.note_failure(error)));
        }
        let rest = if has_progressed { Duration::ZERO } else { upkeep.cleaner_backoff };
        let _ = timeout(rest.max(Duration::from_millis(10)), values.changed()).await;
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
