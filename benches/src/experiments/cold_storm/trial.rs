//! One run of each variant on a broker that is up: its phases, and the figures taken from them.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::history::History;
use super::options::{ColdStorm, Variant};
use super::phase::{Outcome, Stage, Storm};
use super::targets::*;
use crate::broker::{Broker, BrokerKind, Launch, SETTLED_JIT_SHARE};
use crate::experiments::history::Log;
use crate::load::{CLIENT_ID, Received, TailSpec, Timing, quantile_ms};
use crate::measure::{confirmed_cached_bytes, peak_rss_bytes};
use crate::report::{Report, Run};

/// The replay's client id when it has a quota, or is to be told from another.
pub const BACKFILL_ID: &str = "tailrace-bench-backfill";
const SECOND_BACKFILL_ID: &str = "tailrace-bench-backfill-2";
const FEW_CONNECTIONS: usize = 2;
const DEFAULT_WARM_UP_S: u64 = 80;
const WARM_UP_PHASE: Duration = Duration::from_millis(500);
/// Far enough behind that most of what it asks for has been evicted. Its bursts spoil the timings.
const SLOW_TAIL: TailSpec =
    TailSpec { pause: Some(Duration::from_millis(300)), ..TailSpec::SINGLE };
/// The width of one point of a timeline.
const STEP_NS: u64 = 200_000_000;

pub struct Trial<'a> {
    args: &'a ColdStorm,
    pub broker: Broker,
    pub history: History,
}

impl<'a> Trial<'a> {
    /// Starts a broker on its data under `dir`.
    pub async fn start(args: &'a ColdStorm, launch: &Launch, dir: &Path) -> Result<Self> {
        let dir = dir.join(launch.kind.name());
        fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let launch = Launch { has_tls: args.tls, ..launch.clone() };
        let mut broker = Broker::start_in(&launch, &dir).await?;
        broker.use_tls(args.tls)?;
        broker.lend_cpus_to_jit()?;
        let history = History::load(&mut broker, &dir, args.history_mib).await;
        let history = history.map_err(|error| broker.explain(error, "to get its history"))?;
        Ok(Self { args, broker, history })
    }

    /// Runs short phases, unmeasured, until any JIT compiler has settled or the time is up.
    pub async fn warm_up(&self) -> Result<()> {
        let (started, limit) = (Instant::now(), self.args.launch.warm_up_limit(DEFAULT_WARM_UP_S));
        let variants = [Variant::FlushCached, Variant::Cached].into_iter().cycle();
        let outcome = async {
            for variant in variants.take_while(|_| started.elapsed() < limit) {
                let mut stage = self.stage(variant).await?;
                if stage.replay(WARM_UP_PHASE, CLIENT_ID).await?.jit_share.is_none() {
                    break;
                }
                // A compiler goes by the count of calls.
                stage.stream.mb_per_s *= if variant.flushes() { 1 } else { 4 };
                let quiet = stage.phase(4 * WARM_UP_PHASE, Storm::None).await?;
                if !variant.flushes() && quiet.jit_share < Some(SETTLED_JIT_SHARE) {
                    break;
                }
            }
            self.history.evict_and_settle().await
        };
        outcome.await.map_err(|error| self.broker.explain(error, "to warm up"))
    }

    pub async fn measure(&self, variant: Variant, report: &mut Report) -> Result<()> {
        let runs = async {
            let stage = self.stage(variant).await?;
            Ok(match variant {
                Variant::Idle => {
                    let replay = stage.replay(self.args.short_storm(), CLIENT_ID).await?;
                    vec![with_replay(Run::default(), &stage, &replay)?]
                }
                Variant::Handshakes => vec![self.handshakes(&stage).await?],
                Variant::Fairness => vec![self.fairness(&stage).await?],
                _ if Variant::FOOTPRINT.contains(&variant) => vec![self.footprint(stage).await?],
                _ => self.latency(&stage).await?,
            })
        };
        let runs = runs.await.map_err(|it| self.broker.explain(it, &format!("in {variant}")))?;
        for (name, run) in [self.broker.kind.name(), KAFKA_WITH_QUOTA].into_iter().zip(runs) {
            report.add(&variant.to_string(), name, run);
        }
        Ok(())
    }

