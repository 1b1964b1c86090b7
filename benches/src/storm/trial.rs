//! One run of each variant on a broker that is up: its phases, and the figures taken from them.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::figure::Figure::{self, *};
use super::history::History;
use super::metrics::fetched_disk_bytes;
use super::phase::{Client, Live, Outcome, Phase};
use super::results::{Run, STEP_MS};
use crate::broker::{Broker, SETTLED_JIT_SHARE};
use crate::cli::{StormArgs, Variant};
use crate::load::{CLIENT_ID, Received, Timing};
use crate::measure::peak_rss_bytes;

/// The replay's client id when it has a quota, or is to be told from another.
pub const BACKFILL_ID: &str = "tailrace-bench-backfill";
const SECOND_BACKFILL_ID: &str = "tailrace-bench-backfill-2";
const FEW_CONNECTIONS: usize = 2;
/// A replay whose latencies are not needed takes this share of a storm's time.
const SHORT_SHARE: f64 = 0.75;
const WARM_UP_PHASE: Duration = Duration::from_millis(500);

pub struct Trial<'a> {
    pub args: &'a StormArgs,
    pub broker: &'a Broker,
    pub history: &'a History,
}

impl Trial<'_> {
    /// Runs short phases, unmeasured, until any JIT compiler has settled or the time is up.
    pub async fn warm_up(&self, limit: Duration) -> Result<()> {
        let (started, mut variants) =
            (Instant::now(), [Variant::FlushCached, Variant::Cached].into_iter().cycle());
        while let Some(variant) = variants.next().filter(|_| started.elapsed() < limit) {
            let live = self.configure(variant).await?;
            let storm = self.phase(WARM_UP_PHASE, Some(live), self.replay_as(CLIENT_ID)).await?;
            if storm.jit_share.is_none() {
                break;
            }
            // A compiler goes by the count of calls.
            let busy =
                Live { mb_per_s: live.mb_per_s * if variant.flushes() { 1 } else { 4 }, ..live };
            let quiet = self.phase(4 * WARM_UP_PHASE, Some(busy), Vec::new()).await?;
            if !variant.flushes() && quiet.jit_share < Some(SETTLED_JIT_SHARE) {
                break;
            }
        }
        self.history.evict_and_settle().await
    }

    /// A quiet phase, then a storm under each client id. The runs share the quiet phase.
    pub async fn latency(&self, variant: Variant, client_ids: &[&'static str]) -> Result<Vec<Run>> {
        let live = Some(self.configure(variant).await?);
        let quiet = self.phase(self.args.quiet, live, Vec::new()).await?;
        let mut runs = Vec::new();
        for &client_id in client_ids {
            if !runs.is_empty() {
                self.history.evict_and_settle().await?;
            }
            let storm = self.phase(self.args.storm, live, self.replay_as(client_id)).await?;
            let mut run = self.replay_figures(&storm)?;
            run.figures.extend(latencies(&quiet, &storm)?);
            run.figures.extend(quiet.jit_share.map(|share| (JitPercent, share * 100.0)));
            run.figures.extend(self.cached_tail(variant)?);
            run.quiet_timeline = timeline(&quiet.produce, self.args.quiet);
            run.storm_timeline = timeline(&storm.produce, self.args.storm);
            runs.push(run);
        }
        Ok(runs)
    }

    /// A quiet phase, then a storm of new connections and no replay.
    pub async fn handshakes(&self) -> Result<Run> {
        let live = Some(self.configure(Variant::Handshakes).await?);
        let quiet = self.phase(self.args.quiet, live, Vec::new()).await?;
        let (duration, crowd) = (self.args.storm, Some(self.broker.cluster.bootstrap.clone()));
        let storm = Phase { duration, live, replay: Vec::new(), completes_fetches: false, crowd };
        let storm = storm.run(self.broker, self.history).await?;
        let mut run = Run { figures: latencies(&quiet, &storm)?.into(), ..Run::default() };
        run.figures.extend([
            (HandshakesPerS, storm.connections as f64 / duration.as_secs_f64()),
            (BrokerCpuPercent, storm.usage.broker_cpu_s * 100.0 / storm.seconds()),
            (GeneratorCpuPercent, storm.usage.generator_cpu_s * 100.0 / storm.seconds()),
        ]);
        Ok(run)
    }

    pub async fn idle(&self) -> Result<Run> {
        self.replay_figures(
            &self.phase(Self::short(self.args), None, self.replay_as(CLIENT_ID)).await?,
        )
    }

    pub async fn fairness(&self) -> Result<Run> {
        let live = Some(self.configure(Variant::Fairness).await?);
        let mut many = self.history.halves();
        let few = many.split_off(many.len() - FEW_CONNECTIONS);
        let clients = vec![(BACKFILL_ID, many), (SECOND_BACKFILL_ID, few)];
        let outcome = self.phase(Self::short(self.args), live, clients).await?;
        let [many, few] =
            [0, 1].map(|n| outcome.replayed[n].bytes.max(1) as f64 / 1e6 / outcome.seconds());
        let mut run = self.replay_figures(&outcome)?;
        run.figures.extend([
            (ManyConnectionsMbPerS, many),
            (FewConnectionsMbPerS, few),
            (FasterOverSlower, many.max(few) / many.min(few)),
        ]);
        Ok(run)
    }

    pub async fn footprint(&self, variant: Variant, http_address: SocketAddr) -> Result<Run> {
        let live = Live { has_slow_consumer: true, ..self.configure(variant).await? };
        let quiet = self.phase(self.args.quiet / 2, Some(live), Vec::new()).await?;
        let stream_bytes = f64::from(live.mb_per_s) * 1e6 * quiet.seconds();
        let before = fetched_disk_bytes(http_address).await;
        let (duration, replay) = (Self::short(self.args), self.replay_as(CLIENT_ID));
        let storm =
            Phase { duration, live: Some(live), replay, completes_fetches: true, crowd: None };
        let storm = storm.run(self.broker, self.history).await?;
        let after = fetched_disk_bytes(http_address).await;
        let beyond = |(before, after): (u64, u64)| {
            after.saturating_sub(before + total(&storm.received).bytes)
        };
        let mut run = self.replay_figures(&storm)?;
        run.figures
            .insert(QuietDiskPercent, quiet.usage.disk_read_bytes as f64 * 100.0 / stream_bytes);
        run.figures
            .extend(before.zip(after).map(|ends| (DiskBeyondReplayMb, beyond(ends) as f64 / 1e6)));
        let counted = |(before, after): (u64, u64)| {
            after.saturating_sub(before) as f64 * 100.0 / total(&storm.received).bytes.max(1) as f64
        };
        run.figures.extend(before.zip(after).map(|ends| (DiskCountedPercent, counted(ends))));
        run.figures.extend(self.cached_tail(variant)?);
        Ok(run)
    }

    pub fn short(args: &StormArgs) -> Duration {
        args.storm.mul_f64(SHORT_SHARE)
    }

    async fn configure(&self, variant: Variant) -> Result<Live> {
        let records = if variant.flushes() { 1 } else { i64::MAX };
        self.broker
            .cluster
            .set_topic_config(&self.history.topic, "flush.messages", records)
            .await?;
        let (mb_per_s, evicts_tail) = (self.args.live_rate, variant.evicts_tail());
        Ok(Live {
            mb_per_s,
            connections: self.args.connections,
            evicts_tail,
            has_slow_consumer: false,
        })
    }

    fn replay_as(&self, client_id: &'static str) -> Vec<Client> {
        vec![(client_id, self.history.halves())]
    }

    async fn phase(
        &self,
        duration: Duration,
        live: Option<Live>,
        replay: Vec<Client>,
    ) -> Result<Outcome> {
        Phase { duration, live, replay, completes_fetches: false, crowd: None }
            .run(self.broker, self.history)
            .await
    }

    /// Call it before another phase evicts what the replay left.
    fn replay_figures(&self, outcome: &Outcome) -> Result<Run> {
        let Received { bytes, repeated_bytes } = total(&outcome.replayed);
        let (bytes, repeated) = (bytes as f64, repeated_bytes as f64);
        // Bytes read twice can be cached only once.
        let in_all = total(&outcome.received);
        let distinct = in_all.bytes.saturating_sub(in_all.repeated_bytes).max(1) as f64;
        let (usage, seconds) = (outcome.usage, outcome.seconds());
        let peak_rss = peak_rss_bytes(self.broker.pid()).context("cannot read the broker's RSS")?;
        let figures = [
            (ReplayMbPerS, bytes / 1e6 / seconds),
            (DiskMbPerS, usage.disk_read_bytes as f64 / 1e6 / seconds),
            (RepeatedPercent, repeated * 100.0 / bytes.max(1.0)),
            (LeftInCachePercent, self.history.cached_bytes()? as f64 * 100.0 / distinct),
            (PeakRssMib, peak_rss as f64 / f64::from(1 << 20)),
            (BrokerCpuPercent, usage.broker_cpu_s * 100.0 / seconds),
            (GeneratorCpuPercent, usage.generator_cpu_s * 100.0 / seconds),
        ];
        Ok(Run { figures: figures.into(), ..Run::default() })
    }

    /// Shows that the eviction worked.
    fn cached_tail(&self, variant: Variant) -> Result<Option<(Figure, f64)>> {
        let bytes = variant.evicts_tail().then(|| self.history.cached_live_bytes()).transpose()?;
        Ok(bytes.map(|bytes| (CachedTailMb, bytes as f64 / 1e6)))
    }
}

