//! One cluster's run: the history, a warm-up, and then one live stream that lasts through the quiet
//! phase, the storm and the hold.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::history::{
    HOLDERS, History, NEWCOMER, POLL_PAUSE, SETTLE_TIMEOUT, create_topic, replicas,
};
use super::options::ClusterStorm;
use super::tally::{Count, Tally, Times};
use super::targets::*;
use crate::broker::{Broker, SETTLED_JIT_SHARE};
use crate::load::{
    CLIENT_ID, LiveStream, Observer, Replay, StreamSpec, TailSpec, Timing, Topic, now_ns,
    quantile_ms,
};
use crate::measure::{
    Keep, SETTLING_TIME, ThreadTimes, Usage, await_segments, evict, evict_all, log_bytes,
    metrics_page,
};
use crate::report::Run;
use crate::wait::until;

const LIVE_SEGMENT_BYTES: i64 = 128 << 20;
const DEFAULT_WARM_UP_S: u64 = 80;
const WARM_UP_STEP: Duration = Duration::from_secs(4);
/// A compiler goes by the count of calls.
const WARM_UP_SPEED: u32 = 3;

/// Returns each phase's name and figures.
pub async fn run(args: &ClusterStorm, brokers: &mut Broker) -> Result<[(&'static str, Run); 3]> {
    brokers.await_ready().await?;
    // No consumer keeps the fourth busy.
    let mut observer = brokers.observer(HOLDERS).await?;
    eprintln!("Writing {} MiB of history", args.history_mib);
    let history = &History::write(brokers, args.history_mib).await?;
    let live = &create_topic(brokers, LIVE_SEGMENT_BYTES).await?;
    let course = Course { args, brokers, history, live };
    eprintln!("Warming up");
    course.warm_up().await?;
    brokers.subject().sync()?;
    evict_all(&history.files).await?;
    let is_whole = async || Ok(course.missing(&mut observer).await? == 0);
    until("every replica is in sync", SETTLE_TIMEOUT, POLL_PAUSE, is_whole).await?;

    let stream = course.stream(args.live_rate).await?;
    sleep(SETTLING_TIME).await;
    eprintln!("Quiet");
    let start = Edge::take(brokers).await?;
    sleep(args.quiet).await;
    eprintln!("Storm");
    let onset = Edge::take(brokers).await?;
    let (finish, mut whole) = course.storm(&mut observer, onset.at_ns).await?;
    let end = Edge::take(brokers).await?;
    let timings = stream.finish().await?.produce;
    let tally = end.tally.since(&start.tally);
    whole.set(HELD, (end.at_ns - onset.at_ns) as f64 / 1e9);
    whole.set(ISR_SHRINKS, tally.get(Count::IsrShrinks));
    whole.set(IN_SYNC_DISK, tally.get(Count::InSyncBytes));
    Ok([
        (QUIET, onset.since(&start, &timings)?),
        (STORM, finish.since(&onset, &timings)?),
        (WHOLE, whole),
    ])
}

/// The counters of all the brokers where one phase meets the next.
struct Edge {
    at_ns: u64,
    usage: Usage,
    jit: ThreadTimes,
    tally: Tally,
}

impl Edge {
    async fn take(brokers: &Broker) -> Result<Self> {
        let (at_ns, pids) = (now_ns(), brokers.pids());
        let (usage, jit) = (Usage::of(&pids)?, ThreadTimes::of_jit(&pids));
        let mut pages: JoinSet<_> = brokers.http_addresses().map(metrics_page).collect();
        let mut tally = Tally::default();
        while let Some(page) = pages.join_next().await {
            tally.add_page(brokers.kind, &page??);
        }
        Ok(Self { at_ns, usage, jit, tally })
    }

    fn jit_share_since(&self, start: &Self) -> Option<f64> {
        Some(self.jit.seconds_since(&start.jit)? / self.usage.since(start.usage).broker_cpu_s)
    }

    /// The figures of the phase that ends here.
    fn since(&self, start: &Self, timings: &[Timing]) -> Result<Run> {
        let (tally, usage) = (self.tally.since(&start.tally), self.usage.since(start.usage));
        let (window_ns, seconds) =
            (start.at_ns..self.at_ns, (self.at_ns - start.at_ns) as f64 / 1e9);
        let mib = |bytes: f64| bytes / f64::from(1 << 20);
        let mut run = Run::of([(SECONDS, seconds)]);
        run.set(PRODUCE_P50, quantile_ms(timings, &window_ns, 0.5)?);
        run.set(PRODUCE_P99, quantile_ms(timings, &window_ns, 0.99)?);
        run.set(COMMIT_P99, tally.p99_ms(Times::Commit));
        run.set(COMMIT_P99_FLOOR, tally.p99(Times::Commit).map(|range| range.low));
        run.set(IN_SYNC_P99, tally.p99_ms(Times::InSyncFetch));
        run.set(IN_SYNC_FETCHES, tally.total(Times::InSyncFetch) as f64);
        run.set(FOLLOWER_P99, tally.p99_ms(Times::Fetch));
        run.set(FOLLOWER_FETCHES, tally.total(Times::Fetch) as f64);
        run.set(DISK, mib(usage.disk_read_bytes as f64));
        run.set(CATCH_UP_DISK, tally.get(Count::CatchUpBytes).map(mib));
        run.set(BROKER_CPU, usage.broker_cpu_s * 100.0 / seconds);
        run.set(JIT, self.jit_share_since(start).map(|share| share * 100.0));
        Ok(run)
    }
}

struct Course<'a> {
    args: &'a ClusterStorm,
    brokers: &'a Broker,
    history: &'a History,
    live: &'a Topic,
}

