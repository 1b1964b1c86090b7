//! `tailrace consume`. A group's offset is committed only after the record has been written out.

mod member;
mod printer;
mod reader;

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use member::Member;
use printer::{Format, Printer};
use reader::Reader;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::group::commits;
use super::layout::{Layout, Partition};
use super::offsets::{Offsets, POSITIONS, Position};
use super::session::{Interrupted, Session};
use super::terminal;

/// How often to look for new partitions.
const REFRESH: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = POSITIONS)]
pub struct Args {
    #[arg(required = true)]
    topics: Vec<String>,
    /// Where to begin. With --group, only where the group has no offset
    #[arg(
        short = 'o',
        long,
        value_name = "POSITION",
        default_value = "start",
        allow_hyphen_values = true
    )]
    from: Position,
    /// Stop before this position
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    until: Option<Position>,
    /// Stop at the present end, rather than wait for more. The same as --until end
    #[arg(short, long, conflicts_with = "until")]
    exit: bool,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Only these partitions
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', conflicts_with = "group")]
    partition: Vec<i32>,
    /// Join this consumer group, and commit what is printed
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Leave out aborted transactions, and wait for open ones
    #[arg(long)]
    read_committed: bool,
    /// %t topic, %p partition, %o offset, %T timestamp, %k key, %s value, %h headers, \n, \t
    #[arg(short, long, default_value = r"%s\n", conflicts_with = "json")]
    format: Format,
}

pub fn run(session: &mut Session, args: Args) -> Result<()> {
    let layout = Layout::of(session, &args.topics)?;
    let partitions = layout.select(&args.partition)?;
    let ends = match args.until.or(args.exit.then_some(Position::End)) {
        None => None,
        Some(Position::Offset(end)) => {
            Some(partitions.iter().map(|it| (it.clone(), end)).collect())
        }
        Some(until) => Some(until.resolve(session, &partitions, args.read_committed)?),
    };
    for signal in [SIGINT, SIGTERM] {
        session.waiter.interrupt_on(signal)?;
    }
    // A pipe may end on the terminal, where progress would be mixed with the records.
    if std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned()?).metadata()?.is_file() {
        let bar = terminal::progress("{spinner} {elapsed}, {human_pos} records");
        session.waiter.progress = Some(bar);
    }
    let is_endless = ends.is_none() && args.count.is_none();
    let mut consumer = Consumer {
        printer: Printer::new((!session.report.is_json).then(|| args.format.clone()), args.count),
        reader: Reader::new(args.read_committed, ends),
        member: args.group.as_deref().map(|group| Member::new(group, &args.topics)),
        written: Offsets::new(),
        known_at_launch: partitions.len(),
        known: partitions,
        args,
    };
    let outcome = consumer.follow(session);
    session.waiter.ignore_interrupt();
    let left = match &mut consumer.member {
        Some(member) => member.leave(session, &consumer.written),
        None => Ok(()),
    };
    session.waiter.progress = None;
    session.tolerate(left);
    // A script must not take a part for the whole.
    outcome.or_else(|it| if is_endless && it.is::<Interrupted>() { Ok(()) } else { Err(it) })
}

struct Consumer {
    args: Args,
    printer: Printer,
    reader: Reader,
    member: Option<Member>,
    /// The reader's positions at the last flush of the output.
    written: Offsets,
    /// The partitions of the topics, whoever reads them.
    known: Vec<Partition>,
    /// `--from` is for this many at the front. Later ones are read from their start.
    known_at_launch: usize,
}

impl Consumer {
    fn follow(&mut self, session: &mut Session) -> Result<()> {
        self.start(session)?;
        let mut refreshed = Instant::now();
        while !self.printer.is_done() && !self.reader.is_done() {
            let printed_before = self.printer.printed;
            let polled = self.reader.poll(session, &mut self.printer);
            self.printer.flush()?;
            if !polled.as_ref().is_err_and(crate::output::is_closed_pipe) {
                self.written.clone_from(&self.reader.positions);
            }
            polled?;
            // So that `| head` ends on a quiet topic too.
            if self.printer.printed == printed_before && session.waiter.is_output_closed() {
                break;
            }
            if let Some(bar) = &session.waiter.progress {
                bar.set_position(self.printer.printed);
            }
            let mut must_rejoin = false;
            if refreshed.elapsed() > REFRESH {
                must_rejoin = self.discover(session)?;
                refreshed = Instant::now();
            }
            if let Some(member) = &mut self.member
                && !self.printer.is_done()
                && !self.reader.is_done()
                && (!member.keep_up(session, &self.written)? || must_rejoin)
            {
                member.commit(session, &self.written)?;
                self.start(session)?;
            }
        }
        Ok(())
    }

    fn start(&mut self, session: &mut Session) -> Result<()> {
        self.written.clear();
        let (mut partitions, mut positions) = (self.known.clone(), Offsets::new());
        if let Some(member) = &mut self.member {
            partitions = member.join(session)?;
            positions = commits::fetch(session, &member.group, true)?;
            positions.retain(|it, _| partitions.contains(it));
            partitions.retain(|it| !positions.contains_key(it));
        }
        let added = &self.known[self.known_at_launch..];
        let (added, old): (Vec<_>, Vec<_>) =
            partitions.into_iter().partition(|it| added.contains(it));
        for (from, partitions) in [(self.args.from, old), (Position::Start, added)] {
            positions.extend(from.resolve(session, &partitions, self.args.read_committed)?);
        }
        // These are committed too, or `--from end` would skip what comes before the next run.
        self.written.clone_from(&positions);
        self.reader.positions = positions;
        Ok(())
    }

    /// Takes up new partitions from their start. True if the group must share them out.
    fn discover(&mut self, session: &mut Session) -> Result<bool> {
        let mut new = Layout::of(session, &self.args.topics)?.select(&self.args.partition)?;
        new.retain(|it| !self.known.contains(it));
        self.known.extend(new.iter().cloned());
        if self.member.is_none() && !new.is_empty() {
            self.reader.positions.extend(Position::Start.resolve(session, &new, false)?);
        }
        Ok(self.member.is_some() && !new.is_empty())
    }
}
