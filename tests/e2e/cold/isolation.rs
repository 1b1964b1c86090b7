//! A stuck file, a slow client or a greedy one holds up nobody else. The faulty disk has no page
//! cache, so all that is not in the memory tail is cold.

use std::collections::HashSet;
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_kit::batches::{at, batch, values, whole};
use tailrace_kit::requests::{FOREVER_MS, fetch};
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, on_both_backends};
use tailrace_runtime::choose_cores;

use super::{HTTP, assert_replays, fill, metric, unread_topic};

on_both_backends!(
    stalled_file_holds_up_no_other_request_nor_the_hot_partitions_of_its_fetch,
    cold_partition_advances_beside_one_that_always_has_hot_records,
    cold_partition_advances_for_a_client_slower_than_its_reads_are_kept,
    cold_response_is_small_whatever_is_asked_and_partitions_take_turns,
    clients_that_do_not_read_give_the_pool_back_and_lose_nothing,
    failed_read_is_an_error_for_its_partition_alone,
);

/// A broker with one shard.
fn start(backend: Backend, settings: &[(&str, &str)]) -> (TestBroker, FaultyDisk) {
    let (disk, core) = (FaultyDisk::new(1), choose_cores(None).unwrap()[0].to_string());
    let settings = [settings, &[HTTP, ("tailrace.cores", &core)]].concat();
    (TestBroker::on_faulty_disk(backend, &settings, &disk), disk)
}

/// Gives a partition a reader, so that what is written to it stays in the memory tail.
fn make_hot(client: &mut Client, topic: &Topic, partition: i32) {
    client.fetch(topic, partition, 0).unwrap();
}

fn patient(topic: &Topic, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    fetch(topic, positions).with_max_wait_ms(FOREVER_MS)
}

/// Ends the faults even if the test fails, or the broker could not stop.
struct Healing<'a>(&'a FaultyDisk);

impl Drop for Healing<'_> {
    fn drop(&mut self) {
        self.0.set_faults(Faults::default());
    }
}

fn stalled_file_holds_up_no_other_request_nor_the_hot_partitions_of_its_fetch(backend: Backend) {
    let (broker, disk) = start(backend, &[("tailrace.memory.bytes", "67108864")]);
    let (mut client, mut waiting) = (broker.client(), broker.client());
    let topic = unread_topic(&mut client, 3, &[]);
    let mut stuck = fill(&mut client, &topic, 0, 10, 100_000);
    let other = fill(&mut client, &topic, 2, 10, 100_000);
    make_hot(&mut client, &topic, 1);
    // The reader of the first batch learns where the second is, so stages it with no look-up.
    let mut first = patient(&topic, [(0, 0)]).with_max_bytes(1);
    first.topics[0].partitions[0].partition_max_bytes = 1;
    assert_eq!(whole(&client.fetch_partitions(&first)[0]).len(), 1);
    let stall = Healing(&disk);
    disk.set_faults(Faults {
        stall_reads_of: Some("-0/00000000000000000000.log"),
        ..Faults::default()
    });
    let id = waiting.send(&patient(&topic, [(0, 0)]));
    // More than there are threads to read for them, or memory to stage for them.
    let ask = |number: i64| {
        let mut client = Client::connect_as(broker.address(), &format!("stuck-{number}"));
        (client.send(&patient(&topic, [(0, number % 2)])), client)
    };
    let _others: Vec<_> = (0..40).map(ask).collect();

    for offset in 0..20 {
        client.produce(&topic, 1, batch(&["live"])).unwrap();
        let answers = client.fetch_partitions(&patient(&topic, [(0, 0), (1, offset)]));
        assert_eq!((answers[0].error_code, answers[0].high_watermark), (0, 10));
        assert!(whole(&answers[0]).is_empty() && values(&answers[1]) == ["live"]);
    }
    // A fetch that waits for the stuck file is woken by the hot partition.
    let woken = client.send(&patient(&topic, [(0, 0), (1, 20)]));
    broker.client().produce(&topic, 1, batch(&["later"])).unwrap();
    assert_eq!(
        values(&client.receive::<FetchRequest>(woken).responses[0].partitions[1]),
        ["later"]
    );
    stuck.extend(fill(&mut client, &topic, 0, 1, 1000));
    assert_eq!(client.end_offset(&topic, 0), 11);
    assert_replays(&mut client, &topic, 2, &other);
    assert!(waiting.stays_silent());

    drop(stall);
    assert!(!whole(&waiting.receive::<FetchRequest>(id).responses[0].partitions[0]).is_empty());
    assert_replays(&mut client, &topic, 0, &stuck);
}

/// Fetches a cold partition from `offset`, with a hot one that has records.
fn fetch_both(client: &mut Client, topic: &Topic, offset: usize) -> PartitionData {
    let mut answers = client.fetch_partitions(&patient(topic, [(1, 0), (0, offset as i64)]));
    assert_eq!(values(&answers[0]), ["live"]);
    answers.remove(1)
}

