//! Frees a journal's space in the background, by syncing the logs that depend on it.
//!
//! A round syncs each of them once, however much it has written. So the more logs there are, the
//! longer a round is put off. The same task does without a journal whose file has been removed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::{self, StreamExt};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use super::frames::Frames;
use super::store::Store;
use crate::error::{Error, Result, report};

/// A round is due once the journal holds this much, and the second for each log that depends on it.
const ROUND_BYTES: u64 = 64 << 20;
const ROUND_BYTES_EACH: u64 = 512 << 10;

/// Or once it has held something for this long.
const ROUND_AFTER: Duration = Duration::from_secs(60);

/// A frame waits behind the syncs in flight, so a round has only one for every so many logs.
const LOGS_FOR_EACH_SYNC: usize = 64;
const MAX_SYNCS_AT_ONCE: usize = 4;

/// How often the task looks. It is also the rest after a round that failed.
const TICK: Duration = Duration::from_secs(1);

/// An empty journal is only checked for being there. Its next append wakes the task.
const IDLE_TICK: Duration = Duration::from_secs(60);

/// A log that has appends in the journal.
pub trait Dependent {
    /// Makes all that has been appended durable in its segments.
    fn sync(&self) -> LocalBoxFuture<'_, Result<()>>;
}

/// See the module.
pub struct Reclaimer {
    store: Rc<Store>,
    frames: Rc<Frames>,
    /// By member: those that have appended since the last round began, or that it could not sync.
    dependents: RefCell<FxHashMap<u64, Rc<dyn Dependent>>>,
    is_urgent: Cell<bool>,
    urged: Notify,
    has_task: Cell<bool>,
}

/// The logs hold the journal, so it must let go of them when the shard drops its tasks.
struct Task(Rc<Reclaimer>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.has_task.set(false);
        self.0.dependents.take();
    }
}

impl Reclaimer {
    pub fn new(store: Rc<Store>, frames: Rc<Frames>) -> Reclaimer {
        let (dependents, is_urgent, urged, has_task) = Default::default();
        Reclaimer { store, frames, dependents, is_urgent, urged, has_task }
    }

    pub fn note_dependent(self: &Rc<Self>, id: u64, log: &Rc<impl Dependent + 'static>) {
        if self.dependents.borrow().is_empty() {
            self.urged.notify_one();
        }
        self.dependents.borrow_mut().entry(id).or_insert_with(|| log.clone());
        self.start_task();
        if self.is_large() {
            self.urge();
        }
    }

    /// Notes that an append was turned away.
    pub fn note_refusal(self: &Rc<Self>) {
        if self.store.has_or_awaits_file() {
            self.start_task();
        }
        if self.store.is_full() && self.store.extents().used_bytes() > 0 {
            self.urge();
        }
    }

    fn is_idle(&self) -> bool {
        self.store.extents().used_bytes() == 0 && self.dependents.borrow().is_empty()
    }

    fn is_large(&self) -> bool {
        let worth_bytes = ROUND_BYTES + ROUND_BYTES_EACH * self.dependents.borrow().len() as u64;
        self.store.extents().used_bytes() >= worth_bytes.min(self.store.capacity_bytes() / 4 * 3)
    }

    fn urge(&self) {
        if !self.is_urgent.replace(true) {
            self.urged.notify_one();
        }
    }

    fn start_task(self: &Rc<Self>) {
        if !self.has_task.replace(true) {
            let task = Task(self.clone());
            spawn_local(async move { task.0.keep().await });
        }
    }

    async fn keep(self: &Rc<Self>) {
        let mut since = Instant::now();
        while self.store.disk().check().is_ok() && self.store.has_or_awaits_file() {
            let seen_end = self.frames.durable_end();
            let was_idle = self.is_idle();
            let wait = if was_idle { IDLE_TICK } else { TICK };
            let is_tick = timeout(wait, self.urged.notified()).await.is_err();
            self.store.check_presence().await;
            if Rc::strong_count(self) == 1 {
                // The journal has been dropped, and its name may be another's by now.
                return;
            }
            if was_idle {
                since = Instant::now();
            }
            if self.store.is_missing() {
                report(self.retire().await);
            } else if was_idle && self.is_idle() {
                self.is_urgent.set(false);
            } else if self.is_urgent.get() || since.elapsed() >= ROUND_AFTER {
                since = Instant::now();
                if let Err(error) = self.round().await {
                    report(Err(error));
                    sleep(TICK).await;
                }
                // What was urged during the round was measured with the space that it has freed.
                self.is_urgent.set(false);
            } else if is_tick && seen_end == self.frames.durable_end() {
                report(self.vouch().await);
            }
        }
    }

    /// Has the segments hold all that the journal does, and removes it. It must take no appends. It
    /// takes fences until then, so that a log can be deleted to make room for the others.
    pub async fn retire(self: &Rc<Self>) -> Result<()> {
        loop {
            self.frames.finish().await;
            if self.store.first_sequence() == self.frames.durable_end() {
                break;
            }
            self.reclaim().await?;
            if self.store.first_sequence() < self.frames.durable_end() {
                // A round frees nothing while an older append has not settled.
                sleep(Duration::from_millis(1)).await;
            }
        }
        if self.store.close().await { self.store.remove().await } else { Ok(()) }
    }

    /// Has the header vouch for the last frame of an idle journal, so that damage to that one is not
    /// taken for a torn write.
    async fn vouch(&self) -> Result<()> {
        let mut header = self.store.lock_header().await;
        let frames = header.frames.start..self.frames.durable_end();
        self.store.store_header(&mut header, frames).await
    }

    /// Runs a round now, in a task of its own: one that was dropped would forget who depends on it.
    pub async fn reclaim(self: &Rc<Self>) -> Result<()> {
        let reclaimer = self.clone();
        spawn_local(async move { reclaimer.round().await }).await.unwrap_or(Err(Error::Closed))
    }

    async fn round(&self) -> Result<()> {
        let mut header = self.store.lock_header().await;
        let (first, dependents) = (self.frames.settled_end(), self.dependents.take());
        let at_once = dependents.len().div_ceil(LOGS_FOR_EACH_SYNC).clamp(1, MAX_SYNCS_AT_ONCE);
        let syncs = dependents.into_iter().map(async |(id, log)| {
            let synced = log.sync().await;
            if synced.is_err() {
                self.dependents.borrow_mut().insert(id, log);
            }
            synced
        });
        let syncs = stream::iter(syncs).buffer_unordered(at_once);
        syncs.fold(Ok(()), async |all: Result<()>, one| all.and(one)).await?;
        self.store.store_header(&mut header, first..self.frames.durable_end()).await
    }
}
