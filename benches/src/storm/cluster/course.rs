//! One cluster's run: the history, a warm-up, and then one live stream that lasts through the quiet
//! phase, the storm and the hold.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::history::History;
use super::nodes::{HOLDERS, NEWCOMER, Nodes, POLL_PAUSE, eventually, placement};
use super::report::{Figures, Phase};
use super::tally::{Followers, Tally};
use crate::broker::SETTLED_JIT_SHARE;
use crate::cli::ClusterStormArgs;
use crate::load::{
    CLIENT_ID, Observer, Payload, Plan, ProducerSpec, Producers, Replay, Tail, TailSpec, Timing,
    Topic, now_ns,
};
use crate::measure::{Keep, Subject, ThreadTimes, disk_read_bytes, evict, log_bytes};
use crate::storm::history::{BATCH_BYTES, MAX_WRITE_TIME, RECORD_BYTES, SETTLING_TIME, evict_all};
use crate::storm::trial::quantile_ms;

const LIVE_SEGMENT_BYTES: u64 = 128 << 20;
const PRODUCERS: ProducerSpec =
    ProducerSpec { connections: 4, in_flight: 5, batches_per_request: 1 };
const DEFAULT_WARM_UP_S: u64 = 80;
const WARM_UP_STEP: Duration = Duration::from_secs(4);
/// A compiler goes by the count of calls.
const WARM_UP_SPEED: u32 = 3;

pub async fn run(args: &ClusterStormArgs, nodes: &mut Nodes) -> Result<Figures> {
    let mut observer = nodes.form().await?;
    eprintln!("Writing {} MiB of history", args.history_mib);
    let history = History::write(nodes, args.history_mib).await?;
    let live = nodes.create_topic(LIVE_SEGMENT_BYTES).await?;
    eprintln!("Warming up");
    let limit = Duration::from_secs(args.launch.max_warm_up.unwrap_or(DEFAULT_WARM_UP_S));
    beside_stream(&live, args.live_rate * WARM_UP_SPEED, warm_up(nodes, limit)).await?;
    Subject { pids: Vec::new(), data_dir: Some(nodes.brokers[0].data_dir.clone()) }.sync()?;
    evict_all(&history.files).await?;
    let is_whole = async || Ok(missing(&mut observer, [&history.topic, &live]).await? == 0);
    eventually("every replica is in sync", is_whole).await?;

    let course = Course { args, nodes, history: &history, live: &live };
    let (timings, events) = beside_stream(&live, args.live_rate, course.run(&mut observer)).await?;
    let Events { edges: [start, onset, finish, end], replay_s, rebuild_s, passes, most_missing } =
        events;
    let (storm, whole) = (finish.tally.since(&onset.tally), end.tally.since(&start.tally));
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    Ok(Figures {
        quiet: phase(&start..&onset, &timings)?,
        storm: phase(&onset..&finish, &timings)?,
        replay_s,
        rebuild_s,
        passes,
        held_s: (end.at_ns - onset.at_ns) as f64 / 1e9,
        isr_shrinks: whole.isr_shrinks,
        most_missing,
        in_sync_disk_bytes: whole.in_sync_bytes,
        catch_up_disk_mib: storm.catch_up_bytes.map(mib),
        storm_disk_mib: mib(finish.disk_read_bytes - onset.disk_read_bytes),
    })
}

/// Runs `work` beside a live stream, whose consumers check every record. Returns its batches' timings.
async fn beside_stream<T>(
    topic: &Topic,
    mb_per_s: u32,
    work: impl Future<Output = Result<T>>,
) -> Result<(Vec<Timing>, T)> {
    let payload = Arc::new(Payload::new(RECORD_BYTES, BATCH_BYTES));
    let producers = Producers::connect(topic, &payload, PRODUCERS).await?.with_timings();
    let tail = Tail::start(topic, &payload, TailSpec::SINGLE).await?;
    let sending = producers.start(Plan {
        duration: MAX_WRITE_TIME,
        max_payload_bytes: u64::MAX,
        requests_per_second: Some((mb_per_s * 1_000_000).div_ceil(BATCH_BYTES as u32)),
    })?;
    let outcome = work.await?;
    let (produced, ledger) = sending.stop().await?;
    tail.finish(ledger).await?;
    Ok((produced.timings, outcome))
}

/// Waits until any JIT compilers have settled or the time is up.
async fn warm_up(nodes: &Nodes, limit: Duration) -> Result<()> {
    let started = Instant::now();
    while started.elapsed() < limit {
        let before = Edge::take(nodes).await?;
        sleep(WARM_UP_STEP).await;
        if Edge::take(nodes).await?.jit_share_since(&before) < Some(SETTLED_JIT_SHARE) {
            break;
        }
    }
    Ok(())
}

/// How many of the first three brokers' replicas are out of their ISR.
async fn missing(observer: &mut Observer, topics: [&Topic; 2]) -> Result<usize> {
    let mut missing = 0;
    for topic in topics {
        for isr in observer.in_sync(topic).await? {
            missing += HOLDERS.saturating_sub(isr.iter().filter(|&&id| id != NEWCOMER).count());
        }
    }
    Ok(missing)
}

/// The counters where one phase meets the next.
struct Edge {
    at_ns: u64,
    cpu_s: f64,
    jit: Vec<ThreadTimes>,
    disk_read_bytes: u64,
    tally: Tally,
}

