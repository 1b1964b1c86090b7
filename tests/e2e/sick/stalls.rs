//! Disks that hang or are full.

use kafka_protocol::ResponseError::OffsetNotAvailable;
use kafka_protocol::messages::ProduceRequest;
use tailrace_kit::batches::batch;
use tailrace_kit::{
    Backend, Freezable, Server, Tmpfs, eventually, http, on_both_backends, requests, serve,
};

use super::{Nodes, await_problem};
use crate::cluster::racks::{RACKS, SELECTOR, from_rack, preferred};

on_both_backends!(
    node_whose_only_disk_hangs_gives_way_and_comes_back,
    partitions_on_the_other_disk_go_on_and_follow_the_metadata,
    lone_broker_reports_its_hung_disk,
);

fn node_whose_only_disk_hangs_gives_way_and_comes_back(backend: Backend) {
    let Some(disk) = Freezable::mount() else { return };
    let mut nodes = Nodes::start(backend, |_| vec![disk.path().join("data")], &[]);
    let [led, followed] = [[1, 2, 3], [2, 1, 3]].map(|replicas| nodes.create_topic(&replicas, &[]));
    [&led, &followed].into_iter().for_each(|topic| nodes.write(topic, "before"));
    let mut waiting = nodes.client(1);

    let frozen = disk.freeze();
    let asked = waiting.send(&requests::produce(&led, [(0, batch(&["unanswered"]))]));
    for topic in [&led, &followed] {
        nodes.await_state(topic, "the others go on alone", |leader, isr| {
            leader != 1 && isr == [2, 3]
        });
        nodes.write(topic, "during");
    }
    let answer = waiting.receive::<ProduceRequest>(asked);
    assert_ne!(answer.responses[0].partition_responses[0].error_code, 0);
    assert!(nodes.await_problem("directory-hung").ends_with("data"));
    let placed = requests::new_topic(&requests::unique_name(), 6, &[]).with_replication_factor(2);
    let name = nodes.client(2).call(&requests::create_topics([placed])).topics.remove(0).name;
    let partitions = nodes.client(2).describe(&name).unwrap().partitions;
    assert!(partitions.iter().all(|it| !it.replica_nodes.contains(&1.into())), "{partitions:?}");

    drop(frozen);
    for topic in [&led, &followed] {
        let leader = nodes.await_state(topic, "it is back in sync", |_, isr| isr == [1, 2, 3]);
        assert_eq!(nodes.client(leader).read_all(topic, 0), ["before", "during"]);
    }
    nodes.await_health();
}

fn partitions_on_the_other_disk_go_on_and_follow_the_metadata(backend: Backend) {
    let Some(disk) = Freezable::mount() else { return };
    let mut nodes = Nodes::start(backend, |own| vec![own, disk.path().join("data")], &[]);
    // More than the ring has workers for one disk. Only this node has them, so they stay where they are.
    let topics = Vec::from_iter((0..80).map(|_| nodes.create_topic(&[1], &[])));
    let (hung, well): (Vec<_>, Vec<_>) =
        topics.iter().partition(|it| nodes.partition_dir(1, it).starts_with(disk.path()));
    let mut waiting = nodes.client(1);
    topics.iter().for_each(|topic| _ = waiting.produce(topic, 0, batch(&["before"])).unwrap());

    let frozen = disk.freeze();
    let large = "x".repeat(200_000);
    hung.iter()
        .for_each(|topic| _ = waiting.send(&requests::produce(topic, [(0, batch(&[&large]))])));
    nodes.await_problem("directory-hung");
    nodes.client(1).delete_topic(hung[0]);
    let new = nodes.create_topic(&[1, 2], &[]);
    for topic in [well[0], &new] {
        nodes.write(topic, &large);
    }

    drop(frozen);
    nodes.await_health();
    nodes.write(hung[1], "after");
    eventually("the deleted topic's files go", || {
        (!hung[0].directory(&disk.path().join("data"), 0).exists()).then_some(())
    });
}

fn lone_broker_reports_its_hung_disk(backend: Backend) {
    let Some(disk) = Freezable::mount() else { return };
    let mut server = Server::spawn(&mut serve(&disk.path().join("data"), backend));
    let (mut client, address) = (server.client(), server.http_address());
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, batch(&["before"])).unwrap();

    let frozen = disk.freeze();
    assert!(client.produce(&topic, 0, batch(&["refused"])).is_err());
    await_problem(&server.address(), "directory-hung");
    assert_eq!(http::get(address, "/readyz").0, 503);
    assert_eq!(http::Metrics::scrape(address).sum("tailrace_log_dir_hung", &[]), 1.0);

    drop(frozen);
    eventually("it is ready", || (http::get(address, "/readyz").0 == 200).then_some(()));
    client.produce(&topic, 0, batch(&["after"])).unwrap();
}

#[test]
fn node_whose_disk_is_full_gives_way_and_comes_back() {
    let Some(disk) = Tmpfs::mount(48 << 20) else { return };
    let mut nodes = Nodes::start(Backend::Epoll, |_| vec![disk.path().join("data")], &[]);
    let [led, followed] = [[1, 2, 3], [2, 1, 3]].map(|replicas| nodes.create_topic(&replicas, &[]));
    [&led, &followed].into_iter().for_each(|topic| nodes.write(topic, "before"));

    let filler = disk.path().join("filler");
    let mut file = std::fs::File::create(&filler).unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err();
    // The refusal comes only once another leads, so one retry is enough.
    let mut client = nodes.client(1);
    eventually("a write is refused", || client.produce(&led, 0, batch(&["may fit"])).err());
    assert_ne!(client.describe(&led.name).unwrap().partitions[0].leader_id.0, 1);
    for topic in [&led, &followed] {
        nodes.await_state(topic, "the others go on alone", |leader, isr| {
            leader != 1 && isr == [2, 3]
        });
        nodes.write(topic, "during");
    }
    nodes.await_problem("directory-full");

    file.set_len(0).unwrap();
    for topic in [&led, &followed] {
        nodes.await_state(topic, "it is back in sync", |_, isr| isr == [1, 2, 3]);
    }
    nodes.await_health();
}

#[test]
fn sick_follower_that_stays_in_the_isr_gets_no_consumers() {
    let Some(disk) = Tmpfs::mount(48 << 20) else { return };
    let settings = [RACKS, SELECTOR].map(|(key, value)| format!("{key}={value}"));
    let dirs = |_| vec![disk.path().join("data")];
    let mut nodes = Nodes::start(Backend::Epoll, dirs, &settings.each_ref().map(String::as_str));
    let topic = nodes.create_topic(&[2, 1], &[("min.insync.replicas", "2")]);
    nodes.write(&topic, "before");
    let (request, mut leader) = (from_rack(&topic, "rack-1", 0), nodes.client(2));
    eventually("it is chosen", || (preferred(&mut leader, &request) == 1).then_some(()));

    let mut filler = std::fs::File::create(disk.path().join("filler")).unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
    eventually("the leader serves", || (preferred(&mut leader, &request) == -1).then_some(()));
    eventually("the follower refuses", || {
        let answer = nodes.client(1).fetch_partitions(&request).remove(0);
        (answer.error_code == OffsetNotAvailable.code()).then_some(())
    });
    nodes.await_state(&topic, "it is still in the ISR", |_, isr| isr == [1, 2]);
}
