//! A store that is down, or gives back other bytes.

use kafka_protocol::ResponseError::KafkaStorageError;
use tailrace_kit::batches;
use tailrace_kit::requests::name;

use super::*;
use crate::storage::set_on_topic;

#[test]
fn with_the_store_down_local_data_is_served_and_nothing_is_deleted() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let mut client = broker.client();
    let topic = tiered_topic(&mut client);
    store.set_down(true);
    write(&mut client, &topic, 10..19);
    eventually("uploads have failed for a while", || {
        let metrics = broker.metrics();
        let errors = metrics.sum("tailrace_remote_errors_total", &[("operation", "write")]);
        (errors >= 3.0 && metrics.sum("tailrace_remote_upload_queue", &[]) == 3.0).then_some(())
    });
    let lag_bytes = broker.metrics().sum("tailrace_remote_upload_lag_bytes", &[]);
    assert_eq!(lag_bytes as usize, 9 * record(0, 0).len());
    assert_eq!(marks(&mut client, &topic), [0, 9, 8]);
    assert_eq!(client.fetch(&topic, 0, 0).err(), Some(KafkaStorageError));
    assert_eq!(client.list_offset(&topic, 0, 0).err(), Some(KafkaStorageError));
    assert!(batches::values(&client.fetch(&topic, 0, 9).unwrap())[0] == value(9));

    store.set_down(false);
    await_marks(&mut client, &topic, [0, 18, 17]);
    assert_reads(&mut client, &topic, 0..19);
    store.await_bases(&[0, 3, 6, 9, 12, 15]);
    eventually("the failed attempts are collected", || {
        (broker.metrics().sum("tailrace_remote_garbage_objects", &[]) == 0.0).then_some(())
    });
}

#[test]
fn broker_that_has_lost_its_store_settings_deletes_nothing_and_sends_no_reader_past_the_records() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let topic = tiered_topic(&mut broker.client());
    let broker = broker.restart_with(Backend::Epoll, &[("log.retention.check.interval.ms", "20")]);
    let mut client = broker.client();
    write(&mut client, &topic, 10..16);
    let plain = client.create_topic(1, &[TIERED[1]]);
    write(&mut client, &plain, 0..4);
    set_on_topic(&mut client, &plain, "retention.bytes", "1");
    await_marks(&mut client, &plain, [3, 3, -1]);
    assert_eq!(marks(&mut client, &topic), [0, 9, 8]);
    assert_eq!(client.fetch(&topic, 0, 0).err(), Some(KafkaStorageError));
}

#[test]
fn no_byte_of_a_damaged_object_is_served() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let mut client = broker.client();
    let topic = tiered_topic(&mut client);
    let path = &store.files()[1];
    let sound = std::fs::read(path).unwrap();
    // A batch's own checksum does not cover its offset, which is at 7.
    let flipped = |at: usize| [&sound[..at], &[!sound[at]], &sound[at + 1..]].concat();
    let index_at = 3 * record(0, 0).len();
    for damaged in
        [sound[..1000].to_vec(), flipped(index_at + 12), flipped(7), flipped(index_at - 1)]
    {
        std::fs::write(path, damaged).unwrap();
        assert_eq!(broker.client().fetch(&topic, 0, 3).err(), Some(KafkaStorageError));
    }
    assert!(batches::values(&client.fetch(&topic, 0, 6).unwrap())[0] == value(6));
    std::fs::write(path, &sound).unwrap();
    assert_reads(&mut client, &topic, 0..10);
}

#[test]
fn topic_whose_name_is_too_long_for_a_directory_is_tiered() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let mut client = broker.client();
    let topic = client.create_named(&name(&"n".repeat(249)), 1, &TIERED);
    write(&mut client, &topic, 0..4);
    await_marks(&mut client, &topic, [0, 3, 2]);
    assert_reads(&mut client, &topic, 0..4);
    client.delete_topic(&topic);
    store.await_bases(&[]);
}
