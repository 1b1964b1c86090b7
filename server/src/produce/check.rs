//! Checks a producer's batches on the connection's shard: CRC, record count and offsets, timestamps and
//! size. One that takes long to decompress or recompress goes to the control threads.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_engine::batch::{BatchRules, Decompressor, ValidBatch};
use tailrace_engine::{Batch, BatchError, Compression};
use tailrace_runtime::now_ms;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::catalog::{Place, TopicEntry, TopicRef};
use crate::replica::code_for_batch;
use crate::shard::Shard;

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

impl From<BatchError> for BatchRefusal {
    fn from(cause: BatchError) -> BatchRefusal {
        BatchRefusal { code: code_for_batch(&cause), cause: Some(cause) }
    }
}

/// What one shard checks batches with.
pub struct BatchChecker {
    shard: Rc<Shard>,
    decompressor: RefCell<Decompressor>,
    spent: Cell<Duration>,
    control: Handle,
    /// Shared by all shards. It bounds the memory that large decompressions take.
    bulk_slots: Arc<Semaphore>,
}

impl BatchChecker {
    pub fn new(shard: Rc<Shard>, control: Handle, bulk_slots: Arc<Semaphore>) -> BatchChecker {
        let decompressor = RefCell::new(Decompressor::with_limit(INLINE_DECOMPRESSED_BYTES));
        BatchChecker { shard, decompressor, spent: Cell::default(), control, bulk_slots }
    }

    /// Checks what a producer sent for one partition.
    ///
    /// A batch that is recompressed is charged to a pool until it is written. If that is full, the
    /// batch waits, since a refusal would let the next one overtake it. `release` is awaited first,
    /// and must start the caller's other batches, which may be what fills the pool.
    pub async fn check(
        &self,
        topic: &TopicEntry,
        index: i32,
        bytes: &Bytes,
        release: impl Future<Output = ()>,
    ) -> Result<(Place, ValidBatch), BatchRefusal> {
        let place = topic.place(index, None)?;
        let codec =
            Batch::parse(bytes).and_then(|batch| batch.header().compression()).unwrap_or_default();
        let changes_codec = topic.rules.compression.is_some_and(|wanted| wanted != codec);
        if self.spent.get() >= YIELD_AFTER {
            self.spent.take();
            tokio::task::yield_now().await;
        }
        let inline =
            if changes_codec { None } else { self.check_inline(&topic.rules, bytes, codec) };
        let mut batch = match inline {
            Some(checked) => checked?,
            None => Box::pin(self.check_elsewhere(&topic.rules, bytes)).await?,
        };
        let size_bytes = batch.header().size_bytes();
        if size_bytes as u64 > topic.log.segment_bytes {
            return Err(ResponseError::RecordListTooLarge.into());
        }
        if batch.is_rewritten(bytes) {
            let pool = &self.shard.budget.rewrites;
            batch = match pool.try_charge(size_bytes) {
                Some(charge) => batch.holding(charge),
                None => {
                    // It is made again afterwards, so that a waiting connection holds nothing uncharged.
                    drop(batch);
                    Box::pin(async {
                        release.await;
                        let charge = pool.charge(size_bytes).await;
                        self.check_elsewhere(&topic.rules, bytes).await.map(|it| it.holding(charge))
                    })
                    .await?
                }
            };
        }
        let names =
            || [TopicRef::Id(topic.meta.id), TopicRef::Name(topic.meta.name.to_string().into())];
        self.shard.retries.place_in_line(names, index, &mut batch);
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
        rules: &BatchRules,
        bytes: &Bytes,
    ) -> Result<ValidBatch, BatchRefusal> {
        let (rules, bytes) = (rules.clone(), bytes.clone());
        let slot = self.bulk_slots.clone().acquire_owned().await;
        let validate = move || {
            let _slot = slot;
            rules.validate(&bytes, now_ms(), &mut Decompressor::default())
        };
        let checked = self.control.spawn_blocking(validate).await;
        Ok(checked.map_err(|_| ResponseError::UnknownServerError)??)
    }
}
