//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pico_args::Arguments;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::contender::Kind;

pub const HELP: &str = "\
Times durable 1 KiB appends from 64 writers on one core.

  --contenders LIST  Of log, shard-log, raft-engine, raft-engine-gathered and bare-loop [all]
  --logs LIST        How many logs the writers go round [1,16,1000]
  --repeats N        Runs of each [5]
  --warm-up SECONDS  Before each run, and up to four times that with many logs [3]
  --seconds SECONDS  The length of a run [3]
  --work-dir DIR     On the disk to be measured [/var/tmp]
";

pub struct Options {
    pub contenders: Vec<Kind>,
    pub logs: Vec<usize>,
    pub repeats: usize,
    pub warm_up: Duration,
    pub length: Duration,
    pub work_dir: PathBuf,
    /// The first that the process may use.
    pub cpu: usize,
}

impl Options {
    /// `None` if help was asked for.
    pub fn parse() -> Result<Option<Self>> {
        let mut given = Arguments::from_env();
        if given.contains(["-h", "--help"]) {
            return Ok(None);
        }
        let allowed = sched_getaffinity(None)?;
        let logs = given.opt_value_from_fn("--logs", list::<NonZeroUsize>)?;
        let usual = Duration::from_secs(3);
        let options = Self {
            contenders: given.opt_value_from_fn("--contenders", list)?.unwrap_or(Kind::ALL.into()),
            logs: logs
                .map_or(vec![1, 16, 1000], |logs| logs.into_iter().map(usize::from).collect()),
            repeats: given.opt_value_from_str("--repeats")?.map_or(5, NonZeroUsize::get),
            warm_up: given.opt_value_from_fn("--warm-up", seconds)?.unwrap_or(usual),
            length: given.opt_value_from_fn("--seconds", seconds)?.unwrap_or(usual),
            work_dir: given.opt_value_from_str("--work-dir")?.unwrap_or("/var/tmp".into()),
            cpu: (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).context("no CPU")?,
        };
        let unknown = given.finish();
        ensure!(unknown.is_empty(), "unexpected {unknown:?}: see --help");
        Ok(Some(options))
    }
}

fn list<T: FromStr>(text: &str) -> Result<Vec<T>, T::Err> {
    text.split(',').map(str::parse).collect()
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.01..=600.0).contains(&seconds), "expected from 0.01 to 600 seconds");
    Ok(Duration::from_secs_f64(seconds))
}
