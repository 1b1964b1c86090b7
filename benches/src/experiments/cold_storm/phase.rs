//! One timed window on one broker, with a live stream, a replay or both. It starts with the disk
//! synced and, for a replay, the history out of the page cache.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Pid;
use tokio::time::sleep;

use super::evictor::Evictor;
use super::history::History;
use crate::broker::Broker;
use crate::load::{
    Address, LEAD_IN, LiveStream, Received, Replay, Source, StreamSpec, Timings, now_ns, reconnect,
};
use crate::measure::{ThreadTimes, Usage, evict_all, process_seconds};

#[derive(Debug, Clone, Copy)]
pub struct Live {
    pub stream: StreamSpec,
    pub evicts_tail: bool,
}

/// A client id, and what each of its connections replays.
pub struct Client {
    pub id: &'static str,
    pub sources: Vec<(Address, Source)>,
}

#[derive(Default)]
pub struct Phase {
    pub duration: Duration,
    pub live: Option<Live>,
    pub replay: Vec<Client>,
    /// Whether to receive the fetches that are under way when the window closes.
    pub completes_fetches: bool,
    /// Where a crowd of clients connects over and over.
    pub crowd: Option<Address>,
}

pub struct Outcome {
    pub window_ns: Range<u64>,
    pub usage: Usage,
    /// Of the whole live stream, which is longer than the window.
    pub timings: Timings,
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
}

impl Phase {
    pub async fn run(self, broker: &Broker, history: &History) -> Result<Outcome> {
        let pid = broker.pid();
        broker.subject().sync()?;
        if !self.replay.is_empty() {
            evict_all(&history.files()).await?;
        }
        let (jit, cpu_s) = (ThreadTimes::of_jit(&[pid]), process_seconds(pid)?);
        let outcome = match self.live {
            Some(live) => self.beside(live, pid, history).await?,
            None => self.window(pid).await?,
        };
        let cpu_s = process_seconds(pid)? - cpu_s;
        let jit_share = ThreadTimes::of_jit(&[pid]).seconds_since(&jit).map(|jit_s| jit_s / cpu_s);
        Ok(Outcome { jit_share, ..outcome })
    }

    async fn beside(self, live: Live, broker: Pid, history: &History) -> Result<Outcome> {
        let evictor = live.evicts_tail.then(|| Evictor::start(history.logs.clone())).transpose()?;
        let duration = Some(LEAD_IN + self.duration);
        let stream = LiveStream::start(&history.topic, live.stream, duration).await?;
        sleep(LEAD_IN).await;
        let outcome = self.window(broker).await?;
        let timings = stream.finish().await?;
        evictor.map(Evictor::finish).transpose()?;
        Ok(Outcome { timings, ..outcome })
    }

    async fn window(self, broker: Pid) -> Result<Outcome> {
        let (before, start_ns) = (Usage::of(&[broker])?, now_ns());
        let replays =
            self.replay.into_iter().map(|client| Replay::start(client.id, client.sources));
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
            usage: Usage::of(&[broker])?.since(before),
            timings: Timings::default(),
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
