//! An idempotent producer for one topic, with `acks=all` and one batch in flight per partition.
//!
//! A queue does not change between the attempts at a batch, so a retry has the same records under
//! the same sequence numbers, and the broker stores it once.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError::{MessageTooLarge, RecordListTooLarge};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use serde_json::{Value, json};
use tailrace_engine::{BatchBuilder, Compression};

use super::input::Record;
use super::partitioner::partition_of;
use crate::admin::layout::{Layout, Partition};
use crate::admin::refusal::{check, check_with};
use crate::admin::session::{Session, To, topic_name};

const BATCH_BYTES: usize = 512 << 10;
const QUEUED_BYTES_MAX: usize = 4 << 20;

pub struct Writer {
    topic: String,
    /// `None` after a failure, since a leader may have changed.
    layout: Option<Layout>,
    partitions: usize,
    /// Where records without a key go. It moves on with each flush.
    keyless_partition: usize,
    empty_batch: BatchBuilder,
    producer: (i64, i16),
    queues: BTreeMap<i32, Queue>,
    queued_bytes: usize,
    pushed: u64,
    throttle: Duration,
}

/// A record's place in the input.
#[derive(Clone, Copy)]
pub struct Origin {
    /// From 1.
    pub line: u64,
    pub records_before: u64,
}

#[derive(Default)]
struct Queue {
    records: VecDeque<(Origin, Record)>,
    /// How often the topic has refused a batch for its size.
    halvings: u32,
    stored: u64,
    /// The offsets of the first and the last record that were stored.
    offsets: Option<(i64, i64)>,
}

impl Queue {
    /// How many records the next batch has.
    fn next_count(&self) -> usize {
        let mut size_bytes = 0;
        let fitting = self.records.iter().take_while(|(_, record)| {
            size_bytes += record.size_bytes();
            size_bytes <= BATCH_BYTES >> self.halvings
        });
        fitting.count().max(1).min(self.records.len())
    }

    fn next_batch(&self, batch: BatchBuilder, (id, epoch): (i64, i16)) -> Result<Bytes> {
        let mut batch = batch.producer(id, epoch, (self.stored % (1 << 31)) as i32);
        for (_, it) in self.records.iter().take(self.next_count()) {
            let headers = Vec::from_iter(it.headers.iter().map(|it| (&*it.0, it.1.as_deref())));
            let (key, value) = (it.key.as_deref(), it.value.as_deref());
            batch.push_with_headers(it.timestamp_ms, key, value, &headers);
        }
        Ok(batch.build()?)
    }

    fn settle(&mut self, answer: &PartitionProduceResponse) -> Result<()> {
        let count = self.next_count();
        if count > 1
            && [MessageTooLarge.code(), RecordListTooLarge.code()].contains(&answer.error_code)
        {
            self.halvings += 1;
            return Ok(());
        }
        let detail =
            answer.record_errors.first().and_then(|it| it.batch_index_error_message.clone());
        check_with(answer.error_code, &answer.error_message.clone().or(detail))?;
        self.records.drain(..count);
        self.stored += count as u64;
        let first = self.offsets.map_or(answer.base_offset, |it| it.0);
        self.offsets = Some((first, answer.base_offset.saturating_add(count as i64 - 1)));
        Ok(())
    }
}

impl Writer {
    pub fn new(
        session: &mut Session,
        topic: &str,
        layout: Layout,
        compression: Compression,
    ) -> Result<Writer> {
        let partitions = layout.iter().count();
        ensure!(partitions > 0, "topic {topic} has no partitions");
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let producer = session.ask(To::Any, &request, |it| {
            check(it.error_code).map(|()| (it.producer_id.0, it.producer_epoch))
        });
        let producer = producer.context("cannot get a producer id")?;
        Ok(Writer {
            topic: topic.to_owned(),
            layout: Some(layout),
            partitions,
            // Successive commands start on different partitions.
            keyless_partition: producer.0 as usize % partitions,
            empty_batch: BatchBuilder::new().compression(compression),
            producer,
            queues: BTreeMap::new(),
            queued_bytes: 0,
            pushed: 0,
            throttle: Duration::ZERO,
        })
    }

    pub fn push(&mut self, partition: Option<i32>, line: u64, record: Record) {
        let by_key = || record.key.as_ref().map(|key| partition_of(key, self.partitions));
        let index = partition.or_else(by_key).unwrap_or(self.keyless_partition as i32);
        self.queued_bytes += record.size_bytes();
        let origin = Origin { line, records_before: self.pushed };
        self.pushed += 1;
        self.queues.entry(index).or_default().records.push_back((origin, record));
    }

    pub fn is_full(&self) -> bool {
        self.queued_bytes >= QUEUED_BYTES_MAX
    }

    /// Returns once every record is acknowledged.
    pub fn flush(&mut self, session: &mut Session) -> Result<()> {
        while self.queues.values().any(|it| !it.records.is_empty()) {
            session.retry(|session| self.send_round(session))?;
        }
        (self.queued_bytes, self.keyless_partition) =
            (0, (self.keyless_partition + 1) % self.partitions);
        Ok(())
    }

    /// Sends one batch for each partition that has records waiting.
    fn send_round(&mut self, session: &mut Session) -> Result<()> {
        let waiting = self.queues.iter().filter(|it| !it.1.records.is_empty());
        let waiting = Vec::from_iter(waiting.map(|it| Partition::new(&self.topic, *it.0)));
        let layout = self.layout.take().map_or_else(|| Layout::around(session, &waiting), Ok)?;
        let mut failure = Ok(());
        for (leader, led) in layout.by_leader(&waiting, &mut failure) {
            failure = self.send(session, leader, &led).and(failure);
        }
        self.layout = failure.is_ok().then_some(layout);
        failure
    }

    fn send(&mut self, session: &mut Session, leader: i32, led: &[Partition]) -> Result<()> {
        let mut topic = TopicProduceData::default().with_name(topic_name(&self.topic));
        for it in led {
            let batch =
                self.queues[&it.index].next_batch(self.empty_batch.clone(), self.producer)?;
            topic.partition_data.push(
                PartitionProduceData::default().with_index(it.index).with_records(Some(batch)),
            );
        }
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(session.timeout_ms() / 3)
            .with_topic_data(vec![topic]);
        let response = session.call_held(To::Broker(leader), &request, self.throttle)?;
        self.throttle = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
        let mut failure = Ok(());
        for partition in led {
            let mut answers = response.responses.iter().flat_map(|it| &it.partition_responses);
            let answer = answers
                .find(|it| it.index == partition.index)
                .context("the broker left out a partition")?;
            let settled = self.queues.entry(partition.index).or_default().settle(answer);
            failure = settled.with_context(|| partition.clone()).and(failure);
        }
        failure
    }

    pub fn stored(&self) -> u64 {
        self.queues.values().map(|it| it.stored).sum()
    }

    /// The place in the input of the first record that is not acknowledged.
    pub fn first_waiting(&self) -> Option<Origin> {
        self.queues.values().filter_map(|it| Some(it.records.front()?.0)).min_by_key(|it| it.line)
    }

    pub fn summary(&self) -> Vec<Value> {
        let row = |(index, queue): (&i32, &Queue)| {
            let (first, last) = queue.offsets?;
            Some(
                json!({ "partition": index, "records": queue.stored, "first_offset": first, "last_offset": last }),
            )
        };
        self.queues.iter().filter_map(row).collect()
    }
}