    async fn stage(&self, variant: Variant) -> Result<Stage<'_>> {
        let Self { args, broker, history } = self;
        if variant != Variant::Idle {
            let records = if variant.flushes() { 1 } else { i64::MAX };
            broker.cluster.set_topic_config(&history.topic, "flush.messages", records).await?;
        }
        Ok(Stage { broker, history, variant, stream: args.live.stream() })
    }

    /// A quiet phase and a storm, and on Kafka another storm under a quota. The runs share the
    /// quiet phase.
    async fn latency(&self, stage: &Stage<'_>) -> Result<Vec<Run>> {
        let (quiet_time, storm_time) = (self.args.live.quiet, self.args.storm);
        let has_quota = self.broker.kind == BrokerKind::Kafka && self.args.quota > 0;
        let quiet = stage.phase(quiet_time, Storm::None).await?;
        let mut runs = Vec::new();
        for client_id in [CLIENT_ID].into_iter().chain(has_quota.then_some(BACKFILL_ID)) {
            if !runs.is_empty() {
                self.history.evict_and_settle().await?;
            }
            let storm = stage.replay(storm_time, client_id).await?;
            let mut run = with_replay(latencies(&quiet, &storm)?, stage, &storm)?;
            run.set(JIT, quiet.jit_share.map(|share| share * 100.0));
            for (figure, phase, from, length) in [
                (QUIET_PRODUCE_P99, &quiet, Duration::ZERO, quiet_time),
                (STORM_PRODUCE_P99, &storm, quiet_time, storm_time),
            ] {
                let p99s = timeline(&phase.timings.produce, phase.window_ns.start, length);
                let middle_s =
                    |step: u64| from.as_secs_f64() + (step * STEP_NS + STEP_NS / 2) as f64 / 1e9;
                run.set_series(figure, (0..).map(middle_s).zip(p99s));
            }
            runs.push(run);
        }
        Ok(runs)
    }

    /// A quiet phase, then a storm of new connections and no replay.
    async fn handshakes(&self, stage: &Stage<'_>) -> Result<Run> {
        let quiet = stage.phase(self.args.live.quiet, Storm::None).await?;
        let storm = stage.phase(self.args.storm, Storm::Crowd).await?;
        let mut run = latencies(&quiet, &storm)?;
        run.set(HANDSHAKES, storm.connections as f64 / self.args.storm.as_secs_f64());
        Ok(with_cpu(run, &storm))
    }

    async fn fairness(&self, stage: &Stage<'_>) -> Result<Run> {
        let (many, few) = self.history.halves.split_at(self.history.halves.len() - FEW_CONNECTIONS);
        let clients = [(BACKFILL_ID, many), (SECOND_BACKFILL_ID, few)];
        let storm = stage.phase(self.args.short_storm(), Storm::Replay(&clients)).await?;
        let rate =
            |client: usize| storm.per_second(storm.replayed[client].bytes.max(1) as f64 / 1e6);
        let (many, few) = (rate(0), rate(1));
        let ratio = many.max(few) / many.min(few);
        let run = Run::of([(MANY_RATE, many), (FEW_RATE, few), (FASTER_OVER_SLOWER, ratio)]);
        with_replay(run, stage, &storm)
    }

    async fn footprint(&self, mut stage: Stage<'_>) -> Result<Run> {
        stage.stream.tails = &[TailSpec::TIMED, SLOW_TAIL];
        let quiet = stage.phase(self.args.live.quiet / 2, Storm::None).await?;
        let quiet_mb_per_s = quiet.per_second(quiet.usage.disk_read_bytes as f64 / 1e6);
        let before = self.fetched_disk_bytes().await;
        let storm = stage.replay(self.args.short_storm(), CLIENT_ID).await?;
        let counted =
            self.fetched_disk_bytes().await.zip(before).map(|(after, before)| after - before);
        let received = storm.received.bytes as f64;
        let mut run = Run::default();
        run.set(QUIET_DISK, quiet_mb_per_s * 100.0 / f64::from(stage.stream.mb_per_s));
        run.set(DISK_BEYOND_REPLAY, counted.map(|bytes| (bytes - received).max(0.0) / 1e6));
        run.set(DISK_COUNTED, counted.map(|bytes| bytes * 100.0 / received.max(1.0)));
        with_replay(run, &stage, &storm)
    }

    /// The record bytes that Tailrace has fetched from a disk, or `None` if it does not say.
    async fn fetched_disk_bytes(&self) -> Option<f64> {
        self.broker.metric("tailrace_fetch_source_bytes_total", r#"source="disk""#).await.ok()?
    }
}

