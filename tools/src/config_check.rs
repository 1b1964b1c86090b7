//! `tailrace config check`: what `serve` would make of a settings file in this environment.

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use tailrace_config::{Inputs, Settings};
use tailrace_protocol::review::Review as Security;

/// What comes of loading the settings, and the keys that they name.
pub struct Review {
    /// `None` if they are refused.
    pub settings: Option<Settings>,
    pub warnings: Vec<String>,
    pub errors: Vec<String>,
}

pub fn review(inputs: &Inputs) -> Review {
    let loaded = Settings::load(inputs);
    let (findings, Security { errors, warnings }) = match &loaded {
        Ok(settings) => (settings.findings(), Security::of(settings)),
        Err(refusal) => {
            let errors = refusal.errors().iter().map(ToString::to_string).collect();
            (refusal.warnings(), Security { errors, warnings: Vec::new() })
        }
    };
    let warnings = findings.iter().map(ToString::to_string).chain(warnings).collect();
    Review { settings: loaded.ok(), warnings, errors }
}

/// Prints findings on stderr and, if none is an error, the effective settings on stdout.
pub fn run(file: &Path) -> anyhow::Result<ExitCode> {
    let inputs =
        Inputs { file: Some(file.to_owned()), env: Inputs::process_env(), ..Inputs::default() };
    let Review { settings, warnings, errors } = review(&inputs);
    print(io::stderr(), "warning: ", &warnings)?;
    print(io::stderr(), "error: ", &errors)?;
    let Some(settings) = settings.filter(|_| errors.is_empty()) else {
        return Ok(ExitCode::FAILURE);
    };
    print(io::stdout(), "", &settings.effective())?;
    Ok(ExitCode::SUCCESS)
}

fn print(mut out: impl Write, label: &str, lines: &[String]) -> anyhow::Result<()> {
    match lines.iter().try_for_each(|line| writeln!(out, "{label}{line}")) {
        // A reader such as `head` has seen all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot print the report"),
    }
}
