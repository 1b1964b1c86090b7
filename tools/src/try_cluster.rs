//! `tailrace try-cluster`: three brokers in one process, which start and stop together.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use anyhow::anyhow;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tailrace_runtime::raise_open_file_limit;
use tailrace_server::{Broker, BrokerBuilder};

const NODES: u16 = 3;

/// The default budget is for a broker that has the machine to itself.
const MEMORY_BYTES_EACH: usize = 512 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Where the data is kept, in a directory for each broker
    #[arg(long, value_name = "DIR", default_value = "./tailrace-cluster")]
    data_dir: PathBuf,
    /// The first of six ports: three for clients, then three for the quorum. 0 picks free ones
    #[arg(long, value_name = "N", default_value_t = 9092)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=i64::from(u16::MAX - 2 * NODES + 1)))]
    port: u16,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    crate::logging::init();
    raise_open_file_limit();
    // Before the start, so that a signal during recovery stops the brokers cleanly after it.
    let mut signals = Signals::new([SIGTERM, SIGINT])?;

    let brokers = start(&args.data_dir, &free_addresses(args.port)?)?;
    let servers: Vec<_> = brokers.iter().map(Broker::bootstrap_servers).collect();
    let printed = writeln!(std::io::stdout(), "bootstrap.servers={}", servers.join(","));
    if printed.is_ok() {
        crate::serve::await_end(&mut signals, &brokers);
    }
    let stopping: Vec<_> = brokers.into_iter().map(|it| thread::spawn(|| it.shutdown())).collect();
    let stopped: Vec<_> = stopping.into_iter().map(thread::JoinHandle::join).collect();
    for (node, result) in (1..).zip(stopped) {
        let result = result.map_err(|_| anyhow!("broker {node} did not stop cleanly"))?;
        result.map_err(|error| anyhow!("broker {node}: {error}"))?;
    }
    tracing::info!("stopped, with every log synced");
    printed?;
    Ok(ExitCode::SUCCESS)
}

/// Tries every port first, so that one which is taken leaves no half-formed cluster on the disk.
fn free_addresses(first: u16) -> anyhow::Result<Vec<SocketAddr>> {
    let bind = |index| {
        let port = if first == 0 { 0 } else { first + index };
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|cause| {
            anyhow!("cannot listen on 127.0.0.1:{port}: {cause}. Choose other ports with --port")
        })
    };
    let held: Vec<_> = (0..2 * NODES).map(bind).collect::<Result<_, _>>()?;
    Ok(held.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?)
}

/// Each needs the others for a quorum, so the first failure is reported without waiting for them.
fn start(data_dir: &Path, addresses: &[SocketAddr]) -> anyhow::Result<Vec<Broker>> {
    let (report, reports) = mpsc::channel();
    for node in 1..=usize::from(NODES) {
        let (builder, report) = (settings(data_dir, addresses, node), report.clone());
        thread::spawn(move || _ = report.send((node, builder.start())));
    }
    drop(report);
    let mut brokers = Vec::new();
    for (node, started) in reports {
        brokers.push((node, started.map_err(|error| anyhow!("broker {node}: {error}"))?));
    }
    brokers.sort_by_key(|&(node, _)| node);
    Ok(brokers.into_iter().map(|(_, broker)| broker).collect())
}

fn settings(data_dir: &Path, addresses: &[SocketAddr], node: usize) -> BrokerBuilder {
    let (for_clients, for_quorum) = addresses.split_at(NODES.into());
    let voters: Vec<_> = (1..).zip(for_quorum).map(|(id, at)| format!("{id}@{at}")).collect();
    let (client, controller) = (for_clients[node - 1], for_quorum[node - 1]);
    Broker::builder()
        .data_dir(data_dir.join(format!("broker-{node}")))
        .set("node.id", node)
        .set("process.roles", "broker,controller")
        .set("controller.quorum.voters", voters.join(","))
        .set("controller.listener.names", "CONTROLLER")
        .set("listeners", format!("PLAINTEXT://{client},CONTROLLER://{controller}"))
        // They stop together, so none is left to take over.
        .set("controlled.shutdown.enable", false)
        .set("tailrace.memory.bytes", MEMORY_BYTES_EACH)
        .set("tailrace.http.listener", "127.0.0.1:0")
}
