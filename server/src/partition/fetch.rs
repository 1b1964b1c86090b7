//! Reads many partitions for one fetch, and waits for records when there are too few.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use kafka_protocol::ResponseError;
use tailrace_engine::internal::{
    Bounds, ReadPlan, ReadRequest, Reply, Router, Source, Visibility, Watcher,
};
use tailrace_engine::{LeaderEpoch, Offset};

use super::catalog::{PartitionKey, Place};
use super::host::Partitions;

/// How many partitions an owner looks up at once, so that their reads share a submit.
const WAVE_PARTITIONS: usize = 16;

/// How many segment files one shard keeps open for one response.
const MAX_FILES: usize = 256;

/// What a fetch wants of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub offset: Offset,
    pub max_bytes: usize,
    /// The epoch of the record before `offset`, as the reader saw it.
    pub last_epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
    pub visibility: Visibility,
}

pub enum Fetched {
    Records(ReadPlan),
    /// The reader holds records that this log does not. They agree up to the end of this epoch.
    Diverged {
        bounds: Bounds,
        epoch: LeaderEpoch,
        end: Offset,
    },
}

type Item = Result<(Place, Wanted), ResponseError>;
type Answer = Result<Fetched, ResponseError>;

impl Partitions {
    /// One answer for each item, in order. It comes when `min_bytes` are there, a partition has an
    /// error to report, `max_wait` has passed, or `hurry` finishes.
    pub async fn fetch(
        self: &Rc<Self>,
        items: &[Item],
        limits: FetchLimits,
        hurry: impl Future<Output = ()>,
    ) -> Vec<Answer> {
        let deadline = tokio::time::Instant::now() + limits.max_wait;
        let mut give_up = pin!(async {
            tokio::select! {
                biased;
                () = hurry => {}
                () = tokio::time::sleep_until(deadline) => {}
            }
        });
        let mut may_wait = !limits.max_wait.is_zero() && !items.is_empty();
        loop {
            let read =
                move |owner: Rc<Partitions>, share| async move { owner.read(share, limits).await };
            let mut answers = self.scatter(items.iter().copied(), read).await.collect().await;
            let missing_bytes = if may_wait {
                missing_bytes(items, &answers, limits.min_bytes.min(limits.max_bytes.max(1)))
            } else {
                0
            };
            if missing_bytes == 0 {
                apply_limits(items, &mut answers, limits.max_bytes);
                return answers;
            }
            may_wait = tokio::select! {
                            biased;
                            () = &mut give_up => false,
            () = self.grown(items, answers, missing_bytes) => true,
                        };
        }
    }

