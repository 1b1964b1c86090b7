//! Runs the storm on one cluster after the other.

use anyhow::{Result, ensure};

use super::course;
use super::nodes::Nodes;
use super::report::{Figures, Report, verdicts};
use crate::broker::{Kafka, Launch, Tailrace};
use crate::cli::{BrokerKind, ClusterStormArgs};
use crate::cpus::Cpus;
use crate::storm::setup::Setup;

const FORMAT_VERSION: u32 = 2;
const SETTINGS: [&str; 2] =
    ["replica.lag.time.max.ms=10000", "replica.socket.receive.buffer.bytes=-1"];
const TAILRACE_BUDGET: &str = "tailrace.memory.bytes=268435456";

/// A cluster that fails has no figures, and a warning says why. It is an error if all fail.
pub async fn run(args: &ClusterStormArgs, cpus: &Cpus) -> Result<Report> {
    let (launch, settings) = (&args.launch, SETTINGS.map(String::from));
    let (mut brokers, mut failures) = (Vec::new(), Vec::new());
    let (mut tailrace, mut kafka) = (None, None);
    for &kind in &launch.brokers {
        let (located, figures): (Box<dyn Launch>, _) = match kind {
            BrokerKind::Tailrace => {
                let settings =
                    [&settings[..], &[TAILRACE_BUDGET.to_owned()], &launch.tailrace_override]
                        .concat();
                (Box::new(Tailrace::locate(launch.tailrace_bin.clone(), settings)?), &mut tailrace)
            }
            BrokerKind::Kafka => {
                let settings = [&settings[..], &launch.kafka_override].concat();
                (Box::new(Kafka::locate(launch.kafka_jars.clone(), settings)?), &mut kafka)
            }
        };
        brokers.push(located.version()?);
        match turn(args, cpus, kind, &*located).await {
            Ok(measured) => *figures = Some(measured),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    ensure!(tailrace.is_some() || kafka.is_some(), "{}", failures.join("\n"));
    let is_full = args.history_mib >= 2048
        && args.hold.as_secs() >= 20
        && launch.tailrace_override.is_empty();
    let conditions = [
        (cfg!(debug_assertions), "this is a debug build"),
        (!is_full, "the targets are for 2 GiB of history, a hold of 20 s and no override"),
    ];
    let warnings = conditions.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.into());
    Ok(Report {
        setup: Setup::describe(FORMAT_VERSION, &launch.work_dir, cpus, brokers)?,
        history_mib: args.history_mib,
        live_mb_per_s: args.live_rate,
        verdicts: verdicts(tailrace.as_ref(), kafka.as_ref()),
        tailrace,
        kafka,
        warnings: warnings.chain(failures).collect(),
    })
}

async fn turn(
    args: &ClusterStormArgs,
    cpus: &Cpus,
    kind: BrokerKind,
    launch: &dyn Launch,
) -> Result<Figures> {
    eprintln!("Starting four brokers of {}", launch.name());
    let mut nodes = Nodes::spawn(kind, launch, &args.launch.work_dir, cpus)?;
    let figures = course::run(args, &mut nodes).await;
    args.logs.iter().try_for_each(|dir| nodes.copy_logs(dir))?;
    figures.map_err(|error| nodes.brokers[0].explain(error, "as a cluster"))
}
