//! `tailrace-bench`: a load generator for any Kafka-protocol broker, and Tailrace measured beside
//! Apache Kafka. docs/benchmarks/README.md has the method.
//!
//! `load` has the clients, `scenario` combines them into workloads, `measure` reads what those
//! cost, `broker` starts brokers and `report` presents the results. `storm` is the
//! `cold-storm` and `cluster-storm` commands, built from the same parts, as are `tiering` and `suite`.
//! `limit` has the bare loops.

mod broker;
mod cli;
mod compare;
mod cpus;
mod interrupt;
mod limit;
mod load;
mod measure;
mod report;
mod run;
mod scenario;
mod storm;
mod suite;
mod sys;
mod tiering;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;
use tokio::runtime::{Builder, Runtime};

use crate::cli::{Cli, Command};
use crate::cpus::Cpus;
use crate::interrupt::Interrupt;

fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    let interrupt = Interrupt::catch()?;
    // Thousands of connections need more than the usual soft limit. The brokers inherit it.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    match command {
        Command::Suite(args) => {
            let (broker_cpus, generator_cpus) =
                Cpus::divide(args.launch.broker_cpus.as_ref(), args.generator_cpus.as_ref())?;
            if let Some(dir) = &args.charts {
                ensure!(dir.is_dir(), "{} is not a directory", dir.display());
            }
            let suite = interrupt.guard(suite::run(&args, &broker_cpus));
            let report = runtime_on(&generator_cpus)?.block_on(suite)?;
            publish(&suite::render(&report), &report, args.json.as_deref())?;
            if let Some(dir) = &args.charts {
                let draw = |(name, svg): &(_, String)| write_file(&dir.join(name), svg);
                suite::charts(&report).iter().try_for_each(draw)?;
            }
            ensure!(report.failures.is_empty(), "{}", report.failures.join("\n"));
            Ok(())
        }
        Command::BareLoop(args) => {
            runtime_on(&Cpus::allowed()?)?.block_on(interrupt.guard(limit::serve(&args)))
        }
        Command::Run(args) => {
            let cpus = args.common.generator_cpus.clone().map_or_else(Cpus::allowed, Ok)?;
            let report = runtime_on(&cpus)?.block_on(run::run(&args, interrupt))?;
            publish(&report::render(&report), &report, args.common.json.as_deref())
        }
        Command::Compare(args) => {
            let (broker_cpus, generator_cpus) = Cpus::divide(
                args.launch.broker_cpus.as_ref(),
                args.common.generator_cpus.as_ref(),
            )?;
            let comparison = interrupt.guard(compare::compare(&args, &broker_cpus));
            let report = runtime_on(&generator_cpus)?.block_on(comparison)?;
            publish(&report::render(&report), &report, args.common.json.as_deref())
        }
        Command::ColdStorm(args) => {
            let (broker_cpus, generator_cpus) =
                Cpus::divide(args.launch.broker_cpus.as_ref(), args.generator_cpus.as_ref())?;
            let storm = interrupt.guard(storm::run(&args, &broker_cpus));
            let report = runtime_on(&generator_cpus)?.block_on(storm)?;
            publish(&storm::render(&report), &report, args.json.as_deref())?;
            args.svg.iter().try_for_each(|file| write_file(file, &storm::plot(&report)?))
        }
        Command::ClusterStorm(args) => {
            let allowed = Cpus::allowed()?;
            let (broker_cpus, generator_cpus) = match &args.launch.broker_cpus {
                Some(cpus) => Cpus::divide(Some(cpus), None)?,
                None => (allowed.clone(), allowed),
            };
            let storm = interrupt.guard(storm::cluster::run(&args, &broker_cpus));
            let report = runtime_on(&generator_cpus)?.block_on(storm)?;
            publish(&storm::cluster::render(&report), &report, args.json.as_deref())
        }
        Command::Tiering(args) => {
            let allowed = Cpus::allowed()?;
            let (broker_cpus, generator_cpus) =
                Cpus::divide(args.broker_cpus.as_ref(), args.generator_cpus.as_ref())?;
            let runs = interrupt.guard(tiering::run(&args, &broker_cpus, &allowed));
            let report = runtime_on(&generator_cpus)?.block_on(runs)?;
            publish(&tiering::render(&report), &report, args.json.as_deref())
        }
    }
}

fn runtime_on(cpus: &Cpus) -> Result<Runtime> {
    cpus.confine_this_thread()?;
    let mut builder = match cpus.count() {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.worker_threads(cpus.count()).enable_all().build().context("cannot start a runtime")
}

fn publish(text: &str, report: &impl Serialize, json_file: Option<&Path>) -> Result<()> {
    let mut stdout = std::io::stdout();
    writeln!(stdout, "{text}")?;
    match json_file {
        Some(file) => write_file(file, &(serde_json::to_string_pretty(report)? + "\n")),
        None => Ok(writeln!(stdout, "\n{}", serde_json::to_string(report)?)?),
    }
}

fn write_file(file: &Path, text: &str) -> Result<()> {
    std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}
