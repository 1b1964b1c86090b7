//! One run of each variant on a broker that is up: its phases, and the figures taken from them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::history::History;
use super::options::{ColdStorm, Variant};
use super::phase::{Client, Live, Outcome, Phase};
use super::targets::*;
use crate::broker::{Broker, SETTLED_JIT_SHARE};
use crate::load::{CLIENT_ID, Received, StreamSpec, TailSpec, Timing, quantile_ms};
use crate::measure::{confirmed_cached_bytes, metric, peak_rss_bytes};
use crate::report::{Doubt, Run};

/// The replay's client id when it has a quota, or is to be told from another.
pub const BACKFILL_ID: &str = "tailrace-bench-backfill";
const SECOND_BACKFILL_ID: &str = "tailrace-bench-backfill-2";
const FEW_CONNECTIONS: usize = 2;
const WARM_UP_PHASE: Duration = Duration::from_millis(500);
/// Far enough behind that most of what it asks for has been evicted. Its bursts spoil the timings.
const SLOW_TAIL: TailSpec =
    TailSpec { pause: Some(Duration::from_millis(300)), ..TailSpec::SINGLE };
/// The width of one point of a timeline.
const STEP_NS: u64 = 200_000_000;
const DOUBTED_PERCENT: f64 = 5.0;

pub struct Trial<'a> {
    pub args: &'a ColdStorm,
    pub broker: &'a Broker,
    pub history: &'a History,
}

