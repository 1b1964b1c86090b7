//! A bug on any of a broker's threads stops that broker, and nothing else in the process.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use tailrace_runtime::{BlockingPool, Disk, block_on};

use super::{Broker, BrokerBuilder};

fn builder(directory: &tempfile::TempDir) -> BrokerBuilder {
    Broker::builder().data_dir(directory.path()).listen("127.0.0.1:0")
}

fn bug() {
    panic!("a planted bug");
}

fn in_a_shards_task(broker: &Broker) {
    let plant = async |_| drop(tokio::task::spawn_local(async { bug() }));
    let _ = block_on(broker.started.shards.as_ref().unwrap().run(0, plant));
}

fn on_a_disks_thread(broker: &Broker) {
    let shards = broker.started.shards.as_ref().unwrap();
    let _ = block_on(shards.run(0, async |shard| {
        let job = |_: &Disk| {
            bug();
            tailrace_runtime::Result::<()>::Ok(())
        };
        let _ = shard.dirs[0].disk.run(BlockingPool::Recovery, job).await;
    }));
}

fn beside_the_coordinators(broker: &Broker) {
    broker.started.runtimes[0].spawn(async { bug() });
}

fn beside_the_controller(broker: &Broker) {
    broker.started.runtimes[1].spawn(async { bug() });
}

#[test]
fn panic_stops_its_broker_which_reports_it_and_starts_again() {
    let [directory, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let bystander = builder(&other).start().unwrap();
    for (plant, thread) in [
        (in_a_shards_task as fn(&Broker), "shard-0"),
        (on_a_disks_thread, "disk-recovery"),
        (beside_the_coordinators, "control"),
        (beside_the_controller, "quorum"),
    ] {
        let broker = builder(&directory).start().unwrap();
        assert!(broker.is_running());
        plant(&broker);
        let give_up = Instant::now() + Duration::from_secs(60);
        while !broker.main.as_ref().unwrap().thread.is_finished() {
            assert!(Instant::now() < give_up, "a panic on {thread} left the broker running");
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(!broker.is_running());
        let report = broker.shutdown().unwrap_err().to_string();
        assert!(report.contains(&format!("thread {thread} panicked at ")), "{report}");
        assert!(report.ends_with("a planted bug"), "{report}");
    }
    assert!(std::thread::spawn(bug).join().is_err());
    assert!(bystander.is_running() && TcpStream::connect(bystander.bootstrap_servers()).is_ok());
    bystander.shutdown().unwrap();
}
