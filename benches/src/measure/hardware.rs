//! The machine that a report's figures came from.

use std::path::Path;
use std::{fmt, fs};

use bytesize::ByteSize;
use serde::Serialize;

use super::counters::number_in;

#[derive(Debug, Serialize)]
pub struct Hardware {
    cpu_model: String,
    cpus: usize,
    memory_bytes: u64,
    kernel: String,
    /// It changes what sending costs, on loopback too.
    congestion_control: String,
    /// Under the data directory, when that is known.
    filesystem: Option<String>,
}

impl Hardware {
    pub fn describe(data_dir: Option<&Path>) -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let cpuinfo = read("/proc/cpuinfo");
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name"));
        Self {
            cpu_model: model
                .map_or(std::env::consts::ARCH, |m| m.trim_matches([' ', '\t', ':']))
                .into(),
            cpus: cpuinfo.lines().filter(|line| line.starts_with("processor")).count(),
            memory_bytes: number_in("/proc/meminfo", "MemTotal:").unwrap_or(0) * 1024,
            kernel: read("/proc/sys/kernel/osrelease").trim().to_owned(),
            congestion_control: read("/proc/sys/net/ipv4/tcp_congestion_control").trim().to_owned(),
            filesystem: data_dir.and_then(|dir| filesystem(&read("/proc/mounts"), dir)),
        }
    }
}

fn filesystem(mounts: &str, dir: &Path) -> Option<String> {
    let dir = dir.canonicalize().ok()?;
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        Some((fields.next()?, fields.next()?, fields.next()?))
    });
    let above = mounts.filter(|(_, point, _)| dir.starts_with(point));
    let (device, _, kind) = above.max_by_key(|(_, point, _)| point.len())?;
    Some(format!("{kind} on {device}"))
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu_model, cpus, memory_bytes, kernel, congestion_control, filesystem } = self;
        let memory = ByteSize(*memory_bytes);
        write!(f, "{cpus} x {cpu_model}, {memory}, Linux {kernel}, TCP {congestion_control}")?;
        filesystem.iter().try_for_each(|filesystem| write!(f, ", {filesystem}"))
    }
}
