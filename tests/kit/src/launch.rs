//! How a broker is started: its command, its ports, and its place in a cluster.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use crate::process::hide_variables;

/// A `tailrace` binary, with no arguments and none of our environment's `KAFKA_*` settings.
pub fn command(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    hide_variables(&mut command, "KAFKA_");
    command
}

/// Its `serve`. A setting is `KEY=VALUE`, and a later one wins.
pub fn serve(binary: &Path, data_dir: &Path, settings: &[String]) -> Command {
    let mut serve = command(binary);
    serve.args(["serve", "--data-dir"]).arg(data_dir);
    serve.args(settings.iter().map(|setting| format!("--override={setting}")));
    serve
}

/// Different ports of `host` that were all free a moment ago.
pub fn free_addresses(host: Ipv4Addr, count: usize) -> io::Result<Vec<SocketAddr>> {
    let held: io::Result<Vec<_>> = (0..count).map(|_| TcpListener::bind((host, 0))).collect();
    held?.iter().map(TcpListener::local_addr).collect()
}

/// One such port on loopback.
pub fn free_address() -> io::Result<SocketAddr> {
    Ok(free_addresses(Ipv4Addr::LOCALHOST, 1)?[0])
}

/// The controller listeners of a cluster's voters. Nodes are numbered from 1, the voters come
/// first, and all are brokers.
#[derive(Debug)]
pub struct Voters(Vec<SocketAddr>);

impl Voters {
    /// Chooses their ports.
    pub fn on(host: Ipv4Addr, count: usize) -> io::Result<Voters> {
        free_addresses(host, count).map(Voters)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// `controller.quorum.voters`
    pub fn list(&self) -> String {
        Vec::from_iter((1..).zip(&self.0).map(|(id, at)| format!("{id}@{at}"))).join(",")
    }

    /// What makes a node a member, for Tailrace and for Kafka. `listeners` are those for clients.
    pub fn settings(&self, node: usize, listeners: &str) -> [(&'static str, String); 5] {
        let own = self.0.get(node - 1).map(|address| format!(",CONTROLLER://{address}"));
        let roles = if own.is_some() { "broker,controller" } else { "broker" };
        [
            ("node.id", node.to_string()),
            ("process.roles", roles.to_owned()),
            ("controller.quorum.voters", self.list()),
            ("controller.listener.names", "CONTROLLER".to_owned()),
            ("listeners", format!("{listeners}{}", own.unwrap_or_default())),
        ]
    }
}
