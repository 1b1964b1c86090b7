//! Brackets a timed window. Dirty data is synced before the window opens, and again once the segments
//! are complete, so a broker pays for all of its own writing and for nobody else's.

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::cache::await_segments;
use super::counters::{
    ThreadTimes, device_written_bytes, disk_read_bytes, generator_seconds, machine_seconds,
    number_in, process_seconds, rss_bytes,
};
use super::sample::{Cost, Percentiles, Sample};
use crate::cpus::Cpus;
use crate::load::Traffic;

/// What is known of the broker under test, if it is on this machine.
#[derive(Debug, Clone, Default)]
pub struct Subject {
    /// One for each broker of the cluster. Their costs are added up.
    pub pids: Vec<Pid>,
    /// Those that are known, which are all on one filesystem.
    pub data_dirs: Vec<PathBuf>,
}

impl Subject {
    /// Blocks until each broker's segments hold what was appended. Returns what they hold together.
    pub fn await_segments(&self, topic: &str, appended_bytes: u64) -> u64 {
        self.data_dirs.iter().map(|dir| await_segments(dir, topic, appended_bytes)).sum()
    }

    pub fn sync(&self) -> Result<()> {
        let Some(dir) = self.data_dirs.first() else {
            rustix::fs::sync();
            return Ok(());
        };
        let synced = File::open(dir).and_then(|dir| Ok(rustix::fs::syncfs(dir)?));
        synced.with_context(|| format!("cannot sync {}", dir.display()))
    }
}

/// A hypervisor may take a guest's free pages back, and then the first write to each is a fault in the
/// host that can cost several times the broker's own work. Touching the pages that a run will need
/// moves those faults out of the window.
pub fn warm_free_pages(subject: &Subject, size_bytes: u64) -> Result<()> {
    let free_bytes = number_in("/proc/meminfo", "MemFree:").unwrap_or(0) * 1024;
    match size_bytes.min(free_bytes / 2) {
        size_bytes if size_bytes > 0 && !subject.pids.is_empty() => {
            subject.sync()?;
            crate::sys::cycle_memory(size_bytes as usize).context("cannot touch free memory")
        }
        _ => Ok(()),
    }
}

/// The counters around a local broker at one moment.
struct Reading {
    kernel: ThreadTimes,
    jit: ThreadTimes,
    disk_read_bytes: Option<u64>,
    device_written_bytes: Option<u64>,
    process_s: f64,
    machine_less_generator_s: f64,
}

impl Reading {
    fn take(Subject { pids, data_dirs }: &Subject) -> Result<Self> {
        Ok(Self {
            kernel: ThreadTimes::of_kernel(),
            jit: ThreadTimes::of_jit(pids),
            disk_read_bytes: pids.iter().copied().map(disk_read_bytes).sum(),
            device_written_bytes: data_dirs.first().and_then(|dir| device_written_bytes(dir)),
            process_s: pids.iter().copied().map(process_seconds).sum::<Result<_>>()?,
            machine_less_generator_s: machine_seconds()? - generator_seconds()?,
        })
    }

    fn cost_since(
        self,
        subject: &Subject,
        rss_bytes: Option<u64>,
        closed: Instant,
    ) -> Result<Cost> {
        subject.sync()?;
        let sync_s = closed.elapsed().as_secs_f64();
        let now = Self::take(subject)?;
        let growth = |now: Option<u64>, before: Option<u64>| Some(now? - before?);
        let process_cpu_s = now.process_s - self.process_s;
        let machine_cpu_s = now.machine_less_generator_s - self.machine_less_generator_s;
        let kernel_threads_cpu_s = now.kernel.seconds_since(&self.kernel);
        Ok(Cost {
            broker_cpu_s: kernel_threads_cpu_s
                .map_or(machine_cpu_s.max(process_cpu_s), |kernel_s| process_cpu_s + kernel_s),
            process_cpu_s,
            kernel_threads_cpu_s,
            jit_cpu_s: now.jit.seconds_since(&self.jit),
            machine_cpu_s,
            sync_s,
            rss_bytes,
            disk_read_bytes: growth(now.disk_read_bytes, self.disk_read_bytes),
            device_written_bytes: growth(now.device_written_bytes, self.device_written_bytes),
        })
    }
}

/// An open window.
pub struct Meter<'a> {
    subject: &'a Subject,
    /// The one that is written in it.
    topic: Option<&'a str>,
    broker: Option<Reading>,
    generator_s: f64,
    started: Instant,
}

impl<'a> Meter<'a> {
    pub fn start(subject: &'a Subject) -> Result<Self> {
        let broker = (!subject.pids.is_empty())
            .then(|| subject.sync().and_then(|()| Reading::take(subject)));
        Ok(Self {
            subject,
            topic: None,
            broker: broker.transpose()?,
            generator_s: generator_seconds()?,
            started: Instant::now(),
        })
    }

    /// Has the cost include writing this topic's segments, which may follow the acknowledgements.
    pub fn writing(self, topic: &'a str) -> Self {
        Self { topic: Some(topic), ..self }
    }

    /// Closes the window on the work done in it. Blocks for the segments and the sync. The `clients`
    /// cannot keep more CPUs busy than there are of them.
    pub fn stop(self, traffic: &Traffic, clients: usize) -> Result<Sample> {
        let subject = self.subject;
        let closed = Instant::now();
        let seconds = (closed - self.started).as_secs_f64();
        let generator_cpu_s = generator_seconds()? - self.generator_s;
        anyhow::ensure!(traffic.payload_bytes > 0, "the run was too short to move any data");
        let rss_bytes = subject.pids.iter().copied().map(rss_bytes).sum();
        let stored_bytes =
            self.topic.map(|topic| subject.await_segments(topic, traffic.appended_bytes));
        Ok(Sample {
            seconds,
            requests: traffic.requests,
            payload_bytes: traffic.payload_bytes,
            stored_bytes: stored_bytes.filter(|&bytes| bytes > 0),
            latency_ms: Percentiles::in_ms(&traffic.latency_ns),
            mean_ms: None,
            end_to_end_ms: None,
            resident_share: None,
            generator_cpu_s,
            generator_busy_share: generator_cpu_s
                / seconds
                / Cpus::allowed()?.count().min(clients) as f64,
            cost: self
                .broker
                .map(|start| start.cost_since(subject, rss_bytes, closed))
                .transpose()?,
        })
    }
}
