//! Produce. It is split in two, so that a connection's pipelined requests overlap.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use tailrace_engine::{Batch, BatchError, Compression};

use super::context::{Caller, ShardContext};
use super::fields::{topic_ref, understood};
use super::needs::PRODUCE;
use super::permit::Permit;
use super::response::{Hangup, Outgoing, ReplyTo};
use super::transactions;

use crate::observe::{RequestKind, Stages};
use crate::partition::{Acked, Acks, BatchRefusal, Gathering, TopicRef};

const ZSTD_SINCE: i16 = 7;

/// A request whose batches are queued. It holds none of the request's bytes.
pub struct Producing {
    to: ReplyTo,
    wants_answer: bool,
    started: Instant,
    /// Complete but for the outcomes.
    topics: Vec<TopicProduceResponse>,
    outcomes: Gathering<Acked>,
    pub throttle_time_ms: i32,
}

/// [`start`], for a request that has not been through `needs::admit`.
pub async fn start_pipelined(
    shard: &ShardContext,
    caller: &Caller,
    to: ReplyTo,
    request: ProduceRequest,
) -> Producing {
    let permit = Permit::new(shard.access(&caller.principal, caller.host), PRODUCE);
    start(shard, &permit, to, request).await
}

/// Checks the batches and queues them, behind those of the requests started before.
pub async fn start(
    shard: &ShardContext,
    permit: &Permit,
    to: ReplyTo,
    request: ProduceRequest,
) -> Producing {
    let (started, catalog) = (Instant::now(), shard.partitions.catalog());
    let (mut batches, mut is_first) = (Vec::new(), true);
    let mut topics = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data {
        let named = topic_ref(&topic.name, topic.topic_id, to.version);
        let entry = permit.topic(&catalog, &named);
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        batches.reserve(topic.partition_data.len());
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
                Ok(entry) => shard.appends.check(entry, partition.index, bytes, is_first).await,
            };
            is_first &= checked.is_err();
            let mut response = PartitionProduceResponse::default()
                .with_index(partition.index)
                .with_base_offset(-1);
            batches.push(checked.map_err(|refusal| explain(refusal, &mut response)));
            partitions.push(response);
        }
        let response = TopicProduceResponse::default().with_partition_responses(partitions);
        topics.push(match named {
            TopicRef::Name(name) => response.with_name(name.into()),
            TopicRef::Id(id) => response.with_topic_id(id.0),
        });
    }
    if batches.iter().flatten().any(|(_, batch)| batch.header().is_transactional()) {
        let id = request.transactional_id.as_ref().map(|it| it.as_str());
        Box::pin(transactions::verify(shard, permit, (id, to.version), &mut batches)).await;
    }
    let acks = match request.acks {
        -1 => Acks::All(Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0))),
        _ => Acks::Leader,
    };
    Producing {
        to,
        wants_answer: request.acks != 0,
        started,
        topics,
        outcomes: shard.appends.start(batches, acks).await,
        throttle_time_ms: 0,
    }
}

fn is_zstd(bytes: &Bytes) -> bool {
    Batch::parse(bytes).is_ok_and(|batch| batch.header().compression() == Ok(Compression::Zstd))
}

fn explain(refusal: BatchRefusal, response: &mut PartitionProduceResponse) -> ResponseError {
    response.error_message = refusal.cause.as_ref().map(|cause| cause.to_string().into());
    if let Some(BatchError::MissingKey(index) | BatchError::BadTimestamp { index, .. }) =
        refusal.cause
    {
        let record = BatchIndexAndErrorMessage::default().with_batch_index(index);
        response
            .record_errors
            .push(record.with_batch_index_error_message(response.error_message.clone()));
    }
    refusal.code
}

impl Producing {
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
        let response = ProduceResponse::default().with_throttle_time_ms(self.throttle_time_ms);
        out.push(self.to, &response.with_responses(self.topics))
    }
}