/// Call it before another phase evicts what the replay left.
fn with_replay(mut run: Run, stage: &Stage<'_>, storm: &Outcome) -> Result<Run> {
    let Received { bytes, repeated_bytes } =
        storm.replayed.iter().copied().fold(Received::default(), Received::plus);
    // Bytes read twice can be cached only once.
    let distinct = storm.received.bytes.saturating_sub(storm.received.repeated_bytes).max(1);
    let peak_rss = peak_rss_bytes(stage.broker.pid()).context("cannot read the broker's RSS")?;
    let cached_bytes = confirmed_cached_bytes(&stage.history.files())?;
    run.set(REPLAY_RATE, storm.per_second(bytes as f64 / 1e6));
    run.set(DISK_RATE, storm.per_second(storm.usage.disk_read_bytes as f64 / 1e6));
    run.set(REPEATED, repeated_bytes as f64 * 100.0 / bytes.max(1) as f64);
    run.set(LEFT_IN_CACHE, cached_bytes as f64 * 100.0 / distinct as f64);
    if stage.variant.evicts_tail() {
        // Shows that the eviction worked.
        let tail = Vec::from_iter(stage.history.logs.iter().flat_map(Log::live_files));
        run.set(CACHED_TAIL, confirmed_cached_bytes(&tail)? as f64 / 1e6);
    }
    run.set(PEAK_RSS, peak_rss as f64 / f64::from(1 << 20));
    Ok(with_cpu(run, storm))
}

fn with_cpu(mut run: Run, storm: &Outcome) -> Run {
    run.set(BROKER_CPU, storm.per_second(storm.usage.broker_cpu_s) * 100.0);
    run.set(GENERATOR_CPU, storm.per_second(storm.usage.generator_cpu_s) * 100.0);
    run
}

fn latencies(quiet: &Outcome, storm: &Outcome) -> Result<Run> {
    let produce =
        |of: &Outcome, quantile| quantile_ms(&of.timings.produce, &of.window_ns, quantile);
    let end_to_end = |of: &Outcome| quantile_ms(&of.timings.end_to_end, &of.window_ns, 0.99);
    Ok(Run::of([
        (QUIET_PRODUCE_P50, produce(quiet, 0.5)?),
        (STORM_PRODUCE_P50, produce(storm, 0.5)?),
        (QUIET_PRODUCE_P99, produce(quiet, 0.99)?),
        (STORM_PRODUCE_P99, produce(storm, 0.99)?),
        (QUIET_END_TO_END_P99, end_to_end(quiet)?),
        (STORM_END_TO_END_P99, end_to_end(storm)?),
    ]))
}

/// The p99 of each step. It ends early if the window opened late and outlasted the producers.
fn timeline(timings: &[Timing], start_ns: u64, duration: Duration) -> Vec<f64> {
    let starts_ns = (0..duration.as_nanos() as u64 / STEP_NS).map(|step| start_ns + step * STEP_NS);
    starts_ns.map_while(|ns| quantile_ms(timings, &(ns..ns + STEP_NS), 0.99).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stall_shows_in_the_step_in_which_its_batches_were_due() {
        let timing = |ms: u64| Timing {
            due_ns: ms * 1_000_000,
            latency_ns: if (250..255).contains(&ms) { 900_000_000 } else { 1_000_000 },
        };
        let timings: Vec<_> = (0..600).map(timing).collect();
        assert_eq!(timeline(&timings, 0, Duration::from_millis(600)), [1.0, 900.0, 1.0]);
        assert_eq!(quantile_ms(&timings, &(0..u64::MAX), 0.99).unwrap(), 1.0);
    }
}
