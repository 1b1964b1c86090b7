//! A partition across its two tiers. Where both have an offset, the local log answers.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_engine::format::History;
use tailrace_engine::local::{ReadPlan, ReadRequest, ShardLog, Source, Tiered};
use tailrace_engine::{Error, Offset, TimedOffset};
use tailrace_runtime::IoOwner;
use tokio::time::{Instant, timeout};

use super::catalog::{PartitionKey, Place};
use super::host::Partitions;
use super::replica::Replica;
use crate::remote::RemoteBatches;

/// An election waits no longer for the store. The leader then knows no earlier epoch or producer.
const HISTORY_WITHIN: Duration = Duration::from_secs(2);

/// Whether only the remote store has this offset.
pub fn is_remote(log: &ShardLog, offset: Offset) -> bool {
    let bounds = log.bounds();
    (bounds.earliest..bounds.start).contains(&offset)
}

impl Partitions {
    /// The log, if this shard leads it in that epoch and it is in service.
    pub fn led_log(&self, place: Place) -> Result<Rc<ShardLog>, ResponseError> {
        let log = self.leader(place)?.log.clone();
        log.check().map(|()| log).map_err(|error| self.refuse(&error))
    }

    /// Tells those of the logs that this shard owns what the remote store has of them.
    pub(super) async fn set_tiered(self: Rc<Self>, changes: Arc<[(PartitionKey, Option<Tiered>)]>) {
        for &(key, tiered) in changes.iter() {
            self.replica(key).iter().for_each(|it| it.log.set_tiered(tiered));
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Readies a replica that is about to lead. If it ends before the store does, as after a wiped disk,
    /// it goes on from there: what is remote was committed.
    pub(super) async fn catch_up_with_store(&self, key: PartitionKey, replica: &Replica) {
        let (log, name) = (&replica.log, &replica.name);
        let Some(Tiered { end, .. }) = log.tiered().filter(|it| log.bounds().end < it.end) else {
            return;
        };
        replica.resign();
        let found = timeout(HISTORY_WITHIN, self.remote.restart_point(key, end)).await;
        let history = found.ok().and_then(Result::ok).filter(|it| it.0 == end).and_then(|it| it.1);
        let caveat = if history.is_some() { "" } else { ", and knows no earlier producer" };
        let _busy = replica.busy.lock().await;
        log.drain_queue().await;
        let own_end = log.bounds().end;
        if own_end < end {
            match log.restart_with(end, history.map(History::without_open_transactions)).await {
                Ok(()) => tracing::warn!(
                    "{name}: its log ended at {own_end}, so it leads from the remote store's end, {end}{caveat}"
                ),
                Err(error) => tracing::error!("{name}: {error}"),
            }
        }
    }

    /// Whether a follower that starts at `start` could lead, with the store behind it, and lack nothing.
    pub(super) fn leaves_no_gap(&self, key: PartitionKey, log: &ShardLog, start: Offset) -> bool {
        let own_start = log.bounds().start;
        start <= log.tiered().map_or(own_start, |it| it.end.max(own_start))
            || self.catalog().topics.get(&key.topic).is_none_or(|it| !it.log.awaits_upload)
    }

    /// A read that may take the disk or the remote store.
    pub(super) async fn read_cold(
        &self,
        place: Place,
        mut request: ReadRequest,
        reader: IoOwner,
    ) -> Result<ReadPlan, ResponseError> {
        let log = self.led_log(place)?;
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
            match log.read_cold(request, reader).await {
                // Its local copy went meanwhile.
                Err(Error::OffsetOutOfRange { .. }) if is_remote(&log, request.offset) => {}
                plan => return plan.map_err(|error| self.refuse(&error)),
            }
        }
    }

    /// The largest timestamp, if any record has one.
    pub(super) async fn max_timestamp(
        &self,
        key: PartitionKey,
        log: &ShardLog,
        remote_deadline: Instant,
    ) -> Result<Option<i64>, ResponseError> {
        let (local, bounds) = (log.max_timestamp(), log.bounds());
        Ok(match bounds.earliest < bounds.start {
            true => local.max(self.remote.max_timestamp(key, bounds.start, remote_deadline).await?),
            false => local,
        })
    }

    /// The first record whose timestamp is at least `timestamp_ms`. It may be uncommitted.
    pub(super) async fn find_time(
        &self,
        (key, log): (PartitionKey, &ShardLog),
        timestamp_ms: i64,
        reader: IoOwner,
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
            let found = log.find_time(timestamp_ms, reader).await;
            // A segment that has moved meanwhile was in neither search.
            if log.tiered().is_none() || log.bounds().start == bounds.start {
                return found.map_err(|error| self.refuse(&error));
            }
        }
    }
}
