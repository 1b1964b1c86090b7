//! Durable 1 KiB appends from 64 writers on one core: the engine, `raft-engine` and a bare loop take
//! turns. docs/benchmarks/engine.md has the method.

mod bare_loop;
mod contender;
mod engine;
mod options;
mod raft;
mod report;
mod run;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::options::Options;
use crate::report::Table;

fn main() -> Result<()> {
    let Some(options) = Options::parse()? else {
        print!("{}", options::HELP);
        return Ok(());
    };
    // Every thread that a contender starts inherits this.
    let mut cpus = CpuSet::new();
    cpus.set(options.cpu);
    sched_setaffinity(None, &cpus)?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let mut table = Table::default();
    for &logs in &options.logs {
        for _ in 0..options.repeats {
            for &kind in &options.contenders {
                let sample = run::measure(kind, logs, &options)?;
                eprintln!("{logs} logs, {}: {:.0} appends/s", kind.name(), sample.appends_per_s);
                table.add(logs, kind, sample);
            }
        }
    }
    print!("{table}");
    Ok(())
}
