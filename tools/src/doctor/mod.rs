//! `tailrace doctor`: what `serve` would meet on this host, with these settings, as this user.
//!
//! It tries what can be tried rather than going by versions. It binds no port, takes no lock and
//! leaves no file, so it is safe beside a running broker.

mod check;
mod directories;
mod journal;
mod kernel;
mod resources;
mod trial;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use check::{Check, Status};
use tailrace_config::{Inputs, Settings};
use tailrace_runtime::{allow_huge_pages, raise_open_file_limit};

use crate::config_check::{Review, review};
use crate::http::Listener;
use crate::output::write_json;

#[derive(clap::Args)]
#[group(id = "doctor")]
pub struct Args {
    #[command(flatten)]
    serve: crate::serve::Args,
    /// The tailrace.http.listener of a running broker, to show what its journals are doing
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Exit with 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// How this command runs one trial in a process of its own
    #[arg(long, hide = true, exclusive = true)]
    trial: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // As `serve` does first.
    raise_open_file_limit();
    allow_huge_pages();
    if let Some(trial) = &args.trial {
        return trial::perform(trial);
    }
    let mut checks = examine(&args.serve.inputs());
    checks.extend(args.http.into_iter().flat_map(|address| journal::load(&Listener { address })));
    let worst = checks.iter().map(|it| it.status).max().unwrap_or(Status::Ok);
    let printed = match args.json {
        true => write_json(io::stdout(), &serde_json::json!({"status": worst, "checks": checks})),
        false => check::write_report(io::stdout().lock(), &checks),
    };
    // The verdict stands even if nobody read it.
    printed.or_else(|it| if it.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(it) })?;
    let tolerated = if args.strict { Status::Ok } else { Status::Warn };
    Ok(if worst > tolerated { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn examine(inputs: &Inputs) -> Vec<Check> {
    let (mut checks, settings) = read_settings(inputs);
    let has_cachestat = kernel::features(&mut checks);
    let Some(settings) = settings else { return checks };
    let config = settings.broker();
    let (check, cores) = resources::cores(config.cores.as_deref());
    checks.push(check);
    // A node that is only a controller has no shards.
    if let Some(cores) = cores.filter(|_| config.quorum.is_broker) {
        checks.extend(kernel::rings(config.io_backend, &cores));
        checks.push(resources::open_files(cores.len(), settings.connection_limits().total));
        checks.push(resources::memory(&settings, cores));
    }
    for dir in &config.log_dirs {
        checks.extend(directories::examine(dir, config.disk_reserve_bytes, has_cachestat));
    }
    checks
}

fn read_settings(inputs: &Inputs) -> (Vec<Check>, Option<Settings>) {
    const NAME: &str = "settings";
    let Review { settings, warnings, errors } = review(inputs);
    let fix = match settings {
        Some(_) => "correct the file or its setting",
        None => "correct it, and run this again for the checks that depend on the settings",
    };
    let warned = warnings.iter().map(|it| Check::warn(NAME, it, "correct or remove the setting"));
    let mut checks = Vec::from_iter(warned);
    checks.extend(errors.iter().map(|it| Check::fail(NAME, it, fix)));
    if checks.is_empty() {
        checks.push(Check::ok(NAME, "no errors or warnings"));
    }
    (checks, settings)
}
