//! [`SharePartition`]: one group's window on a partition that this broker leads, in one leader epoch.
//!
//! An acquisition is stored before it is answered, like an acknowledgement. That costs a write, and
//! in return a deposed leader delivers nothing, and delivery counts outlive a failover.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use kafka_protocol::ResponseError::{self, InvalidRecordState, NotLeaderOrFollower};
use tailrace_config::DeliveryRules;
use tailrace_coordinator::Text;
use tailrace_coordinator::share::{
    Acknowledgement, Acquired, Demand, LogBatch, ShareKey, State, Window,
};
use tailrace_engine::Offset;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::lock;
use crate::catalog::Place;

/// What all the share partitions that one broker leads may hold.
const MEMORY_BYTES: usize = 256 << 20;

/// An estimate of what one takes with its driver, apart from its window and its group's id.
const PARTITION_BYTES: usize = 8 << 10;

/// How often one that is in use makes sure that its state has not been replaced.
const CHECK_EVERY_MS: i64 = 15_000;

/// How long one that nobody uses is kept: if it is open, and if not.
const KEEP_OPEN_MS: i64 = 60_000;
const KEEP_LOADING_MS: i64 = 2_000;

/// The bounds of one read, and the size of the first. Later ones go by the sizes of earlier records.
const MIN_READ_BYTES: usize = 32 << 10;
const MAX_READ_BYTES: usize = 1 << 20;
const FIRST_READ_BYTES: usize = 256 << 10;

/// What the share partitions of one broker hold between them.
#[derive(Default)]
pub struct Memory(AtomicUsize);

impl Memory {
    fn room_bytes(&self) -> usize {
        MEMORY_BYTES.saturating_sub(self.0.load(Relaxed))
    }

    pub fn has_room_for(&self, key: &ShareKey) -> bool {
        self.room_bytes() >= PARTITION_BYTES + key.group.len()
    }

    fn resize(&self, charged_bytes: &mut usize, size_bytes: usize) {
        let old_bytes = std::mem::replace(charged_bytes, size_bytes);
        self.0.fetch_add(size_bytes.wrapping_sub(old_bytes), Relaxed);
    }
}

type Waiter = oneshot::Sender<Result<(), ResponseError>>;

/// Says when a change has been stored.
pub struct Receipt(oneshot::Receiver<Result<(), ResponseError>>);

impl Receipt {
    /// After an error the change may be stored all the same.
    pub async fn stored(self) -> Result<(), ResponseError> {
        self.0.await.unwrap_or(Err(NotLeaderOrFollower))
    }
}

/// What its driver is to do next.
pub(super) enum Task {
    Load,
    /// Makes sure that the stored state still has this epoch.
    Check(i32),
    Write(State, Vec<Waiter>),
    Wait(Duration),
}

enum Phase {
    Loading,
    Open {
        window: Window,
        state_epoch: i32,
    },
    /// With the answer to an acknowledgement.
    Closed(ResponseError),
}

pub struct SharePartition {
    pub key: ShareKey,
    pub place: Place,
    /// Its times are counted from here.
    made: Instant,
    memory: Arc<Memory>,
    inner: Mutex<Inner>,
    /// Wakes its driver.
    pub(super) changed: Notify,
}

struct Inner {
    phase: Phase,
    /// As its last request found them.
    rules: DeliveryRules,
    /// Whether the window has changes that no write has taken.
    is_unstored: bool,
    /// Whether the last write failed. No lock ends meanwhile: that would count a delivery of which
    /// its holder has not been told.
    is_failing: bool,
    /// Those who wait for the next write.
    waiting: Vec<Waiter>,
    /// The sessions that are to be woken if there is more to acquire. None is here twice.
    readers: Vec<Weak<Notify>>,
    used_ms: i64,
    check_ms: i64,
    /// Of the last read: what an offset took on average, and its largest batch.
    offset_bytes: usize,
    batch_bytes: usize,
    charged_bytes: usize,
}

impl Inner {
    fn window(&self) -> Option<&Window> {
        if let Phase::Open { window, .. } = &self.phase { Some(window) } else { None }
    }

    fn next_offset(&self) -> Option<i64> {
        self.window()?.next_offset(&self.rules)
    }

    fn wake_readers(&mut self) {
        self.readers.drain(..).filter_map(|reader| reader.upgrade()).for_each(|it| it.notify_one());
    }

    fn receipt(&mut self) -> Receipt {
        let (waiter, receipt) = oneshot::channel();
        self.is_unstored = true;
        self.waiting.push(waiter);
        Receipt(receipt)
    }
}

impl Drop for SharePartition {
    fn drop(&mut self) {
        self.memory.resize(&mut lock(&self.inner).charged_bytes, 0);
    }
}

