//! What leaves each tier, and when.

use kafka_protocol::ResponseError::OffsetOutOfRange;
use tailrace_kit::batches;

use super::*;
use crate::storage::delete_records::delete;
use crate::storage::set_on_topic;

#[test]
fn a_week_of_a_month_stays_local_and_what_is_older_than_the_month_goes() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let (mut client, now) = (broker.client(), now_ms());
    let [month, week] = [30, 7].map(|days| (days * DAY_MS).to_string());
    let settings = [TIERED[0], ("retention.ms", &month), ("local.retention.ms", &week)];
    let topic = client.create_topic(1, &settings);
    // One record for each noon. The derived roll time gives each a segment.
    for day in 0..34 {
        client.produce(&topic, 0, record(day, now - (33 - day) * DAY_MS - DAY_MS / 2)).unwrap();
    }
    await_marks(&mut client, &topic, [4, 27, 32]);
    store.await_bases(&Vec::from_iter(4..33));
    assert_eq!(client.fetch(&topic, 0, 3).err(), Some(OffsetOutOfRange));
    assert!(
        (4..34).all(|day| batches::values(&client.fetch(&topic, 0, day).unwrap()) == [value(day)])
    );
}

#[test]
fn size_limit_counts_both_tiers() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let mut client = broker.client();
    let topic = tiered_topic(&mut client);
    set_on_topic(&mut client, &topic, "retention.bytes", "1000000");
    await_marks(&mut client, &topic, [6, 9, 8]);
    store.await_bases(&[6]);
}

#[test]
fn delete_records_and_topic_deletion_remove_objects() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let mut client = broker.client();
    let (topic, other) = (tiered_topic(&mut client), tiered_topic(&mut client));
    client.delete_topic(&other);
    assert_eq!([4, 2].map(|offset| delete(&mut client, &topic, 0, offset)), [Ok(4), Ok(4)]);
    assert_eq!(client.fetch(&topic, 0, 3).err(), Some(OffsetOutOfRange));
    store.await_bases(&[3, 6]);

    let broker = broker.restart_with(Backend::Epoll, &store.settings());
    let mut client = broker.client();
    assert_eq!(marks(&mut client, &topic), [4, 9, 8]);
    assert_eq!(client.list_offset(&topic, 0, 0).unwrap().offset, 4);
    assert_eq!(delete(&mut client, &topic, 0, 10), Ok(10));
    assert_eq!(marks(&mut client, &topic), [10, 10, -1]);
    store.await_bases(&[]);
}

#[test]
fn stopping_copies_keeps_what_is_remote_and_turning_tiering_off_deletes_it() {
    let store = Store::new();
    let broker = store.broker(Backend::Epoll);
    let mut client = broker.client();
    let (topic, other) = (tiered_topic(&mut client), client.create_topic(1, &TIERED));
    set_on_topic(&mut client, &topic, "local.retention.bytes", "-2");
    set_on_topic(&mut client, &topic, "remote.log.copy.disable", "true");
    write(&mut client, &topic, 10..16);
    // By the time that a later segment is remote, these would have been.
    write(&mut client, &other, 0..4);
    await_marks(&mut client, &other, [0, 3, 2]);
    client.delete_topic(&other);
    assert_eq!(marks(&mut client, &topic), [0, 9, 8]);
    assert_reads(&mut client, &topic, 0..16);

    set_on_topic(&mut client, &topic, "remote.log.delete.on.disable", "true");
    set_on_topic(&mut client, &topic, "remote.storage.enable", "false");
    await_marks(&mut client, &topic, [9, 9, -1]);
    store.await_bases(&[]);
}
