//! Several embedded brokers that form one cluster.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::Ipv4Addr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use tailrace_engine::format::journal;
use tailrace_engine::local::Disk;
use tailrace_server::{Broker, BrokerBuilder};
use tempfile::TempDir;

use crate::backend::Backend;
use crate::client::Client;
use crate::http::Metrics;
use crate::launch::Voters;
use crate::requests::{self, Topic};
use crate::wait::eventually;

/// Nodes are numbered from 1. The first few are voters, and all are brokers.
pub struct TestCluster {
    running: BTreeMap<i32, Broker>,
    voters: Voters,
    settings: BTreeMap<String, String>,
    directory: TempDir,
}

impl TestCluster {
    /// Starts nodes 1 to `brokers`. `listeners` in `settings` leaves out the controller's. In a value,
    /// `{node}` is each node's number.
    pub fn start(backend: Backend, voters: i32, brokers: i32, settings: &[(&str, &str)]) -> Self {
        // An address of its own, so that no other test takes a port while its node is down.
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let voters = Voters::on(host, voters as usize).unwrap();
        let defaults = [
            ("tailrace.io.backend", backend.name()),
            ("listeners", "PLAINTEXT://127.0.0.1:0"),
            ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"),
            ("offsets.topic.num.partitions", "2"),
            // No broker is fenced for being on a busy machine.
            ("broker.session.timeout.ms", "20000"),
            ("tailrace.disk.stall.timeout.ms", "20000"),
            ("broker.heartbeat.interval.ms", "100"),
            ("replica.fetch.wait.max.ms", "100"),
            ("replica.fetch.backoff.ms", "100"),
        ];
        let settings = defaults.iter().chain(settings);
        let settings = settings.map(|&(key, value)| (key.into(), value.into())).collect();
        let beside = std::env::current_exe().unwrap().with_file_name("");
        let directory = TempDir::with_prefix_in("cluster-", beside).unwrap();
        let mut cluster = TestCluster { running: BTreeMap::new(), voters, settings, directory };
        cluster.start_nodes(&Vec::from_iter(1..=brokers));
        for node in 1..=brokers {
            let mut client = cluster.client(node);
            eventually("every broker knows the others", || {
                (client.call(&requests::metadata(&[])).brokers.len() == brokers as usize)
                    .then_some(())
            });
        }
        cluster
    }

    /// `controller.quorum.voters`
    pub fn voters(&self) -> String {
        self.voters.list()
    }

    /// The settings that a node starts with.
    pub fn builder(&self, node: i32) -> BrokerBuilder {
        let mut builder = Broker::builder().data_dir(self.data_dir(node));
        for (key, value) in self.voters.settings(node as usize, &self.settings["listeners"]) {
            builder = builder.set(key, value);
        }
        for (key, value) in self.settings.iter().filter(|(key, _)| *key != "listeners") {
            builder = builder.set(key, value.replace("{node}", &node.to_string()));
        }
        builder
    }

    /// Starts these nodes together, since each may need the others for a quorum.
    pub fn start_nodes(&mut self, nodes: &[i32]) {
        let start = |&node: &i32| {
            let builder = self.builder(node);
            (node, std::thread::spawn(|| builder.start()))
        };
        for (node, starting) in nodes.iter().map(start).collect::<Vec<_>>() {
            self.running.insert(node, starting.join().unwrap().unwrap());
        }
    }

    /// Shuts a node down. With `controlled.shutdown.enable=false` the others are not told.
    pub fn stop(&mut self, node: i32) {
        self.running.remove(&node).expect("a running node").shutdown().unwrap();
    }

    /// A running node.
    pub fn broker(&self, node: i32) -> &Broker {
        &self.running[&node]
    }

    /// A new connection to a node's first listener.
    pub fn client(&self, node: i32) -> Client {
        Client::connect(&self.broker(node).bootstrap_servers())
    }

    /// The metrics of a node that was given [`crate::http::LISTENER`].
    pub fn metrics(&self, node: i32) -> Metrics {
        Metrics::scrape(self.broker(node).http_address().expect("an HTTP listener"))
    }

    /// A node's data directory.
    pub fn data_dir(&self, node: i32) -> PathBuf {
        self.directory.path().join(node.to_string())
    }

