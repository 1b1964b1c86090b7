//! What goes to the person rather than to the pipe: questions and progress.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::time::Duration;

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::options::Consent;
use crate::output::plain;

/// Succeeds if the user agrees that the command will `action`. `details` are shown first.
pub fn confirm(consent: Consent, details: &[String], action: &str) -> anyhow::Result<()> {
    if consent.yes {
        return Ok(());
    }
    let (action, mut stderr) = (plain(action), io::stderr());
    for line in details {
        let _ = writeln!(stderr, "{}", plain(line));
    }
    ensure!(
        io::stdin().is_terminal(),
        "this would {action}, and there is no terminal to ask on; pass --yes to go ahead"
    );
    let _ = write!(stderr, "This will {action}. Go ahead? [y/N] ");
    let mut answer = String::new();
    io::stdin().lock().take(1024).read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}

/// A line on stderr, if that is a terminal. It is cleared when dropped.
pub fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

/// `1 record`, `2 records`
pub fn count(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}
