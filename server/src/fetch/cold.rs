//! One connection's reads of the disk and the remote store. They run beside its fetches and outlive
//! them, so a fetch need not wait for its cold partitions, and the next one finds them ready.
//! That one mechanism keeps hot partitions from waiting, and is also the read-ahead.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;
use tailrace_engine::Offset;
use tailrace_engine::local::{ReadPlan, ReadRequest, Source, Visibility};
use tailrace_metadata::PartitionKey;
use tailrace_runtime::IoOwner;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::pace::{Charge, Pace};
use crate::catalog::Place;
use crate::shard::Shard;

/// How long staged records wait for their fetch. After that only their place is kept, and they are
/// read again as they are sent. Remote ones are left to their cache.
const KEEP_COPY_FOR: Duration = Duration::from_secs(2);

/// A place holds its file open, even if that has been deleted.
const KEEP_PLACE_FOR: Duration = Duration::from_secs(300);

/// A read that takes longer than this no longer keeps other partitions' from starting.
const OVERDUE_AFTER: Duration = Duration::from_secs(1);

/// A client that comes back within this is reading on, and gets read-ahead and larger responses.
const PROMPT_WITHIN: Duration = Duration::from_secs(1);

/// The most that is staged for any other client's response.
const FIRST_BYTES: usize = 1 << 20;

/// Partitions take turns in a response, rather than each getting less than this.
const MIN_READ_BYTES: usize = 512 << 10;

/// The most reads that one response waits for.
const MAX_READS: usize = 16;

/// Who reads.
#[derive(Clone)]
pub struct ColdReader {
    pub io_owner: IoOwner,
    /// No client quota applies to a follower.
    pub pace: Option<Rc<Pace>>,
}

/// A partition whose next records are on the disk.
#[derive(Clone, Copy)]
pub struct ColdWant {
    pub place: Place,
    pub offset: Offset,
    pub max_bytes: usize,
    pub visibility: Visibility,
}

type Outcome = Result<ReadPlan, ResponseError>;

/// See the module.
#[derive(Default)]
pub struct ColdReads {
    reads: FxHashMap<PartitionKey, Read>,
    /// When each partition's last read began, counted in reads.
    last_begun: FxHashMap<PartitionKey, u64>,
    begun: u64,
    finished: Rc<Notify>,
    last_taken: Option<Instant>,
    is_prompt: bool,
}

struct Read {
    /// With the bytes that it has claimed of the response.
    want: ColdWant,
    /// When its client's quota lets it begin.
    begins: Instant,
    state: Rc<RefCell<State>>,
    task: JoinHandle<()>,
}

enum State {
    Running,
    Done(Outcome),
    Expired,
}

impl Read {
    fn is_overdue(&self) -> bool {
        matches!(*self.state.borrow(), State::Running) && self.begins.elapsed() > OVERDUE_AFTER
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// How far the reads for one fetch have got.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub running: usize,
    /// Those of them that wait for the client's quota.
    pub held: usize,
    pub done: usize,
}

impl ColdReads {
    /// Called as each fetch begins.
    pub(super) fn begin_fetch(&mut self) {
        if let Some(taken) = self.last_taken {
            self.is_prompt = taken.elapsed() < PROMPT_WITHIN;
        }
    }

    /// Starts reads for `wants`, those that have waited longest first, as far as one response holds.
    pub(super) fn start(
        &mut self,
        shard: &Rc<Shard>,
        who: &ColdReader,
        wants: &[ColdWant],
        max_bytes: usize,
    ) {
        self.reads.retain(|_, read| !matches!(*read.state.borrow(), State::Expired));
        let most_bytes = if self.is_prompt { usize::MAX } else { FIRST_BYTES };
        let step_bytes = who.pace.as_deref().map_or(usize::MAX, Pace::step_bytes);
        let total_bytes = max_bytes.min(most_bytes).min(shard.logs.stage_bytes()).min(step_bytes);
        let (mut room_bytes, mut slots, mut unread) = (total_bytes.max(1), MAX_READS, Vec::new());
        for want in wants {
            match self.read_for(want) {
                Some(read) => {
                    if !read.is_overdue() {
                        room_bytes = room_bytes.saturating_sub(read.want.max_bytes);
                    }
                    slots = slots.saturating_sub(1);
                }
                None => unread.push(want),
            }
        }
        // Java's consumer leaves a partition out while it has records of it, so others' reads are kept.
        if self.reads.len() > MAX_READS {
            self.reads.retain(|key, _| wants.iter().any(|want| want.place.key == *key));
        }
        if self.last_begun.len() > 2 * shard.catalog().partition_count {
            self.last_begun.clear();
        }
        unread.sort_by_key(|want| self.last_begun.get(&want.place.key).copied());
        let share_bytes = (total_bytes / wants.len().max(1)).max(MIN_READ_BYTES).min(total_bytes);
        for want in unread.into_iter().take(slots) {
            let claimed_bytes = want.max_bytes.min(share_bytes).max(1);
            let Some(left_bytes) = room_bytes.checked_sub(claimed_bytes) else { break };
            room_bytes = left_bytes;
            self.spawn(shard, who, ColdWant { max_bytes: claimed_bytes, ..*want });
        }
    }

