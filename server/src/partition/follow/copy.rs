//! What a follower does with its leader's answer for one partition.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_engine::internal::ValidBatch;
use tailrace_engine::{BatchError, LeaderEpoch, Offset};
use tokio::task::{spawn_local, yield_now};

use super::session::Position;
use crate::partition::divergence;
use crate::partition::replica::Replica;

/// Other tasks get a turn each time this much has been checksummed.
const YIELD_AFTER_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Setback {
    #[error("the leader answers {0}")]
    Refused(ResponseError),
    #[error("the leader sent a damaged batch: {0}")]
    Damaged(BatchError),
    #[error("the leader sent offset {0} in epoch {1}, which cannot come next")]
    OutOfOrder(Offset, LeaderEpoch),
    #[error(transparent)]
    Log(#[from] tailrace_engine::Error),
}

pub fn position(replica: &Replica) -> Option<Position> {
    let (leader_epoch, bounds) = (replica.origin()?.epoch, replica.log.bounds());
    let last_epoch = replica.last_epoch();
    Some(Position { leader_epoch, start: bounds.start, end: bounds.end, last_epoch })
}

/// Whether an answer to `asked` still applies. It is asked while holding `busy`.
fn is_current(replica: &Replica, asked: Position) -> bool {
    position(replica).is_some_and(|now| Position { start: asked.start, ..now } == asked)
}

/// The whole batches at the start of `records`, if they can follow `asked`.
///
/// A leader that has since been deposed may have cut its file under the response, and filled it again.
pub async fn check(
    mut records: Bytes,
    asked: Position,
    unyielded_bytes: &mut usize,
) -> Result<Vec<ValidBatch>, Setback> {
    let (mut batches, mut next, mut least_epoch) = (Vec::new(), asked.end, asked.last_epoch);
    while !records.is_empty() {
        let batch = match ValidBatch::take_replicated(&mut records) {
            Ok(batch) => batch,
            Err(BatchError::Truncated) => break,
            Err(error) => return Err(Setback::Damaged(error)),
        };
        let header = batch.header();
        let (base, epoch) = (header.base_offset(), header.leader_epoch());
        // A log may start inside a batch.
        let is_first = batches.is_empty() && asked.start == asked.end;
        let is_next = base >= next || (is_first && header.last_offset() >= next);
        // Batches from before Kafka had epochs have -1.
        let is_older = epoch.0 >= 0 && Some(epoch) < least_epoch;
        if !is_next || is_older || epoch > asked.leader_epoch {
            return Err(Setback::OutOfOrder(base, epoch));
        }
        (next, least_epoch) = (header.last_offset().next(), least_epoch.max(Some(epoch)));
        *unyielded_bytes += header.size_bytes();
        batches.push(batch);
        if *unyielded_bytes >= YIELD_AFTER_BYTES {
            *unyielded_bytes = 0;
            yield_now().await;
        }
    }
    Ok(batches)
}

/// Returns once `batches` are written. Cutting the log may take long, and goes on by itself.
pub async fn apply(
    replica: &Rc<Replica>,
    asked: Position,
    answer: &PartitionData,
    batches: Vec<ValidBatch>,
) -> Result<(), Setback> {
    let (log, leaders_start) = (&replica.log, Offset(answer.log_start_offset));
    match ResponseError::try_from_code(answer.error_code) {
        Some(ResponseError::OffsetOutOfRange) if leaders_start.0 >= 0 => {
            cut(replica, asked, Cut::RestartAt(leaders_start));
            return Ok(());
        }
        Some(code) => return Err(Setback::Refused(code)),
        None => {}
    }
    if answer.diverging_epoch.end_offset >= 0 {
        let (epoch, end) = (answer.diverging_epoch.epoch, answer.diverging_epoch.end_offset);
        let at = divergence::cut_at((LeaderEpoch(epoch), Offset(end)), |it| log.end_of_epoch(it));
        cut(replica, asked, if at < log.bounds().start { Cut::RestartAt(at) } else { Cut::To(at) });
        return Ok(());
    }
    let Some(_busy) = replica.busy.try_lock().ok().filter(|_| is_current(replica, asked)) else {
        return Ok(());
    };
    if let Some(base) = batches.first().map(|it| it.header().base_offset())
        && base < asked.end
    {
        Box::pin(log.restart_at(base)).await?;
    }
    let started: Vec<_> = batches.into_iter().map(|batch| log.append_as_follower(batch)).collect();
    let mut written = Ok(());
    for appending in started {
        written = written.and(appending.await.map(drop));
    }
    log.commit_through(Offset(answer.high_watermark));
    trim(replica, leaders_start);
    Ok(written?)
}

enum Cut {
    To(Offset),
    RestartAt(Offset),
}

fn cut(replica: &Rc<Replica>, asked: Position, cut: Cut) {
    let replica = replica.clone();
    let mut cutting = Box::pin(async move {
        let Some(_busy) = replica.busy.try_lock().ok().filter(|_| is_current(&replica, asked))
        else {
            return;
        };
        let (log, name, end) = (&replica.log, &replica.name, asked.end);
        let result = match cut {
            Cut::To(offset) if offset < log.bounds().high_watermark => {
                tracing::warn!(
                    "{name}: dropping committed offsets from {offset} to {end}, which the leader lacks"
                );
                log.truncate_to(offset).await
            }
            Cut::To(offset) => {
                tracing::info!(
                    "{name}: dropping offsets from {offset} to {end}, which the leader lacks"
                );
                log.truncate_to(offset).await
            }
            Cut::RestartAt(offset) => {
                tracing::info!(
                    "{name}: starting again at {offset}, since the leader cannot go on from {end}"
                );
                log.restart_at(offset).await
            }
        };
        if let Err(error) = result {
            tracing::error!("{name}: {error}");
        }
    });
    // Its first step takes `busy`, before the next request is made.
    if cutting.as_mut().now_or_never().is_none() {
        spawn_local(cutting);
    }
}

/// Drops what the leader has dropped, which takes a sync that no fetch should wait for.
fn trim(replica: &Rc<Replica>, leaders_start: Offset) {
    let bounds = replica.log.bounds();
    let start = leaders_start.min(bounds.high_watermark);
    if start > bounds.start && !replica.is_trimming.replace(true) {
        let replica = replica.clone();
        spawn_local(async move {
            if let Err(error) = replica.log.delete_before(start).await {
                tracing::debug!("{}: {error}", replica.name);
            }
            replica.is_trimming.set(false);
        });
    }
}
