//! `tailrace try-cluster`.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tailrace_kit::batches::batch;
use tailrace_kit::requests::{create_topics, new_topic, unique_name};
use tailrace_kit::{Client, Server, Topic, eventually, tailrace};
use tempfile::{NamedTempFile, TempDir};

fn command(dir: &Path, port: u16) -> Command {
    let mut command = tailrace();
    command.args(["try-cluster", "--port", &port.to_string(), "--data-dir"]).arg(dir);
    command
}

/// The process, and a client of each broker that it names.
fn start(dir: &Path) -> (Server, Vec<Client>) {
    let stdout = NamedTempFile::new().unwrap();
    let server = Server::spawn(command(dir, 0).stdout(stdout.reopen().unwrap()));
    let line = eventually("the servers are printed", || {
        assert!(!server.stderr().contains("error: "));
        std::fs::read_to_string(stdout.path()).ok().filter(|it| it.ends_with('\n'))
    });
    let servers = line.trim_end().strip_prefix("bootstrap.servers=").unwrap();
    (server, servers.split(',').map(Client::connect).collect())
}

fn interrupt(mut server: Server) {
    kill_process(Pid::from_raw(server.pid() as i32).unwrap(), Signal::INT).unwrap();
    assert_eq!(server.wait().code(), Some(0));
    assert!(server.stderr().ends_with("stopped, with every log synced\n"));
}

/// The client of the leader, once all three replicas are in sync and it serves.
fn leader<'a>(clients: &'a mut [Client], topic: &Topic) -> &'a mut Client {
    let index = eventually("three replicas are in sync", || {
        let partition = clients[0].describe(&topic.name).ok()?.partitions.remove(0);
        let index = (partition.isr_nodes.len() == 3).then(|| partition.leader_id.0 as usize - 1)?;
        clients[index].fetch(topic, 0, 0).ok().map(|_| index)
    });
    &mut clients[index]
}

#[test]
fn three_brokers_replicate_by_default_and_keep_their_data_across_runs() {
    let dir = TempDir::new().unwrap();
    let (server, mut clients) = start(dir.path());
    assert_eq!(clients.len(), 3);
    let wanted = new_topic(&unique_name(), 1, &[]).with_replication_factor(-1);
    let created = clients[2].call(&create_topics([wanted])).topics.remove(0);
    assert_eq!((created.error_code, created.replication_factor), (0, 3));
    let min_isr = created.configs.iter().flatten().find(|it| &*it.name == "min.insync.replicas");
    assert_eq!(min_isr.unwrap().value.as_deref(), Some("2"));
    let topic = Topic { name: created.name, id: created.topic_id };
    leader(&mut clients, &topic).produce(&topic, 0, batch(&["kept"])).unwrap();
    interrupt(server);

    let (server, mut clients) = start(dir.path());
    let client = leader(&mut clients, &topic);
    client.produce(&topic, 0, batch(&["added"])).unwrap();
    assert_eq!(client.read_all(&topic, 0), ["kept", "added"]);
    assert!(!server.stderr().contains("unclean"));
    interrupt(server);
}

#[test]
fn port_that_is_taken_is_named_and_nothing_is_written() {
    let dir = TempDir::new().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let mut server = Server::spawn(&mut command(dir.path(), address.port()));
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.stderr().starts_with(&format!("error: cannot listen on {address}")));
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
}
