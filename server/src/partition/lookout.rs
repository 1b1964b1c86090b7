//! Lets a fetch session pass over the partitions at whose end it waits.
//!
//! The owner of such a partition leaves a sentry on its log, which stays from one fetch to the next
//! and reports the first change. It does so before that append is acknowledged, so a fetch that
//! comes after the acknowledgement never passes the partition over.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use tailrace_engine::Offset;
use tailrace_engine::internal::{Router, ShardLog, Visibility, Watcher};

use super::host::Partitions;

/// What the sentries of one session report to. It has a slot for each partition.
pub struct Lookout {
    /// The session's.
    shard: usize,
    is_watched: Box<[AtomicBool]>,
    has_news: AtomicBool,
    waker: AtomicWaker,
}

impl Lookout {
    pub fn new(shard: usize, slots: usize) -> Arc<Lookout> {
        let is_watched = (0..slots).map(|_| AtomicBool::new(false)).collect();
        Arc::new(Lookout { shard, is_watched, has_news: false.into(), waker: AtomicWaker::new() })
    }

    /// Whether a sentry is there, and has seen no change.
    pub fn is_watched(&self, slot: usize) -> bool {
        self.is_watched[slot].load(SeqCst)
    }

    /// Call before going over the slots. Any report after this finishes [`Lookout::news`].
    pub fn forget_news(&self) {
        self.has_news.store(false, SeqCst);
    }

    pub(super) async fn news(&self) {
        poll_fn(|context| {
            self.waker.register(context.waker());
            if self.has_news.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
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
        if !lookout.is_watched[slot].swap(true, SeqCst) {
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
        if self.has_reported.replace(true) {
            return;
        }
        lookout.is_watched[self.slot].store(false, SeqCst);
        if !lookout.has_news.swap(true, SeqCst) {
            self.router.nudge(lookout.shard, move || lookout.waker.wake());
        }
    }

    fn is_waiting(&self) -> bool {
        !self.has_reported.get() && self.lookout.strong_count() > 0
    }
}