fn latencies(quiet: &Outcome, storm: &Outcome) -> Result<[(Figure, f64); 6]> {
    Ok([
        (QuietProduceP50Ms, quantile_ms(&quiet.produce, 0.5)?),
        (StormProduceP50Ms, quantile_ms(&storm.produce, 0.5)?),
        (QuietProduceP99Ms, quantile_ms(&quiet.produce, 0.99)?),
        (StormProduceP99Ms, quantile_ms(&storm.produce, 0.99)?),
        (QuietEndToEndP99Ms, quantile_ms(&quiet.end_to_end, 0.99)?),
        (StormEndToEndP99Ms, quantile_ms(&storm.end_to_end, 0.99)?),
    ])
}

fn total(clients: &[Received]) -> Received {
    Received {
        bytes: clients.iter().map(|client| client.bytes).sum(),
        repeated_bytes: clients.iter().map(|client| client.repeated_bytes).sum(),
    }
}

pub fn quantile_ms<'a>(
    timings: impl IntoIterator<Item = &'a Timing>,
    quantile: f64,
) -> Result<f64> {
    let mut latencies_ns: Vec<_> = timings.into_iter().map(|timing| timing.latency_ns).collect();
    latencies_ns.sort_unstable();
    let rank = (latencies_ns.len() as f64 * quantile).ceil() as usize;
    Ok(*latencies_ns.get(rank.saturating_sub(1)).context("no batch was timed")? as f64 / 1e6)
}

/// The p99 of each step. It ends early if the window opened late and outlasted the producers.
fn timeline(timings: &[Timing], duration: Duration) -> Vec<f64> {
    let p99 = |step| {
        quantile_ms(timings.iter().filter(|t| t.due_ns / (STEP_MS * 1_000_000) == step), 0.99).ok()
    };
    (0..duration.as_millis() as u64 / STEP_MS).map_while(p99).collect()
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
        assert_eq!(timeline(&timings, Duration::from_millis(600)), [1.0, 900.0, 1.0]);
        assert_eq!(quantile_ms(&timings, 0.99).unwrap(), 1.0);
    }
}
