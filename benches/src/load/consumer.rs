//! Consumers that check every record they fetch: [`Scanners`] read a finished topic from its start,
//! and a [`Tail`] follows one that is being written.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_kit::requests;
use tailrace_protocol::client::Connection;
use tokio::task::JoinSet;

use super::check::{Acknowledged, Checker};
use super::cluster::{PATIENCE, Topic, succeeded};
use super::payload::Payload;
use super::traffic::{Timing, Traffic, now_ns};

/// A fetch has the Java consumer's defaults, but for this shorter wait, so that a run ends promptly.
const MAX_WAIT_MS: i32 = 100;

/// A fetch session's id and the epoch of its next request.
#[derive(Debug, Clone, Copy)]
struct Session {
    id: i32,
    epoch: i32,
}

impl Session {
    const NONE: Self = Self { id: 0, epoch: -1 };
    const NEW: Self = Self { id: 0, epoch: 0 };
}

/// One connection to a leader, and the partitions that it reads.
struct Fetcher {
    connection: Connection,
    version: i16,
    topic: requests::Topic,
    partitions: Vec<i32>,
    payload: Arc<Payload>,
    traffic: Traffic,
}

impl Fetcher {
    /// Fetches from each partition and offset. Returns the session id and the answers.
    async fn fetch(
        &mut self,
        session: Session,
        positions: &[(i32, i64)],
    ) -> Result<(i32, Vec<PartitionData>)> {
        let mut request = requests::fetch(&self.topic, positions.iter().copied())
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_session_id(session.id)
            .with_session_epoch(session.epoch);
        request.topics.retain(|topic| !topic.partitions.is_empty());
        let response = self.connection.call_version(&request, self.version).await?;
        succeeded(response.error_code).context("a fetch was refused")?;
        let answers: Vec<_> = response.responses.into_iter().flat_map(|t| t.partitions).collect();
        for answer in &answers {
            succeeded(answer.error_code)
                .with_context(|| format!("cannot fetch partition {}", answer.partition_index))?;
        }
        self.traffic.requests += 1;
        Ok((response.session_id, answers))
    }

    /// Reads a partition up to its high watermark, or until `end`.
    async fn scan(
        &mut self,
        partition: i32,
        acked: &Acknowledged,
        end: Option<Instant>,
    ) -> Result<()> {
        let mut checker = Checker::new(partition, 0, self.payload.clone());
        let mut progressed = Instant::now();
        while end.is_none_or(|end| Instant::now() < end) {
            let (offset, sent) = (checker.next_offset(), Instant::now());
            let (_, answers) = self.fetch(Session::NONE, &[(partition, offset)]).await?;
            self.traffic.latency_ns.saturating_record(sent.elapsed().as_nanos() as u64);
            let [answer] = &answers[..] else { bail!("no answer for partition {partition}") };
            let record_bytes = self.payload.record_bytes();
            let records = answer.records.as_deref().unwrap_or_default();
            checker.check(records, |_| self.traffic.payload_bytes += record_bytes)?;
            if checker.next_offset() >= answer.high_watermark {
                return checker.finish(acked);
            }
            if checker.next_offset() > offset {
                progressed = sent;
            }
            ensure!(progressed.elapsed() < PATIENCE, "partition {partition} is stuck at {offset}");
        }
        Ok(())
    }

    /// Long-polls all partitions in one session, until it has read all that `acked` comes to hold.
    async fn follow(
        mut self,
        mut checkers: BTreeMap<i32, Checker>,
        spec: TailSpec,
        acked: Arc<OnceLock<Acknowledged>>,
    ) -> Result<Traffic> {
        let position = |checker: &Checker| (checker.partition(), checker.next_offset());
        let (mut session, mut moved) = (Session::NEW, Vec::new());
        let mut deadline = None;
        loop {
            if session.id == 0 {
                moved = checkers.values().map(position).collect();
            }
            let (id, answers) = self.fetch(session, &moved).await?;
            let received_ns = now_ns();
            session = if id == 0 { Session::NEW } else { Session { id, epoch: session.epoch + 1 } };
            moved.clear();
            for answer in answers {
                let checker = checkers.get_mut(&answer.partition_index);
                let checker = checker.context("a fetch returned a partition unasked")?;
                let before = checker.next_offset();
                checker.check(answer.records.as_deref().unwrap_or_default(), |stamp| {
                    self.traffic.payload_bytes += self.payload.record_bytes();
                    let latency_ns = received_ns.saturating_sub(stamp.due_ns);
                    self.traffic.latency_ns.saturating_record(latency_ns);
                    if spec.keeps_timings && stamp.index % self.payload.records_per_batch() == 0 {
                        self.traffic.timings.push(Timing { due_ns: stamp.due_ns, latency_ns });
                    }
                })?;
                if checker.next_offset() > before {
                    moved.push(position(checker));
                }
            }
            let Some(acked) = acked.get() else {
                if let Some(pause) = spec.pause {
                    tokio::time::sleep(pause).await;
                }
                continue;
            };
            let caught_up = |c: &Checker| c.records_read() >= acked.records_in(c.partition());
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
            if checkers.values().all(caught_up) || Instant::now() > deadline {
                checkers.values().try_for_each(|checker| checker.finish(acked))?;
                return Ok(self.traffic);
            }
        }
    }
}

