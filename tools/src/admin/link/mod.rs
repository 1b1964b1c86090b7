//! `tailrace link`

mod ask;
mod view;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use ask::ask;
use serde_json::json;
use tailrace_protocol::client::{ClientFile, pack};
use tailrace_report::link::{
    DEFAULT_RATE, NewLink, Promotion, Request, Secret, Source, Status, Summary,
};

use super::options::{self, Consent};
use super::session::Session;
use super::terminal::{self, confirm, count};
use crate::{output, units};

/// How often `--watch` asks, and `promote` tries.
const ASK_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Follow another cluster: its records with their offsets, its groups, ACLs and quotas
    Create {
        name: String,
        #[command(flatten)]
        way: Way,
        /// The topics to follow, as a regular expression that matches whole names
        #[arg(long, value_name = "REGEX", default_value = ".*")]
        topics: String,
        /// How much history each broker here copies in a second [default: 50MB]
        #[arg(long, value_name = "SIZE", value_parser = rate)]
        rate: Option<u64>,
        /// Leave the source's ACLs behind
        #[arg(long)]
        no_acls: bool,
        /// Follow the promoted copies of this cluster's own topics, and keep aside what only this side has
        #[arg(long)]
        turn_round: bool,
        /// Only say what would arrive
        #[arg(long)]
        dry_run: bool,
    },
    /// Show what has arrived, what is left, and what will not arrive
    Status {
        name: String,
        /// Show it again every two seconds
        #[arg(long)]
        watch: bool,
    },
    /// Make the topics writable, once the source takes no writes and all has arrived
    Promote {
        name: String,
        /// Only the topics that match, while the rest go on following
        #[arg(long, value_name = "REGEX")]
        topics: Option<String>,
        /// How long the source must take no writes: longer than its slowest producer pauses
        #[arg(long, value_name = "TIME", default_value = "3s", value_parser = options::timeout)]
        quiet_for: Duration,
        /// Do not wait for the source, which is gone. What has not arrived is lost here.
        #[arg(long)]
        force: bool,
    },
    /// List the links
    List,
    /// Change a link's rate, or the way to its source, while it runs
    #[command(group(clap::ArgGroup::new("change").required(true).multiple(true).args(["from", "from_config", "rate"])))]
    Set {
        name: String,
        #[command(flatten)]
        way: Way,
        /// How much history each broker here copies in a second
        #[arg(long, value_name = "SIZE", value_parser = rate)]
        rate: Option<u64>,
    },
    /// Stop copying for now. The topics stay read-only.
    Pause { name: String },
    /// Go on copying
    Resume {
        name: String,
        /// Go on in partitions whose next records the source has deleted, from where it now starts
        #[arg(long)]
        skip_deleted: bool,
    },
    /// Delete a link whose topics are promoted
    Delete {
        name: String,
        /// Delete the topics that are not promoted too
        #[arg(long)]
        with_topics: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Way {
    /// Brokers of the source, as this cluster's brokers reach them [default: the file's bootstrap.servers]
    #[arg(long, value_name = "HOST:PORT,...")]
    from: Option<String>,
    /// A Kafka client's properties file, for TLS and SASL at the source
    #[arg(long, value_name = "FILE")]
    from_config: Option<PathBuf>,
}

type Addresses = Vec<(String, u16)>;

impl Way {
    /// The addresses, and the file with its stores, as far as each is given.
    fn read(self) -> Result<(Option<Addresses>, Option<String>)> {
        let file = self.from_config.as_deref().map(ClientFile::read).transpose();
        let file = file.map_err(|why| anyhow!(why))?;
        file.iter().flat_map(|it| &it.warnings).for_each(|it| output::warn(it));
        let servers = self.from.or_else(|| file.as_ref()?.bootstrap_servers.clone());
        let access =
            file.map(|it| pack(Some(it.outgoing))).transpose().map_err(|why| anyhow!(why))?;
        Ok((servers.as_deref().map(options::addresses).transpose()?, access))
    }
}

fn rate(text: &str) -> Result<u64, String> {
    let text = text.strip_suffix("/s").unwrap_or(text);
    text.parse().or_else(|_| units::parse_bytes(text))
}

pub fn run(session: &mut Session, command: Command) -> Result<()> {
    let (request, line) = match command {
        Command::Create { name, way, topics, rate, no_acls, turn_round, dry_run } => {
            let (Some(addresses), access) = way.read()? else {
                bail!("give the source's brokers with --from");
            };
            let access = access.map_or_else(|| pack(None), Ok).map_err(|why| anyhow!(why))?;
            let wanted = NewLink {
                name,
                source: Source { addresses, access },
                topics,
                rate: rate.unwrap_or(DEFAULT_RATE),
                copies_acls: !no_acls,
                turns_round: turn_round,
                is_dry_run: dry_run,
            };
            let status = ask(session, &Request::Create(wanted))?;
            return view::status(session.report, &status);
        }
        Command::Status { name, watch } => return status(session, name, watch),
        Command::Promote { name, topics, quiet_for, force } => {
            let quiet_ms = quiet_for.as_millis().try_into().unwrap_or(u64::MAX);
            return promote(
                session,
                &Request::Promote { name, topics, quiet_ms, is_forced: force },
            );
        }
        Command::List => {
            let links: Vec<Summary> = ask(session, &Request::List)?;
            return session
                .report
                .rows(&Vec::from_iter(links.iter().map(|it| json!(it))), "There are no links.");
        }
        Command::Set { name, way, rate } => {
            let ((addresses, access), line) = (way.read()?, format!("Changed link {name}."));
            (Request::Change { name, addresses, access: access.map(Secret), rate }, line)
        }
        Command::Pause { name } => {
            (Request::Pause { name: name.clone() }, format!("Paused link {name}."))
        }
        Command::Resume { name, skip_deleted } => {
            let line = format!("Link {name} is running.");
            (Request::Resume { name, skips_deleted: skip_deleted }, line)
        }
        Command::Delete { name, with_topics, consent } => {
            let links: Vec<Summary> = ask(session, &Request::List)?;
            let linked = links.iter().find(|it| it.name == name).map_or(0, |it| it.linked_topics);
            if with_topics && linked > 0 {
                confirm(
                    consent,
                    &[],
                    &format!("delete link {name}, and {} here", count(linked, "topic")),
                )?;
            }
            let line = format!("Deleted link {name}.");
            (Request::Delete { name, with_topics }, line)
        }
    };
    ask::<()>(session, &request)?;
    session.report.either(&json!({ "done": line }), &[line])
}

fn status(session: &mut Session, name: String, watch: bool) -> Result<()> {
    let (request, screen) = (Request::Status { name }, console::Term::stdout());
    loop {
        let status: Status = ask(session, &request)?;
        if watch && screen.is_term() && !session.report.is_json {
            screen.clear_screen()?;
        }
        view::status(session.report, &status)?;
        if !watch {
            return Ok(());
        }
        session.waiter.pause(ASK_EVERY)?;
    }
}

/// Tries until `--timeout` has passed.
fn promote(session: &mut Session, request: &Request) -> Result<()> {
    let started = Instant::now();
    let line = terminal::progress("{spinner} {wide_msg}");
    line.set_message("checking that all has arrived");
    loop {
        let promotion: Promotion = ask(session, request)?;
        let Some(first) = promotion.obstacles.first() else {
            drop(line);
            promotion.warnings.iter().for_each(|it| output::warn(it));
            let done = format!(
                "Promoted {}. Clients can write here now.",
                count(promotion.promoted.len(), "topic")
            );
            return session.report.either(&promotion, &[done]);
        };
        if started.elapsed() >= session.timeout {
            drop(line);
            if session.report.is_json {
                session.report.either(&promotion, &[])?;
            }
            bail!("nothing was promoted, because {}", promotion.obstacles.join("; "));
        }
        line.set_message(format!("waiting: {}", output::plain(first)));
        session.waiter.pause(ASK_EVERY / 4)?;
    }
}
