//! Idempotent `acks=all` producers, each on its own connection, that send prebuilt requests to
//! their leader's partitions in turn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use serde::Serialize;
use tailrace_kit::requests::produce;
use tailrace_protocol::client::{Connection, decode_response, encode_request};
use tokio::task::JoinSet;

use super::check::Acknowledged;
use super::cluster::{Topic, retry, succeeded};
use super::link::CLIENT_ID;
use super::pacer::Pacer;
use super::payload::{Payload, Stamp};
use super::prebuilt::{Template, positions};
use super::traffic::{Timing, Traffic, now_ns};

/// After the length, the API key and the version.
const CORRELATION_ID_AT: usize = 8;

/// The producers of a run.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct ProducerSpec {
    /// To each leader.
    pub connections: usize,
    pub in_flight: usize,
    /// Each for a different partition.
    pub batches_per_request: usize,
}

/// When to send, and when to stop: at the first limit reached.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub duration: Duration,
    pub max_payload_bytes: u64,
    /// Over all producers. Without it each sends whenever it has room in flight.
    pub requests_per_second: Option<u32>,
}

/// Producers that are connected and have their requests built.
pub struct Producers(Vec<Producer>);

impl Producers {
    pub async fn connect(
        topic: &Topic,
        payload: &Arc<Payload>,
        spec: ProducerSpec,
    ) -> Result<Self> {
        Self::connect_to_few(topic, payload, spec, usize::MAX).await
    }

    /// Each writes to no more than `partitions_each`.
    pub async fn connect_to_few(
        topic: &Topic,
        payload: &Arc<Payload>,
        spec: ProducerSpec,
        partitions_each: usize,
    ) -> Result<Self> {
        let mut producers = Vec::new();
        for (address, partitions) in &topic.leaders {
            for n in 0..spec.connections {
                // Different starting points keep the producers from moving over the partitions as one.
                let mut partitions = partitions.clone();
                let start = n * partitions.len() / spec.connections;
                partitions.rotate_left(start);
                partitions.truncate(partitions_each);
                let connection = address.connect().await?;
                let writer = producers.len() as u32;
                let producer = Producer::new(connection, writer, topic, &partitions, payload, spec);
                producers.push(producer.await?);
            }
        }
        Ok(Self(producers))
    }

    /// Has them keep each request's [`Timing`].
    pub fn with_timings(mut self) -> Self {
        self.0.iter_mut().for_each(|producer| producer.keeps_timings = true);
        self
    }

    /// Sends as planned and waits for every acknowledgement. Latency runs from the time a request
    /// was due to its acknowledgement.
    pub async fn run(self, plan: Plan) -> Result<(Traffic, Acknowledged)> {
        self.start(plan)?.finish().await
    }

    /// As [`Self::run`], for a caller that may end the plan early.
    pub fn start(self, plan: Plan) -> Result<Sending> {
        let start_ns = now_ns();
        let stop = Arc::new(Stop {
            end_ns: AtomicU64::new(start_ns + plan.duration.as_nanos() as u64),
            max_bytes: plan.max_payload_bytes,
            sent_bytes: AtomicU64::new(0),
        });
        let count = self.0.len() as u64;
        let mut tasks = JoinSet::new();
        for (n, producer) in (0..).zip(self.0) {
            let pacer = plan.requests_per_second.map(|rate| {
                let gap_ns = 1_000_000_000 / u64::from(rate);
                Pacer::new(start_ns + n * gap_ns, count * gap_ns)
            });
            tasks.spawn(producer.run(pacer.transpose()?, stop.clone()));
        }
        Ok(Sending { stop, tasks })
    }
}

/// Producers at work. Dropping it closes their connections.
pub struct Sending {
    stop: Arc<Stop>,
    tasks: JoinSet<Result<Producer>>,
}

impl Sending {
    /// Ends the plan now. Requests that are already due are still sent.
    pub fn stop(&self) {
        self.stop.end_ns.fetch_min(now_ns(), Ordering::Relaxed);
    }

    pub async fn finish(mut self) -> Result<(Traffic, Acknowledged)> {
        let (mut traffic, mut acked) = (Traffic::default(), Acknowledged::default());
        while let Some(producer) = self.tasks.join_next().await {
            let producer = producer?.context("a producer failed")?;
            traffic.add(&producer.traffic);
            acked.merge(producer.acked);
        }
        Ok((traffic, acked))
    }
}

struct Stop {
    end_ns: AtomicU64,
    max_bytes: u64,
    sent_bytes: AtomicU64,
}

impl Stop {
    fn reached(&self, due_ns: u64) -> bool {
        due_ns >= self.end_ns.load(Ordering::Relaxed)
            || self.sent_bytes.load(Ordering::Relaxed) >= self.max_bytes
    }
}

/// A whole Produce request, with a copy of the template for each of its partitions.
struct Frame {
    bytes: BytesMut,
    partitions: Vec<i32>,
    batch_positions: Vec<usize>,
}

struct Producer {
    connection: Connection,
    version: i16,
    writer: u32,
    max_in_flight: usize,
    template: Template,
    payload: Arc<Payload>,
    /// Request `n` uses frame `n % frames.len()`, and has correlation id `n`.
    frames: Vec<Frame>,
    sent_requests: u64,
    /// When each unanswered request was due, oldest first.
    in_flight: VecDeque<u64>,
    keeps_timings: bool,
    traffic: Traffic,
    acked: Acknowledged,
}

