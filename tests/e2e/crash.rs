//! What survives `kill -9` and SIGTERM.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::ResponseError::{OutOfOrderSequenceNumber, UnknownTopicOrPartition};
use kafka_protocol::messages::ProduceRequest;
use tailrace_kit::batches::{batch, of_size, sequenced};
use tailrace_kit::requests::{FOREVER_MS, fetch, metadata, produce};
use tailrace_kit::*;
use tailrace_protocol::client::ClientError;

on_both_backends!(
    kill_under_load_loses_and_duplicates_nothing,
    sigterm_under_load_answers_everything_that_it_stores,
    sigterm_does_not_wait_for_idle_clients_or_long_polls,
    last_five_batches_are_recognised_after_a_restart,
    topics_settings_and_ids_survive_a_restart,
    torn_tail_is_cut_at_the_last_whole_batch,
);

const PARTITIONS: i32 = 3;
const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");

/// An idempotent producer on one partition, with five requests in flight as real clients have.
struct Producer {
    id: i64,
    partition: i32,
    /// The offset that each sequence number was acknowledged with.
    offsets: Vec<i64>,
}

impl Producer {
    fn several(client: &mut Client) -> Vec<Producer> {
        let new =
            |i| Producer { id: client.new_producer(), partition: i % PARTITIONS, offsets: vec![] };
        (0..2 * PARTITIONS).map(new).collect()
    }

    fn value(&self, sequence: usize) -> String {
        format!("{} {sequence} {}", self.id, "x".repeat(sequence * 7919 % 20_000))
    }

    /// Sends from the first unacknowledged sequence up to `end`, or until the broker goes away.
    fn run(&mut self, client: &mut Client, topic: &Topic, end: usize, progress: &AtomicUsize) {
        let mut in_flight = VecDeque::new();
        let mut writable = true;
        while self.offsets.len() < end {
            let sequence = self.offsets.len() + in_flight.len();
            if writable && in_flight.len() < 5 && sequence < end {
                let batch = sequenced(self.id, 0, sequence as i32, &[&self.value(sequence)]);
                match client.try_send(&produce(topic, [(self.partition, batch)])) {
                    Ok(id) => in_flight.push_back(id),
                    Err(_) => writable = false,
                }
                continue;
            }
            let Some(oldest) = in_flight.pop_front() else { return };
            let response = match client.try_receive::<ProduceRequest>(oldest) {
                Err(ClientError::Closed) => return,
                other => other.unwrap(),
            };
            let answer = &response.responses[0].partition_responses[0];
            self.offsets.push(outcome(answer.error_code, answer.base_offset).unwrap());
            progress.fetch_add(1, Relaxed);
        }
    }
}

/// Runs the producers, and calls `stop` once they have had `acks` more acknowledgements.
fn stop_under_load(
    mut server: Server,
    stop: fn(&mut Server),
    producers: &mut [Producer],
    topic: &Topic,
    acks: usize,
) {
    let progress = &AtomicUsize::new(0);
    // The server moves in, so that a panic here kills it and the producers end.
    std::thread::scope(move |scope| {
        for producer in producers {
            let mut client = server.client();
            scope.spawn(move || producer.run(&mut client, topic, usize::MAX, progress));
        }
        eventually("the load is running", || (progress.load(Relaxed) >= acks).then_some(()));
        stop(&mut server);
    });
}

/// The log holds each acknowledged record at its offset, and nothing else.
fn assert_exactly_the_acknowledged(client: &mut Client, topic: &Topic, producers: &[Producer]) {
    for partition in 0..PARTITIONS {
        let stored = client.read_all(topic, partition);
        let mut acknowledged = 0;
        for producer in producers.iter().filter(|producer| producer.partition == partition) {
            assert!(producer.offsets.is_sorted());
            for (sequence, &offset) in producer.offsets.iter().enumerate() {
                let found = stored.get(offset as usize) == Some(&producer.value(sequence));
                assert!(found, "partition {partition} lost offset {offset}");
            }
            acknowledged += producer.offsets.len();
        }
        assert_eq!(stored.len(), acknowledged, "partition {partition}");
    }
}

fn assert_verifies(directory: &Path) {
    let verified = tailrace().args(["log", "verify"]).arg(directory).output().unwrap();
    assert!(verified.status.success(), "{verified:?}");
}

fn kill_under_load_loses_and_duplicates_nothing(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let start = || Server::spawn(&mut serve(directory.path(), backend));
    let mut server = start();
    let topic = server.client().create_topic(PARTITIONS, &[SMALL_SEGMENTS]);
    let mut producers = Producer::several(&mut server.client());
    for acks in [300, 1, 700, 40, 500, 150] {
        stop_under_load(server, Server::kill, &mut producers, &topic, acks);
        server = start();
    }
    let mut client = server.client();
    for producer in &mut producers {
        // Far enough to retry all that was in flight.
        producer.run(&mut client, &topic, producer.offsets.len() + 6, &AtomicUsize::new(0));
    }
    assert_exactly_the_acknowledged(&mut client, &topic, &producers);
    server.stop();
    assert_verifies(directory.path());
}

