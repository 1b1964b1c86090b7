//! Takes a producer's batches: checks each on the connection's shard, then has its owner append it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_engine::internal::{Appending, BatchRules, Decompressor, ValidBatch, now_ms};
use tailrace_engine::{Batch, BatchError, Compression, LeaderEpoch, Offset};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout_at;

use super::catalog::{Place, TopicEntry};
use super::host::{Gathering, Partitions};
use super::leadership::Leadership;
use super::refusal::code_for_batch;
use super::replica::Replica;

/// A shard checks a batch itself if that takes no more than about 200 µs.
const INLINE_PLAIN_BYTES: usize = 2 << 20;
const INLINE_DECOMPRESSED_BYTES: usize = 128 << 10;
const INLINE_GZIP_BYTES: usize = 16 << 10;

/// Other tasks get a turn each time this much has been spent on checking batches.
const YIELD_AFTER: Duration = Duration::from_micros(200);

/// Why a batch was refused before it reached its log.
#[derive(Debug)]
pub struct BatchRefusal {
    pub code: ResponseError,
    pub cause: Option<BatchError>,
}

impl From<ResponseError> for BatchRefusal {
    fn from(code: ResponseError) -> BatchRefusal {
        BatchRefusal { code, cause: None }
    }
}

/// A batch that is in its log.
pub struct Acked {
    pub base_offset: Offset,
    pub log_append_time: Option<i64>,
    pub log_start: Offset,
    /// How long its write took, with the sync if one was due. Zero for a retry.
    pub disk_time: Duration,
    /// How long it then waited for followers.
    pub commit_time: Duration,
}

/// When a batch is acknowledged.
#[derive(Clone, Copy)]
pub enum Acks {
    /// Once it is written.
    Leader,
    /// Once it is committed, if that takes no longer than this.
    All(Duration),
}

/// One shard's way to append.
pub struct Appends {
    partitions: Rc<Partitions>,
    decompressor: RefCell<Decompressor>,
    spent: Cell<Duration>,
    control: Handle,
    /// Shared by all shards. It bounds the memory that large decompressions take.
    bulk_turns: Arc<Semaphore>,
}

impl Appends {
    pub fn new(partitions: Rc<Partitions>, control: Handle, bulk_turns: Arc<Semaphore>) -> Appends {
        let decompressor = RefCell::new(Decompressor::with_limit(INLINE_DECOMPRESSED_BYTES));
        Appends { partitions, decompressor, spent: Cell::default(), control, bulk_turns }
    }

    /// Checks what a producer sent for one partition. `is_first` says that no other batch of the
    /// request has passed, so that it holds no memory and may wait for some.
    pub async fn check(
        &self,
        topic: &TopicEntry,
        index: i32,
        bytes: Bytes,
        is_first: bool,
    ) -> Result<(Place, ValidBatch), BatchRefusal> {
        let place = topic.place(index, None)?;
        let codec =
            Batch::parse(&bytes).and_then(|batch| batch.header().compression()).unwrap_or_default();
        let is_rewritten = topic.rules.compression.is_some_and(|wanted| wanted != codec);
        if self.spent.get() >= YIELD_AFTER {
            self.spent.take();
            tokio::task::yield_now().await;
        }
        let checked =
            match (!is_rewritten).then(|| self.check_inline(&topic.rules, &bytes, codec)).flatten()
            {
                Some(checked) => checked,
                None => Box::pin(self.check_elsewhere(topic.rules.clone(), bytes)).await?,
            };
        let mut batch = checked
            .map_err(|cause| BatchRefusal { code: code_for_batch(&cause), cause: Some(cause) })?;
        if is_rewritten {
            let (pool, size_bytes) =
                (&self.partitions.budget.rewrites, batch.header().size_bytes());
            let charge = if is_first {
                Some(Box::pin(pool.charge(size_bytes)).await)
            } else {
                pool.try_charge(size_bytes)
            };
            batch = batch.holding(charge.ok_or(ResponseError::RequestTimedOut)?);
        }

        if batch.header().size_bytes() as u64 > topic.log.segment_bytes {
            return Err(ResponseError::RecordListTooLarge.into());
        }
        Ok((place, batch))
    }

