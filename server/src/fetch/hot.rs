//! What a fetch asks of the owners of its partitions: the records that need no disk, and word of more.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use kafka_protocol::ResponseError;
use tailrace_engine::local::{Bounds, ReadPlan, ReadRequest, Source, Visibility, Watcher};
use tailrace_engine::{Error, LeaderEpoch, Offset};
use tailrace_metadata::{BrokerEpoch, NodeId};
use tailrace_runtime::{Reply, Router, boxed};

use super::watch::{SessionWatch, watch_partition};
use crate::catalog::Place;
use crate::replica::{Progress, Replica, divergence, is_remote};
use crate::shard::{Shard, scatter};

/// How many partitions an owner looks up at once, so that their reads share a submit.
const WAVE_PARTITIONS: usize = 16;

/// How many partitions that need no reading count as one step of a task's turn.
const LOOKS_PER_STEP: usize = 8;

/// How many segment files one shard keeps open for one response.
const MAX_FILES: usize = 256;

/// What a fetch wants of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub offset: Offset,
    pub max_bytes: usize,
    /// The epoch of the record before `offset`, as the reader saw it.
    pub last_epoch: Option<LeaderEpoch>,
    /// Where a follower's log starts.
    pub log_start: Offset,
    /// Whether a replication throttle keeps its records out of this response.
    pub is_held: bool,
    /// Its place in the [`SessionWatch`], if the fetch has one.
    pub slot: usize,
}

/// A broker that fetches for its replicas, and has been found to be who it says.
#[derive(Clone, Copy, Debug)]
pub struct Follower {
    pub node: NodeId,
    pub epoch: BrokerEpoch,
}

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
    pub visibility: Visibility,
    /// Whether the connection encrypts what it sends.
    pub will_copy: bool,
    pub follower: Option<Follower>,
}

pub enum Fetched {
    Records(ReadPlan),
    /// The next records are on the disk or in the remote store, and are not in this response.
    Cold(Bounds),
    /// A follower asks for an offset that the log does not have, and is told what it has.
    OutOfRange(Bounds),
    /// A follower asks for an offset below the local log, and the remote store has earlier ones.
    Moved(Bounds),
    /// The reader holds records that this log does not. They agree up to the end of this epoch.
    Diverged {
        bounds: Bounds,
        epoch: LeaderEpoch,
        end: Offset,
    },
}

pub type Item = Result<(Place, Wanted), ResponseError>;
pub type Answer = Result<Fetched, ResponseError>;

enum Look {
    Answered(Fetched),
    Unread(Rc<Replica>),
}

/// A partition that has records to read, and its place among the answers.
struct Unread {
    at: usize,
    replica: Rc<Replica>,
    epoch: LeaderEpoch,
    wanted: Wanted,
}

/// One answer for each item, in order, without waiting for a disk.
pub(super) async fn read_hot(
    shard: &Rc<Shard>,
    items: &[Item],
    limits: FetchLimits,
    watch: Option<&Arc<SessionWatch>>,
) -> Vec<Answer> {
    let is_here = |item: &Item| item.as_ref().is_ok_and(|it| it.0.shard == shard.id());
    if items.iter().all(is_here) {
        return read(shard, items.iter().flatten(), limits, watch).await;
    }
    let watch = watch.cloned();
    let ask = move |owner: Rc<Shard>, share: Vec<_>| async move {
        read(&owner, share.iter(), limits, watch.as_ref()).await
    };
    scatter(shard, items.iter().copied(), ask).await.collect().await
}

async fn read(
    shard: &Shard,
    share: impl Iterator<Item = &(Place, Wanted)> + Clone,
    limits: FetchLimits,
    watch: Option<&Arc<SessionWatch>>,
) -> Vec<Answer> {
    let (mut answers, mut unread) = (Vec::with_capacity(share.clone().count()), Vec::new());
    for &(place, wanted) in share {
        answers.push(look(shard, place, wanted, limits, watch).map(|look| match look {
            Look::Answered(fetched) => fetched,
            Look::Unread(replica) => {
                let stand_in = Fetched::Cold(replica.log.bounds());
                unread.push(Unread { at: answers.len(), replica, epoch: place.epoch, wanted });
                stand_in
            }
        }));
        if answers.len() % LOOKS_PER_STEP == 0 {
            tokio::task::coop::consume_budget().await;
        }
    }
    if !unread.is_empty() {
        boxed(|| read_in_waves(shard, &unread, limits, &mut answers)).await;
    }
    answers
}

