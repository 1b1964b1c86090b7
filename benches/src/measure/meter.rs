//! Brackets a timed window. Dirty data is synced before the window opens and again before the
//! broker's CPU is read, so a broker pays for all of its own writeback and for nobody else's.

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::counters::{
    ThreadTimes, disk_read_bytes, generator_seconds, machine_seconds, number_in, process_seconds,
    rss_bytes,
};
use super::sample::{Cost, Percentiles, Sample};
use crate::cpus::Cpus;
use crate::load::Traffic;

/// What is known of the broker under test, if it is on this machine.
#[derive(Debug, Clone, Default)]
pub struct Subject {
    /// One for each broker of the cluster. Their costs are added up.
    pub pids: Vec<Pid>,
    pub data_dir: Option<PathBuf>,
}

impl Subject {
    pub fn sync(&self) -> Result<()> {
        let Some(dir) = &self.data_dir else {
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
    process_s: f64,
    machine_less_generator_s: f64,
}

impl Reading {
    fn take(pids: &[Pid]) -> Result<Self> {
        Ok(Self {
            kernel: ThreadTimes::of_kernel(),
            jit: ThreadTimes::of_jit(pids),
            disk_read_bytes: pids.iter().copied().map(disk_read_bytes).sum(),
            process_s: pids.iter().copied().map(process_seconds).sum::<Result<_>>()?,
            machine_less_generator_s: machine_seconds()? - generator_seconds()?,
        })
    }

    fn cost_since(self, subject: &Subject) -> Result<Cost> {
        let rss_bytes = subject.pids.iter().copied().map(rss_bytes).sum();
        let sync_started = Instant::now();
        subject.sync()?;
        let sync_s = sync_started.elapsed().as_secs_f64();
        let now = Self::take(&subject.pids)?;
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
            disk_read_bytes: now.disk_read_bytes.zip(self.disk_read_bytes).map(|(b, a)| b - a),
        })
    }
}

/// An open window.
pub struct Meter<'a> {
    subject: &'a Subject,
    broker: Option<Reading>,
    generator_s: f64,
    started: Instant,
}

impl<'a> Meter<'a> {
    pub fn start(subject: &'a Subject) -> Result<Self> {
        let broker = (!subject.pids.is_empty())
            .then(|| subject.sync().and_then(|()| Reading::take(&subject.pids)));
        Ok(Self {
            subject,
            broker: broker.transpose()?,
            generator_s: generator_seconds()?,
            started: Instant::now(),
        })
    }

    /// Closes the window on the work done in it. Blocks for the sync. The `clients` cannot keep more
    /// CPUs busy than there are of them.
    pub fn stop(self, traffic: &Traffic, clients: usize) -> Result<Sample> {
        let seconds = self.started.elapsed().as_secs_f64();
        let generator_cpu_s = generator_seconds()? - self.generator_s;
        anyhow::ensure!(traffic.payload_bytes > 0, "the run was too short to move any data");
        Ok(Sample {
            seconds,
            requests: traffic.requests,
            payload_bytes: traffic.payload_bytes,
            latency_ms: Percentiles::in_ms(&traffic.latency_ns),
            mean_ms: None,
            end_to_end_ms: None,
            resident_share: None,
            generator_cpu_s,
            generator_busy_share: generator_cpu_s
                / seconds
                / Cpus::allowed()?.count().min(clients) as f64,
            cost: self.broker.map(|start| start.cost_since(self.subject)).transpose()?,
        })
    }
}
