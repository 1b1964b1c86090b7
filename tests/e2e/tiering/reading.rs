//! Reads across the boundary.

use std::process::Command;

use tailrace_engine::Compression;
use tailrace_kit::batches::{self, batch, timed};
use tailrace_kit::{on_both_backends, requests};
use tailrace_server::Broker;

use super::*;

on_both_backends!(replay_crosses_the_boundary_and_survives_a_restart);

fn replay_crosses_the_boundary_and_survives_a_restart(backend: Backend) {
    let store = Store::new();
    let broker = store.broker(backend);
    let topic = tiered_topic(&mut broker.client());
    assert_reads(&mut broker.client(), &topic, 0..10);
    let metrics = broker.metrics();
    let remote_bytes = metrics.sum("tailrace_fetch_source_bytes_total", &[("source", "remote")]);
    assert_eq!(remote_bytes as usize, 9 * record(0, 0).len());
    assert_eq!(metrics.sum("tailrace_topic_local_bytes", &[]) as usize, record(0, 0).len());

    let broker = broker.restart_with(backend, &store.settings());
    let mut client = broker.client();
    assert_eq!(client.fetch(&topic, 0, 4).unwrap().log_start_offset, 0);
    write(&mut client, &topic, 10..13);
    await_marks(&mut client, &topic, [0, 12, 11]);
    assert_reads(&mut client, &topic, 0..13);
    assert_eq!(store.bases(), [0, 3, 6, 9]);
    // Epoch 0 is now wholly remote.
    let ends = client.call(&requests::end_of_epoch(&topic, 0, 0));
    assert_eq!(ends.topics[0].partitions[0].end_offset, 10);
    assert_eq!(client.list_offset(&topic, 0, EARLIEST).unwrap().leader_epoch, 0);
}

#[test]
fn history_is_uploaded_once_tiering_is_on_and_a_first_fetch_takes_a_small_part_of_it() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("segment.bytes", "16777216")]);
    write(&mut client, &topic, 0..56);
    for (key, value) in [TIERED[0], TIERED[2]] {
        crate::storage::set_on_topic(&mut client, &topic, key, value);
    }
    await_marks(&mut client, &topic, [0, 55, 54]);

    assert_eq!(batches::records(&client.fetch(&topic, 0, 28).unwrap())[0].value, value(28));
    let metrics = broker.metrics();
    let count = "tailrace_remote_request_duration_seconds_count";
    assert_eq!(metrics.sum(count, &[("operation", "read")]), 2.0);
    assert!(metrics.sum("tailrace_remote_bytes_total", &[("direction", "down")]) < 1.1e6);
    assert_reads(&mut client, &topic, 0..56);
}

#[test]
fn times_are_found_in_either_tier() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let (mut client, base) = (broker.client(), now_ms() - 1000);
    let topic = client.create_topic(1, &TIERED);
    client.produce(&topic, 0, timed(Compression::Zstd, &[base + 1, base + 5, base + 3])).unwrap();
    for (number, later) in (3..).zip([2, 10, 4, 20, 90, 30, 40]) {
        client.produce(&topic, 0, record(number, base + later)).unwrap();
    }
    await_marks(&mut client, &topic, [0, 9, 8]);
    let mut find = |query| client.list_offset(&topic, 0, query).unwrap().offset;
    assert_eq!([0, 2, 6, 21, 91].map(|later| find(base + later)), [0, 1, 4, 7, -1]);
    assert_eq!(find(-3), 7);
    assert_eq!(crate::storage::delete_records::delete(&mut client, &topic, 0, 8), Ok(8));
    assert_eq!(client.list_offset(&topic, 0, -3).unwrap().offset, 9);
    client.produce(&topic, 0, timed(Compression::None, &[base + 95])).unwrap();
    assert_eq!(
        [base + 91, -3].map(|it| client.list_offset(&topic, 0, it).unwrap().offset),
        [10, 10]
    );
}

#[test]
fn clients_that_do_not_read_their_responses_keep_no_other_from_the_cache() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[TIERED[0], TIERED[2], ("segment.bytes", "1048576")]);
    write(&mut client, &topic, 0..100);
    await_marks(&mut client, &topic, [0, 99, 98]);
    // Together they ask for more than the cache and their sockets hold.
    let mut slow = Vec::from_iter((0..33).map(|at| {
        let (mut client, request) = (broker.client(), requests::fetch(&topic, [(0, 3 * at)]));
        let ids = Vec::from_iter((0..8).map(|_| client.send(&request)));
        (client, 3 * at, ids)
    }));
    for offset in (0..100).step_by(3) {
        let first = eventually("a record comes", || {
            batches::values(&client.fetch(&topic, 0, offset).unwrap()).into_iter().next()
        });
        assert!(first == value(offset));
    }
    for (client, offset, ids) in &mut slow {
        for &id in &*ids {
            let response = client.receive::<kafka_protocol::messages::FetchRequest>(id);
            let values = batches::values(&response.responses[0].partitions[0]);
            assert!((*offset..).zip(values).all(|(number, read)| read == value(number)));
        }
    }
}

/// It has one remote segment with two records, and one local record. It is never regenerated.
#[test]
fn stored_objects_and_ledger_of_version_1_are_read() {
    let scratch = tempfile::tempdir().unwrap();
    let (stored, dir) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("data/tiered-1"), scratch.path().join("copy"));
    assert!(Command::new("cp").arg("-r").args([&stored, &dir]).status().unwrap().success());
    let broker = (Broker::builder().data_dir(dir.join("data")).listen("127.0.0.1:0"))
        .set("remote.log.storage.system.enable", true)
        .set("tailrace.remote.url", format!("file://{}/store", dir.display()));
    let broker = broker.start().unwrap();
    let (mut client, name) =
        (Client::connect(&broker.bootstrap_servers()), requests::name("events"));
    let topic = Topic { id: client.describe(&name).unwrap().topic_id, name };
    assert_eq!(marks(&mut client, &topic), [0, 2, 1]);
    assert_eq!(client.produce(&topic, 0, batch(&["new"])), Ok(3));
    assert_eq!(client.read_all(&topic, 0), ["remote 1", "remote 2", "local", "new"]);
    broker.shutdown().unwrap();
}
