//! Takes a leader's answer for one partition to the replica, and makes the change that it asks for.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_engine::batch::ValidBatch;
use tailrace_engine::format::History;
use tailrace_engine::local::Bounds;
use tailrace_engine::{BatchError, LeaderEpoch, Offset};
use tailrace_metadata::PartitionKey;
use tailrace_metadata::replica::{Answer, Cut, EpochEnd, Mismatch, OutOfOrder, Position, Sequence};
use tailrace_tiering::Remote;
use tokio::task::{spawn_local, yield_now};

use crate::replica::Replica;
use crate::replication::tags;

/// Other tasks get a turn each time this much has been checksummed.
const YIELD_AFTER_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Setback {
    #[error("the leader answers {0}")]
    Refused(ResponseError),
    #[error("the leader sent a damaged batch: {0}")]
    Damaged(BatchError),
    #[error(transparent)]
    OutOfOrder(#[from] OutOfOrder),
    #[error("its history cannot be read from the remote store: {0}")]
    Remote(ResponseError),
    #[error(transparent)]
    Log(#[from] tailrace_engine::Error),
}

/// The whole batches at the start of `records`, if they can follow `asked`.
pub async fn check(
    mut records: Bytes,
    asked: Position,
    unyielded_bytes: &mut usize,
) -> Result<Vec<ValidBatch>, Setback> {
    let (mut batches, mut sequence) = (Vec::new(), Sequence::after(asked));
    while !records.is_empty() {
        let batch = match ValidBatch::take_replicated(&mut records) {
            Ok(batch) => batch,
            Err(BatchError::Truncated) => break,
            Err(error) => return Err(Setback::Damaged(error)),
        };
        let header = batch.header();
        sequence.admit(header.base_offset(), header.last_offset(), header.leader_epoch())?;
        *unyielded_bytes += header.size_bytes();
        batches.push(batch);
        if *unyielded_bytes >= YIELD_AFTER_BYTES {
            *unyielded_bytes = 0;
            yield_now().await;
        }
    }
    Ok(batches)
}

/// What the response says of a partition, unless that is a refusal.
pub fn decode(data: &PartitionData, batches: &[ValidBatch]) -> Result<Answer, Setback> {
    let (start, diverging) = (Offset(data.log_start_offset), &data.diverging_epoch);
    let parting =
        EpochEnd { epoch: LeaderEpoch(diverging.epoch), end: Offset(diverging.end_offset) };
    let mismatch = match ResponseError::try_from_code(data.error_code) {
        Some(ResponseError::OffsetOutOfRange) if start.0 >= 0 => Some(Mismatch::OutOfRange),
        Some(ResponseError::OffsetMovedToTieredStorage) => Some(Mismatch::Moved),
        Some(code) => return Err(Setback::Refused(code)),
        None => (parting.end.0 >= 0).then_some(Mismatch::Diverged(parting)),
    };
    let first_batch = batches.first().map(|it| it.header().base_offset());
    let floor = tags::floor(&data.unknown_tagged_fields);
    Ok(Answer { mismatch, start, high_watermark: Offset(data.high_watermark), floor, first_batch })
}

/// Carries out a `Reaction::Append`.
pub async fn append(
    replica: &Rc<Replica>,
    restart_at: Option<Offset>,
    batches: Vec<ValidBatch>,
) -> Result<(), Setback> {
    let (log, mut written) = (&replica.log, Ok(()));
    if let Some(base) = restart_at {
        written = Box::pin(log.restart_at(base)).await;
    }
    if written.is_ok() {
        let started: Vec<_> = batches.into_iter().map(|it| log.append_as_follower(it)).collect();
        for appending in started {
            written = written.and(appending.await.map(drop));
        }
    }
    end_change(replica);
    Ok(written?)
}

/// Carries out a `Reaction::FindRestartPoint`. It may take long.
pub async fn restart_after_remote(
    (key, replica): (PartitionKey, &Rc<Replica>),
    remote: &Remote,
    asked: Position,
    least: Offset,
) -> Result<(), Setback> {
    let (offset, history) = remote.restart_point(key, least).await.map_err(Setback::Remote)?;
    match replica.drive(|machine, log| machine.on_restart_point(asked, offset, log)) {
        Some(restart) => cut(replica, restart, history).await,
        None => Ok(()),
    }
}

/// Carries out a `Reaction::Cut`. It may take long.
pub async fn cut(replica: &Rc<Replica>, cut: Cut, history: Option<History>) -> Result<(), Setback> {
    let (log, name) = (&replica.log, &replica.name);
    let Bounds { high_watermark, end, .. } = log.bounds();
    let outcome = match cut {
        Cut::Truncate(offset) => log.truncate_to(offset).await,
        Cut::Restart(offset) | Cut::RestartAfterRemote(offset) => {
            log.restart_with(offset, history).await
        }
    };
    end_change(replica);
    outcome?;
    match cut {
        Cut::Truncate(offset) => {
            let line =
                format!("{name}: dropped offsets from {offset} to {end}, which the leader lacks");
            match offset < high_watermark {
                true => tracing::warn!("{line}; those below {high_watermark} were committed"),
                false => tracing::info!("{line}"),
            }
        }
        Cut::RestartAfterRemote(offset) => {
            tracing::info!("{name}: starting at {offset}, since the records before it are remote");
        }
        Cut::Restart(offset) => tracing::info!(
            "{name}: starting again at {offset}, since the leader cannot go on from {end}"
        ),
    }
    Ok(())
}

/// The records that are then to be dropped go in a task of their own.
fn end_change(replica: &Rc<Replica>) {
    let Some(first) = replica.end_change() else { return };
    let replica = replica.clone();
    spawn_local(async move {
        let mut next = Some(first);
        while let Some(start) = next {
            if let Err(error) = replica.log.delete_before(start).await {
                tracing::debug!("{}: {error}", replica.name);
            }
            next = replica.drive(|machine, _| machine.on_trimmed(start));
        }
    });
}
