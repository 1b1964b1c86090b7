//! `tailrace config check`: what `serve` would make of a settings file in this environment.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use tailrace_config::{Inputs, Settings};
use tailrace_protocol::tls::unusable_keys;

/// Prints findings on stderr and, if none is an error, the effective settings on stdout.
pub fn run(file: &Path) -> anyhow::Result<ExitCode> {
    let inputs =
        Inputs { file: Some(file.to_owned()), env: Inputs::process_env(), ..Inputs::default() };
    match Settings::load(&inputs) {
        Ok(settings) => {
            print(io::stderr(), labelled("warning", settings.findings()))?;
            let faults = unusable_keys(&settings);
            if !faults.is_empty() {
                print(io::stderr(), labelled("error", &faults))?;
                return Ok(ExitCode::FAILURE);
            }
            print(io::stdout(), settings.effective().into_iter())?;
            Ok(ExitCode::SUCCESS)
        }
        Err(refusal) => {
            print(io::stderr(), labelled("warning", refusal.warnings()))?;
            print(io::stderr(), labelled("error", refusal.errors()))?;
            Ok(ExitCode::FAILURE)
        }
    }
}

fn labelled(label: &str, findings: &[impl Display]) -> impl Iterator<Item = String> {
    findings.iter().map(move |finding| format!("{label}: {finding}"))
}

fn print(mut out: impl Write, mut lines: impl Iterator<Item = String>) -> anyhow::Result<()> {
    match lines.try_for_each(|line| writeln!(out, "{line}")) {
        // A reader such as `head` has seen all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot print the report"),
    }
}
