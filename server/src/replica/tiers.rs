//! A partition across its two tiers. Where both have an offset, the local log answers.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_engine::local::{ReadPlan, ReadRequest, ShardLog, Source};
use tailrace_engine::{Error, Offset, TimedOffset};
use tailrace_metadata::PartitionKey;
use tailrace_runtime::IoOwner;
use tailrace_tiering::{Remote, RemoteBatches};
use tokio::time::Instant;

use super::table::Replicas;
use crate::catalog::Place;

/// Whether only the remote store has this offset.
pub fn is_remote(log: &ShardLog, offset: Offset) -> bool {
    let bounds = log.bounds();
    (bounds.earliest..bounds.start).contains(&offset)
}

/// What is asked of a shard's logs that the remote store may have a part in.
pub struct Tiers {
    replicas: Rc<Replicas>,
    remote: Arc<Remote>,
}

impl Tiers {
    pub fn new(replicas: Rc<Replicas>, remote: Arc<Remote>) -> Tiers {
        Tiers { replicas, remote }
    }

    /// Durably drops the records before `offset` from both.
    pub async fn delete_before(
        &self,
        (place, log): (Place, &Rc<ShardLog>),
        offset: Offset,
    ) -> Result<(), ResponseError> {
        let trim = async || {
            let trimmed = self.remote.trim(place.key, place.epoch, offset).await;
            trimmed.map_err(|refusal| match refusal.code {
                ResponseError::FencedLeaderEpoch => ResponseError::NotLeaderOrFollower,
                _ => ResponseError::RequestTimedOut,
            })
        };
        // Before, so that a failure leaves no hole. After, for an upload that began meanwhile.
        trim().await?;
        log.delete_before(offset).await.map_err(|error| self.replicas.refuse(&error))?;
        trim().await
    }

    /// A read that may take the disk or the remote store.
    pub async fn read_cold(
        &self,
        place: Place,
        mut request: ReadRequest,
        io_owner: IoOwner,
    ) -> Result<ReadPlan, ResponseError> {
        let log = self.replicas.readable(place)?.log.clone();
        log.check().map_err(|error| self.replicas.refuse(&error))?;
        loop {
            if is_remote(&log, request.offset) {
                let local_start = log.bounds().start;
                match self
                    .remote
                    .read(place.key, request.offset..local_start, request.max_bytes)
                    .await?
                {
                    Some(RemoteBatches { downloaded, first_batch_bytes, aborts }) => {
                        let (source, bounds) = (Source::Remote(downloaded), log.bounds());
                        return Ok(ReadPlan {
                            source,
                            first_batch_bytes,
                            bounds,
                            available_bytes: u64::MAX,
                            aborts,
                        });
                    }
                    None => request.offset = local_start,
                }
            }
            match log.read_cold(request, io_owner).await {
                // Its local copy went meanwhile.
                Err(Error::OffsetOutOfRange { .. }) if is_remote(&log, request.offset) => {}
                plan => return plan.map_err(|error| self.replicas.refuse(&error)),
            }
        }
    }

    /// The first record with the largest timestamp. The indexes name it, unless it has been deleted.
    pub async fn find_newest(
        &self,
        (key, log): (PartitionKey, &ShardLog),
        io_owner: IoOwner,
        remote_deadline: Instant,
    ) -> Result<Option<TimedOffset>, ResponseError> {
        let find = async |local_ms: Option<i64>| {
            let bounds = log.bounds();
            let remote_ms = match bounds.earliest < bounds.start {
                true => self.remote.max_timestamp(key, bounds.start, remote_deadline).await?,
                false => None,
            };
            let Some(largest_ms) = local_ms.max(remote_ms) else { return Ok(None) };
            self.find_time((key, log), largest_ms, io_owner, remote_deadline).await.map(Some)
        };
        let Some(indexed) = find(log.max_timestamp()).await? else { return Ok(None) };
        if indexed.is_some() {
            return Ok(indexed);
        }
        let remaining = log.max_remaining_timestamp(io_owner).await;
        Ok(find(remaining.map_err(|error| self.replicas.refuse(&error))?).await?.flatten())
    }

    /// The first record whose timestamp is at least `timestamp_ms`. It may be uncommitted.
    pub async fn find_time(
        &self,
        (key, log): (PartitionKey, &ShardLog),
        timestamp_ms: i64,
        io_owner: IoOwner,
        remote_deadline: Instant,
    ) -> Result<Option<TimedOffset>, ResponseError> {
        loop {
            let bounds = log.bounds();
            if bounds.earliest < bounds.start
                && let Some(found) =
                    self.remote.find_time(key, timestamp_ms, bounds.start, remote_deadline).await?
            {
                return Ok(Some(found));
            }
            let found = log.find_time(timestamp_ms, io_owner).await;
            // A segment that has moved meanwhile was in neither search.
            if log.tiered().is_none() || log.bounds().start == bounds.start {
                return found.map_err(|error| self.replicas.refuse(&error));
            }
        }
    }
}
