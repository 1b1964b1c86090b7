//! Produce. It is split in two, so that a connection's pipelined requests overlap.

mod record_errors;

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use record_errors::RecordErrors;
use tailrace_engine::batch::ValidBatch;
use tailrace_engine::{Batch, BatchError, Compression};
use tailrace_metadata::READ_ONLY;
use tailrace_metadata::replica::Acks;
use tailrace_protocol::wire::ThrottleField;

use super::context::{Caller, ShardContext};
use super::declaration::{Api, Handler, Profile, Route};
use super::fields::{topic_ref, understood};
use super::needs::{Needs, NeedsOf, WRITE_TOPICS};
use super::permit::Permit;
use super::reservation::MemoryKind;
use super::response::{Hangup, Outgoing, ReplyTo};
use super::threads::FastPath;
use super::transactions;
use crate::catalog::{Place, TopicRef};
use crate::observe::{RequestKind, Stages};
use crate::produce::{Acked, BatchRefusal, append};
use crate::shard::Gathering;

const ZSTD_SINCE: i16 = 7;

/// A request whose batches are queued. It holds none of the request's bytes.
pub struct Producing {
    to: ReplyTo,
    wants_answer: bool,
    started: Instant,
    /// Complete but for the next two.
    topics: Vec<TopicProduceResponse>,
    record_errors: RecordErrors,
    outcomes: Gathering<Acked>,
    pub throttle_time_ms: i32,
}

impl Api for ProduceRequest {
    type Thread = FastPath;
    const PROFILE: Profile =
        Profile::new(3..=13, MemoryKind::Produce).throttle(ThrottleField::Last { since: 1 });
    const NEEDS: NeedsOf<Self> = |_| Needs::each(WRITE_TOPICS);
    const HANDLER: Handler<Self> = Route::Pipelined;
}

/// Checks the batches and queues them, behind those of the requests started before.
pub async fn start(
    context: &ShardContext,
    caller: &Caller,
    to: ReplyTo,
    request: ProduceRequest,
) -> Producing {
    let access = context.access(&caller.principal, caller.host);
    let Ok(permit) = &(ProduceRequest::NEEDS)(&request).admit(access) else {
        unreachable!("a produce needs nothing as a whole")
    };
    let (started, catalog) = (Instant::now(), context.shard.catalog());
    let acks = match request.acks {
        -1 => Acks::All(Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0))),
        _ => Acks::Leader,
    };
    let mut batches = Batches {
        context,
        permit,
        transactional_id: request.transactional_id.map(|it| it.0),
        version: to.version,
        acks,
        checked: Vec::new(),
        started: None,
    };
    let (mut record_errors, mut slot) = (RecordErrors::default(), 0);
    let mut topics = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data {
        let named = topic_ref(&topic.name, topic.topic_id, to.version);
        let entry = permit.topic(&catalog, &named);
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        batches.checked.reserve(topic.partition_data.len());
        for partition in topic.partition_data {
            let bytes = partition.records.unwrap_or_default();

            let checked = match entry {
                _ if !(-1..=1).contains(&request.acks) => {
                    Err(ResponseError::InvalidRequiredAcks.into())
                }
                Err(code) => Err(code.into()),
                Ok(_) if to.version < ZSTD_SINCE && is_zstd(&bytes) => {
                    Err(ResponseError::UnsupportedCompressionType.into())
                }
                Ok(entry) if entry.is_internal && entry.place(partition.index, None).is_ok() => {
                    Err(ResponseError::InvalidTopicException.into())
                }
                Ok(entry) if entry.is_linked && entry.place(partition.index, None).is_ok() => {
                    Err(ResponseError::PolicyViolation.into())
                }
                Ok(entry) => {
                    context
                        .checker
                        .check(entry, partition.index, &bytes, batches.start_early())
                        .await
                }
            };
            let mut response = PartitionProduceResponse::default()
                .with_index(partition.index)
                .with_base_offset(-1);
            batches.checked.push(checked.map_err(|BatchRefusal { code, cause }| {
                if let Ok(batch) = Batch::parse(&bytes) {
                    context.shard.retries.expect(&named, partition.index, batch.header(), code);
                }
                if let Some(BatchError::Records(bad)) = &cause {
                    record_errors.add(slot, &bad.listed);
                }
                response.error_message = match code {
                    ResponseError::PolicyViolation => Some(READ_ONLY.into()),
                    _ => cause.map(|cause| cause.to_string().into()),
                };
                code
            }));
            slot += 1;
            partitions.push(response);
        }
        let response = TopicProduceResponse::default().with_partition_responses(partitions);
        topics.push(match named {
            TopicRef::Name(name) => response.with_name(name.into()),
            TopicRef::Id(id) => response.with_topic_id(id.0),
        });
    }
    Producing {
        to,
        wants_answer: request.acks != 0,
        started,
        topics,
        record_errors,
        outcomes: batches.start().await,
        throttle_time_ms: 0,
    }
}