    /// `None` if the work is too long for a shard.
    fn check_inline(
        &self,
        rules: &BatchRules,
        bytes: &Bytes,
        codec: Compression,
    ) -> Option<Result<ValidBatch, BatchError>> {
        let limit_bytes = match codec {
            Compression::None => INLINE_PLAIN_BYTES,
            Compression::Gzip => INLINE_GZIP_BYTES,
            _ => INLINE_DECOMPRESSED_BYTES,
        };
        if bytes.len() > limit_bytes {
            return None;
        }
        let started = (codec != Compression::None).then(Instant::now);
        let checked = rules.validate(bytes, now_ms(), &mut self.decompressor.borrow_mut());
        // For a plain batch an estimate, at 10 GB/s, costs less than the clock.
        let estimate = || Duration::from_nanos(100 + bytes.len() as u64 / 10);
        self.spent.update(|spent| spent + started.map_or_else(estimate, |at| at.elapsed()));
        Some(checked).filter(|it| !matches!(it, Err(BatchError::ExpandsTooFar(_))))
    }

    async fn check_elsewhere(
        &self,
        rules: BatchRules,
        bytes: Bytes,
    ) -> Result<Result<ValidBatch, BatchError>, ResponseError> {
        let turn = self.bulk_turns.clone().acquire_owned().await;
        let validate = move || {
            let _turn = turn;
            rules.validate(&bytes, now_ms(), &mut Decompressor::default())
        };
        self.control.spawn_blocking(validate).await.map_err(|_| ResponseError::UnknownServerError)
    }

    /// Queues the batches behind those of earlier calls. The result does not need to be awaited for
    /// them to be written.
    pub async fn start(
        &self,
        batches: Vec<Result<(Place, ValidBatch), ResponseError>>,
        acks: Acks,
    ) -> Gathering<Acked> {
        self.partitions.append(batches, acks).await
    }
}

impl Partitions {
    /// See [`Appends::start`].
    pub(super) async fn append(
        self: &Rc<Self>,
        batches: Vec<Result<(Place, ValidBatch), ResponseError>>,
        acks: Acks,
    ) -> Gathering<Acked> {
        let append = move |owner: Rc<Partitions>, batches: Vec<(Place, ValidBatch)>| {
            let start = |(place, batch): (Place, ValidBatch)| {
                let replica = owner.leader(place)?;
                if matches!(acks, Acks::All(_))
                    && !replica.leading(place.epoch, Leadership::can_commit)?
                {
                    return Err(ResponseError::NotEnoughReplicas);
                }
                let (is_stamped, epoch) = (batch.header().is_log_append_time(), place.epoch);
                Ok(Started {
                    appending: replica.log.append(batch, epoch),
                    replica,
                    epoch,
                    is_stamped,
                })
            };
            let started: Vec<_> = batches.into_iter().map(start).collect();
            async move {
                let (mut answers, mut waiting_since) = (Vec::with_capacity(started.len()), None);
                for started in started {
                    answers.push(match started {
                        Err(code) => Err(code),
                        Ok(started) => started.finish(&owner, acks, &mut waiting_since).await,
                    });
                }
                answers
            }
        };
        self.scatter(batches, append).await
    }
}

/// A batch in its log's queue.
struct Started {
    appending: Appending,
    replica: Rc<Replica>,
    epoch: LeaderEpoch,
    is_stamped: bool,
}

impl Started {
    /// `waiting_since` is when the request's first batch began to wait for followers.
    async fn finish(
        self,
        owner: &Partitions,
        acks: Acks,
        waiting_since: &mut Option<Instant>,
    ) -> Result<Acked, ResponseError> {
        let Started { appending, replica, epoch, is_stamped } = self;
        let appended = appending.await.map_err(|error| owner.refuse(&error))?;
        let (disk_time, bounds) = (replica.log.disk_time(&appended), replica.log.bounds());
        let (end, mut commit_time) = (appended.last_offset.next(), Duration::ZERO);
        if let Acks::All(patience) = acks {
            if bounds.high_watermark >= end {
                // The high watermark of a later role may cover other records.
                replica.leading(epoch, |_| ())?;
            } else {
                let since = *waiting_since.get_or_insert_with(Instant::now);
                let committed =
                    timeout_at((since + patience).into(), replica.committed(epoch, end));
                Box::pin(committed).await.map_err(|_| ResponseError::RequestTimedOut)??;
                commit_time = since.elapsed();
            }
        }
        Ok(Acked {
            base_offset: appended.base_offset,
            log_append_time: is_stamped.then_some(appended.max_timestamp),
            log_start: bounds.earliest,
            disk_time,
            commit_time,
        })
    }
}
