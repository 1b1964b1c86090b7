//! The kernel's counters of CPU time, memory, and disk reads and writes.
//!
//! Task times are the scheduler's own, in nanoseconds. The user and system times in `/proc/stat` are
//! sampled at the timer tick on most kernels, and miss work that comes in short bursts.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{major, minor, stat};
use rustix::param::clock_ticks_per_second;
use rustix::process::{Pid, getpid};
use rustix::time::{ClockId, clock_gettime};

use crate::sys::{children_cpu_seconds, cpu_seconds};

/// `PF_KTHREAD` among a task's flags.
const KERNEL_THREAD: u64 = 0x0020_0000;

pub fn process_seconds(pid: Pid) -> Result<f64> {
    cpu_seconds(pid).with_context(|| format!("cannot read the CPU time of process {pid}"))
}

/// This program's CPU seconds, and those of the children that it has run to their end.
pub fn generator_seconds() -> Result<f64> {
    Ok(process_seconds(getpid())? + children_cpu_seconds())
}

/// The CPU seconds of each thread whose name starts so.
pub fn thread_seconds(pid: Pid, prefix: &str) -> Vec<f64> {
    let named = threads_of(pid).filter(|(_, name)| name.starts_with(prefix));
    named.filter_map(|(id, _)| run_time_ns(id)).map(|ns| ns as f64 / 1e9).collect()
}

fn run_time_ns(thread: Pid) -> Option<u64> {
    // `/proc` lists only processes, but has a directory for every thread.
    number_in(format!("/proc/{thread}/schedstat"), "")
}

pub fn descriptors(pid: Pid) -> Option<usize> {
    Some(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count())
}

/// The run time so far of each thread in some group.
#[derive(Debug)]
pub struct ThreadTimes(HashMap<Pid, u64>);

impl ThreadTimes {
    /// Writeback workers, `ksoftirqd` and the rest. A PID namespace hides them.
    pub fn of_kernel() -> Self {
        Self::read(tasks_in("/proc").filter(|&id| is_kernel_thread(id)))
    }

    pub fn of_jit(pids: &[Pid]) -> Self {
        Self::read(pids.iter().copied().flat_map(jit_threads))
    }

    fn read(threads: impl Iterator<Item = Pid>) -> Self {
        Self(threads.filter_map(|id| Some((id, run_time_ns(id)?))).collect())
    }

    /// `None` if the group has no thread that can be seen.
    pub fn seconds_since(&self, earlier: &Self) -> Option<f64> {
        let ran = |(id, now): (&Pid, &u64)| now.saturating_sub(*earlier.0.get(id).unwrap_or(&0));
        (!self.0.is_empty()).then(|| self.0.iter().map(ran).sum::<u64>() as f64 / 1e9)
    }
}

/// The counters of some brokers and of this program at one edge of a window, or their growth.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    pub broker_cpu_s: f64,
    pub generator_cpu_s: f64,
    pub disk_read_bytes: u64,
}

impl Usage {
    pub fn of(brokers: &[Pid]) -> Result<Self> {
        let reads: Option<u64> = brokers.iter().copied().map(disk_read_bytes).sum();
        Ok(Self {
            broker_cpu_s: brokers.iter().copied().map(process_seconds).sum::<Result<_>>()?,
            generator_cpu_s: process_seconds(getpid())?,
            disk_read_bytes: reads.context("cannot count a broker's reads")?,
        })
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            broker_cpu_s: self.broker_cpu_s - earlier.broker_cpu_s,
            generator_cpu_s: self.generator_cpu_s - earlier.generator_cpu_s,
            disk_read_bytes: self.disk_read_bytes - earlier.disk_read_bytes,
        }
    }
}

/// The id and name of each of a process's threads.
pub fn threads_of(pid: Pid) -> impl Iterator<Item = (Pid, String)> {
    let name = move |id| fs::read_to_string(format!("/proc/{pid}/task/{id}/comm")).ok();
    let ids = tasks_in(&format!("/proc/{pid}/task"));
    ids.filter_map(move |id| Some((id, name(id)?.trim_end().to_owned())))
}