    async fn read(&self, share: Vec<(Place, Wanted)>, limits: FetchLimits) -> Vec<Answer> {
        let mut answers: Vec<Answer> = Vec::with_capacity(share.len());
        let (mut planned_bytes, mut files) = (0, 0);
        while let rest @ [first, ..] = &share[answers.len()..] {
            let room =
                if files < MAX_FILES { limits.max_bytes.saturating_sub(planned_bytes) } else { 0 };
            let read = |&(place, wanted): &(Place, Wanted)| {
                let (offset, max_bytes) = (wanted.offset, wanted.max_bytes.min(room));
                let request = ReadRequest {
                    offset,
                    max_bytes,
                    at_least_one: planned_bytes == 0,
                    visibility: limits.visibility,
                };
                self.read_one(place.key, wanted.last_epoch, request)
            };
            // Only partitions that cannot take room from each other are read together.
            let claims = rest.iter().take(WAVE_PARTITIONS).scan(0, |claimed, (_, wanted)| {
                *claimed += wanted.max_bytes;
                Some(*claimed)
            });
            let done = answers.len();
            match claims.take_while(|&claimed| claimed <= room).count() {
                0 | 1 => answers.push(read(first).await),
                wave => answers.extend(join_all(rest[..wave].iter().map(read)).await),
            }
            for answer in &answers[done..] {
                if let Ok(Fetched::Records(plan)) = answer {
                    planned_bytes += plan.source.size_bytes();
                    files += usize::from(matches!(plan.source, Source::File(_)));
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        answers
    }

    async fn read_one(
        &self,
        key: PartitionKey,
        last_epoch: Option<LeaderEpoch>,
        request: ReadRequest,
    ) -> Answer {
        let log = self.log(key)?;
        if let Some(last_epoch) = last_epoch {
            let (epoch, end) =
                log.end_of_epoch(last_epoch).ok_or(ResponseError::OffsetOutOfRange)?;
            if request.offset >= log.bounds().start && (epoch < last_epoch || end < request.offset)
            {
                return Ok(Fetched::Diverged { bounds: log.bounds(), epoch, end });
            }
        }
        log.read(request).await.map(Fetched::Records).map_err(|error| self.refuse(&error))
    }

    /// Waits until the partitions may have grown by `missing_bytes` since `answers`.
    async fn grown(self: &Rc<Self>, items: &[Item], answers: Vec<Answer>, missing_bytes: u64) {
        let mut shares = vec![Vec::new(); self.router.shard_count()];
        for (item, answer) in items.iter().zip(answers) {
            if let (Ok((place, _)), Ok(Fetched::Records(plan))) = (item, answer) {
                shares[place.shard].push((place.key, plan.bounds.high_watermark));
            }
        }
        // The total cannot arrive without one owner seeing its part of it.
        let part_bytes =
            missing_bytes.div_ceil(shares.iter().filter(|it| !it.is_empty()).count().max(1) as u64);
        let mut wakes = Vec::new();
        for (shard, share) in shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty())
        {
            self.router.room(shard).await;
            wakes.push(self.router.call(self, shard, move |owner, reply| {
                let (router, missing_bytes) = (owner.router.clone(), Cell::new(part_bytes));
                let watcher = Rc::new(WaitingFetch {
                    router,
                    missing_bytes,
                    reply: RefCell::new(Some(reply)),
                });
                for (key, seen) in share {
                    match owner.log(key) {
                        Ok(log) => log.watch(seen, watcher.clone()),
                        Err(_) => watcher.grew(u64::MAX),
                    }
                }
            }));
        }
        if !wakes.is_empty() {
            let _ = select_all(wakes).await;
        }
    }
}

/// How much more a fetch should wait for. It does not wait with an error to report.
fn missing_bytes(items: &[Item], answers: &[Answer], min_bytes: usize) -> u64 {
    let available = items.iter().zip(answers).map(|pair| match pair {
        (_, Ok(Fetched::Records(plan))) if plan.available_bytes == u64::MAX => u64::MAX,
        (Ok((_, wanted)), Ok(Fetched::Records(plan))) => {
            plan.available_bytes.min(wanted.max_bytes.max(plan.source.size_bytes()) as u64)
        }
        _ => u64::MAX,
    });
    available.fold(min_bytes as u64, u64::saturating_sub)
}

/// Each owner planned as if it had the response to itself. Only the first partition with records may
/// pass a limit, and only so that a large batch cannot stop its reader for good.
fn apply_limits(items: &[Item], answers: &mut [Answer], max_bytes: usize) {
    let mut total_bytes = 0;
    for (item, answer) in items.iter().zip(answers) {
        if let (Ok((_, wanted)), Ok(Fetched::Records(plan))) = (item, answer) {
            if total_bytes > 0 {
                plan.trim(wanted.max_bytes.min(max_bytes.saturating_sub(total_bytes)));
            }
            total_bytes += plan.source.size_bytes();
        }
    }
}

/// A fetch, as the owner of some of its partitions sees it.
struct WaitingFetch {
    router: Rc<Router<Partitions>>,
    missing_bytes: Cell<u64>,
    reply: RefCell<Option<Reply<()>>>,
}

impl Watcher for WaitingFetch {
    fn grew(&self, bytes: u64) {
        self.missing_bytes.update(|missing| missing.saturating_sub(bytes));
        if self.missing_bytes.get() == 0
            && let Some(reply) = self.reply.take().filter(Reply::is_awaited)
        {
            self.router.reply(reply, ());
        }
    }

    fn is_waiting(&self) -> bool {
        self.reply.borrow().as_ref().is_some_and(Reply::is_awaited)
    }
}
