//! `tailrace produce`. Records are sent whenever the input has no further line ready.

mod input;
mod partitioner;
mod writer;

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_engine::Compression;

use super::layout::Layout;
use super::session::Session;
use super::terminal::{self, count};
use writer::Writer;

const LINE_BYTES_MAX: usize = 64 << 20;
const READ_BYTES: usize = 1 << 20;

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
    let layout = Layout::of(session, std::slice::from_ref(&args.topic))?;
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
        session.progress = Some(bar);
    } else {
        session.progress = Some(terminal::progress("{spinner} {bytes}, {msg}"));
    }
    let outcome = copy(session, &args, BufReader::with_capacity(READ_BYTES, file), &mut writer);
    session.progress = None;
    let records = count(writer.stored(), "record");
    outcome.with_context(|| match writer.first_waiting() {
        None => format!("stopped with {records} acknowledged"),
        Some(line) => {
            let later = count(writer.stored() + 1 - line, "later line");
            format!("stopped with {records} acknowledged: all before line {line}, and {later}")
        }
    })?;
    let json =
        json!({ "topic": args.topic, "records": writer.stored(), "partitions": writer.summary() });
    session.report.either(&json, &[format!("Produced {records} to {}.", args.topic)])
}

fn copy(
    session: &mut Session,
    args: &Args,
    mut input: BufReader<File>,
    writer: &mut Writer,
) -> Result<()> {
    let (mut line, mut read_bytes) = (Vec::new(), 0);
    for number in 1_u64.. {
        line.clear();
        read_bytes +=
            input.by_ref().take(LINE_BYTES_MAX as u64 + 1).read_until(b'\n', &mut line)?;
        if line.is_empty() {
            break;
        }
        line.pop_if(|it| *it == b'\n');
        let parse = || {
            ensure!(line.len() <= LINE_BYTES_MAX, "it is longer than 64 MiB");
            args.syntax.parse(&line)
        };
        match parse() {
            Ok(record) => writer.push(args.partition, record),
            Err(error) => {
                // So that the user can go on from this line.
                writer.flush(session)?;
                return Err(error.context(format!("line {number}")));
            }
        }
        if writer.is_full() || !input.buffer().contains(&b'\n') {
            writer.flush(session)?;
            if let Some(bar) = &session.progress {
                bar.set_position(read_bytes as u64);
                bar.set_message(count(writer.stored(), "record"));
            }
        }
    }
    writer.flush(session)
}
