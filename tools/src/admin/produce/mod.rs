//! `tailrace produce`. Records are sent whenever the input has no further line ready.

mod input;
mod lines;
mod partitioner;
mod writer;

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use lines::Lines;
use serde_json::json;
use tailrace_engine::Compression;
use writer::{Origin, Writer};

use super::layout::Layout;
use super::session::Session;
use super::terminal::{self, count};

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Read this file rather than stdin
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Write to this partition [default: by the key's hash, as Java's client does]
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,
    /// Compress the batches
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none")]
    compression: Codec,
    #[command(flatten)]
    syntax: input::Syntax,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

pub fn run(session: &mut Session, args: Args) -> Result<()> {
    let file = match &args.file {
        Some(path) => {
            File::open(path).with_context(|| format!("cannot read {}", path.display()))?
        }
        None => std::io::stdin().as_fd().try_clone_to_owned()?.into(),
    };
    let layout = Layout::of_topic(session, &args.topic)?;
    layout.select(args.partition.as_slice())?;
    let compression = match args.compression {
        Codec::None => Compression::None,
        Codec::Gzip => Compression::Gzip,
        Codec::Snappy => Compression::Snappy,
        Codec::Lz4 => Compression::Lz4,
        Codec::Zstd => Compression::Zstd,
    };
    let mut writer = Writer::new(session, &args.topic, layout, compression)?;
    if file.is_terminal() {
        let _ = writeln!(std::io::stderr(), "Each line is a record. End with Ctrl-D.");
    } else if let Some(size) = file.metadata().ok().filter(|it| it.is_file()) {
        let bar = terminal::progress("{bar:30} {bytes} of {total_bytes}, {eta} left, {msg}");
        bar.set_length(size.len());
        session.waiter.progress = Some(bar);
    } else {
        session.waiter.progress = Some(terminal::progress("{spinner} {bytes}, {msg}"));
    }
    let outcome = copy(session, &args, Lines::new(file), &mut writer);
    session.waiter.progress = None;
    let records = count(writer.stored(), "record");
    outcome.with_context(|| match writer.first_waiting() {
        None => format!("stopped with {records} acknowledged"),
        Some(Origin { line, records_before }) => {
            let later = count(writer.stored() - records_before, "later line");
            format!("stopped with {records} acknowledged: all before line {line}, and {later}")
        }
    })?;
    let json =
        json!({ "topic": args.topic, "records": writer.stored(), "partitions": writer.summary() });
    session.report.either(&json, &[format!("Produced {records} to {}.", args.topic)])
}

fn copy(session: &mut Session, args: &Args, mut lines: Lines, writer: &mut Writer) -> Result<()> {
    for number in 1_u64.. {
        let Some(line) = lines.read().transpose() else { break };
        match line.and_then(|line| args.syntax.parse(line)) {
            Ok(Some(record)) => writer.push(args.partition, number, record),
            Ok(None) => {}
            Err(error) => {
                // So that the user can go on from this line.
                writer.flush(session)?;
                return Err(error.context(format!("line {number}")));
            }
        }
        if writer.is_full() || !lines.has_more_ready() {
            writer.flush(session)?;
            if let Some(bar) = &session.waiter.progress {
                bar.set_position(lines.read_bytes());
                bar.set_message(count(writer.stored(), "record"));
            }
        }
    }
    writer.flush(session)
}