    /// Creates a topic whose one partition is on `replicas`, and waits until its leader serves it.
    pub fn create_topic(&self, replicas: &[i32], settings: &[(&str, &str)]) -> Topic {
        let brokers = replicas.iter().copied().map(BrokerId).collect();
        let wanted = requests::new_topic(&requests::unique_name(), -1, settings)
            .with_replication_factor(-1)
            .with_assignments(vec![CreatableReplicaAssignment::default().with_broker_ids(brokers)]);
        let mut client = self.client(replicas[0]);
        let created = client.call(&requests::create_topics([wanted])).topics.remove(0);
        assert_eq!(created.error_code, 0, "{created:?}");
        let topic = Topic { name: created.name, id: created.topic_id };
        self.await_partition(&topic, "the topic exists", |_| true);
        topic
    }

    /// Waits until every running node's view of partition 0 passes `test`, and returns one.
    #[track_caller]
    pub fn await_partition(
        &self,
        topic: &Topic,
        what: &str,
        test: impl Fn(&MetadataResponsePartition) -> bool,
    ) -> MetadataResponsePartition {
        let mut clients: Vec<_> = self.running.keys().map(|&node| self.client(node)).collect();
        eventually(what, || {
            let view = |it: &mut Client| Some(it.describe(&topic.name).ok()?.partitions.remove(0));
            let views = clients.iter_mut().map(|it| view(it).filter(&test));
            views.collect::<Option<Vec<_>>>()?.pop()
        })
    }

    /// Waits until partition 0 has this leader, or -1 for none, and this ISR in any order.
    #[track_caller]
    pub fn await_state(&self, topic: &Topic, leader: i32, isr: &[i32]) {
        self.await_partition(topic, &format!("{leader} leads with the ISR {isr:?}"), |it| {
            it.leader_id.0 == leader
                && it.isr_nodes.len() == isr.len()
                && it.isr_nodes.iter().all(|node| isr.contains(&node.0))
        });
    }

    /// The bytes of a node's segments of partition 0, in order, with what only its journals have yet.
    pub fn stored(&self, node: i32, topic: &Topic) -> Vec<u8> {
        let dir = topic.directory(&self.data_dir(node), 0);
        // First, since what leaves a journal is in its segment by then.
        let journaled = journaled(&dir);
        let entries = std::fs::read_dir(&dir);
        let mut paths: Vec<_> =
            entries.into_iter().flatten().flatten().map(|it| it.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|it| it == "log"));
        paths.sort();
        let read = |path: &PathBuf| {
            let mut bytes = std::fs::read(path).ok()?;
            for (write, batches) in &journaled {
                // A sealed segment is whole, and compaction may have moved its batches.
                let is_here = path.ends_with(format!("{:020}.log", write.segment.0))
                    && Some(path) == paths.last();
                let held = bytes.len().checked_sub(write.position as usize).filter(|_| is_here);
                bytes.extend(held.and_then(|held| batches.get(held..)).unwrap_or_default());
            }
            Some(bytes)
        };
        paths.iter().filter_map(read).flatten().collect()
    }
}

/// A partition's writes in the journals beside its directory, with their batches.
fn journaled(dir: &Path) -> Vec<(journal::Write, Vec<u8>)> {
    let (disk, mut found) = (Disk::real(&[]), Vec::new());
    for contents in journal::inspect(&disk, dir.parent().unwrap()).unwrap() {
        let file = File::open(contents.path).unwrap();
        for write in contents.logs.into_iter().filter(|log| log.dir == dir).flat_map(|it| it.writes)
        {
            let mut batches = vec![0; write.size_bytes() as usize];
            file.read_exact_at(&mut batches, write.stored_at.start).unwrap();
            found.push((write, batches));
        }
    }
    found
}

impl Drop for TestCluster {
    /// Voters stop last, and together, so that nobody waits for a quorum that has gone.
    fn drop(&mut self) {
        let others = self.running.split_off(&(self.voters.count() as i32 + 1));
        for brokers in [others, std::mem::take(&mut self.running)] {
            let stopping = brokers.into_values().map(|it| std::thread::spawn(|| it.shutdown()));
            for stopped in stopping.collect::<Vec<_>>().into_iter().map(|it| it.join()) {
                if !std::thread::panicking() {
                    stopped.unwrap().unwrap();
                }
            }
        }
    }
}