/// HotSpot's compiler threads, if the process is a JVM.
pub fn jit_threads(pid: Pid) -> impl Iterator<Item = Pid> {
    threads_of(pid).filter(|(_, name)| name.contains("CompilerThre")).map(|(id, _)| id)
}

fn tasks_in(dir: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn is_kernel_thread(id: Pid) -> bool {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    // The name before the flags is in brackets, and may itself hold brackets and spaces.
    let flags = stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(6));
    flags.and_then(|flags| flags.parse::<u64>().ok()).is_some_and(|f| f & KERNEL_THREAD != 0)
}

/// The busy seconds of all CPUs, from an arbitrary start.
pub fn machine_seconds() -> Result<f64> {
    // Only the root of a version 1 hierarchy has a release agent, and only it covers every task.
    let root = Path::new("/sys/fs/cgroup/cpuacct");
    if root.join("release_agent").exists()
        && let Some(busy_ns) = number_in(root.join("cpuacct.usage"), "")
    {
        return Ok(busy_ns as f64 / 1e9);
    }
    // A tickless kernel times its idle periods instead of sampling them.
    let ticks_per_second = clock_ticks_per_second() as f64;
    let now_s = Duration::try_from(clock_gettime(ClockId::Monotonic))?.as_secs_f64();
    let stat = fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
    let busy = |line: &str| {
        let idle_and_iowait = line.split_whitespace().skip(4).take(2);
        now_s - idle_and_iowait.flat_map(str::parse::<f64>).sum::<f64>() / ticks_per_second
    };
    Ok(stat.lines().skip(1).filter(|line| line.starts_with("cpu")).map(busy).sum())
}

pub fn rss_bytes(pid: Pid) -> Option<u64> {
    Some(number_in(format!("/proc/{pid}/status"), "VmRSS:")? * 1024)
}

pub fn peak_rss_bytes(pid: Pid) -> Option<u64> {
    Some(number_in(format!("/proc/{pid}/status"), "VmHWM:")? * 1024)
}

/// What the process has caused to be read from storage. Only its owner may ask.
pub fn disk_read_bytes(pid: Pid) -> Option<u64> {
    number_in(format!("/proc/{pid}/io"), "read_bytes:")
}

/// What anything has written to the block device under `dir`. `None` if there is no such device,
/// as under tmpfs, overlayfs or Btrfs.
pub fn device_written_bytes(dir: &Path) -> Option<u64> {
    let device = stat(dir).ok()?.st_dev;
    let file = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    written_bytes(&fs::read_to_string(file).ok()?)
}

/// The seventh counter, whose sectors are of 512 bytes on every device.
fn written_bytes(device_stat: &str) -> Option<u64> {
    Some(device_stat.split_whitespace().nth(6)?.parse::<u64>().ok()? * 512)
}

/// The number after `label`, on the first line that starts with it.
pub fn number_in(file: impl AsRef<Path>, label: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn process_time_keeps_the_work_of_a_thread_that_has_ended() {
        let before = process_seconds(getpid()).unwrap();
        let own_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        let spin = move || while own_time() < Duration::from_millis(20) {};
        std::thread::spawn(spin).join().unwrap();
        assert!(process_seconds(getpid()).unwrap() - before >= 0.02);
    }

    #[test]
    fn device_counts_writes_in_sectors_and_a_filesystem_without_one_has_no_count() {
        assert_eq!(written_bytes("  46 9 2946 83  90 53 3000 863 0 115 990"), Some(1_536_000));
        assert_eq!(device_written_bytes(Path::new("/proc")), None);
    }

    #[test]
    fn thread_born_during_a_run_counts_in_full() {
        let times = |list: &[(i32, u64)]| {
            ThreadTimes(list.iter().map(|&(id, ns)| (Pid::from_raw(id).unwrap(), ns)).collect())
        };
        let before = times(&[(1, 1_000_000_000), (2, 5)]);
        let after = times(&[(1, 3_000_000_000), (3, 500_000_000)]);
        assert_eq!(after.seconds_since(&before), Some(2.5));
        assert_eq!(times(&[]).seconds_since(&before), None);
    }
}
