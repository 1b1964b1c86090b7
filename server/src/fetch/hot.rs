//! An owner's answers for its share of a fetch: the records that need no disk.

use std::rc::Rc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tailrace_engine::local::{ReadRequest, Source};
use tailrace_engine::{Error, LeaderEpoch};
use tailrace_metadata::NodeId;
use tailrace_metadata::replica::{Floor, Mismatch, Progress, check_reader};
use tailrace_runtime::boxed;

use super::request::{Answer, Asked, FetchLimits, Fetched, Follower, Handling, Wanted};
use crate::catalog::Place;
use crate::replica::{Replica, is_remote};
use crate::shard::Shard;

/// How many partitions an owner looks up at once, so that their reads share a submit.
const WAVE_PARTITIONS: usize = 16;

/// How many partitions that need no reading count as one step of a task's turn.
const LOOKS_PER_STEP: usize = 8;

/// How many segment files one shard keeps open for one response.
const MAX_FILES: usize = 256;

/// A partition that has records to read, and its place among the answers.
struct Unread {
    at: usize,
    replica: Rc<Replica>,
    epoch: LeaderEpoch,
    wanted: Wanted,
    floor: Floor,
}

/// One answer for each item, in order, without waiting for a disk.
pub(super) async fn read(
    shard: &Shard,
    share: impl Iterator<Item = &Asked> + Clone,
    limits: FetchLimits,
) -> Vec<Answer> {
    let (mut answers, mut unread) = (Vec::with_capacity(share.clone().count()), Vec::new());
    for &(place, wanted) in share {
        answers.push(shard.replicas.readable(place).and_then(|replica| {
            if let Some(node) = nearer_follower((place, &replica), wanted) {
                return Ok(Fetched::Elsewhere(node, replica.log.bounds()));
            }
            let (mismatch, floor) = judge(shard, (place, &replica), wanted, limits)?;
            let log = &replica.log;
            if let Some(mismatch) = mismatch {
                return Ok(Fetched::Mismatch(mismatch, log.bounds()));
            }
            if let Some(plan) = log.read_caught_up(wanted.offset, limits.visibility) {
                return Ok(Fetched::Records(plan, floor));
            }
            let stand_in = Fetched::Cold(log.bounds(), floor);
            unread.push(Unread { at: answers.len(), replica, epoch: place.epoch, wanted, floor });
            Ok(stand_in)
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
            if let Ok(Fetched::Records(plan, _)) = &answers[it.at] {
                planned_bytes += plan.source.size_bytes();
                files += usize::from(matches!(plan.source, Source::File(_)));
            }
        }
        tokio::task::coop::consume_budget().await;
    }
}

fn nearer_follower((place, replica): (Place, &Replica), wanted: Wanted) -> Option<NodeId> {
    let Handling::Nearer(node) = wanted.handling else { return None };
    // Only the leader can tell a reader that it has diverged, or is out of range.
    let is_sound = replica.look(|_, log| check_reader(wanted.offset, wanted.last_epoch, log))
        == Ok(None)
        && wanted.offset >= replica.log.bounds().earliest;
    let has_it = replica.leading(place.epoch, |it| it.followers().can_serve(node, wanted.offset));
    (is_sound && has_it == Ok(true)).then_some(node)
}

/// Whether the log can go on from where the reader is, and the floor that it is told.
fn judge(
    shard: &Shard,
    (place, replica): (Place, &Replica),
    wanted: Wanted,
    limits: FetchLimits,
) -> Result<(Option<Mismatch>, Floor), ResponseError> {
    let Wanted { offset: end, last_epoch, log_start: start, compacted, .. } = wanted;
    let Some(Follower { node, epoch: broker_epoch }) = limits.follower else {
        if replica.origin().is_some_and(|origin| !shard.roles.may_serve(place.key, origin)) {
            return Err(ResponseError::OffsetNotAvailable);
        }
        let parting = replica.look(|_, log| check_reader(end, last_epoch, log))?;
        return Ok((parting.map(Mismatch::Diverged), Floor::default()));
    };
    let progress = Progress { node, broker_epoch, start, end, last_epoch, compacted };
    shard.roles.judge_fetch((place, replica), progress)
}

async fn read_one(
    shard: &Shard,
    Unread { replica, epoch, wanted, floor, .. }: &Unread,
    limits: FetchLimits,
    (room_bytes, is_first): (usize, bool),
) -> Answer {
    let log = &replica.log;
    let request = ReadRequest {
        offset: wanted.offset,
        max_bytes: if wanted.is_held() { 0 } else { wanted.max_bytes.min(room_bytes) },
        at_least_one: is_first && !wanted.is_held(),
        visibility: limits.visibility,
        will_copy: limits.will_copy,
    };
    let plan = match log.read_hot(request).await {
        Err(Error::OffsetOutOfRange { .. }) if is_remote(log, wanted.offset) => Ok(None),
        plan => plan.map_err(|error| shard.replicas.refuse(&error)),
    };
    // Its role may have changed since the look, and it may hold other records.
    let plan = replica.check_readable(*epoch).and(plan)?;
    Ok(match plan {
        Some(plan) => Fetched::Records(plan, *floor),
        None => Fetched::Cold(log.bounds(), *floor),
    })
}
