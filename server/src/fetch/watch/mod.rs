//! The one way for a fetch to wait, be it a consumer's, a session's or a follower's.
//!
//! An owner that has too little for a fetch leaves a [`PartitionWatch`] on the logs as it answers. They
//! report to the fetch's [`SessionWatch`], with no call between shards: which answers no longer hold,
//! and how many bytes have come. The owner whose bytes make enough plans its reads, and wakes the fetch
//! with the plans.
//!
//! A plan is made only for a fetch that waits, and goes to that wait alone. If the wait has ended, the
//! plan is dropped as it arrives, so none is kept to pin a memory tail or a file.

mod reports;

mod sync {
    pub use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
}

use std::cell::Cell;
use std::rc::{self, Rc};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crossbeam::atomic::AtomicCell;
use reports::Reports;
use tailrace_engine::local::{Visibility, Watcher};
use tailrace_runtime::Reply;

use super::hot;
use super::request::{Answer, Asked, FetchLimits, Fetched, Handling};
use crate::shard::Shard;

/// What the watches of one fetch, or of one session, report to.
pub struct SessionWatch {
    /// The fetch's.
    shard: usize,
    scope: Scope,
    reports: Reports,
    /// A session's slots that have reported since it last looked. Only a look leaves new watches, and
    /// each reports once.
    reported: Mutex<Vec<usize>>,
    /// Whoever takes it answers it.
    waiter: AtomicCell<Option<Box<Waiter>>>,
}

/// What a slot of the reports stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    /// One partition of a session. Its watch stays from one fetch to the next, which pass the partition
    /// over, and goes with its first report. That comes before the append is acknowledged, so a fetch
    /// that follows the acknowledgement never passes the partition over.
    Partition,
    /// All that one owner has of a fetch, for one wait. They have one watch, which keeps counting.
    Owner,
}

/// A fetch that waits.
pub(super) struct Waiter {
    pub reply: Reply<Wake>,
    /// Without a session's quiet partitions.
    pub asked: Vec<Asked>,
    pub limits: FetchLimits,
}

/// An owner's new answers: for what it has of [`Waiter::asked`], and then for a quiet partition if
/// that was the cause. The fetch's own shard gives none, since to ask it costs no crossing.
#[derive(Default)]
pub(super) struct Wake {
    pub asked: Vec<Asked>,
    pub answers: Vec<Answer>,
}

impl SessionWatch {
    /// What a quiet partition takes on its owner: its watch with two reference counts, and its place in
    /// the log's list, which may have as much again to spare.
    pub const PARTITION_BYTES: usize =
        size_of::<(PartitionWatch, [usize; 2])>() + 2 * size_of::<Rc<dyn Watcher>>();

    /// For a session that passes over its quiet partitions. Its fetches wait for one byte at most.
    pub fn new(shard: usize, partitions: usize) -> Arc<SessionWatch> {
        SessionWatch::with_slots(shard, Scope::Partition, partitions)
    }

    /// For one wait of any other fetch.
    pub(super) fn for_one_wait(here: &Shard) -> Arc<SessionWatch> {
        SessionWatch::with_slots(here.id(), Scope::Owner, here.router.shard_count())
    }

    fn with_slots(shard: usize, scope: Scope, slots: usize) -> Arc<SessionWatch> {
        let waiter = AtomicCell::new(None);
        let reported = Mutex::default();
        Arc::new(SessionWatch { shard, scope, reports: Reports::new(slots), reported, waiter })
    }

    /// Whether a session's partition has a watch, which has seen no change.
    pub fn is_watched(&self, slot: usize) -> bool {
        self.reports.is_watched(slot)
    }

    /// The slots of a session that have reported since the last call. Any other report ends its next wait.
    pub fn take_news(&self) -> Vec<usize> {
        self.reports.forget_news();
        std::mem::take(&mut self.reported())
    }

    fn reported(&self) -> MutexGuard<'_, Vec<usize>> {
        self.reported.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// True if this makes the news, so that the caller must wake the fetch.
    fn report(&self, slot: usize, bytes: u64) -> bool {
        if !self.is_lasting() {
            return self.reports.report(slot, bytes);
        }
        // Listed after it is unwatched and before it counts, so a fetch that misses it is woken.
        self.reports.report(slot, 0);
        self.reported().push(slot);
        self.reports.count(bytes)
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.scope == Scope::Partition
    }

    /// Whether a fetch of `count` partitions leaves out some that may wake it.
    pub(super) fn has_quiet(&self, count: usize) -> bool {
        self.is_lasting() && count < self.reports.slots()
    }

    /// Whether the partition is as it was when its owner answered.
    pub(super) fn is_unchanged(&self, asked: &Asked) -> bool {
        self.is_watched(self.slot(asked))
    }

    fn slot(&self, (place, wanted): &Asked) -> usize {
        if self.is_lasting() { wanted.slot } else { place.shard }
    }

