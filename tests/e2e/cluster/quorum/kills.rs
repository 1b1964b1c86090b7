//! `kill -9` of a partition's leader, with timeouts so long that only seeing the death can help.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use tailrace_kit::batches::batch;
use tailrace_kit::launch::Voters;
use tailrace_kit::{Client, Server, Topic, eventually, requests, tailrace};
use tempfile::{TempDir, tempdir};

const SETTINGS: [&str; 6] = [
    "tailrace.io.backend=epoll",
    "tailrace.http.listener=",
    "broker.session.timeout.ms=600000",
    "broker.heartbeat.interval.ms=100",
    "replica.lag.time.max.ms=600000",
    "controller.quorum.fetch.timeout.ms=120000",
];

/// Nodes 1 to 3 vote, and all are brokers.
struct Processes {
    running: BTreeMap<i32, Server>,
    host: Ipv4Addr,
    voters: Voters,
    dir: TempDir,
}

impl Processes {
    fn new(count: i32) -> Processes {
        // An address of its own, so that no other test takes a port while its node is down.
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let voters = Voters::on(host, 3).unwrap();
        let mut all = Processes { running: BTreeMap::new(), host, voters, dir: tempdir().unwrap() };
        (1..=count).for_each(|node| all.spawn(node));
        (1..=count).for_each(|node| _ = all.client(node));
        all
    }

    fn spawn(&mut self, node: i32) {
        let own = self.voters.settings(node as usize, &format!("PLAINTEXT://{}:0", self.host));
        let mut command = tailrace();
        command.args(["serve", "--data-dir"]).arg(self.dir.path().join(node.to_string()));
        command.args(own.map(|(key, value)| format!("--override={key}={value}")));
        command.args(SETTINGS.map(|setting| format!("--override={setting}")));
        self.running.insert(node, Server::spawn(&mut command));
    }

    fn client(&mut self, node: i32) -> Client {
        self.running.get_mut(&node).unwrap().client()
    }

    fn controller(&mut self) -> i32 {
        self.client(1).call(&requests::metadata(&[])).controller_id.0
    }

    /// Kills the first of `replicas` while it leads, and writes to the second.
    fn fail_over(&mut self, replicas: [i32; 3]) {
        let assignment =
            CreatableReplicaAssignment::default().with_broker_ids(replicas.map(BrokerId).into());
        let wanted = requests::new_topic(&requests::unique_name(), -1, &[])
            .with_replication_factor(-1)
            .with_assignments(vec![assignment]);
        let mut client = self.client(replicas[0]);
        let created = client.call(&requests::create_topics([wanted])).topics.remove(0);
        assert_eq!(created.error_code, 0, "{created:?}");
        let topic = Topic { name: created.name, id: created.topic_id };
        eventually("it leads", || client.produce(&topic, 0, batch(&["a"])).ok());

        self.running.remove(&replicas[0]).unwrap().kill();
        let mut client = self.client(replicas[1]);
        eventually("another leads", || client.produce(&topic, 0, batch(&["b"])).ok());
        assert_eq!(client.read_all(&topic, 0), ["a", "b"]);
    }
}

fn voters_from(first: i32) -> [i32; 3] {
    [0, 1, 2].map(|step| (first + step - 1) % 3 + 1)
}

#[test]
fn killed_leader_of_the_quorum_is_replaced_without_a_timeout() {
    let mut cluster = Processes::new(3);
    let replicas = voters_from(cluster.controller());
    cluster.fail_over(replicas);
}

#[test]
fn killed_voter_is_fenced_and_registers_again_without_a_timeout() {
    let mut cluster = Processes::new(3);
    let replicas = voters_from(cluster.controller() + 1);
    cluster.fail_over(replicas);
    cluster.spawn(replicas[0]);
    cluster.client(replicas[0]);
}

#[test]
fn killed_broker_that_does_not_vote_is_fenced_without_a_timeout() {
    Processes::new(4).fail_over([4, 1, 2]);
}