async fn read_in_waves(
    shard: &Shard,
    unread: &[Unread],
    limits: FetchLimits,
    answers: &mut [Answer],
) {
    let (mut rest, mut planned_bytes, mut files) = (unread, 0, 0);
    while let [first, ..] = rest {
        let room =
            if files < MAX_FILES { limits.max_bytes.saturating_sub(planned_bytes) } else { 0 };
        let read_one = |unread| read_one(shard, unread, limits, (room, planned_bytes == 0));
        // Only partitions that cannot take room from each other are read together.
        let claims = rest.iter().take(WAVE_PARTITIONS).scan(0, |claimed, it| {
            *claimed += it.wanted.max_bytes;
            Some(*claimed)
        });
        let wave;
        (wave, rest) = rest.split_at(claims.take_while(|&it| it <= room).count().max(1));
        if wave.len() == 1 {
            answers[first.at] = read_one(first).await;
        } else {
            for (it, answer) in wave.iter().zip(join_all(wave.iter().map(read_one)).await) {
                answers[it.at] = answer;
            }
        }
        for it in wave {
            if let Ok(Fetched::Records(plan)) = &answers[it.at] {
                planned_bytes += plan.source.size_bytes();
                files += usize::from(matches!(plan.source, Source::File(_)));
            }
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// All that can be said of a partition without reading it.
fn look(
    shard: &Shard,
    place: Place,
    wanted: Wanted,
    limits: FetchLimits,
    watch: Option<&Arc<SessionWatch>>,
) -> Result<Look, ResponseError> {
    let replica = shard.replicas.leader(place)?;
    let (log, bounds) = (&replica.log, replica.log.bounds());
    if let Some(last_epoch) = wanted.last_epoch {
        let own = log.end_of_epoch(last_epoch).ok_or(ResponseError::OffsetOutOfRange)?;
        if let Some((epoch, end)) = divergence::detect(last_epoch, wanted.offset, own)
            && wanted.offset >= bounds.earliest
        {
            return Ok(Look::Answered(Fetched::Diverged { bounds, epoch, end }));
        }
    }
    if let Some(follower) = limits.follower {
        if !replica.leading(place.epoch, |it| it.has_follower(follower.node))? {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        if wanted.offset < bounds.start && bounds.earliest < bounds.start {
            return Ok(Look::Answered(Fetched::Moved(bounds)));
        }
        if !(bounds.start..=bounds.end).contains(&wanted.offset) {
            return Ok(Look::Answered(Fetched::OutOfRange(bounds)));
        }
        let Follower { node, epoch } = follower;
        let progress = Progress { node, epoch, start: wanted.log_start, end: wanted.offset };
        shard.roles.note_progress(place.key, &replica, progress);
    }
    let Some(plan) = log.read_caught_up(wanted.offset, limits.visibility) else {
        return Ok(Look::Unread(replica));
    };
    if let Some(watch) = watch.filter(|_| wanted.offset >= bounds.high_watermark) {
        watch_partition(shard, (watch, wanted.slot), log, bounds.high_watermark);
    }
    Ok(Look::Answered(Fetched::Records(plan)))
}

async fn read_one(
    shard: &Shard,
    Unread { replica, epoch, wanted, .. }: &Unread,
    limits: FetchLimits,
    (room_bytes, is_first): (usize, bool),
) -> Answer {
    let log = &replica.log;
    let request = ReadRequest {
        offset: wanted.offset,
        max_bytes: if wanted.is_held { 0 } else { wanted.max_bytes.min(room_bytes) },
        at_least_one: is_first && !wanted.is_held,
        visibility: limits.visibility,
        will_copy: limits.will_copy,
    };
    let plan = match log.read_hot(request).await {
        Err(Error::OffsetOutOfRange { .. }) if is_remote(log, wanted.offset) => Ok(None),
        plan => plan.map_err(|error| shard.replicas.refuse(&error)),
    };
    // It may have become a follower since the look, and hold other records.
    let plan = replica.leading(*epoch, |_| plan)??;
    Ok(plan.map_or_else(|| Fetched::Cold(log.bounds()), Fetched::Records))
}

/// Waits until the partitions may have grown by `missing_bytes` since `answers`. Cold ones
/// do not count, nor do those that a sentry watches.
pub(super) async fn grown(
    shard: &Rc<Shard>,
    (items, answers): (&[Item], Vec<Answer>),
    visibility: Visibility,
    watch: Option<&Arc<SessionWatch>>,
    missing_bytes: u64,
) {
    let mut shares = Vec::new();
    for (item, answer) in items.iter().zip(&answers) {
        if let (Ok((place, wanted)), Ok(Fetched::Records(plan))) = (item, answer)
            && !wanted.is_held
            && !watch.is_some_and(|it| it.is_watched(wanted.slot))
        {
            let Bounds { end, high_watermark, .. } = plan.bounds;
            let seen = if visibility == Visibility::LogEnd { end } else { high_watermark };
            shares.resize(shard.router.shard_count(), Vec::new());
            shares[place.shard].push((*place, seen));
        }
    }
    drop(answers);
    // The total cannot arrive without one owner seeing its part of it.
    let part_bytes =
        missing_bytes.div_ceil(shares.iter().filter(|it| !it.is_empty()).count().max(1) as u64);
    let mut wakes = Vec::new();
    for (to, share) in shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty()) {
        shard.router.room(to).await;
        wakes.push(shard.router.call(shard, to, move |owner, reply| {
            let (router, missing_bytes) = (owner.router.clone(), Cell::new(part_bytes));
            let watcher =
                Rc::new(WaitingFetch { router, missing_bytes, reply: RefCell::new(Some(reply)) });
            for (place, seen) in share {
                match owner.replicas.leader(place) {
                    Ok(replica) => replica.log.watch(visibility, seen, watcher.clone()),
                    Err(_) => watcher.grew(u64::MAX),
                }
            }
        }));
    }
    if wakes.is_empty() {
        return std::future::pending().await;
    }
    let _ = select_all(wakes).await;
}

/// A fetch, as the owner of some of its partitions sees it.
struct WaitingFetch {
    router: Rc<Router<Shard>>,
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