/// Connections that share out a topic's partitions and read them one at a time, 1 MiB a fetch.
pub struct Scanners(Vec<Fetcher>);

impl Scanners {
    pub async fn connect(topic: &Topic, payload: &Arc<Payload>, count: usize) -> Result<Self> {
        share_out(topic, payload, count).await.map(Self)
    }

    /// Reads the whole topic once, or over and over for a time. Latency is each fetch's round trip.
    pub async fn run(
        self,
        acked: &Arc<Acknowledged>,
        repeat_for: Option<Duration>,
    ) -> Result<Traffic> {
        let end = repeat_for.map(|duration| Instant::now() + duration);
        let scan = |mut fetcher: Fetcher| {
            let acked = acked.clone();
            async move {
                let partitions = fetcher.partitions.clone();
                loop {
                    for &partition in &partitions {
                        fetcher.scan(partition, &acked, end).await?;
                    }
                    if end.is_none_or(|end| Instant::now() >= end) {
                        return Ok(fetcher.traffic);
                    }
                }
            }
        };
        total(self.0.into_iter().map(scan).collect()).await
    }
}

/// How to follow a topic.
#[derive(Debug, Clone, Copy)]
pub struct TailSpec {
    /// To each leader. They share out its partitions.
    pub connections: usize,
    /// Between a response and the next fetch.
    pub pause: Option<Duration>,
    /// Whether to keep each batch's [`Timing`].
    pub keeps_timings: bool,
}

impl TailSpec {
    pub const SINGLE: Self = Self { connections: 1, pause: None, keeps_timings: false };
    /// Two connections, which time each batch.
    pub const TIMED: Self = Self { connections: 2, pause: None, keeps_timings: true };
}

/// Consumers that follow every partition from its present end.
pub struct Tail {
    acked: Arc<OnceLock<Acknowledged>>,
    tasks: JoinSet<Result<Traffic>>,
}

impl Tail {
    /// Each of `specs` reads all the records.
    pub async fn start(topic: &Topic, payload: &Arc<Payload>, specs: &[TailSpec]) -> Result<Self> {
        let mut tail = Self { acked: Arc::default(), tasks: JoinSet::new() };
        let ends = topic.end_offsets().await?;
        let checker = |&partition: &i32| {
            let end = ends.get(&partition).context("ListOffsets left out a partition")?;
            Ok((partition, Checker::new(partition, *end, payload.clone())))
        };
        for &spec in specs {
            for fetcher in share_out(topic, payload, spec.connections).await? {
                let checkers = fetcher.partitions.iter().map(checker).collect::<Result<_>>()?;
                tail.tasks.spawn(fetcher.follow(checkers, spec, tail.acked.clone()));
            }
        }
        Ok(tail)
    }

    /// Waits until all of `acked` is read. Latency runs from the time each record was due to be sent.
    pub async fn finish(self, acked: Acknowledged) -> Result<Traffic> {
        self.acked.get_or_init(|| acked);
        total(self.tasks).await
    }
}

/// Opens `count` connections to each leader, but no more than it has partitions.
async fn share_out(topic: &Topic, payload: &Arc<Payload>, count: usize) -> Result<Vec<Fetcher>> {
    let mut fetchers = Vec::new();
    for (address, partitions) in &topic.leaders {
        for first in 0..count.min(partitions.len()) {
            let connection = address.connect().await?;
            fetchers.push(Fetcher {
                version: topic.version::<FetchRequest>(&connection)?,
                connection,
                topic: topic.key(),
                partitions: partitions[first..].iter().step_by(count).copied().collect(),
                payload: payload.clone(),
                traffic: Traffic::default(),
            });
        }
    }
    Ok(fetchers)
}

async fn total(mut tasks: JoinSet<Result<Traffic>>) -> Result<Traffic> {
    let mut traffic = Traffic::default();
    while let Some(part) = tasks.join_next().await {
        traffic.add(&part?.context("a consumer failed")?);
    }
    Ok(traffic)
}
