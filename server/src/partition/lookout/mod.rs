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

use super::host::Partitions;

/// What the sentries of one session report to. It has a slot for each partition.
pub struct Lookout {
    /// The session's.
    shard: usize,
    reports: Reports,
    waker: AtomicWaker,
}

impl Lookout {
    pub fn new(shard: usize, slots: usize) -> Arc<Lookout> {
        Arc::new(Lookout { shard, reports: Reports::new(slots), waker: AtomicWaker::new() })
    }

    /// Whether a sentry is there, and has seen no change.
    pub fn is_watched(&self, slot: usize) -> bool {
        self.reports.is_watched(slot)
    }

    /// Call before going over the slots. Any report after this finishes [`Lookout::news`].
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

impl Partitions {
    /// Has `lookout` told of the first change to `log`, whose high watermark is `seen` now.
    pub(super) fn post_sentry(
        &self,
        (lookout, slot): (&Arc<Lookout>, usize),
        log: &ShardLog,
        seen: Offset,
    ) {
        if lookout.reports.watch(slot) {
            let (router, lookout) = (self.router.clone(), Arc::downgrade(lookout));
            let sentry = Sentry { router, lookout, slot, has_reported: Cell::new(false) };
            log.watch(Visibility::HighWatermark, seen, Rc::new(sentry));
        }
    }
}

struct Sentry {
    router: Rc<Router<Partitions>>,
    lookout: Weak<Lookout>,
    slot: usize,
    has_reported: Cell<bool>,
}

impl Watcher for Sentry {
    fn grew(&self, _: u64) {
        let Some(lookout) = self.lookout.upgrade() else { return };
        if !self.has_reported.replace(true) && lookout.reports.report(self.slot) {
            self.router.nudge(lookout.shard, move || lookout.waker.wake());
        }
    }

    fn is_waiting(&self) -> bool {
        !self.has_reported.get() && self.lookout.strong_count() > 0
    }
}
