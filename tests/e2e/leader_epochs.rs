//! OffsetForLeaderEpoch, and fencing by leader epoch. A restart is what makes a new epoch.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use tailrace_kit::batches::{batch, values, whole};
use tailrace_kit::requests::*;
use tailrace_kit::{Backend, Client, Server, TestBroker, on_both_backends, outcome, serve};

on_both_backends!(
    every_version_ends_the_current_epoch_at_the_log_end,
    epoch_that_never_was_has_no_end,
    unknown_topic_or_partition_is_refused,
    epoch_from_the_future_is_unknown,
    fetch_past_the_end_of_its_last_epoch_is_told_where_it_diverged,
    every_restart_takes_a_new_epoch_and_fences_the_old,
);

fn end_of(client: &mut Client, topic: &Topic, epoch: i32) -> (i32, i64) {
    let end = client.call(&end_of_epoch(topic, 0, epoch)).topics.remove(0).partitions.remove(0);
    assert_eq!(end.error_code, 0);
    (end.leader_epoch, end.end_offset)
}

/// How Fetch, ListOffsets and OffsetForLeaderEpoch treat a client that believes in `epoch`.
fn believing(client: &mut Client, topic: &Topic, epoch: i32) -> [Result<(), ResponseError>; 3] {
    let mut read = fetch(topic, [(0, 0)]);
    read.topics[0].partitions[0].current_leader_epoch = epoch;
    let mut list = list_offsets(topic, 0, LATEST);
    list.topics[0].partitions[0].current_leader_epoch = epoch;
    let mut end = end_of_epoch(topic, 0, 0);
    end.topics[0].partitions[0].current_leader_epoch = epoch;
    [
        client.fetch_partitions(&read)[0].error_code,
        client.call(&list).topics[0].partitions[0].error_code,
        client.call(&end).topics[0].partitions[0].error_code,
    ]
    .map(|code| outcome(code, ()))
}

fn every_version_ends_the_current_epoch_at_the_log_end(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for (version, end_offset) in client.versions::<OffsetForLeaderEpochRequest>().zip(0..) {
        let answer = client.call_version(&end_of_epoch(&topic, 0, 0), version).topics.remove(0);
        let end = &answer.partitions[0];
        assert_eq!((&answer.topic, end.partition, end.error_code), (&topic.name, 0, 0));
        assert_eq!((end.leader_epoch, end.end_offset), (0, end_offset), "v{version}");
        client.produce(&topic, 0, batch(&["a"])).unwrap();
    }
}

fn epoch_that_never_was_has_no_end(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    assert_eq!(end_of(&mut client, &topic, 1), (-1, -1));
    assert_eq!(end_of(&mut client, &topic, -1), (-1, -1));
}

fn unknown_topic_or_partition_is_refused(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for (topic, partition) in [(&topic, 1), (&Topic::unknown(), 0)] {
        let response = client.call(&end_of_epoch(topic, partition, 0));
        let end = &response.topics[0].partitions[0];
        assert_eq!(outcome(end.error_code, ()), Err(UnknownTopicOrPartition));
        assert_eq!((end.leader_epoch, end.end_offset), (-1, -1));
    }
}

fn epoch_from_the_future_is_unknown(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    assert_eq!(believing(&mut client, &topic, -1), [Ok(()); 3]);
    assert_eq!(believing(&mut client, &topic, 0), [Ok(()); 3]);
    assert_eq!(believing(&mut client, &topic, 1), [Err(UnknownLeaderEpoch); 3]);
}

fn fetch_past_the_end_of_its_last_epoch_is_told_where_it_diverged(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    client.produce(&topic, 0, batch(&["b"])).unwrap();
    let mut resume = |offset, last_epoch| {
        let mut request = fetch(&topic, [(0, offset)]).with_max_wait_ms(FOREVER_MS);
        request.topics[0].partitions[0].last_fetched_epoch = last_epoch;
        let data = client.fetch_partitions(&request).remove(0);
        let diverged = (data.diverging_epoch.epoch, data.diverging_epoch.end_offset);
        outcome(data.error_code, (values(&data).concat(), diverged))
    };
    assert_eq!(resume(1, 0), Ok(("b".into(), (-1, -1))));
    assert_eq!(resume(5, 0), Ok((String::new(), (0, 2))));
    assert_eq!(resume(1, 3), Err(OffsetOutOfRange));
}

fn every_restart_takes_a_new_epoch_and_fences_the_old(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let start = || Server::spawn(&mut serve(directory.path(), backend));
    let mut server = start();
    let mut client = server.client();
    let topic = client.create_topic(1, &[]);
    let mut epochs = vec![client.leader_epoch(&topic)];
    for stop in [Server::stop, Server::kill, Server::stop] {
        client.produce(&topic, 0, batch(&["a", "b"])).unwrap();
        stop(&mut server);
        server = start();
        client = server.client();
        epochs.push(client.leader_epoch(&topic));
    }
    assert!(epochs.is_sorted_by(|earlier, later| earlier < later), "{epochs:?}");

    let read = client.fetch(&topic, 0, 0).unwrap();
    let stamped: Vec<_> = whole(&read).iter().map(|b| b.header().leader_epoch().0).collect();
    assert_eq!(stamped, epochs[..3]);
    for (&epoch, end_offset) in epochs.iter().zip([2, 4, 6, 6]) {
        assert_eq!(end_of(&mut client, &topic, epoch), (epoch, end_offset));
    }
    assert_eq!(client.list_offset(&topic, 0, EARLIEST).unwrap().leader_epoch, epochs[0]);
    assert_eq!(client.list_offset(&topic, 0, LATEST).unwrap().leader_epoch, epochs[3]);
    assert_eq!(believing(&mut client, &topic, epochs[2]), [Err(FencedLeaderEpoch); 3]);
    assert_eq!(believing(&mut client, &topic, epochs[3]), [Ok(()); 3]);
}