    /// Starts what the next fetch is likely to want, if that is likely to come soon.
    pub(super) fn read_ahead(
        &mut self,
        shard: &Rc<Shard>,
        who: &ColdReader,
        wants: &[ColdWant],
        max_bytes: usize,
    ) {
        if self.is_prompt && !wants.is_empty() {
            self.start(shard, who, wants, max_bytes);
        }
    }

    fn spawn(&mut self, shard: &Rc<Shard>, who: &ColdReader, want: ColdWant) {
        let state = Rc::new(RefCell::new(State::Running));
        let (shard, io_owner, shared, finished) =
            (shard.clone(), who.io_owner, state.clone(), self.finished.clone());
        let charge = Charge::new(who.pace.clone(), want.max_bytes);
        let begins = charge.started + charge.delay;
        let task = tokio::task::spawn_local(async move {
            let outcome = read(&shard, io_owner, charge, want).await;
            shared.replace(State::Done(outcome));
            finished.notify_waiters();
            sleep(KEEP_COPY_FOR).await;
            if let State::Done(Ok(ReadPlan { source, .. })) = &mut *shared.borrow_mut()
                && let Source::Staged(staged) = source
            {
                *source = Source::File(staged.place());
            }
            if !matches!(&*shared.borrow(), State::Done(Ok(plan)) if plan.source.is_cold()) {
                sleep(KEEP_PLACE_FOR).await;
            }
            shared.replace(State::Expired);
        });
        self.begun += 1;
        self.last_begun.insert(want.place.key, self.begun);
        self.reads.insert(want.place.key, Read { want, begins, state, task });
    }

    fn read_for(&self, want: &ColdWant) -> Option<&Read> {
        let identity = |it: &ColdWant| (it.place.epoch, it.offset, it.visibility);
        self.reads.get(&want.place.key).filter(|read| identity(&read.want) == identity(want))
    }

    pub(super) fn progress(&self, wants: &[ColdWant]) -> Progress {
        let mut progress = Progress::default();
        for read in wants.iter().filter_map(|want| self.read_for(want)) {
            match *read.state.borrow() {
                State::Running => {
                    progress.running += 1;
                    progress.held += usize::from(read.begins > Instant::now());
                }
                State::Done(_) => progress.done += 1,
                State::Expired => {}
            }
        }
        progress
    }

    /// Waits until one more read is done.
    pub(super) async fn finished(&self) {
        self.finished.notified().await;
    }

    /// The outcome for `want`, if it is there and its first batch is no larger than `room_bytes`.
    pub(super) fn take(&mut self, want: &ColdWant, room_bytes: usize) -> Option<Outcome> {
        match &*self.read_for(want)?.state.borrow() {
            State::Done(Ok(plan)) if plan.first_batch_bytes <= room_bytes => {}
            State::Done(Err(_)) => {}
            _ => return None,
        }
        self.last_taken = Some(Instant::now());
        match self.reads.remove(&want.place.key)?.state.replace(State::Expired) {
            State::Done(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// Drops the read of a partition that has been answered without it.
    pub(super) fn forget(&mut self, key: PartitionKey) {
        if !self.reads.is_empty() {
            self.reads.remove(&key);
        }
    }
}

async fn read(shard: &Rc<Shard>, io_owner: IoOwner, mut charge: Charge, want: ColdWant) -> Outcome {
    let ColdWant { place, offset, max_bytes, visibility } = want;
    if !charge.delay.is_zero() {
        sleep(charge.delay).await;
    }
    // From here the device may do the work, even if nobody waits for it.
    charge.read_bytes = max_bytes;
    let request =
        ReadRequest { offset, max_bytes, at_least_one: true, will_copy: false, visibility };
    shard.router.room(place.shard).await;
    let answer = shard.router.call(shard, place.shard, move |owner, mut reply| {
        let owner = owner.clone();
        tokio::task::spawn_local(async move {
            let read = async {
                let plan = owner.tiers.read_cold(place, request, io_owner).await;
                // Its role may have changed meanwhile, and it may hold other records.
                owner.replicas.readable(place).and(plan)
            };
            tokio::select! {
                biased;
                () = reply.abandoned() => {}
                outcome = read => owner.router.reply(reply, outcome),
            }
        });
    });
    let outcome = answer.await.unwrap_or(Err(ResponseError::UnknownServerError));
    charge.read_bytes = match &outcome {
        Ok(plan) if plan.source.is_cold() => plan.source.size_bytes(),
        _ => 0,
    };
    outcome
}