/// What requests do with it.
impl SharePartition {
    pub(super) fn new(
        key: ShareKey,
        place: Place,
        rules: DeliveryRules,
        memory: Arc<Memory>,
    ) -> Self {
        let mut inner = Inner {
            phase: Phase::Loading,
            rules,
            is_unstored: false,
            is_failing: false,
            waiting: Vec::new(),
            readers: Vec::new(),
            used_ms: 0,
            check_ms: 0,
            offset_bytes: 0,
            batch_bytes: FIRST_READ_BYTES,
            charged_bytes: 0,
        };
        memory.resize(&mut inner.charged_bytes, PARTITION_BYTES + key.group.len());
        let (made, changed) = (Instant::now(), Notify::new());
        SharePartition { key, place, made, memory, inner: Mutex::new(inner), changed }
    }

    fn now_ms(&self) -> i64 {
        self.made.elapsed().as_millis() as i64
    }

    /// The one way to change its window. The error is for an acknowledgement.
    fn change<T>(
        &self,
        inner: &mut Inner,
        change: impl FnOnce(&mut Window, &DeliveryRules) -> T,
    ) -> Result<T, ResponseError> {
        let window = match &mut inner.phase {
            Phase::Open { window, .. } => window,
            Phase::Loading => return Err(InvalidRecordState),
            Phase::Closed(code) => return Err(*code),
        };
        let (start, next) = (window.start(), window.next_offset(&inner.rules));
        let changed = change(window, &inner.rules);
        inner.is_unstored |= window.start() != start;
        let size_bytes = PARTITION_BYTES + self.key.group.len() + window.size_bytes();
        self.memory.resize(&mut inner.charged_bytes, size_bytes);
        // A reader that waits at a lower offset is woken by the log.
        if inner.next_offset().is_some_and(|now| next.is_none_or(|before| now < before)) {
            inner.wake_readers();
        }
        Ok(changed)
    }

    /// [`SharePartition::change`] from outside the driver.
    fn change_now<T>(&self, change: impl FnOnce(&mut Window, &DeliveryRules) -> T) -> Option<T> {
        let changed = self.change(&mut lock(&self.inner), change).ok();
        self.changed.notify_one();
        changed
    }

    /// Where to read for `max_records`, and how many bytes. `None` if nothing can be acquired for now.
    /// `reader` is woken if that changes, or if an earlier offset comes back.
    pub fn next_read(
        &self,
        rules: &DeliveryRules,
        max_records: i64,
        reader: &Arc<Notify>,
    ) -> Result<Option<(Offset, usize)>, ResponseError> {
        let mut inner = lock(&self.inner);
        match inner.phase {
            Phase::Closed(NotLeaderOrFollower) => return Err(NotLeaderOrFollower),
            // Another has taken its place.
            Phase::Closed(_) => reader.notify_one(),
            _ => {}
        }
        (inner.rules, inner.used_ms) = (*rules, self.now_ms());
        let reader = Arc::downgrade(reader);
        inner.readers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&reader));
        inner.readers.push(reader);
        let records_bytes =
            inner.offset_bytes.saturating_mul(max_records.min(rules.max_locks) as usize);
        let max_bytes = records_bytes.max(inner.batch_bytes).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        Ok(inner.next_offset().map(|offset| (Offset(offset), max_bytes)))
    }

    /// Notes how large the records of a read were.
    pub fn note_sizes(&self, offset_bytes: usize, batch_bytes: usize) {
        let mut inner = lock(&self.inner);
        (inner.offset_bytes, inner.batch_bytes) = (offset_bytes, batch_bytes);
    }

    /// `None` if it has got nothing of `batches`, which were read from `from` on.
    pub fn acquire(
        &self,
        member: &Text,
        (from, batches): (Offset, &[LogBatch]),
        max_records: i64,
        is_strict: bool,
    ) -> Option<(Vec<Acquired>, Receipt)> {
        let demand = Demand { max_records, is_strict, room_bytes: self.memory.room_bytes() };
        let (mut inner, now_ms) = (lock(&self.inner), self.now_ms());
        let acquired = self.change(&mut inner, |window, rules| {
            window.acquire(member, (from.0, batches), demand, rules, now_ms)
        });
        let acquired = acquired.ok().filter(|it| !it.is_empty()).map(|it| (it, inner.receipt()));
        drop(inner);
        self.changed.notify_one();
        acquired
    }

    pub fn take_back(&self, member: &str, acquired: &[Acquired]) {
        self.change_now(|window, _| window.take_back(member, acquired));
    }

    /// Even one that changes nothing has a write, since it may repeat one that is not stored yet.
    pub fn acknowledge(
        &self,
        member: &str,
        acks: &[Acknowledgement],
        rules: &DeliveryRules,
    ) -> Result<Receipt, ResponseError> {
        let (mut inner, now_ms) = (lock(&self.inner), self.now_ms());
        (inner.rules, inner.used_ms) = (*rules, now_ms);
        self.change(&mut inner, |window, rules| window.acknowledge(member, acks, rules, now_ms))??;
        let receipt = inner.receipt();
        drop(inner);
        self.changed.notify_one();
        Ok(receipt)
    }

    pub(super) fn release(&self, member: &str) {
        let mut inner = lock(&self.inner);
        if self.change(&mut inner, |window, rules| window.release(member, rules)) == Ok(true) {
            inner.is_unstored = true;
            self.changed.notify_one();
        }
    }

    /// For a log that no longer has what lies before `offset`.
    pub fn skip_to(&self, offset: Offset) {
        self.change_now(|window, _| window.skip_to(offset.0));
    }

    /// Has it make sure soon that its state has not been replaced, as it may be while a group is empty.
    pub fn check_soon(&self) {
        lock(&self.inner).check_ms = 0;
        self.changed.notify_one();
    }
}

