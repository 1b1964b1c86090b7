//! `tailrace serve`: the process around a broker, with its log and its signals.

use std::path::PathBuf;
use std::process::ExitCode;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tailrace_engine::internal::{allow_huge_pages, raise_open_file_limit};
use tailrace_server::internal::{Inputs, start_dedicated};

#[derive(clap::Args)]
pub struct Args {
    /// A server.properties file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the data is kept [default: ./tailrace-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where clients connect [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Set one setting, over the file and the environment
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_and_value)]
    overrides: Vec<(String, String)>,
}

impl Args {
    /// These flags, and the environment's settings.
    pub fn inputs(self) -> Inputs {
        let Args { config: file, data_dir, listen, overrides } = self;
        Inputs { file, env: Inputs::process_env(), overrides, data_dir, listen }
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    crate::logging::init();
    raise_open_file_limit();
    allow_huge_pages();
    // Before the start, so that a signal ends a wait for the quorum, or stops the broker after recovery.
    let mut signals = Signals::new([SIGTERM, SIGINT])?;

    let inputs = args.inputs();
    if let Some(broker) = start_dedicated(&inputs, || signals.pending().next().is_some())? {
        signals.forever().next();
        tracing::info!("stopping");
        broker.shutdown()?;
    }
    tracing::info!("stopped, with every log synced");
    Ok(ExitCode::SUCCESS)
}