impl Edge {
    async fn take(nodes: &Nodes) -> Result<Self> {
        let pids = || nodes.brokers.iter().map(|broker| broker.pid());
        Ok(Self {
            at_ns: now_ns(),
            cpu_s: nodes.cpu_seconds()?,
            jit: pids().map(|pid| ThreadTimes::of_jit(&[pid])).collect(),
            disk_read_bytes: pids()
                .map(disk_read_bytes)
                .sum::<Option<_>>()
                .context("cannot count a broker's reads")?,
            tally: nodes.tally().await?,
        })
    }

    fn jit_share_since(&self, earlier: &Self) -> Option<f64> {
        let each = self.jit.iter().zip(&earlier.jit).map(|(now, then)| now.seconds_since(then));
        Some(each.sum::<Option<f64>>()? / (self.cpu_s - earlier.cpu_s))
    }
}

fn phase(Range { start, end }: Range<&Edge>, timings: &[Timing]) -> Result<Phase> {
    let due = || timings.iter().filter(|timing| (start.at_ns..end.at_ns).contains(&timing.due_ns));
    let (tally, seconds) = (end.tally.since(&start.tally), (end.at_ns - start.at_ns) as f64 / 1e9);
    Ok(Phase {
        seconds,
        produce_p50_ms: quantile_ms(due(), 0.5)?,
        produce_p99_ms: quantile_ms(due(), 0.99)?,
        in_sync_fetches: tally.fetches(Followers::InSync),
        in_sync_fetch_p99_ms: tally.fetch_p99_ms(Followers::InSync),
        follower_fetches: tally.fetches(Followers::All),
        follower_fetch_p99_ms: tally.fetch_p99_ms(Followers::All),
        commit_p99_ms: tally.commit_p99(),
        broker_cpu_percent: (end.cpu_s - start.cpu_s) * 100.0 / seconds,
        jit_percent: end.jit_share_since(start).map(|share| share * 100.0),
    })
}

struct Events {
    /// Around the quiet phase, the storm and the hold.
    edges: [Edge; 4],
    replay_s: Option<f64>,
    rebuild_s: Option<f64>,
    passes: u32,
    most_missing: usize,
}

struct Course<'a> {
    args: &'a ClusterStormArgs,
    nodes: &'a Nodes,
    history: &'a History,
    live: &'a Topic,
}

impl Course<'_> {
    async fn run(&self, observer: &mut Observer) -> Result<Events> {
        sleep(SETTLING_TIME).await;
        eprintln!("Quiet");
        let start = Edge::take(self.nodes).await?;
        sleep(self.args.quiet).await;
        eprintln!("Storm");
        let onset = Edge::take(self.nodes).await?;
        observer.reassign(&self.history.topic, &placement(Some(NEWCOMER))).await?;
        let seconds = || (now_ns() - onset.at_ns) as f64 / 1e9;
        let (replay_s, passes) = (Cell::new(None), Cell::new(0));
        let replay = async {
            loop {
                self.replay().await?;
                replay_s.set(replay_s.get().or(Some(seconds())));
                passes.set(passes.get() + 1);
                let files = self.history.files.clone();
                spawn_blocking(move || {
                    files.iter().try_for_each(|file| evict(file, Keep::Nothing))
                })
                .await??;
            }
        };
        let watch = async {
            let (mut rebuild_s, mut most_missing, mut finish) = (None, 0, None);
            let finish = loop {
                sleep(POLL_PAUSE).await;
                most_missing =
                    most_missing.max(missing(observer, [&self.history.topic, self.live]).await?);
                if rebuild_s.is_none() && self.is_rebuilt(observer).await? {
                    rebuild_s = Some(seconds());
                }
                let are_done = rebuild_s.and(replay_s.get()).is_some();
                if finish.is_none() && (are_done || seconds() > self.args.limit.as_secs_f64()) {
                    finish = Some((Edge::take(self.nodes).await?, replay_s.get(), rebuild_s));
                }
                if let Some(finish) = finish.take_if(|_| seconds() > self.args.hold.as_secs_f64()) {
                    break finish;
                }
            };
            anyhow::Ok((finish, most_missing))
        };
        let ((finish, replay_s, rebuild_s), most_missing) = tokio::select! {
            watched = watch => watched?,
            failed = replay => return failed,
        };
        let edges = [start, onset, finish, Edge::take(self.nodes).await?];
        Ok(Events { edges, replay_s, rebuild_s, passes: passes.get(), most_missing })
    }

    async fn replay(&self) -> Result<()> {
        let bytes = Replay::start(CLIENT_ID, self.history.sources())?.complete().await?.bytes;
        ensure!(bytes >= self.history.size_bytes, "the replay ended after only {bytes} bytes");
        Ok(())
    }

    async fn is_rebuilt(&self, observer: &mut Observer) -> Result<bool> {
        let History { topic, size_bytes, .. } = self.history;
        if !observer.in_sync(topic).await?.iter().all(|isr| isr.contains(&NEWCOMER)) {
            return Ok(false);
        }
        let held_bytes = log_bytes(&self.nodes.brokers[HOLDERS].data_dir, &topic.name);
        ensure!(
            held_bytes == *size_bytes,
            "the new replicas are in sync with {held_bytes} of {size_bytes} bytes"
        );
        Ok(true)
    }
}
