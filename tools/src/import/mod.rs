//! `tailrace import`: takes over a stopped single-node Kafka, by copying it into a new data directory.
//!
//! `source` finds its files and `kraft` reads its metadata. `plan` and `settings` decide what to
//! make of them, or refuse. `copy` moves the records while `census` counts them, `store` writes the
//! metadata, and `target` makes it all appear at once. `importer` runs them. The source is only read.

mod census;
mod copy;
mod error;
mod files;
mod importer;
mod kraft;
mod meter;
mod options;
mod plan;
mod report;
mod settings;
mod source;
mod store;
mod target;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use importer::import;
pub use options::Options;
use report::Report;

use crate::output::{Table, plain, warn, write_json};
use crate::units;

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let report = import(&options)?;
    report.warnings.iter().for_each(|warning| warn(warning));
    match options.json {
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