/// What its driver does with it.
impl SharePartition {
    pub(super) fn rules(&self) -> DeliveryRules {
        lock(&self.inner).rules
    }

    /// `is_stored` is false if the start offset has just been chosen.
    pub(super) fn open(&self, state: &State, is_stored: bool) {
        let mut inner = lock(&self.inner);
        if matches!(inner.phase, Phase::Loading) {
            let window = Window::open(state.start_offset, &state.batches);
            inner.is_unstored = !is_stored || window.start() != state.start_offset;
            inner.phase = Phase::Open { window, state_epoch: state.state_epoch };
            inner.check_ms = self.now_ms() + CHECK_EVERY_MS;
            inner.wake_readers();
        }
    }

    /// It first ends the locks whose time is up.
    pub(super) fn next_task(&self) -> Task {
        let (inner, now_ms) = (&mut *lock(&self.inner), self.now_ms());
        if !inner.is_failing
            && self.change(inner, |window, rules| window.expire(rules, now_ms)) == Ok(true)
        {
            inner.is_unstored = true;
        }
        let Phase::Open { window, state_epoch } = &inner.phase else { return Task::Load };
        let pause_ms = window.next_expiry_ms().unwrap_or(i64::MAX).min(inner.check_ms) - now_ms;
        if !inner.is_unstored && inner.check_ms > now_ms {
            return Task::Wait(Duration::from_millis(pause_ms.max(0) as u64));
        }
        inner.check_ms = now_ms + CHECK_EVERY_MS;
        if !std::mem::take(&mut inner.is_unstored) {
            return Task::Check(*state_epoch);
        }
        let state = State {
            state_epoch: *state_epoch,
            leader_epoch: self.place.epoch.0,
            start_offset: window.start(),
            batches: window.batches(),
        };
        Task::Write(state, std::mem::take(&mut inner.waiting))
    }

    /// After a write that has failed, those who waited for it wait for the next.
    pub(super) fn end_write(&self, waiting: Vec<Waiter>, is_stored: bool) {
        lock(&self.inner).is_failing = !is_stored;
        if is_stored {
            return waiting.into_iter().for_each(|waiter| _ = waiter.send(Ok(())));
        }
        let mut inner = lock(&self.inner);
        inner.is_unstored = true;
        inner.waiting.extend(waiting);
        inner.waiting.retain(|waiter| !waiter.is_closed());
    }

    /// Whether nobody has used it for long, and nothing would be lost with it.
    pub(super) fn is_idle(&self) -> bool {
        let inner = lock(&self.inner);
        let idle_ms = self.now_ms() - inner.used_ms;
        match inner.window() {
            Some(window) => {
                idle_ms >= KEEP_OPEN_MS && !inner.is_unstored && window.next_expiry_ms().is_none()
            }
            None => idle_ms >= KEEP_LOADING_MS,
        }
    }

    pub(super) fn close(&self, code: ResponseError) {
        let mut inner = lock(&self.inner);
        inner.phase = Phase::Closed(code);
        inner.waiting.drain(..).for_each(|waiter| _ = waiter.send(Err(code)));
        inner.wake_readers();
    }
}

#[cfg(test)]
mod tests {
    use tailrace_config::OffsetReset;
    use tailrace_engine::LeaderEpoch;
    use tailrace_metadata::{PartitionKey, TopicId};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_lock_ends_while_writes_fail() {
        let rules = DeliveryRules {
            lock_duration_ms: 1000,
            delivery_limit: 1,
            max_locks: 100,
            allows_renewal: true,
            reads_committed: false,
            offset_reset: OffsetReset::Earliest,
        };
        let key = PartitionKey { topic: TopicId(uuid::Uuid::from_u128(1)), index: 0 };
        let place = Place { key, shard: 0, epoch: LeaderEpoch(0) };
        let key = ShareKey { group: "group".into(), partition: key };
        let partition = SharePartition::new(key, place, rules, Arc::default());
        let state = State { state_epoch: 1, leader_epoch: 0, start_offset: 0, batches: Vec::new() };
        partition.open(&state, true);
        let write = |is_stored| {
            let Task::Write(state, waiting) = partition.next_task() else { panic!("none is due") };
            partition.end_write(waiting, is_stored);
            state.start_offset
        };
        let batches = [LogBatch { offsets: 0..1, has_records: true }];
        let acquired = partition.acquire(&"member".into(), (Offset(0), &batches[..]), 1, true);
        assert_eq!(write(false), 0);

        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!([write(false), write(true)], [0, 0], "it was archived before anybody had it");
        assert_eq!(acquired.unwrap().1.stored().await, Ok(()));
        assert_eq!(write(true), 1, "its lock never ends");
    }
}
