//! What a share fetch finds in a log: where it starts, what it passes over, and what it is charged.

use tailrace_kit::batches::{batch, now_ms, of_size, timed};
use tailrace_kit::http::LISTENER;
use tailrace_kit::{Backend, Client, eventually, on_both_backends};

use super::calls::*;
use crate::metrics::evict;
use crate::quotas::alteration;
use crate::transactions::calls::{ABORT, COMMIT, Producer, Protocol};

on_both_backends!(
    records_leave_whole_from_the_page_cache_and_through_the_cold_lane,
    aborted_and_open_transactions_are_hidden_only_from_a_group_that_asks,
);

fn records_leave_whole_from_the_page_cache_and_through_the_cold_lane(backend: Backend) {
    const BATCH_BYTES: usize = 500_000;
    let broker = broker(backend, &[LISTENER]);
    let mut admin = broker.client();
    let topic = admin.create_topic(1, &[]);
    let batches = [(); 3].map(|()| of_size(BATCH_BYTES));
    batches.iter().for_each(|it| _ = admin.produce(&topic, 0, it.clone()).unwrap());
    let read_all = |broker: &tailrace_kit::TestBroker| {
        let group = group(&mut broker.client(), &[]);
        let (mut member, mut client) = Member::join(broker, &group, "member", &topic);
        for (offset, batch) in (0..).zip(&batches) {
            let mut answer = client.call(&member.patient_request().with_max_records(1));
            assert_eq!(runs(&answer), [(offset, offset, 1)]);
            // The broker sets the offset and the epoch.
            let records = answer.responses.remove(0).partitions.remove(0).records.unwrap();
            assert!(records[16..] == batch[16..], "the batch at {offset} differs");
        }
    };
    read_all(&broker);
    let broker = broker.restart_with(backend, &[&SETTINGS[..], &[LISTENER]].concat());
    evict(&broker.partition_dir(&topic, 0), i64::MAX);
    read_all(&broker);
    eventually("the reads are counted", || {
        let metrics = broker.metrics();
        let fetches = metrics
            .find("tailrace_request_duration_seconds_count", &[("request", "consumer_fetch")])?;
        (fetches >= 3.0
            && metrics.find("tailrace_client_cold_bytes_total", &[])? >= BATCH_BYTES as f64)
            .then_some(())
    });
}

fn aborted_and_open_transactions_are_hidden_only_from_a_group_that_asks(backend: Backend) {
    let broker = broker(backend, &[("transaction.state.log.num.partitions", "1")]);
    let mut admin = broker.client();
    let topic = admin.create_topic(1, &[]);
    let mut producer = Producer::start(&mut admin, Protocol::V2);
    for is_commit in [Some(ABORT), Some(COMMIT), None] {
        producer.write(&mut admin, &topic, 0, "a");
        is_commit.into_iter().for_each(|is_commit| producer.finish(&mut admin, is_commit));
    }
    let [(mut lax, mut to_lax), (mut strict, mut to_strict)] =
        ["read_uncommitted", "read_committed"].map(|level| {
            Member::join(
                &broker,
                &group(&mut admin, &[("share.isolation.level", level)]),
                "member",
                &topic,
            )
        });
    assert_eq!(lax.take(&mut to_lax), [(0, 0, 1), (2, 2, 1), (4, 4, 1)]);
    assert_eq!(strict.take(&mut to_strict), [(2, 2, 1)]);
    producer.finish(&mut admin, COMMIT);
    assert_eq!(strict.take(&mut to_strict), [(4, 4, 1)]);
    strict.ack(&mut to_strict, &[(2, 2, &[ACCEPT]), (4, 4, &[ACCEPT])]).unwrap();
    assert_eq!(offsets(&mut admin, &strict.beat.group_id), Ok(vec![(6, 0)]));
}

#[test]
fn new_group_starts_where_its_setting_says() {
    let broker = broker(Backend::Epoll, &[]);
    let mut admin = broker.client();
    let topic = admin.create_topic(1, &[]);
    admin
        .produce(
            &topic,
            0,
            timed(tailrace_engine::Compression::None, &[now_ms() - 7_200_000, now_ms() - 1000]),
        )
        .unwrap();
    for (reset, start) in
        [("earliest", 0), ("by_duration:PT1H", 1), ("by_duration:PT0S", 2), ("latest", 2)]
    {
        let group = group(&mut admin, &[("share.auto.offset.reset", reset)]);
        let (mut member, mut client) = Member::join(&broker, &group, "member", &topic);
        member.glance(&mut client);
        let found = eventually("it has a start offset", || {
            offsets(&mut admin, &group).ok().filter(|it| it[0].0 >= 0)
        });
        assert_eq!(found, [(start, 2 - start)], "{reset}");
    }
}

#[test]
fn start_follows_the_logs_and_waits_where_it_is_past_the_end() {
    let broker = broker(Backend::Epoll, &[]);
    let mut admin = broker.client();
    let topic = admin.create_topic(1, &[]);
    admin.produce(&topic, 0, batch(&["a", "b", "c"])).unwrap();
    let [behind, ahead] = [0, 4].map(|start| {
        let group = group(&mut admin, &[]);
        crate::groups::calls::Group::at(&broker, &group);
        assert_eq!(admin.call(&reset_request(&group, &topic.name, &[(0, start)])).error_code, 0);
        Member::join(&broker, &group, "member", &topic)
    });
    let ((mut behind, mut to_behind), (mut ahead, mut to_ahead)) = (behind, ahead);
    crate::storage::delete_records::delete(&mut admin, &topic, 0, 2).unwrap();
    assert_eq!(behind.take(&mut to_behind), [(2, 2, 1)]);
    assert_eq!(runs(&to_ahead.call(&ahead.fetch_request(&[]).with_max_wait_ms(200))), []);
    admin.produce(&topic, 0, batch(&["d", "e"])).unwrap();
    assert_eq!(ahead.take(&mut to_ahead), [(4, 4, 1)]);
}

#[test]
fn throttled_fetch_acquires_nothing_and_its_acknowledgements_count() {
    let broker = broker(Backend::Epoll, &[]);
    let mut admin = broker.client();
    let (topic, group) = (admin.create_topic(1, &[]), group(&mut admin, &[]));
    (0..2).for_each(|_| _ = admin.produce(&topic, 0, of_size(500_000)).unwrap());
    let quota = alteration(&[("client-id", Some("slow"))], &[("consumer_byte_rate", Some(1000.0))]);
    assert_eq!(admin.call(&quota).entries[0].error_code, 0);
    let (mut member, mut fast) = Member::join(&broker, &group, "member", &topic);
    let mut slow = Client::connect_as(broker.address(), "slow");
    assert_eq!(member.take(&mut slow), [(0, 0, 1)]);
    let answer = slow.call(&member.fetch_request(&[(0, 0, &[ACCEPT])]));
    assert!(answer.throttle_time_ms > 0 && runs(&answer).is_empty(), "{answer:?}");
    assert_eq!(offsets(&mut admin, &group), Ok(vec![(1, 1)]));
    assert_eq!(member.take(&mut fast), [(1, 1, 1)]);
}
