//! What shards ask of the remote store. Each failure is logged here, and is one that a client retries.

mod segment;

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_engine::format::History;
use tailrace_engine::{Offset, TimedOffset};
use tailrace_metadata::{PartitionKey, RemoteSegment};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

pub use self::segment::RemoteBatches;
use self::segment::{OpenSegment, download};
use crate::access::Access;
use crate::remote::Remote;
use crate::store::StoreError;

const UNAVAILABLE: ResponseError = ResponseError::KafkaStorageError;

async fn look_up_by<T>(
    deadline: Instant,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let late = |_| StoreError::other("a look-up by time got no answer before its deadline");
    timeout_at(deadline, work).await.map_err(late)?
}

impl Remote {
    /// Runs `work` on the remote threads, for as long as the caller waits.
    async fn on_segment<T: Send + 'static, F>(
        &self,
        key: PartitionKey,
        segment: RemoteSegment,
        work: impl FnOnce(Arc<Access>, String) -> F,
    ) -> Result<T, ResponseError>
    where
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let access = self.access.as_ref().ok_or(UNAVAILABLE)?;
        let object =
            self.object_key(key, segment.id).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let mut task = JoinSet::new();
        task.spawn_on(work(access.clone(), object.clone()), &access.runtime);
        let result = task.join_next().await.and_then(Result::ok).ok_or(UNAVAILABLE)?;
        result.map_err(|why| {
            // It may have expired under its reader.
            if self.first_from(key, segment.start).is_some_and(|it| it.id == segment.id) {
                access
                    .complaints
                    .warn(format!("cannot read {object} from the remote store: {why}"));
            }
            UNAVAILABLE
        })
    }

    fn first_from(&self, key: PartitionKey, offset: Offset) -> Option<RemoteSegment> {
        self.segments().partition(key)?.from(offset).next().copied()
    }

    /// Whole batches from the one that reaches the first of `offsets`, and within them: up to
    /// `max_bytes`, but at least one.
    /// `None` if the store ends before it.
    pub async fn read(
        &self,
        key: PartitionKey,
        Range { start: mut offset, end }: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Option<RemoteBatches>, ResponseError> {
        let tiered = self.segments().partition(key).and_then(|it| it.tiered());
        if tiered.is_none_or(|it| offset < it.start) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        while let Some(mut segment) = self.first_from(key, offset).filter(|_| offset < end) {
            segment.end = segment.end.min(end);
            let read = |access, object| async move {
                OpenSegment::open(access, object, segment).await?.batches(offset, max_bytes).await
            };
            match self.on_segment(key, segment, read).await? {
                Some(batches) => return Ok(Some(batches)),
                None => offset = segment.end,
            }
        }
        Ok(None)
    }

    /// The largest timestamp of the segments that start before `end`.
    pub async fn max_timestamp(
        &self,
        key: PartitionKey,
        end: Offset,
        deadline: Instant,
    ) -> Result<Option<i64>, ResponseError> {
        let (stored, mut largest) =
            (self.segments().partition(key).cloned().unwrap_or_default(), -1);
        for &segment in stored.segments.iter().rev().filter(|it| it.start < end) {
            tokio::task::coop::consume_budget().await;
            let scan = |access, object| {
                look_up_by(deadline, async move {
                    OpenSegment::open(access, object, segment).await?.max_timestamp().await
                })
            };
            let is_whole = segment.start == segment.id.base && !segment.is_cut;
            largest = match segment.max_timestamp {
                own if is_whole || own <= largest => own.max(largest),
                _ => self.on_segment(key, segment, scan).await?.max(largest),
            };
        }
        Ok(Some(largest).filter(|&it| it >= 0))
    }

    /// The first record before `end` whose timestamp is at least `timestamp_ms`.
    pub async fn find_time(
        &self,
        key: PartitionKey,
        timestamp_ms: i64,
        end: Offset,
        deadline: Instant,
    ) -> Result<Option<TimedOffset>, ResponseError> {
        let Some(stored) = self.segments().partition(key).cloned() else { return Ok(None) };
        for &segment in stored.segments.iter().take_while(|it| it.start < end) {
            tokio::task::coop::consume_budget().await;
            let find = |access, object| {
                look_up_by(deadline, async move {
                    OpenSegment::open(access, object, segment).await?.find_time(timestamp_ms).await
                })
            };
            if segment.max_timestamp >= timestamp_ms
                && let Some(found) = self.on_segment(key, segment, find).await?
            {
                return Ok(Some(found).filter(|it| it.offset < end));
            }
        }
        Ok(None)
    }

    /// Where a replica can start whose leader has the records from `least` on: the first end of a
    /// remote segment from there, and what the records before that left behind.
    pub async fn restart_point(
        &self,
        key: PartitionKey,
        least: Offset,
    ) -> Result<(Offset, Option<History>), ResponseError> {
        let cluster = self.cluster.clone();
        let caught_up = self.control.spawn(async move { cluster.catch_up().await }).await;
        caught_up.ok().and_then(Result::ok).ok_or(ResponseError::RequestTimedOut)?;
        let listed = self.segments();
        let usable =
            listed.partition(key).and_then(|it| it.from(Offset(least.0 - 1)).find(|it| !it.is_cut));
        let Some(&segment) = usable else { return Ok((least, None)) };
        let load = |access: Arc<Access>, object: String| async move {
            Ok(History::decode(&download(&access, &object, segment.layout().history).await?)?)
        };
        Ok((segment.end, Some(self.on_segment(key, segment, load).await?)))
    }
}