impl Producer {
    async fn new(
        mut connection: Connection,
        writer: u32,
        topic: &Topic,
        partitions: &[i32],
        payload: &Arc<Payload>,
        spec: ProducerSpec,
    ) -> Result<Self> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let identity = retry(async || {
            let response = connection.call(&request).await?;
            succeeded(response.error_code).context("cannot get a producer id")?;
            Ok(response)
        })
        .await?;
        let template =
            Template::new(payload, writer, identity.producer_id.0, identity.producer_epoch)?;
        let version = topic.version::<ProduceRequest>(&connection)?;
        let frames = partitions
            .chunks(spec.batches_per_request)
            .map(|partitions| build_frame(topic, partitions, template.bytes(), version))
            .collect::<Result<_>>()?;
        Ok(Self {
            connection,
            version,
            writer,
            max_in_flight: spec.in_flight,
            template,
            payload: payload.clone(),
            frames,
            sent_requests: 0,
            in_flight: VecDeque::with_capacity(spec.in_flight),
            keeps_timings: false,
            traffic: Traffic::default(),
            acked: Acknowledged::default(),
        })
    }

    async fn run(mut self, mut pacer: Option<Pacer>, stop: Arc<Stop>) -> Result<Self> {
        loop {
            let due_ns = pacer.as_ref().map_or_else(now_ns, Pacer::due_ns);
            if stop.reached(due_ns) || self.in_flight.len() == self.max_in_flight {
                if self.in_flight.is_empty() {
                    return Ok(self);
                }
                let response = self.connection.receive_frame().await?;
                self.acknowledge(response)?;
            } else if let Some(pacer) = &mut pacer {
                tokio::select! {
                    biased;
                    response = self.connection.receive_frame(), if !self.in_flight.is_empty() => {
                        self.acknowledge(response?)?;
                    }
                    due_ns = pacer.tick() => self.send(due_ns?, &stop).await?,
                }
            } else {
                self.send(due_ns, &stop).await?;
            }
        }
    }

    /// The frame of request `n`, and the index of the first record in each of its batches.
    fn place(&self, n: u64) -> (usize, u64) {
        let frames = self.frames.len() as u64;
        ((n % frames) as usize, n / frames * self.payload.records_per_batch())
    }

    async fn send(&mut self, due_ns: u64, stop: &Stop) -> Result<()> {
        let (slot, index) = self.place(self.sent_requests);
        let frame = &mut self.frames[slot];
        let timestamp_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
        let correlation_id = self.sent_requests as i32;
        frame.bytes[CORRELATION_ID_AT..][..4].copy_from_slice(&correlation_id.to_be_bytes());
        for (&partition, &position) in frame.partitions.iter().zip(&frame.batch_positions) {
            let first = Stamp { writer: self.writer, partition, index, due_ns };
            self.template.renew(&mut frame.bytes[position..], first, timestamp_ms);
        }
        let payload_bytes = frame.partitions.len() as u64 * self.payload.batch_bytes();
        stop.sent_bytes.fetch_add(payload_bytes, Ordering::Relaxed);
        self.sent_requests += 1;
        self.in_flight.push_back(due_ns);
        Ok(self.connection.send_raw(&frame.bytes).await?)
    }

    fn acknowledge(&mut self, response: Bytes) -> Result<()> {
        let due_ns = self.in_flight.pop_front().context("a response came unasked")?;
        let latency_ns = now_ns() - due_ns;
        self.traffic.latency_ns.saturating_record(latency_ns);
        if self.keeps_timings {
            self.traffic.timings.push(Timing { due_ns, latency_ns });
        }
        let (correlation_id, response) = decode_response::<ProduceRequest>(response, self.version)?;
        ensure!(correlation_id == self.traffic.requests as i32, "a response came out of order");
        let (slot, index) = self.place(self.traffic.requests);
        let answers = response.responses.first().map_or(&[][..], |t| &t.partition_responses);
        for &partition in &self.frames[slot].partitions {
            let answer = answers.iter().find(|answer| answer.index == partition);
            let answer = answer.with_context(|| format!("no answer for partition {partition}"))?;
            succeeded(answer.error_code)
                .with_context(|| format!("partition {partition} refused a batch"))?;
            let first = Stamp { writer: self.writer, partition, index, due_ns };
            let first = self.payload.form().seen(first);
            self.acked.acknowledge(first, answer.base_offset, self.payload.records_per_batch());
            self.traffic.payload_bytes += self.payload.batch_bytes();
            self.traffic.appended_bytes += self.template.bytes().len() as u64;
        }
        self.traffic.requests += 1;
        Ok(())
    }
}

fn build_frame(topic: &Topic, partitions: &[i32], batch: &Bytes, version: i16) -> Result<Frame> {
    let request = produce(&topic.key(), partitions.iter().map(|&index| (index, batch.clone())));
    let bytes = encode_request(&request, version, 0, CLIENT_ID.into())?;
    let batch_positions = positions(&bytes, partitions.iter().map(|_| &batch[..]))?;
    Ok(Frame { bytes, partitions: partitions.to_vec(), batch_positions })
}