impl Trial<'_> {
    /// Runs short phases, unmeasured, until any JIT compiler has settled or the time is up.
    pub async fn warm_up(&self, limit: Duration) -> Result<()> {
        let started = Instant::now();
        let variants = [Variant::FlushCached, Variant::Cached].into_iter().cycle();
        for variant in variants.take_while(|_| started.elapsed() < limit) {
            let mut live = self.configure(variant).await?;
            let storm = self.phase(WARM_UP_PHASE, Some(live), self.replay_as(CLIENT_ID)?).await?;
            if storm.jit_share.is_none() {
                break;
            }
            // A compiler goes by the count of calls.
            live.stream.mb_per_s *= if variant.flushes() { 1 } else { 4 };
            let quiet = self.phase(4 * WARM_UP_PHASE, Some(live), Vec::new()).await?;
            if !variant.flushes() && quiet.jit_share < Some(SETTLED_JIT_SHARE) {
                break;
            }
        }
        self.history.evict_and_settle().await
    }

    /// A quiet phase, then a storm under each client id. The runs share the quiet phase.
    pub async fn latency(&self, variant: Variant, client_ids: &[&'static str]) -> Result<Vec<Run>> {
        let ColdStorm { quiet: quiet_time, storm: storm_time, .. } = *self.args;
        let live = Some(self.configure(variant).await?);
        let quiet = self.phase(quiet_time, live, Vec::new()).await?;
        let jit_percent = quiet.jit_share.map(|share| share * 100.0);
        let mut runs = Vec::new();
        for &client_id in client_ids {
            if !runs.is_empty() {
                self.history.evict_and_settle().await?;
            }
            let storm = self.phase(storm_time, live, self.replay_as(client_id)?).await?;
            let mut run = self.with_replay(latencies(&quiet, &storm)?, &storm, variant)?;
            run.set(JIT, jit_percent);
            let was_compiling = runs.is_empty() && jit_percent > Some(DOUBTED_PERCENT);
            run.doubt_if(was_compiling, Doubt::slight("the JIT was still compiling"));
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
    pub async fn handshakes(&self) -> Result<Run> {
        let live = Some(self.configure(Variant::Handshakes).await?);
        let quiet = self.phase(self.args.quiet, live, Vec::new()).await?;
        let (duration, crowd) = (self.args.storm, Some(self.broker.cluster.bootstrap.clone()));
        let storm = Phase { duration, live, crowd, ..Phase::default() };
        let storm = storm.run(self.broker, self.history).await?;
        let mut run = latencies(&quiet, &storm)?;
        run.set(HANDSHAKES, storm.connections as f64 / duration.as_secs_f64());
        Ok(with_cpu(run, &storm))
    }

    pub async fn idle(&self) -> Result<Run> {
        let outcome = self.phase(self.args.short_storm(), None, self.replay_as(CLIENT_ID)?).await?;
        self.with_replay(Run::default(), &outcome, Variant::Idle)
    }

    pub async fn fairness(&self) -> Result<Run> {
        let live = Some(self.configure(Variant::Fairness).await?);
        let mut many = Client { id: BACKFILL_ID, sources: self.history.halves()? };
        let sources = many.sources.split_off(many.sources.len() - FEW_CONNECTIONS);
        let clients = vec![many, Client { id: SECOND_BACKFILL_ID, sources }];
        let outcome = self.phase(self.args.short_storm(), live, clients).await?;
        let [many, few] =
            [0, 1].map(|n| outcome.replayed[n].bytes.max(1) as f64 / 1e6 / outcome.seconds());
        let ratio = many.max(few) / many.min(few);
        let run = Run::of([(MANY_RATE, many), (FEW_RATE, few), (FASTER_OVER_SLOWER, ratio)]);
        self.with_replay(run, &outcome, Variant::Fairness)
    }

    pub async fn footprint(&self, variant: Variant) -> Result<Run> {
        let mut live = self.configure(variant).await?;
        live.stream.tails = &[TailSpec::TIMED, SLOW_TAIL];
        let quiet = self.phase(self.args.quiet / 2, Some(live), Vec::new()).await?;
        let stream_bytes = f64::from(live.stream.mb_per_s) * 1e6 * quiet.seconds();
        let before = self.fetched_disk_bytes().await;
        let (duration, replay) = (self.args.short_storm(), self.replay_as(CLIENT_ID)?);
        let storm =
            Phase { duration, live: Some(live), replay, completes_fetches: true, crowd: None };
        let storm = storm.run(self.broker, self.history).await?;
        let counted =
            self.fetched_disk_bytes().await.zip(before).map(|(after, before)| after - before);
        let received = total(&storm.received).bytes as f64;
        let mut run =
            Run::of([(QUIET_DISK, quiet.usage.disk_read_bytes as f64 * 100.0 / stream_bytes)]);
        run.set(DISK_BEYOND_REPLAY, counted.map(|bytes| (bytes - received).max(0.0) / 1e6));
        run.set(DISK_COUNTED, counted.map(|bytes| bytes * 100.0 / received.max(1.0)));
        self.with_replay(run, &storm, variant)
    }

    /// The record bytes that Tailrace has fetched from a disk, or `None` if it does not say.
    async fn fetched_disk_bytes(&self) -> Option<f64> {
        let address = self.broker.http_addresses().next()?;
        metric(address, "tailrace_fetch_source_bytes_total", r#"source="disk""#).await.ok()?
    }

    async fn configure(&self, variant: Variant) -> Result<Live> {
        let records = if variant.flushes() { 1 } else { i64::MAX };
        self.broker
            .cluster
            .set_topic_config(&self.history.topic, "flush.messages", records)
            .await?;
        let ColdStorm { live_rate: mb_per_s, connections, .. } = *self.args;
        let stream = StreamSpec { mb_per_s, connections, tails: &[TailSpec::TIMED] };
        Ok(Live { stream, evicts_tail: variant.evicts_tail() })
    }

    fn replay_as(&self, id: &'static str) -> Result<Vec<Client>> {
        Ok(vec![Client { id, sources: self.history.halves()? }])
    }

    async fn phase(
        &self,
        duration: Duration,
        live: Option<Live>,
        replay: Vec<Client>,
    ) -> Result<Outcome> {
        Phase { duration, live, replay, ..Phase::default() }.run(self.broker, self.history).await
    }

    /// Call it before another phase evicts what the replay left.
    fn with_replay(&self, mut run: Run, outcome: &Outcome, variant: Variant) -> Result<Run> {
        let Received { bytes, repeated_bytes } = total(&outcome.replayed);
        let repeated_percent = repeated_bytes as f64 * 100.0 / bytes.max(1) as f64;
        // Bytes read twice can be cached only once.
        let in_all = total(&outcome.received);
        let distinct = in_all.bytes.saturating_sub(in_all.repeated_bytes).max(1) as f64;
        let peak_rss = peak_rss_bytes(self.broker.pid()).context("cannot read the broker's RSS")?;
        let cached_percent =
            confirmed_cached_bytes(&self.history.files())? as f64 * 100.0 / distinct;
        run.set(REPLAY_RATE, bytes as f64 / 1e6 / outcome.seconds());
        run.set(DISK_RATE, outcome.usage.disk_read_bytes as f64 / 1e6 / outcome.seconds());
        run.set(REPEATED, repeated_percent);
        run.set(LEFT_IN_CACHE, cached_percent);
        if variant.evicts_tail() {
            // Shows that the eviction worked.
            run.set(CACHED_TAIL, confirmed_cached_bytes(&self.history.live_files())? as f64 / 1e6);
        }
        run.set(PEAK_RSS, peak_rss as f64 / f64::from(1 << 20));
        let reread = repeated_percent.min(cached_percent) > DOUBTED_PERCENT;
        run.doubt_if(reread, Doubt::slight("the replay reread cached history"));
        Ok(with_cpu(run, outcome))
    }
}

fn with_cpu(mut run: Run, outcome: &Outcome) -> Run {
    run.set(BROKER_CPU, outcome.usage.broker_cpu_s * 100.0 / outcome.seconds());
    run.set(GENERATOR_CPU, outcome.usage.generator_cpu_s * 100.0 / outcome.seconds());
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

fn total(clients: &[Received]) -> Received {
    Received {
        bytes: clients.iter().map(|client| client.bytes).sum(),
        repeated_bytes: clients.iter().map(|client| client.repeated_bytes).sum(),
    }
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
