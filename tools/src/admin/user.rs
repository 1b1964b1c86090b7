//! `tailrace user`. A password comes from the terminal, stdin or a file, and never from a flag,
//! which other users of the machine could read.

use std::io::{IsTerminal, Read};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest as AlterRequest, DescribeUserScramCredentialsRequest,
};
use serde_json::json;
use tailrace_protocol::client::{Mechanism, salted_password};

use super::options::Consent;
use super::refusal::check_with;
use super::session::{Session, To, text};
use super::terminal::confirm;

const PASSWORD_BYTES_MAX: usize = 4096;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List users and their mechanisms
    #[command(alias = "ls")]
    List,
    /// Create a user. The password is asked for, or read from stdin
    Create(Credential),
    /// Change a user's password, for each mechanism that it has
    Passwd(Credential),
    /// Delete a user's credentials
    Delete {
        user: String,
        /// Only this mechanism's
        #[arg(short, long, ignore_case = true)]
        mechanism: Option<Scram>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Credential {
    user: String,
    /// Only for this mechanism [default for create: both]
    #[arg(short, long, ignore_case = true)]
    mechanism: Option<Scram>,
    /// Read the password from this file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Rounds of hashing [default: as before, or 4096]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(4096..=16384))]
    iterations: Option<i32>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Scram {
    #[value(name = "SCRAM-SHA-256")]
    Sha256 = 1,
    #[value(name = "SCRAM-SHA-512")]
    Sha512 = 2,
}

impl Scram {
    const ALL: [Scram; 2] = [Scram::Sha256, Scram::Sha512];

    fn mechanism(self) -> Mechanism {
        match self {
            Scram::Sha256 => Mechanism::ScramSha256,
            Scram::Sha512 => Mechanism::ScramSha512,
        }
    }
}

struct Stored {
    user: String,
    scram: Scram,
    iterations: i32,
}

pub fn run(session: &mut Session, command: Command) -> Result<()> {
    let mut stored = stored(session)?;
    match command {
        Command::List => {
            let rows = stored.iter().map(|it| {
                json!({ "user": it.user, "mechanism": it.scram.mechanism().name(), "iterations": it.iterations })
            });
            session.report.rows(&Vec::from_iter(rows), "There are no SCRAM users.")
        }
        Command::Create(args) => {
            let user = &args.user;
            ensure!(
                stored.iter().all(|it| it.user != *user),
                "user {user} exists; `tailrace user passwd` changes its password"
            );
            set_password(session, &args, &Scram::ALL, &[], "Created")
        }
        Command::Passwd(args) => {
            stored.retain(|it| it.user == args.user);
            ensure!(!stored.is_empty(), "user {} does not exist", args.user);
            let own = Vec::from_iter(stored.iter().map(|it| it.scram));
            set_password(session, &args, &own, &stored, "Changed the password of")
        }
        Command::Delete { user, mechanism, consent } => {
            stored.retain(|it| it.user == user && mechanism.is_none_or(|only| only == it.scram));
            ensure!(!stored.is_empty(), "user {user} has no such credential");
            let own = Vec::from_iter(stored.iter().map(|it| it.scram));
            let action = format!("delete user {user} for {}", names(&own).join(" and "));
            confirm(consent, &[], &action)?;
            for &scram in &own {
                let deletion = ScramCredentialDeletion::default()
                    .with_name(text(&user))
                    .with_mechanism(scram as i8);
                let request = AlterRequest::default().with_deletions(vec![deletion]);
                alter(session, &user, scram, request)?;
            }
            done(session, "Deleted", &user, &own)
        }
    }
}

fn stored(session: &mut Session) -> Result<Vec<Stored>> {
    let request = DescribeUserScramCredentialsRequest::default().with_users(None);
    let users = session.ask(To::Any, &request, |it| {
        check_with(it.error_code, &it.error_message).map(|()| it.results)
    })?;
    let mut stored = Vec::new();
    for user in users {
        check_with(user.error_code, &user.error_message)?;
        stored.extend(user.credential_infos.iter().filter_map(|it| {
            let scram = Scram::ALL.into_iter().find(|scram| *scram as i8 == it.mechanism)?;
            Some(Stored { user: user.user.to_string(), scram, iterations: it.iterations })
        }));
    }
    stored.sort_by_key(|it| (it.user.clone(), it.scram as i8));
    Ok(stored)
}

fn set_password(
    session: &mut Session,
    args: &Credential,
    by_default: &[Scram],
    before: &[Stored],
    verb: &str,
) -> Result<()> {
    let password = read_password(args.password_file.as_deref())?;
    let mechanisms = args.mechanism.as_ref().map_or(by_default, std::slice::from_ref);
    for &scram in mechanisms {
        let earlier = before.iter().find(|it| it.scram == scram).map(|it| it.iterations);
        let iterations = args.iterations.or(earlier).unwrap_or(4096).clamp(4096, 16384);
        let rounds = NonZeroU32::new(iterations as u32).context("no iterations")?;
        let salt = uuid::Uuid::new_v4().simple().to_string();
        let salted = salted_password(scram.mechanism(), &password, salt.as_bytes(), rounds);
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(text(&args.user))
            .with_mechanism(scram as i8)
            .with_iterations(iterations)
            .with_salted_password(salted.into())
            .with_salt(salt.into());
        let request = AlterRequest::default().with_upsertions(vec![upsertion]);
        alter(session, &args.user, scram, request)?;
    }
    done(session, verb, &args.user, mechanisms)
}

/// A request may name a user only once, so each mechanism takes its own.
fn alter(session: &mut Session, user: &str, scram: Scram, request: AlterRequest) -> Result<()> {
    let altered = session.ask(To::Any, &request, |response| {
        response.results.iter().try_for_each(|it| check_with(it.error_code, &it.error_message))
    });
    altered.with_context(|| format!("cannot change user {user} for {}", scram.mechanism().name()))
}

fn names(mechanisms: &[Scram]) -> Vec<&'static str> {
    mechanisms.iter().map(|it| it.mechanism().name()).collect()
}

fn done(session: &Session, verb: &str, user: &str, mechanisms: &[Scram]) -> Result<()> {
    let line = format!("{verb} user {user} for {}.", names(mechanisms).join(" and "));
    session.report.either(&json!({ "user": user, "mechanisms": names(mechanisms) }), &[line])
}

fn read_password(file: Option<&Path>) -> Result<String> {
    let (mut typed, limit) = (String::new(), PASSWORD_BYTES_MAX as u64 + 3);
    if let Some(path) = file {
        let read =
            std::fs::File::open(path).and_then(|it| it.take(limit).read_to_string(&mut typed));
        read.with_context(|| format!("cannot read {}", path.display()))?;
    } else if std::io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        ensure!(terminal.is_term(), "stderr is no terminal to ask on; give --password-file");
        let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
        typed = ask("Password: ")?;
        ensure!(typed == ask("Again: ")?, "the passwords differ");
    } else {
        let read = std::io::stdin().take(limit).read_to_string(&mut typed);
        read.context("cannot read the password")?;
    }
    let mut lines = typed.lines();
    let password = lines.next().unwrap_or_default();
    ensure!(!password.is_empty(), "the password is empty");
    ensure!(lines.next().is_none(), "the password must be one line");
    ensure!(
        password.len() <= PASSWORD_BYTES_MAX,
        "the password is longer than {PASSWORD_BYTES_MAX} bytes"
    );
    Ok(password.to_owned())
}