    /// On an owner: watches its `share` for any change since `answers`. Cold partitions are left to
    /// their reads.
    pub(super) fn watch<'a>(
        self: &Arc<Self>,
        owner: &Rc<Shard>,
        share: impl Iterator<Item = &'a Asked>,
        answers: &[Answer],
        visibility: Visibility,
    ) {
        let new = |slot, quiet, purpose| {
            let (owner, session) = (Rc::downgrade(owner), Arc::downgrade(self));
            Rc::new(PartitionWatch { owner, session, slot, quiet, purpose, is_spent: false.into() })
        };
        let (mut for_records, mut for_offsets) = (None, None);
        for (asked @ (place, wanted), answer) in share.zip(answers) {
            let Ok(Fetched::Records(plan, _)) = answer else { continue };
            let slot = self.slot(asked);
            let watch = match self.scope {
                Scope::Partition if plan.source.size_bytes() > 0 => continue,
                Scope::Partition if self.reports.watch(slot) => {
                    new(slot, Some(*asked), Purpose::Records)
                }
                Scope::Partition => continue,
                Scope::Owner => Rc::clone(for_records.get_or_insert_with(|| {
                    assert!(self.reports.watch(slot), "an owner watches twice for one wait");
                    new(slot, None, Purpose::Records)
                })),
            };
            let Ok(replica) = owner.replicas.readable(*place) else {
                watch.grew(u64::MAX);
                continue;
            };
            let (log, mut seen) = (&replica.log, plan.bounds.high_watermark);
            if visibility == Visibility::LogEnd {
                // Only a follower that serves consumers is woken for the high watermark. The response
                // of any other has the latest.
                let offsets = || new(slot, None, Purpose::Offsets(watch.clone()));
                let beside = match self.scope {
                    _ if matches!(wanted.handling, Handling::Knows(_)) => {
                        new(slot, None, Purpose::Commit(watch.clone()))
                    }
                    Scope::Partition => offsets(),
                    Scope::Owner => Rc::clone(for_offsets.get_or_insert_with(offsets)),
                };
                log.watch(Visibility::HighWatermark, seen, beside);
                seen = plan.bounds.end;
            }
            if !wanted.is_held() {
                log.watch(visibility, seen, watch);
            }
        }
    }

    /// Has `waiter` woken once `missing_bytes` have come since the owners answered.
    pub(super) fn wait(&self, here: &Rc<Shard>, waiter: Waiter, missing_bytes: u64) {
        assert!(missing_bytes <= 1 || !self.is_lasting(), "a lasting watch does not count bytes");
        // First, so that the report which makes the news finds it.
        self.waiter.store(Some(Box::new(waiter)));
        if self.reports.expect(missing_bytes) {
            self.wake(here, None);
        }
    }

    /// Forgets the waiter, if nobody has taken it.
    pub(super) fn end_wait(&self) {
        self.waiter.store(None);
    }

    /// On an owner: ends a wait now, or as soon as it begins.
    pub(super) fn interrupt(&self, owner: &Rc<Shard>) {
        self.reports.count(u64::MAX);
        self.wake(owner, None);
    }

    fn wake(&self, here: &Rc<Shard>, quiet: Option<Asked>) {
        let Some(waiter) = self.waiter.take().filter(|it| it.reply.is_awaited()) else { return };
        let Waiter { reply, mut asked, limits } = *waiter;
        if here.id() == self.shard {
            return here.router.reply(reply, Wake::default());
        }
        let owner = here.clone();
        // A watcher must not call back into its log. A task also sees the other writes of this turn.
        tokio::task::spawn_local(async move {
            asked.retain(|(place, _)| place.shard == owner.id());
            let quiet = quiet.filter(|quiet| asked.iter().all(|it| it.1.slot != quiet.1.slot));
            asked.extend(quiet);
            let answers = hot::read(&owner, asked.iter(), limits).await;
            owner.router.reply(reply, Wake { asked, answers });
        });
    }
}

/// Left on the logs of one slot. It holds no list of them, since a quiet log keeps a spent watch long.
struct PartitionWatch {
    owner: rc::Weak<Shard>,
    session: Weak<SessionWatch>,
    slot: usize,
    /// What a session last asked of the partition, which its later fetches do not repeat.
    quiet: Option<Asked>,
    purpose: Purpose,
    is_spent: Cell<bool>,
}

enum Purpose {
    Records,
    /// A change only outdates the answers, and brings no record to wake for. It ends with the slot's watch
    /// for records, or a high watermark that stands still would gather one for each write.
    Offsets(Rc<PartitionWatch>),
    /// Any change is worth a response, however many bytes the fetch waits for.
    Commit(Rc<PartitionWatch>),
}

impl Watcher for PartitionWatch {
    fn grew(&self, bytes: u64) {
        if let Purpose::Commit(for_records) = &self.purpose {
            self.is_spent.set(true);
            return for_records.grew(u64::MAX);
        }
        let Some(session) = self.session.upgrade().filter(|_| self.is_waiting()) else { return };
        let counts = matches!(self.purpose, Purpose::Records);
        self.is_spent.set(session.is_lasting() || !counts);
        if session.report(self.slot, if counts { bytes.max(1) } else { 0 })
            && let Some(owner) = self.owner.upgrade()
        {
            session.wake(&owner, self.quiet);
        }
    }

    fn is_waiting(&self) -> bool {
        !self.is_spent.get()
            && match &self.purpose {
                Purpose::Records => self.session.strong_count() > 0,
                Purpose::Offsets(for_records) | Purpose::Commit(for_records) => {
                    for_records.is_waiting()
                }
            }
    }
}
