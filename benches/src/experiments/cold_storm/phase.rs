//! One timed window on one broker, with a live stream, a storm or both. It starts with the disk
//! synced and, for a replay, the history out of the page cache.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::evictor::Evictor;
use super::history::History;
use super::options::Variant;
use crate::broker::Broker;
use crate::load::{
    LEAD_IN, LiveStream, Received, Replay, Source, StreamSpec, Timings, now_ns, reconnect,
};
use crate::measure::{ThreadTimes, Usage, evict_all, process_seconds};

/// What goes on beside the live stream.
pub enum Storm<'a> {
    None,
    /// Each client's id, and what each of its connections replays.
    Replay(&'a [(&'static str, &'a [Source])]),
    /// A crowd of clients connects over and over.
    Crowd,
}

/// A broker that is set up for the phases of one variant.
pub struct Stage<'a> {
    pub broker: &'a Broker,
    pub history: &'a History,
    pub variant: Variant,
    pub stream: StreamSpec,
}

pub struct Outcome {
    pub window_ns: Range<u64>,
    pub usage: Usage,
    /// Of the whole live stream, which is longer than the window.
    pub timings: Timings,
    /// By each replaying client, within the window.
    pub replayed: Vec<Received>,
    /// By all of them, up to their end.
    pub received: Received,
    /// Made by the crowd.
    pub connections: u64,
    /// How much of a JVM's CPU went on compiling.
    pub jit_share: Option<f64>,
}

impl Outcome {
    pub fn per_second(&self, amount: f64) -> f64 {
        amount / ((self.window_ns.end - self.window_ns.start) as f64 / 1e9)
    }
}

impl Stage<'_> {
    /// A phase in which one client replays all of the history.
    pub async fn replay(&self, duration: Duration, client_id: &'static str) -> Result<Outcome> {
        self.phase(duration, Storm::Replay(&[(client_id, &self.history.halves)])).await
    }

    pub async fn phase(&self, duration: Duration, storm: Storm<'_>) -> Result<Outcome> {
        let Self { broker, history, variant, .. } = *self;
        let pid = broker.pid();
        broker.subject().sync()?;
        if let Storm::Replay(_) = storm {
            evict_all(&history.files()).await?;
        }
        let (jit, cpu_s) = (ThreadTimes::of_jit(&[pid]), process_seconds(pid)?);
        let evictor = variant.evicts_tail().then(|| Evictor::start(history.logs.clone()));
        let evictor = evictor.transpose()?;
        let mut stream = None;
        if variant != Variant::Idle {
            let length = Some(LEAD_IN + duration);
            stream = Some(LiveStream::start(&history.topic, self.stream, length).await?);
            sleep(LEAD_IN).await;
        }

        let (before, start_ns) = (Usage::of(&[pid])?, now_ns());
        let (mut replays, mut connections) = (Vec::new(), 0);
        if let Storm::Replay(clients) = storm {
            for &(id, sources) in clients {
                replays.push(Replay::start(id, sources.to_vec())?);
            }
        }
        match storm {
            Storm::Crowd => connections = reconnect(&broker.cluster.bootstrap, duration).await?,
            _ => sleep(duration).await,
        }
        let window_ns = start_ns..now_ns();
        let replayed = replays.iter().map(Replay::received).collect();
        let usage = Usage::of(&[pid])?.since(before);

        let mut received = Received::default();
        for replay in replays {
            // A footprint sets all that was received beside all that the broker says it read.
            received = received.plus(replay.finish(Variant::FOOTPRINT.contains(&variant)).await?);
        }
        let timings = match stream {
            Some(stream) => stream.finish().await?,
            None => Timings::default(),
        };
        evictor.map(Evictor::finish).transpose()?;
        let cpu_s = process_seconds(pid)? - cpu_s;
        let jit_share = ThreadTimes::of_jit(&[pid]).seconds_since(&jit).map(|jit_s| jit_s / cpu_s);
        Ok(Outcome { window_ns, usage, timings, replayed, received, connections, jit_share })
    }
}
