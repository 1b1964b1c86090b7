//! One timed window on one broker, with a live stream, a replay or both. It starts with the disk
//! synced and, for a replay, the history out of the page cache.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use tokio::time::sleep;

use super::evictor::Evictor;
use super::history::{BATCH_BYTES, History, RECORD_BYTES};
use crate::broker::Broker;
use crate::load::{
    Address, Payload, Plan, ProducerSpec, Producers, Received, Replay, Source, Tail, TailSpec,
    Timing, now_ns, reconnect,
};
use crate::measure::{Subject, ThreadTimes, disk_read_bytes, process_seconds};

/// The live stream runs this long before the window opens.
const LEAD_IN: Duration = Duration::from_millis(400);
const TAIL: TailSpec = TailSpec { connections: 2, pause: None, keeps_timings: true };
/// Far enough behind that most of what it asks for has been evicted.
const SLOW_TAIL: TailSpec =
    TailSpec { pause: Some(Duration::from_millis(300)), ..TailSpec::SINGLE };

#[derive(Debug, Clone, Copy)]
pub struct Live {
    pub mb_per_s: u32,
    pub connections: usize,
    pub evicts_tail: bool,
    /// Adds a consumer that pauses between fetches. Its bursts spoil the timings.
    pub has_slow_consumer: bool,
}

/// A client id, and what each of its connections replays.
pub type Client = (&'static str, Vec<(Address, Source)>);

pub struct Phase {
    pub duration: Duration,
    pub live: Option<Live>,
    pub replay: Vec<Client>,
    /// Whether to receive the fetches that are under way when the window closes.
    pub completes_fetches: bool,
    /// Where a crowd of clients connects over and over.
    pub crowd: Option<Address>,
}

/// The counters at one edge of the window, or their growth across it.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    pub broker_cpu_s: f64,
    pub generator_cpu_s: f64,
    pub disk_read_bytes: u64,
}

impl Usage {
    fn of(broker: Pid) -> Result<Self> {
        Ok(Self {
            broker_cpu_s: process_seconds(broker)?,
            generator_cpu_s: process_seconds(Pid::this())?,
            disk_read_bytes: disk_read_bytes(broker).context("cannot count the broker's reads")?,
        })
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            broker_cpu_s: self.broker_cpu_s - earlier.broker_cpu_s,
            generator_cpu_s: self.generator_cpu_s - earlier.generator_cpu_s,
            disk_read_bytes: self.disk_read_bytes - earlier.disk_read_bytes,
        }
    }
}

pub struct Outcome {
    window_ns: Range<u64>,
    pub usage: Usage,
    /// Of the batches that were due in the window, with that time counted from its start.
    pub produce: Vec<Timing>,
    pub end_to_end: Vec<Timing>,
    /// By each replaying client, within the window.
    pub replayed: Vec<Received>,
    /// The same, up to each client's end.
    pub received: Vec<Received>,
    /// Made by the crowd.
    pub connections: u64,
    /// How much of a JVM's CPU went on compiling.
    pub jit_share: Option<f64>,
}

impl Outcome {
    pub fn seconds(&self) -> f64 {
        (self.window_ns.end - self.window_ns.start) as f64 / 1e9
    }

    fn within_window(&self, timings: Vec<Timing>) -> Vec<Timing> {
        let within = timings.into_iter().filter(|timing| self.window_ns.contains(&timing.due_ns));
        within.map(|t| Timing { due_ns: t.due_ns - self.window_ns.start, ..t }).collect()
    }
}

impl Phase {
    pub async fn run(self, broker: &Broker, history: &History) -> Result<Outcome> {
        let pid = broker.pid();
        Subject { pids: vec![pid], data_dir: Some(broker.data_dir.clone()) }.sync()?;
        if !self.replay.is_empty() {
            history.evict().await?;
        }
        let (jit, cpu_s) = (ThreadTimes::of_jit(&[pid]), process_seconds(pid)?);
        let mut outcome = match self.live {
            Some(live) => self.beside(live, pid, history).await?,
            None => self.window(pid).await?,
        };
        let cpu_s = process_seconds(pid)? - cpu_s;
        outcome.jit_share =
            ThreadTimes::of_jit(&[pid]).seconds_since(&jit).map(|jit_s| jit_s / cpu_s);
        Ok(outcome)
    }

    async fn beside(self, live: Live, broker: Pid, history: &History) -> Result<Outcome> {
        let (topic, payload) = (&history.topic, Arc::new(Payload::new(RECORD_BYTES, BATCH_BYTES)));
        let evictor = live.evicts_tail.then(|| Evictor::start(history.logs.clone())).transpose()?;
        let spec =
            ProducerSpec { connections: live.connections, in_flight: 5, batches_per_request: 1 };
        let producers = Producers::connect(topic, &payload, spec).await?.with_timings();
        let tail = Tail::start(topic, &payload, TAIL).await?;
        let slow_tail = match live.has_slow_consumer {
            true => Some(Tail::start(topic, &payload, SLOW_TAIL).await?),
            false => None,
        };
        let plan = Plan {
            duration: LEAD_IN + self.duration,
            max_payload_bytes: u64::MAX,
            requests_per_second: Some((live.mb_per_s * 1_000_000).div_ceil(BATCH_BYTES as u32)),
        };
        let window = async {
            sleep(LEAD_IN).await;
            self.window(broker).await
        };
        let ((produced, ledger), mut outcome) = tokio::try_join!(producers.run(plan), window)?;
        if let Some(slow_tail) = slow_tail {
            slow_tail.finish(ledger.clone()).await?;
        }
        outcome.end_to_end = outcome.within_window(tail.finish(ledger).await?.timings);
        outcome.produce = outcome.within_window(produced.timings);
        evictor.map(Evictor::finish).transpose()?;
        Ok(outcome)
    }

    async fn window(self, broker: Pid) -> Result<Outcome> {
        let (before, start_ns) = (Usage::of(broker)?, now_ns());
        let replays = self.replay.into_iter().map(|(id, sources)| Replay::start(id, sources));
        let replays = replays.collect::<Result<Vec<_>>>()?;
        let connections = match self.crowd {
            Some(address) => reconnect(address, self.duration).await?,
            None => {
                sleep(self.duration).await;
                0
            }
        };
        let mut outcome = Outcome {
            window_ns: start_ns..now_ns(),
            replayed: replays.iter().map(Replay::received).collect(),
            usage: Usage::of(broker)?.since(before),
            produce: Vec::new(),
            end_to_end: Vec::new(),
            received: Vec::new(),
            connections,
            jit_share: None,
        };
        for replay in replays {
            outcome.received.push(replay.finish(self.completes_fetches).await?);
        }
        Ok(outcome)
    }
}
