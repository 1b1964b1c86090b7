//! Replicas that are damaged, or whose disk is full or hangs, on real processes.

mod damage;
mod stalls;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use serde_json::Value;
use tailrace_kit::batches::batch;
use tailrace_kit::http::Metrics;
use tailrace_kit::launch::Voters;
use tailrace_kit::{Backend, Client, Server, Topic, eventually, requests, tailrace};
use tempfile::TempDir;

/// Three voters, numbered from 1.
struct Nodes {
    running: [Option<Server>; 3],
    /// Each one's `log.dirs`.
    dirs: [Vec<PathBuf>; 3],
    settings: Vec<String>,
    voters: Voters,
    _root: TempDir,
}

impl Nodes {
    /// `first_dirs` are node 1's directories, given the one that it would otherwise have.
    fn start(
        backend: Backend,
        first_dirs: impl FnOnce(PathBuf) -> Vec<PathBuf>,
        settings: &[&str],
    ) -> Nodes {
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let root = TempDir::new().unwrap();
        let own = |node: i32| root.path().join(node.to_string());
        let backend = format!("tailrace.io.backend={}", backend.name());
        let common = [
            &backend,
            "tailrace.http.listener=127.0.0.1:0",
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            // So that nothing here is put right by a timeout for silence.
            "broker.session.timeout.ms=600000",
            "replica.lag.time.max.ms=600000",
            "replica.fetch.backoff.ms=100",
        ];
        let mut nodes = Nodes {
            running: Default::default(),
            dirs: [first_dirs(own(1)), vec![own(2)], vec![own(3)]],
            settings: common.iter().chain(settings).map(|it| it.to_string()).collect(),
            voters: Voters::on(host, 3).unwrap(),
            _root: root,
        };
        nodes.launch(&[1, 2, 3]);
        let mut client = nodes.client(2);
        eventually("three brokers are active", || {
            (client.call(&requests::metadata(&[])).brokers.len() == 3).then_some(())
        });
        nodes
    }

    fn launch(&mut self, nodes: &[i32]) {
        nodes.iter().for_each(|&node| self.spawn(node));
        nodes.iter().for_each(|&node| drop(self.client(node)));
    }

    fn spawn(&mut self, node: i32) {
        let own = self.voters.settings(node as usize, "PLAINTEXT://127.0.0.1:0");
        let dirs =
            Vec::from_iter(self.dirs[node as usize - 1].iter().map(|it| it.to_str().unwrap()));
        let own = own
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .chain([format!("log.dirs={}", dirs.join(","))]);
        let mut command = tailrace();
        command.arg("serve").args(
            own.chain(self.settings.clone())
                .map(|it| format!("--override={}", it.replace("{node}", &node.to_string()))),
        );
        self.running[node as usize - 1] = Some(Server::spawn(&mut command));
    }

    fn server(&mut self, node: i32) -> &mut Server {
        self.running[node as usize - 1].as_mut().expect("it is running")
    }

    fn stop(&mut self, node: i32) {
        self.running[node as usize - 1].take().unwrap().stop();
    }

    fn client(&mut self, node: i32) -> Client {
        self.server(node).client()
    }

    fn metric(&mut self, node: i32, name: &str) -> f64 {
        Metrics::scrape(self.server(node).http_address()).sum(name, &[])
    }

    /// Where a node keeps a topic's one partition.
    fn partition_dir(&self, node: i32, topic: &Topic) -> PathBuf {
        let dirs = self.dirs[node as usize - 1].iter().map(|dir| topic.directory(dir, 0));
        dirs.into_iter().find(|it| it.exists()).unwrap()
    }

    fn create_topic(&mut self, replicas: &[i32], settings: &[(&str, &str)]) -> Topic {
        let brokers = replicas.iter().copied().map(BrokerId).collect();
        let wanted = requests::new_topic(&requests::unique_name(), -1, settings)
            .with_replication_factor(-1)
            .with_assignments(vec![CreatableReplicaAssignment::default().with_broker_ids(brokers)]);
        let created =
            self.client(replicas[0]).call(&requests::create_topics([wanted])).topics.remove(0);
        assert_eq!(created.error_code, 0, "{created:?}");
        Topic { name: created.name, id: created.topic_id }
    }

    /// Waits until node 2 knows of a leader and a sorted ISR that pass `test`. Returns the leader.
    #[track_caller]
    fn await_state(
        &mut self,
        topic: &Topic,
        what: &str,
        test: impl Fn(i32, &[i32]) -> bool,
    ) -> i32 {
        let mut client = self.client(2);
        eventually(what, || {
            let partition = client.describe(&topic.name).ok()?.partitions.remove(0);
            let mut isr = Vec::from_iter(partition.isr_nodes.iter().map(|it| it.0));
            isr.sort_unstable();
            Some(partition.leader_id.0).filter(|&leader| leader > 0 && test(leader, &isr))
        })
    }

    /// With `acks=all`, to whichever node leads.
    #[track_caller]
    fn write(&mut self, topic: &Topic, value: &str) {
        self.write_batch(topic, batch(&[value]));
    }

    #[track_caller]
    fn write_batch(&mut self, topic: &Topic, batch: Bytes) {
        eventually("the write is acknowledged", || {
            let leader = self.await_state(topic, "it has a leader", |_, _| true);
            self.client(leader).produce(topic, 0, batch.clone()).ok()
        });
    }

    /// Waits until `cluster health` has a problem of this kind, and returns its detail.
    #[track_caller]
    fn await_problem(&mut self, kind: &str) -> String {
        let address = self.server(2).address();
        await_problem(&address, kind)
    }

    #[track_caller]
    fn await_health(&mut self) {
        let address = self.server(2).address();
        eventually("the cluster is healthy", || {
            (health(&address)["healthy"] == true).then_some(())
        });
    }
}

fn run(address: &str, arguments: &str) -> std::process::Output {
    tailrace().args(arguments.split(' ')).args(["--bootstrap-server", address]).output().unwrap()
}

fn health(address: &str) -> Value {
    serde_json::from_slice(&run(address, "cluster health --json").stdout).unwrap_or_default()
}

#[track_caller]
fn await_problem(address: &str, kind: &str) -> String {
    eventually(&format!("health has {kind}"), || {
        let health = health(address);
        let problem = health["problems"].as_array()?.iter().find(|it| it["problem"] == kind)?;
        Some(problem["detail"].as_str()?.to_owned())
    })
}

/// The files of a partition with this extension, oldest first.
fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut paths =
        Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == extension)));
    paths.sort();
    paths
}
