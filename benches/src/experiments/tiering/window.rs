//! Times one piece of work, alone or beside the live stream. Its window lasts as long as it does.

use anyhow::{Context, Result};
use rustix::process::Pid;
use tokio::time::{sleep, timeout};

use super::options::Tiering;
use super::targets::{END_TO_END_P99, PRODUCE_P50, PRODUCE_P99, RATE};
use crate::load::{LEAD_IN, LiveStream, StreamSpec, TailSpec, Topic, now_ns, quantile_ms};
use crate::measure::process_seconds;
use crate::report::{Figure, Run};

pub struct Window<'a> {
    pub args: &'a Tiering,
    /// Where the live stream goes, if there is one.
    pub live: Option<&'a Topic>,
    /// The processes whose CPU is counted, and as what.
    pub processes: Vec<(Figure, Pid)>,
}

impl Window<'_> {
    /// Opens when `begin` is done. `work` returns the bytes that it moved.
    pub async fn time(
        &self,
        begin: impl Future<Output = Result<()>>,
        work: impl Future<Output = Result<u64>>,
    ) -> Result<Run> {
        let Tiering { live_rate: mb_per_s, connections, limit, .. } = *self.args;
        let mut stream = None;
        if let Some(topic) = self.live {
            let spec = StreamSpec { mb_per_s, connections, tails: &[TailSpec::TIMED] };
            stream = Some(LiveStream::start(topic, spec, None).await?);
            sleep(LEAD_IN).await;
        }
        let cpu_s = || -> Result<Vec<_>> {
            self.processes.iter().map(|&(_, pid)| process_seconds(pid)).collect()
        };
        timeout(limit, begin).await.context("it did not begin within --limit")??;
        let (before, start_ns) = (cpu_s()?, now_ns());
        let bytes = timeout(limit, work).await.context("it outlasted --limit")??;
        let (window_ns, after) = (start_ns..now_ns(), cpu_s()?);
        let seconds = (window_ns.end - start_ns) as f64 / 1e9;

        let mut run = Run::default();
        if let Some(stream) = stream {
            let timings = stream.finish().await?;
            // A window in which no batch was due has no such figure.
            run.set(PRODUCE_P50, quantile_ms(&timings.produce, &window_ns, 0.5).ok());
            run.set(PRODUCE_P99, quantile_ms(&timings.produce, &window_ns, 0.99).ok());
            run.set(END_TO_END_P99, quantile_ms(&timings.end_to_end, &window_ns, 0.99).ok());
        }
        run.set(RATE, (bytes > 0).then(|| bytes as f64 / 1e6 / seconds));
        for ((&(figure, _), before_s), after_s) in self.processes.iter().zip(before).zip(after) {
            run.set(figure, (after_s - before_s) * 100.0 / seconds);
        }
        Ok(run)
    }
}
