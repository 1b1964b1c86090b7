//! A partition of an internal topic, as its coordinator on the control runtime writes and reads it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError;
use tailrace_coordinator::StateLog;
use tailrace_engine::Offset;
use tailrace_engine::batch::{Check, ValidBatch};
use tailrace_engine::local::{ReadRequest, Visibility};
use tailrace_metadata::replica::Acks;
use tailrace_runtime::{Belief, IoOwner, ShardHandle, Time, now_ms};
use tokio::sync::watch;

use crate::catalog::{Catalog, Place, TopicRef};
use crate::replica::{code_for, code_for_batch};
use crate::shard::Shard;

/// One partition, for as long as this broker leads it in one epoch.
pub struct InternalLog {
    shards: ShardHandle<Shard>,
    catalogs: watch::Receiver<Catalog>,
    time: Arc<Belief>,
    place: Place,
}

impl InternalLog {
    pub fn new(
        shards: ShardHandle<Shard>,
        catalogs: watch::Receiver<Catalog>,
        time: Arc<Belief>,
        place: Place,
    ) -> Self {
        InternalLog { shards, catalogs, time, place }
    }
}

impl StateLog for InternalLog {
    fn append(&self, batches: Vec<Bytes>) -> BoxFuture<'_, Result<(), ResponseError>> {
        Box::pin(async move {
            let place = self.place;
            let check = |mut batch| {
                ValidBatch::take_replicated(&mut batch).map(|it| it.checked_as(Check::None))
            };
            let batches: Result<Vec<_>, _> = batches.into_iter().map(check).collect();
            let batches = batches.map_err(|error| code_for_batch(&error))?;
            let append = move |owner: Rc<Shard>| async move {
                let replica = owner.replicas.leader(place)?;
                replica.leading(place.epoch, |leader| leader.admit(Acks::All(Duration::MAX)))??;
                let started: Vec<_> = batches
                    .into_iter()
                    .map(|batch| replica.log.append(batch, place.epoch))
                    .collect();
                let mut end = Ok(Offset(0));
                for appending in started {
                    end = end.and(appending.await.map(|it| it.last_offset.next()));
                }
                replica
                    .committed(place.epoch, end.map_err(|error| owner.replicas.refuse(&error))?)
                    .await
            };
            self.shards.run(place.shard, append).await.map_err(|error| code_for(&error.into()))?
        })
    }

    /// It first waits until all that the log holds is committed, since an earlier leader may have
    /// answered for it. An `offset` before the log's start reads from the start.
    fn read(
        &self,
        offset: Offset,
        max_bytes: usize,
    ) -> BoxFuture<'_, Result<Bytes, ResponseError>> {
        let place = self.place;
        let read = move |owner: Rc<Shard>| async move {
            let replica = owner.replicas.leader(place)?;
            let log = &replica.log;
            replica.committed(place.epoch, log.bounds().end).await?;
            let request = ReadRequest {
                offset: offset.max(log.bounds().start),
                max_bytes,
                at_least_one: true,
                will_copy: true,
                visibility: Visibility::HighWatermark,
            };
            log.read(request, IoOwner::CATCH_UP)
                .await
                .map_err(|error| owner.replicas.refuse(&error))
        };
        Box::pin(async move {
            self.shards.run(place.shard, read).await.map_err(|error| code_for(&error.into()))?
        })
    }

    fn max_batch_bytes(&self) -> usize {
        let topic = TopicRef::Id(self.place.key.topic);
        self.catalogs.borrow().topic(&topic).map_or(0, |it| it.rules.max_bytes)
    }

    fn time(&self) -> Time {
        self.time.time(now_ms())
    }
}
