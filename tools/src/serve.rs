//! `tailrace serve`: the process around a broker, with its log and its signals.

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tailrace_config::Inputs;
use tailrace_runtime::{allow_huge_pages, raise_open_file_limit};
use tailrace_server::{Broker, BrokerBuilder};

/// How soon the process ends after its broker has.
const LOOK_EVERY: Duration = Duration::from_millis(250);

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

    /// A broker that reads the same [`Args::inputs`].
    fn builder(self) -> BrokerBuilder {
        let Args { config, data_dir, listen, overrides } = self;
        let mut builder = Broker::builder().dedicated();
        builder = config.into_iter().fold(builder, BrokerBuilder::config_file);
        builder = data_dir.into_iter().fold(builder, BrokerBuilder::data_dir);
        builder = listen.into_iter().fold(builder, BrokerBuilder::listen);
        overrides.into_iter().fold(builder, |builder, (key, value)| builder.set(key, value))
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// Returns at a signal, or when one of `brokers` has stopped by itself.
pub fn await_end(signals: &mut Signals, brokers: &[Broker]) {
    let (waiting, main) = (signals.handle(), thread::current());
    thread::scope(|scope| {
        scope.spawn(move || {
            if signals.forever().next().is_some() {
                tracing::info!("stopping");
            }
            signals.handle().close();
            main.unpark();
        });
        while !waiting.is_closed() && brokers.iter().all(Broker::is_running) {
            thread::park_timeout(LOOK_EVERY);
        }
        waiting.close();
    });
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    crate::logging::init();
    raise_open_file_limit();
    allow_huge_pages();
    // Before the start, so that a signal ends a wait for the quorum, or stops the broker after recovery.
    let mut signals = Signals::new([SIGTERM, SIGINT])?;

    if let Some(broker) = args.builder().start_unless(|| signals.pending().next().is_some())? {
        await_end(&mut signals, std::slice::from_ref(&broker));
        broker.shutdown()?;
    }
    tracing::info!("stopped, with every log synced");
    Ok(ExitCode::SUCCESS)
}