impl Course<'_> {
    async fn stream(&self, mb_per_s: u32) -> Result<LiveStream> {
        let spec = StreamSpec { mb_per_s, connections: 4, tails: &[TailSpec::SINGLE] };
        LiveStream::start(self.live, spec, None).await
    }

    /// Runs the stream until any JIT compilers have settled or the time is up.
    async fn warm_up(&self) -> Result<()> {
        let stream = self.stream(self.args.live_rate * WARM_UP_SPEED).await?;
        let started = Instant::now();
        while started.elapsed() < self.args.launch.warm_up_limit(DEFAULT_WARM_UP_S) {
            let before = Edge::take(self.brokers).await?;
            sleep(WARM_UP_STEP).await;
            if Edge::take(self.brokers).await?.jit_share_since(&before) < Some(SETTLED_JIT_SHARE) {
                break;
            }
        }
        stream.finish().await.map(drop)
    }

    /// The storm and then the hold. Returns the edge between them, and what happened in both.
    async fn storm(&self, observer: &mut Observer, onset_ns: u64) -> Result<(Edge, Run)> {
        observer.reassign(&self.history.topic, &replicas(Some(NEWCOMER))).await?;
        let seconds = || (now_ns() - onset_ns) as f64 / 1e9;
        let (replay_s, passes) = (Cell::new(None), Cell::new(0.0));
        let replay = async {
            loop {
                self.replay().await?;
                replay_s.set(replay_s.get().or(Some(seconds())));
                passes.set(passes.get() + 1.0);
                let files = self.history.files.clone();
                let evict_all =
                    move || files.iter().try_for_each(|file| evict(file, Keep::Nothing));
                spawn_blocking(evict_all).await??;
            }
        };
        let watch = async {
            let (mut run, mut rebuild_s, mut most_missing, mut finish) =
                (Run::default(), None, 0, None);
            loop {
                sleep(POLL_PAUSE).await;
                most_missing = most_missing.max(self.missing(observer).await?);
                if rebuild_s.is_none() && self.is_rebuilt(observer).await? {
                    rebuild_s = Some(seconds());
                }
                let are_done = rebuild_s.and(replay_s.get()).is_some();
                if finish.is_none() && (are_done || seconds() > self.args.limit.as_secs_f64()) {
                    finish = Some(Edge::take(self.brokers).await?);
                    run.set(REPLAY, replay_s.get());
                    run.set(REBUILD, rebuild_s);
                    let unfinished =
                        [replay_s.get(), rebuild_s].into_iter().filter(Option::is_none);
                    run.set(UNFINISHED, unfinished.count() as f64);
                }
                if let Some(finish) = finish.take_if(|_| seconds() > self.args.hold.as_secs_f64()) {
                    run.set(PASSES, passes.get());
                    run.set(MOST_MISSING, most_missing as f64);
                    if rebuild_s.is_some() {
                        self.check_rebuilt().await?;
                    }
                    return Ok((finish, run));
                }
            }
        };
        tokio::select! {
            watched = watch => watched,
            failed = replay => failed,
        }
    }

    async fn replay(&self) -> Result<()> {
        let bytes = Replay::start(CLIENT_ID, self.history.sources.clone())?.complete().await?.bytes;
        ensure!(bytes >= self.history.size_bytes, "the replay ended after only {bytes} bytes");
        Ok(())
    }

    /// How many of the first three brokers' replicas are out of their ISR.
    async fn missing(&self, observer: &mut Observer) -> Result<usize> {
        let mut missing = 0;
        for topic in [&self.history.topic, self.live] {
            for isr in observer.in_sync(topic).await? {
                missing += HOLDERS.saturating_sub(isr.iter().filter(|&&id| id != NEWCOMER).count());
            }
        }
        Ok(missing)
    }

    async fn is_rebuilt(&self, observer: &mut Observer) -> Result<bool> {
        Ok(observer.in_sync(&self.history.topic).await?.iter().all(|isr| isr.contains(&NEWCOMER)))
    }

    /// A replica is in sync before its segments are complete, so this is not timed.
    async fn check_rebuilt(&self) -> Result<()> {
        let size_bytes = self.history.size_bytes;
        let dir = self.brokers.data_dir(HOLDERS).to_owned();
        let topic = self.history.topic.name.to_string();
        let held_bytes = spawn_blocking(move || {
            await_segments(&dir, &topic, size_bytes);
            log_bytes(&dir, &topic)
        })
        .await?;
        ensure!(
            held_bytes == size_bytes,
            "the new replicas are in sync with {held_bytes} of {size_bytes} bytes"
        );
        Ok(())
    }
}
