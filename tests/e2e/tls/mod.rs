//! TLS listeners up to the end of the handshake, and the limits on connections.

mod clients;
mod keys;
mod limits;
mod renewal;
mod usual;

use std::path::Path;

use rustls::ClientConfig;
use tailrace_kit::batches::batch;
use tailrace_kit::{Backend, Client, Server, TestBroker, eventually, tailrace};

const REQUIRED: (&str, &str) = ("ssl.client.auth", "required");

fn start(settings: &[(&str, &str)]) -> TestBroker {
    TestBroker::embedded(Backend::Epoll, settings)
}

/// A broker whose log can be read.
fn spawn(directory: &Path, settings: &[(&str, &str)]) -> Server {
    let mut command = tailrace();
    command.args(["serve", "--data-dir"]).arg(directory.join("data"));
    command.arg("--override=tailrace.http.listener=");
    command.args(settings.iter().map(|(key, value)| format!("--override={key}={value}")));
    Server::spawn(&mut command)
}

fn connects(address: &str, config: &ClientConfig) -> bool {
    Client::try_connect_tls(address, config).is_ok()
}

#[track_caller]
fn assert_round_trip(mut client: Client) {
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, batch(&["a", "b"])).unwrap();
    assert_eq!(client.read_all(&topic, 0), ["a", "b"]);
}

/// Waits for a line with `part`, which must be the only such line.
#[track_caller]
fn logged(server: &Server, part: &str) -> String {
    let log = eventually(part, || {
        Some(server.stderr()).filter(|log| log.contains(part) && log.ends_with('\n'))
    });
    let lines: Vec<&str> = log.lines().filter(|line| line.contains(part)).collect();
    assert_eq!(lines.len(), 1, "{log}");
    lines[0].to_owned()
}
