//! What a follower does with its leader's answer for one partition.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_engine::batch::ValidBatch;
use tailrace_engine::local::Bounds;
use tailrace_engine::{BatchError, LeaderEpoch, Offset};
use tailrace_metadata::PartitionKey;
use tailrace_tiering::Remote;
use tokio::task::{spawn_local, yield_now};

use super::session::Position;
use crate::replica::{Replica, divergence};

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
    #[error("its history cannot be read from the remote store: {0}")]
    Remote(ResponseError),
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

/// Returns once `batches` are written, or with a cut that the log needs first.
pub async fn apply(
    replica: &Rc<Replica>,
    asked: Position,
    answer: &PartitionData,
    batches: Vec<ValidBatch>,
) -> Result<Option<Cut>, Setback> {
    let (log, leaders_start) = (&replica.log, Offset(answer.log_start_offset));
    match ResponseError::try_from_code(answer.error_code) {
        Some(ResponseError::OffsetOutOfRange) if leaders_start.0 >= 0 => {
            return Ok(Some(Cut::RestartAt(leaders_start)));
        }
        Some(ResponseError::OffsetMovedToTieredStorage) => {
            return Ok(Some(Cut::PastRemote(leaders_start)));
        }
        Some(code) => return Err(Setback::Refused(code)),
        None => {}
    }
    if answer.diverging_epoch.end_offset >= 0 {
        let (epoch, end) = (answer.diverging_epoch.epoch, answer.diverging_epoch.end_offset);
        let at = divergence::cut_at((LeaderEpoch(epoch), Offset(end)), |it| log.end_of_epoch(it));
        // It may have dropped what the leader still has, and the store no longer does.
        let restart = Cut::RestartAt(at.min(leaders_start).max(Offset(0)));
        return Ok(Some(if at < log.bounds().start { restart } else { Cut::To(at) }));
    }
    let Some(_busy) = replica.busy.try_lock().ok().filter(|_| is_current(replica, asked)) else {
        return Ok(None);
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
    Ok(written.map(|()| None)?)
}

pub enum Cut {
    To(Offset),
    RestartAt(Offset),
    /// The leader has only the records from here on locally.
    PastRemote(Offset),
}

/// It may take long.
pub async fn cut(
    (key, replica): (PartitionKey, &Replica),
    remote: &Remote,
    asked: Position,
    cut: Cut,
) -> Result<(), Setback> {
    // An election must not wait for the store, so it is read before the replica is busy.
    let (cut, history) = match cut {
        Cut::PastRemote(least) => {
            let (offset, history) =
                remote.restart_point(key, least).await.map_err(Setback::Remote)?;
            (Cut::PastRemote(offset), history)
        }
        cut => (cut, None),
    };
    let Some(_busy) = replica.busy.try_lock().ok().filter(|_| is_current(replica, asked)) else {
        return Ok(());
    };
    let (log, name, Bounds { high_watermark, end, .. }) =
        (&replica.log, &replica.name, replica.log.bounds());
    match cut {
        Cut::To(offset) => {
            log.truncate_to(offset).await?;
            let line =
                format!("{name}: dropped offsets from {offset} to {end}, which the leader lacks");
            match offset < high_watermark {
                true => tracing::warn!("{line}; those below {high_watermark} were committed"),
                false => tracing::info!("{line}"),
            }
        }
        Cut::PastRemote(offset) => {
            log.restart_with(offset, history).await?;
            tracing::info!("{name}: starting at {offset}, since the records before it are remote");
        }
        Cut::RestartAt(offset) => {
            log.restart_at(offset).await?;
            tracing::info!(
                "{name}: starting again at {offset}, since the leader cannot go on from {end}"
            );
        }
    }
    Ok(())
}

/// Drops what the leader has dropped, which takes a sync that no fetch should wait for.
fn trim(replica: &Rc<Replica>, leaders_start: Offset) {
    let bounds = replica.log.bounds();
    let start = leaders_start.min(bounds.high_watermark);
    if start > bounds.start && replica.trimming_to.replace(Some(start)).is_none() {
        let replica = replica.clone();
        spawn_local(async move {
            while let Some(start) = replica.trimming_to.get() {
                if let Err(error) = replica.log.delete_before(start).await {
                    tracing::debug!("{}: {error}", replica.name);
                }
                replica.trimming_to.update(|wanted| wanted.filter(|&it| it != start));
            }
        });
    }
}