fn sigterm_under_load_answers_everything_that_it_stores(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let start = || Server::spawn(&mut serve(directory.path(), backend));
    let mut server = start();
    let topic = server.client().create_topic(PARTITIONS, &[SMALL_SEGMENTS]);
    let mut producers = Producer::several(&mut server.client());
    for acks in [500, 50] {
        stop_under_load(server, Server::stop, &mut producers, &topic, acks);
        assert_verifies(directory.path());
        server = start();
        assert_exactly_the_acknowledged(&mut server.client(), &topic, &producers);
    }
}

fn sigterm_does_not_wait_for_idle_clients_or_long_polls(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    let (mut idle, mut polling, mut halfway) = (server.client(), server.client(), server.client());
    let topic = idle.create_topic(1, &[]);
    halfway.send_raw(&[0, 0, 1, 0, 0]).unwrap();
    polling.send(&fetch(&topic, [(0, 0)]).with_max_wait_ms(FOREVER_MS));
    assert!(polling.stays_silent());
    server.stop();
    assert!(idle.is_closed());
}

/// Kafka recognises only the last, because its snapshots hold one batch for each producer.
fn last_five_batches_are_recognised_after_a_restart(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let start = || Server::spawn(&mut serve(directory.path(), backend));
    let mut server = start();
    let mut client = server.client();
    let topic = client.create_topic(1, &[SMALL_SEGMENTS]);
    let producer = client.new_producer();
    let nth = |n: usize| sequenced(producer, 0, 2 * n as i32, &["a", "b"]);
    let mut offsets = Vec::new();
    for (stop, new_batches) in
        [(Server::stop as fn(&mut _), 6), (Server::kill, 6), (Server::kill, 2)]
    {
        for _ in 0..new_batches {
            offsets.push(client.produce(&topic, 0, nth(offsets.len())).unwrap());
            // Spreads the five over several segments.
            client.produce(&topic, 0, of_size(400_000)).unwrap();
        }
        stop(&mut server);
        server = start();
        client = server.client();

        let (end, oldest) = (client.end_offset(&topic, 0), offsets.len() - 5);
        for (n, &offset) in offsets.iter().enumerate().skip(oldest) {
            assert_eq!(client.produce(&topic, 0, nth(n)), Ok(offset), "batch {n}");
        }
        assert_eq!(client.produce(&topic, 0, nth(oldest - 1)), Err(OutOfOrderSequenceNumber));
        assert_eq!(client.end_offset(&topic, 0), end);
    }
}

fn topics_settings_and_ids_survive_a_restart(backend: Backend) {
    for stop in [Server::stop, Server::kill] {
        let directory = tempfile::tempdir().unwrap();
        let start = || Server::spawn(&mut serve(directory.path(), backend));
        let mut server = start();
        let mut client = server.client();
        let (cluster_id, producer) =
            (client.call(&metadata(&[])).cluster_id, client.new_producer());
        let kept = client.create_topic(3, &[("max.message.bytes", "500")]);
        let [deleted, replaced] = [(); 2].map(|()| {
            let topic = client.create_topic(1, &[]);
            client.produce(&topic, 0, batch(&["old"])).unwrap();
            client.delete_topic(&topic);
            topic
        });
        let replacement = client.create_named(&replaced.name, 1, &[]);
        stop(&mut server);

        let mut server = start();
        let mut client = server.client();
        assert_eq!(client.call(&metadata(&[])).cluster_id, cluster_id);
        assert!(client.new_producer() > producer);
        let found = client.describe(&kept.name).unwrap();
        assert_eq!((found.topic_id, found.partitions.len()), (kept.id, 3));
        assert_eq!(
            [501, 500].map(|size| client.produce(&kept, 2, of_size(size)).is_ok()),
            [false, true]
        );
        assert_eq!(client.describe(&deleted.name), Err(UnknownTopicOrPartition));
        assert_eq!(client.produce(&replacement, 0, batch(&["new"])), Ok(0));
    }
}

fn torn_tail_is_cut_at_the_last_whole_batch(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let start = || Server::spawn(&mut serve(directory.path(), backend));
    let mut server = start();
    let topic = server.client().create_topic(1, &[]);
    server.client().produce(&topic, 0, batch(&["a"])).unwrap();
    server.kill();

    let segment = topic.directory(directory.path(), 0).join("00000000000000000000.log");
    let torn = [&std::fs::read(&segment).unwrap()[..], &of_size(5000)[..3000]].concat();
    std::fs::write(&segment, torn).unwrap();

    let mut server = start();
    assert_eq!(server.client().produce(&topic, 0, batch(&["b"])), Ok(1));
    assert_eq!(server.client().read_all(&topic, 0), ["a", "b"]);
    server.stop();
    assert_verifies(directory.path());
}
