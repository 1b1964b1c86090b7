//! A follower's disk that hangs holds up no partition on its others.

use kafka_protocol::messages::ProduceRequest;
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_kit::batches::of_size;
use tailrace_kit::requests::produce;
use tailrace_kit::{Backend, TestCluster};
use tailrace_server::Broker;
use tempfile::TempDir;

/// Ends the faults even if the test fails, or the broker could not stop.
struct Healing<'a>(&'a FaultyDisk);

impl Drop for Healing<'_> {
    fn drop(&mut self) {
        self.0.set_faults(Faults::default());
    }
}

#[test]
fn hung_disk_stalls_no_partition_that_shares_its_fetcher() {
    let core = tailrace_runtime::choose_cores(None).unwrap()[0].to_string();
    let settings = [("tailrace.cores", &*core), ("replica.lag.time.max.ms", "600000")];
    let cluster = TestCluster::start(Backend::Epoll, 1, 1, &settings);
    let disk = FaultyDisk::new(1);
    let made = ["hung-disk", "sound-disk"].map(|name| TempDir::with_prefix(name).unwrap());
    let dirs = made.each_ref().map(TempDir::path);
    dirs.iter().for_each(|dir| disk.simulated().create_dir(dir).unwrap());
    let follower = Broker::builder()
        .faulty_disk(disk.clone())
        .set("log.dirs", format!("{},{}", dirs[0].display(), dirs[1].display()))
        .set("tailrace.cores", &core)
        .set("tailrace.io.backend", Backend::Epoll.name())
        .set("node.id", 2)
        .set("process.roles", "broker")
        .set("controller.quorum.voters", cluster.voters())
        .set("controller.listener.names", "CONTROLLER")
        .set("listeners", "PLAINTEXT://127.0.0.1:0");
    let follower = follower.start().unwrap();
    // New partitions go round the directories.
    let [hung, sound] = [(); 2].map(|()| cluster.create_topic(&[1, 2], &[]));
    let (mut waiting, mut client) = (cluster.client(1), cluster.client(1));
    for topic in [&hung, &sound] {
        cluster.await_state(topic, 1, &[1, 2]);
        client.produce(topic, 0, of_size(100)).unwrap();
    }

    let healing = Healing(&disk);
    disk.set_faults(Faults { stall_writes_of: Some("hung-disk"), ..Faults::default() });
    let stalled = waiting.send(&produce(&hung, [(0, of_size(100))]));
    assert!(waiting.stays_silent());
    for _ in 0..20 {
        client.produce(&sound, 0, of_size(100_000)).unwrap();
    }
    cluster.await_state(&sound, 1, &[1, 2]);

    drop(healing);
    let answer = waiting.receive::<ProduceRequest>(stalled);
    assert_eq!(answer.responses[0].partition_responses[0].error_code, 0);
    client.produce(&hung, 0, of_size(100)).unwrap();
    follower.shutdown().unwrap();
}