/// A request's batches on their way to the logs. They start together, unless one must wait for memory.
struct Batches<'a> {
    context: &'a ShardContext,
    permit: &'a Permit,
    transactional_id: Option<StrBytes>,
    version: i16,
    acks: Acks,
    checked: Vec<Result<(Place, ValidBatch), ResponseError>>,
    /// Those before `checked`.
    started: Option<Gathering<Acked>>,
}

impl Batches<'_> {
    /// Starts those that are checked, and returns all that have started.
    async fn start(&mut self) -> Gathering<Acked> {
        let mut batches = std::mem::take(&mut self.checked);
        if batches.iter().flatten().any(|(_, batch)| batch.header().is_transactional()) {
            let asker = (self.transactional_id.as_deref(), self.version);
            Box::pin(transactions::verify(self.context, self.permit, asker, &mut batches)).await;
        }
        let later = append(&self.context.shard, batches, self.acks).await;
        match self.started.take() {
            Some(earlier) => earlier.chain(later),
            None => later,
        }
    }

    async fn start_early(&mut self) {
        self.started = Some(Box::pin(self.start()).await);
    }
}

fn is_zstd(bytes: &Bytes) -> bool {
    Batch::parse(bytes).is_ok_and(|batch| batch.header().compression() == Ok(Compression::Zstd))
}

impl Producing {
    /// The memory for the bad records that it will list.
    pub fn listing_bytes(&self) -> usize {
        self.record_errors.memory_bytes()
    }

    /// Waits until every batch has an outcome. It may be dropped and called again.
    pub async fn ready(&mut self) {
        self.outcomes.ready().await;
    }

    /// Adds the response, once [`Producing::ready`] has finished. With `acks=0` there is none, and
    /// closing the connection is the only way to report an error.
    pub fn finish(mut self, out: &mut Outgoing) -> Result<(), Hangup> {
        let (mut disk, mut wait, mut refusal) = (Duration::ZERO, Duration::ZERO, None);
        let outcomes = self.outcomes.answers().inspect(|outcome| match outcome {
            Ok(acked) => (disk, wait) = (disk.max(acked.disk_time), wait.max(acked.commit_time)),
            Err(code) => refusal = refusal.or(Some(*code)),
        });
        let responses = self.topics.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for (response, outcome) in responses.zip(outcomes) {
            match outcome {
                Err(code) => response.error_code = understood(code, self.to.version >= 4),
                Ok(acked) => {
                    response.base_offset = acked.base_offset.0;
                    response.log_append_time_ms = acked.log_append_time.unwrap_or(-1);
                    response.log_start_offset = acked.log_start.0;
                }
            }
        }
        let queue = self.started.elapsed().saturating_sub(disk + wait);
        out.time(RequestKind::Produce, Stages { queue, disk, wait, ..Stages::default() });
        if !self.wants_answer {
            let hang_up = |code| Hangup(format!("a produce with acks=0 failed: {code}"));
            return refusal.map(hang_up).map_or(Ok(()), Err);
        }
        let responses = self.topics.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        self.record_errors.fill(responses);
        let response = ProduceResponse::default().with_throttle_time_ms(self.throttle_time_ms);
        out.push(self.to, &response.with_responses(self.topics))
    }
}
