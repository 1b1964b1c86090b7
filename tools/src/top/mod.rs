//! `tailrace top`: a live view of one broker.

mod frame;
mod screen;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use tailrace_report::status::Report;

use self::screen::Screen;
use crate::http::Listener;
use crate::{output, units};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listener: Listener,
    /// The pause between two looks. The broker's figures change once a second.
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::parse_time)]
    interval: Duration,
    /// Print the view once, as when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// Print the broker's report once, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(args.interval >= SHORTEST_INTERVAL, "--interval must be at least 100ms");
    if args.json {
        let report: serde_json::Value = args.listener.get("/status.json", &[])?;
        output::write_json(io::stdout().lock(), &report)?;
        return Ok(ExitCode::SUCCESS);
    }
    let report = args.listener.get("/status.json", &[])?;
    if args.once || !io::stdout().is_terminal() {
        let mut out = io::stdout().lock();
        for line in frame::lines(&args.listener.address, &report) {
            writeln!(out, "{}", line.text)?;
        }
    } else {
        watch(&args, report)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Outlasts a broker's restart, and says meanwhile that the figures are old.
fn watch(args: &Args, mut report: Report) -> io::Result<()> {
    let answers = ask_again_and_again(args.listener.clone(), args.interval);
    let mut screen = Screen::open()?;
    let mut failure = None;
    loop {
        match answers.try_recv() {
            Ok(Ok(answer)) => (report, failure) = (answer, None),
            Ok(Err(error)) => failure = Some(error),
            Err(_) => {}
        }
        let mut lines = Vec::from_iter(failure.as_ref().map(frame::failure));
        lines.extend(frame::lines(&args.listener.address, &report));
        screen.draw(&lines)?;
        if screen.wait_for_quit() {
            return Ok(());
        }
    }
}

/// On a thread of its own, so that a broker which hangs cannot keep the user from quitting.
fn ask_again_and_again(listener: Listener, pause: Duration) -> Receiver<anyhow::Result<Report>> {
    let (sender, answers) = mpsc::sync_channel(0);
    thread::spawn(move || {
        loop {
            thread::sleep(pause);
            if sender.send(listener.get("/status.json", &[])).is_err() {
                return;
            }
        }
    });
    answers
}
