//! Times one piece of work, alone or beside the live stream. Its window lasts as long as it does.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::figures::Figure::{self, *};
use super::figures::Figures;
use crate::cli::TieringArgs;
use crate::load::{Payload, Plan, ProducerSpec, Producers, Tail, TailSpec, Timing, Topic, now_ns};
use crate::measure::process_seconds;
use crate::storm::{BATCH_BYTES, MAX_WRITE_TIME, RECORD_BYTES, quantile_ms};
use crate::sys::{Priority, lower_this_thread};

/// The live stream runs this long before the window opens.
const LEAD_IN: Duration = Duration::from_millis(400);
const TAIL: TailSpec = TailSpec { connections: 2, pause: None, keeps_timings: true };

pub struct Window<'a> {
    pub args: &'a TieringArgs,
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
    ) -> Result<Figures> {
        let Some(topic) = self.live else { return Ok(self.measure(begin, work).await?.0) };
        let payload = Arc::new(Payload::new(RECORD_BYTES, BATCH_BYTES));
        let connections = self.args.connections;
        let spec = ProducerSpec { connections, in_flight: 5, batches_per_request: 1 };
        let producers = Producers::connect(topic, &payload, spec).await?.with_timings();
        let tail = Tail::start(topic, &payload, TAIL).await?;
        let rate = (self.args.live_rate * 1_000_000).div_ceil(BATCH_BYTES as u32);
        let sending = producers.start(Plan {
            duration: MAX_WRITE_TIME,
            max_payload_bytes: u64::MAX,
            requests_per_second: Some(rate),
        })?;
        sleep(LEAD_IN).await;
        let (mut figures, window_ns) = self.measure(begin, work).await?;
        let (produced, ledger) = sending.stop().await?;
        let consumed = tail.finish(ledger).await?;
        for (figure, timings, quantile) in [
            (ProduceP50Ms, &produced.timings, 0.5),
            (ProduceP99Ms, &produced.timings, 0.99),
            (EndToEndP99Ms, &consumed.timings, 0.99),
        ] {
            // A window in which no batch was due has no such figure.
            let within = timings.iter().filter(|t: &&Timing| window_ns.contains(&t.due_ns));
            figures.extend(quantile_ms(within, quantile).ok().map(|ms| (figure, ms)));
        }
        Ok(figures)
    }

    async fn measure(
        &self,
        begin: impl Future<Output = Result<()>>,
        work: impl Future<Output = Result<u64>>,
    ) -> Result<(Figures, Range<u64>)> {
        let cpu_s = || -> Result<Vec<_>> {
            self.processes.iter().map(|&(_, pid)| process_seconds(pid)).collect()
        };
        timeout(self.args.limit, begin).await.context("it did not begin within --limit")??;
        let (before, start_ns) = (cpu_s()?, now_ns());
        let bytes = timeout(self.args.limit, work).await.context("it outlasted --limit")??;
        let (end_ns, after) = (now_ns(), cpu_s()?);
        let seconds = (end_ns - start_ns) as f64 / 1e9;
        let percents = before.iter().zip(after).map(|(then, now)| (now - then) * 100.0 / seconds);
        let mut figures: Figures = self.processes.iter().map(|p| p.0).zip(percents).collect();
        figures.extend((bytes > 0).then(|| (MbPerS, bytes as f64 / 1e6 / seconds)));
        Ok((figures, start_ns..end_ns))
    }
}

/// Runs `work` on a thread that gets only the CPU that the measuring clients leave, as do its
/// children. If this is dropped, the thread goes on until the program ends.
pub async fn on_idle_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (report, outcome) = oneshot::channel();
    let lowered = || {
        lower_this_thread(Priority::Idle).context("cannot lower a thread's priority")?;
        work()
    };
    std::thread::Builder::new().name("reader".to_owned()).spawn(|| drop(report.send(lowered())))?;
    outcome.await?
}
