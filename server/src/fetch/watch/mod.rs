//! Lets a fetch session pass over the partitions at whose end it waits.
//!
//! The owner of such a partition leaves a sentry on its log, which stays from one fetch to the next
//! and reports the first change. It does so before that append is acknowledged, so a fetch that
//! comes after the acknowledgement never passes the partition over.

mod reports;

mod sync {
    pub use std::sync::atomic::{AtomicBool, Ordering};
}

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use reports::Reports;
use tailrace_engine::Offset;
use tailrace_engine::local::{ShardLog, Visibility, Watcher};
use tailrace_runtime::Router;

use crate::shard::Shard;

/// What the sentries of one session report to. It has a slot for each partition.
pub struct SessionWatch {
    /// The session's.
    shard: usize,
    reports: Reports,
    waker: AtomicWaker,
}

impl SessionWatch {
    pub fn new(shard: usize, slots: usize) -> Arc<SessionWatch> {
        Arc::new(SessionWatch { shard, reports: Reports::new(slots), waker: AtomicWaker::new() })
    }

    /// Whether a sentry is there, and has seen no change.
    pub fn is_watched(&self, slot: usize) -> bool {
        self.reports.is_watched(slot)
    }

    /// Call before going over the slots. Any report after this finishes [`SessionWatch::news`].
    pub fn forget_news(&self) {
        self.reports.forget_news();
    }

    pub(super) async fn news(&self) {
        poll_fn(|context| {
            self.waker.register(context.waker());
            if self.reports.has_news() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// Has `watch` told of the first change to `log`, whose high watermark is `seen` now.
pub(super) fn watch_partition(
    shard: &Shard,
    (watch, slot): (&Arc<SessionWatch>, usize),
    log: &ShardLog,
    seen: Offset,
) {
    if watch.reports.watch(slot) {
        let (router, watch) = (shard.router.clone(), Arc::downgrade(watch));
        let sentry = PartitionWatch { router, watch, slot, has_reported: Cell::new(false) };
        log.watch(Visibility::HighWatermark, seen, Rc::new(sentry));
    }
}

struct PartitionWatch {
    router: Rc<Router<Shard>>,
    watch: Weak<SessionWatch>,
    slot: usize,
    has_reported: Cell<bool>,
}

impl Watcher for PartitionWatch {
    fn grew(&self, _: u64) {
        let Some(watch) = self.watch.upgrade() else { return };
        if !self.has_reported.replace(true) && watch.reports.report(self.slot) {
            self.router.nudge(watch.shard, move || watch.waker.wake());
        }
    }

    fn is_waiting(&self) -> bool {
        !self.has_reported.get() && self.watch.strong_count() > 0
    }
}
