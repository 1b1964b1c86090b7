//! Sets of CPUs, written as `taskset -c` writes them, and what runs on them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tailrace_kit::process::Process;
use tokio::runtime::{Builder, Runtime};

const THIS_THREAD: Option<Pid> = None;

/// A set of at least one CPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cpus(BTreeSet<usize>);

impl Cpus {
    /// The CPUs that the calling thread may run on.
    pub fn allowed() -> Result<Self> {
        Self::of_thread(THIS_THREAD).context("cannot read the CPU affinity")
    }

    /// Which CPUs the brokers get and which the load generator, given those that were chosen.
    pub fn divide(brokers: Option<&Self>, generator: Option<&Self>) -> Result<(Self, Self)> {
        let allowed = Self::allowed()?;
        let brokers = brokers.cloned().or_else(|| allowed.without(generator?));
        let brokers = brokers.unwrap_or_else(|| allowed.first_half());
        let generator = generator.cloned().or_else(|| allowed.without(&brokers));
        let generator = generator.unwrap_or_else(|| allowed.clone());
        for cpus in [&brokers, &generator] {
            ensure!(cpus.is_within(&allowed), "CPUs {cpus} are not among those allowed: {allowed}");
        }
        Ok((brokers, generator))
    }

    pub fn of_thread(thread: Option<Pid>) -> rustix::io::Result<Self> {
        let set = sched_getaffinity(thread)?;
        Ok(Self((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()))
    }

    /// Confines the calling thread, and the threads and processes that it starts from now on.
    pub fn confine_this_thread(&self) -> Result<()> {
        self.confine(THIS_THREAD).with_context(|| format!("cannot run on CPUs {self}"))
    }

    pub fn confine(&self, thread: Option<Pid>) -> rustix::io::Result<()> {
        let mut set = CpuSet::new();
        self.0.iter().for_each(|&cpu| set.set(cpu));
        sched_setaffinity(thread, &set)
    }

    /// Confines the calling thread, and gives it a runtime with a thread for each CPU.
    pub fn runtime(&self) -> Result<Runtime> {
        self.confine_this_thread()?;
        let mut builder = match self.count() {
            1 => Builder::new_current_thread(),
            _ => Builder::new_multi_thread(),
        };
        builder.worker_threads(self.count()).enable_all().build().context("cannot start a runtime")
    }

    /// Starts a child on them, with its log in `dir`. Call it from the main thread: the child lives
    /// no longer than the thread that starts it.
    pub fn spawn(&self, command: &mut Command, dir: &Path) -> Result<Process> {
        // The child inherits the affinity, and so sizes its thread pools by it from the start.
        let own = Self::allowed()?;
        self.confine_this_thread()?;
        let process = Process::spawn_tied(command, dir.join("output"));
        own.confine_this_thread()?;
        Ok(process?)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }

    pub fn first_half(&self) -> Self {
        Self(self.0.iter().copied().take((self.count() / 2).max(1)).collect())
    }

    /// `None` if it has fewer.
    pub fn first(&self, count: usize) -> Option<Self> {
        (1..=self.count())
            .contains(&count)
            .then(|| Self(self.0.iter().copied().take(count).collect()))
    }

    pub fn with(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    /// The CPUs that are not in `other`, if there are any.
    pub fn without(&self, other: &Self) -> Option<Self> {
        Some(Self(&self.0 - &other.0)).filter(|rest| rest.count() > 0)
    }
}

impl FromStr for Cpus {
    type Err = anyhow::Error;

    fn from_str(list: &str) -> Result<Self> {
        let mut cpus = BTreeSet::new();
        for part in list.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let number = |text: &str| text.parse::<usize>().context("expected a list like 0-3,8");
            let (first, last) = (number(first)?, number(last)?);
            ensure!(first <= last && last < CpuSet::MAX_CPU, "{part} is not a range of CPUs");
            cpus.extend(first..=last);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::Cpus;

    #[test]
    fn list_splits_into_disjoint_halves() {
        let all: Cpus = "0-3,8".parse().unwrap();
        assert_eq!(all.first_half().to_string(), "0,1");
        assert_eq!(all.without(&all.first_half()).unwrap().to_string(), "2,3,8");
        assert_eq!(all.without(&all), None);
    }

    #[test]
    fn bad_lists_are_refused() {
        for list in ["", "a", "3-1", "0,", "0-99999999999"] {
            assert!(list.parse::<Cpus>().is_err(), "{list}");
        }
    }
}
