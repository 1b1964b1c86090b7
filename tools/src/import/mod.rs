//! `tailrace import`

mod meter;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use meter::Meter;
use tailrace_server::internal::import::{Options, Report, import};

use crate::output::{Table, plain, write_json};
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// A directory of the stopped Kafka. Repeat it for each of log.dirs and metadata.log.dir
    #[arg(long, value_name = "KAFKA_LOG_DIR", required = true)]
    from: Vec<PathBuf>,
    /// The new data directory, which must be empty or missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Kafka's server.properties, for its retention defaults and to import ACLs and credentials.
    /// Add to it what Kafka was given by --override or the environment
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Import tiered topics without the records that are only in the remote store
    #[arg(long)]
    local_only: bool,
    /// Read and check everything, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { from, data_dir, config, local_only, dry_run, json } = args;
    let options = Options { from, data_dir, config, local_only, dry_run, lists_all_names: json };
    let mut meter = Meter::new(if dry_run { "checking" } else { "copying" });
    let imported = import(&options, &mut |progress| meter.show(progress));
    drop(meter);
    let report = imported?;
    for warning in &report.warnings {
        // The import is done, whether or not anyone listens.
        let _ = writeln!(io::stderr(), "warning: {}", plain(warning));
    }
    match json {
        true => write_json(io::stdout().lock(), &report)?,
        false => describe(io::stdout().lock(), &report, &options)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(mut out: impl Write, report: &Report, options: &Options) -> io::Result<()> {
    let mut topics = Table::new(&["TOPIC", "PARTITIONS", "SIZE", "RETENTION", "COMPACTED"]);
    for topic in &report.topics {
        topics.row([
            topic.name.clone(),
            topic.partitions.to_string(),
            units::bytes(topic.size_bytes as f64),
            topic.retention_ms.map_or("forever".into(), |ms| units::time(ms as f64 / 1e3)),
            if topic.compact { "yes" } else { "no" }.into(),
        ]);
    }
    topics.write(&mut out)?;
    let Report { groups, broker_settings, quotas, acls, credentials, .. } = report;
    writeln!(
        out,
        "\nGroups: {groups}. Dynamic broker settings: {broker_settings}. Quotas: {quotas}. \
         ACLs: {acls}. SCRAM credentials: {credentials}.\n\
         Leader epochs start at {}, and producer ids at {}.\n",
        report.first_leader_epoch, report.first_producer_id
    )?;
    if options.dry_run {
        return writeln!(out, "This was a dry run: nothing was written.");
    }
    let settings = match &options.config {
        Some(file) => format!(" --config {}", quoted(file)),
        None if report.node_id != 1 => format!(" --override node.id={}", report.node_id),
        None => String::new(),
    };
    let dir = quoted(&options.data_dir);
    writeln!(out, "Imported. Start the broker with:\n  tailrace serve{settings} --data-dir {dir}")
}

/// As one word of a shell.
fn quoted(path: &Path) -> String {
    let text = plain(&path.to_string_lossy()).into_owned();
    match text.chars().all(|it| it.is_alphanumeric() || "/._-".contains(it)) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