fn cold_beside_hot(broker: &TestBroker, batches: usize) -> (Client, Topic) {
    let mut client = broker.client();
    let topic = unread_topic(&mut client, 2, &[]);
    fill(&mut client, &topic, 0, batches, 100_000);
    make_hot(&mut client, &topic, 1);
    client.produce(&topic, 1, batch(&["live"])).unwrap();
    (client, topic)
}

fn cold_partition_advances_beside_one_that_always_has_hot_records(backend: Backend) {
    let (broker, _disk) = start(backend, &[]);
    let ((mut client, topic), mut offset) = (cold_beside_hot(&broker, 60), 0);
    eventually("the cold partition is read to its end", || {
        for batch in whole(&fetch_both(&mut client, &topic, offset)) {
            assert_eq!(batch.header().base_offset().0, offset as i64);
            offset += 1;
        }
        (offset == 60).then_some(())
    });
}

fn cold_partition_advances_for_a_client_slower_than_its_reads_are_kept(backend: Backend) {
    let (broker, _disk) = start(backend, &[]);
    let (mut client, topic) = cold_beside_hot(&broker, 5);
    eventually("a fetch brings cold records", || {
        std::thread::sleep(Duration::from_millis(2500));
        (!whole(&fetch_both(&mut client, &topic, 0)).is_empty()).then_some(())
    });
}

fn cold_response_is_small_whatever_is_asked_and_partitions_take_turns(backend: Backend) {
    let (broker, _disk) = start(backend, &[]);
    let mut client = broker.client();
    let topic = unread_topic(&mut client, 20, &[]);
    (0..20).for_each(|partition| drop(fill(&mut client, &topic, partition, 3, 400_000)));
    // No session, and no offset moves: only the broker can make the partitions take turns.
    let mut request = patient(&topic, (0..20).map(|partition| (partition, 0)));
    request.topics[0].partitions.iter_mut().for_each(|it| it.partition_max_bytes = 50 << 20);
    let mut served = HashSet::new();
    for _ in 0..40 {
        let answers = client.fetch_partitions(&request);
        let bytes: usize =
            answers.iter().filter_map(|it| it.records.as_ref()).map(|it| it.len()).sum();
        assert!((1..=4 << 20).contains(&bytes), "{bytes}");
        served
            .extend(answers.iter().filter(|it| !whole(it).is_empty()).map(|it| it.partition_index));
    }
    assert_eq!(served.len(), 20);
}

fn clients_that_do_not_read_give_the_pool_back_and_lose_nothing(backend: Backend) {
    let settings = [("tailrace.memory.bytes", "33554432"), ("socket.send.buffer.bytes", "16384")];
    let (broker, _disk) = start(backend, &settings);
    let mut client = broker.client();
    let topic = unread_topic(&mut client, 1, &[]);
    let batches = fill(&mut client, &topic, 0, 4, 1_000_000);
    // Together they ask for twice the pool.
    let ask = |number: i64| {
        let mut client = Client::connect_as(broker.address(), &format!("slow-{number}"));
        (client.send(&patient(&topic, [(0, 0)])), client)
    };
    let slow: Vec<_> = (0..10).map(ask).collect();
    let pool = |name| metric(&broker, name, &[("pool", "cold")]);
    eventually("every response has been staged, and let go", || {
        let used_bytes = pool("tailrace_memory_used_bytes");
        assert!(used_bytes <= pool("tailrace_memory_capacity_bytes"));
        let read_bytes = metric(&broker, "tailrace_client_cold_bytes_total", &[]);
        (read_bytes == 10 * 1_000_000 && used_bytes == 0).then_some(())
    });
    assert_replays(&mut client, &topic, 0, &batches);
    for (id, mut client) in slow {
        let response = client.receive::<FetchRequest>(id);
        assert!(
            whole(&response.responses[0].partitions[0])[0].as_bytes()[at::MAGIC..]
                == batches[0][at::MAGIC..]
        );
    }
}

fn failed_read_is_an_error_for_its_partition_alone(backend: Backend) {
    // The fault would also strike the upkeep of a journal, which takes the directory offline.
    let (broker, disk) = start(backend, &[("tailrace.durability", "buffered")]);
    let (mut client, topic) = cold_beside_hot(&broker, 5);
    let faults = Healing(&disk);
    disk.set_faults(Faults { io_error: 1.0, ..Faults::default() });
    let code = eventually("the error is reported", || {
        Some(fetch_both(&mut client, &topic, 0).error_code).filter(|&code| code != 0)
    });
    assert_eq!(code, kafka_protocol::ResponseError::KafkaStorageError.code());
    drop(faults);
    eventually("the read works again", || {
        (!whole(&fetch_both(&mut client, &topic, 0)).is_empty()).then_some(())
    });
}
