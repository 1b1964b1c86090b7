//! Locks and sessions: who gets a record, and when it comes again.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ShareFetchRequest;
use tailrace_kit::batches::batch;
use tailrace_kit::{Backend, eventually, on_both_backends, outcome};

use super::calls::*;

on_both_backends!(
    waiting_fetch_gets_what_is_produced_released_or_left_by_a_closed_connection,
    locks_that_end_count_towards_the_delivery_limit,
);

fn waiting_fetch_gets_what_is_produced_released_or_left_by_a_closed_connection(backend: Backend) {
    let broker = broker(backend, &[]);
    let mut admin = broker.client();
    let (topic, group) = (admin.create_topic(1, &[]), group(&mut admin, &[]));
    let (mut first, mut to_first) = Member::join(&broker, &group, "first", &topic);
    let (mut second, mut to_second) = Member::join(&broker, &group, "second", &topic);

    let waiting = to_first.send(&first.patient_request());
    assert!(to_first.stays_silent());
    admin.produce(&topic, 0, batch(&["a", "b", "c", "d"])).unwrap();
    assert_eq!(runs(&to_first.receive::<ShareFetchRequest>(waiting)), [(0, 3, 1)]);

    let waiting = to_second.send(&second.patient_request());
    assert!(to_second.stays_silent());
    // As some clients do, on a connection of its own.
    first.ack(&mut admin, &[(0, 2, &[ACCEPT, RELEASE, REJECT])]).unwrap();
    assert_eq!(runs(&to_second.receive::<ShareFetchRequest>(waiting)), [(1, 1, 2)]);

    drop(to_first);
    assert_eq!(second.take(&mut to_second), [(3, 3, 2)]);
    assert_eq!(first.ack(&mut admin, &[(3, 3, &[ACCEPT])]), Err(ShareSessionNotFound));
    second.ack(&mut to_second, &[(1, 1, &[ACCEPT]), (3, 3, &[ACCEPT])]).unwrap();
    assert_eq!(offsets(&mut admin, &group), Ok(vec![(4, 0)]));
}

fn locks_that_end_count_towards_the_delivery_limit(backend: Backend) {
    let broker = broker(backend, &[]);
    let mut admin = broker.client();
    let settings = [("share.record.lock.duration.ms", "1000"), ("share.delivery.count.limit", "2")];
    let (topic, group) = (admin.create_topic(1, &[]), group(&mut admin, &settings));
    admin.produce(&topic, 0, batch(&["a"])).unwrap();
    let (mut member, mut client) = Member::join(&broker, &group, "member", &topic);
    assert_eq!([member.take(&mut client), member.take(&mut client)], [[(0, 0, 1)], [(0, 0, 2)]]);
    eventually("it is archived", || {
        (offsets(&mut admin, &group) == Ok(vec![(1, 0)])).then_some(())
    });
    assert_eq!(member.glance(&mut client), []);
}

#[test]
fn fetch_that_waits_on_a_full_window_goes_on_when_its_start_moves() {
    let broker = broker(Backend::Epoll, &[]);
    let mut admin = broker.client();
    let group = group(&mut admin, &[("share.partition.max.record.locks", "100")]);
    let topic = admin.create_topic(1, &[]);
    (0..3).for_each(|_| _ = admin.produce(&topic, 0, batch(&["a"; 50])).unwrap());
    let (mut member, mut client) = Member::join(&broker, &group, "member", &topic);
    assert_eq!(member.take(&mut client), [(0, 99, 1)]);
    let waiting = client.send(&member.patient_request());
    assert!(client.stays_silent());
    eventually("the fetch has had its turn in the session", || {
        member.ack(&mut admin, &[(0, 0, &[ACCEPT])]).inspect_err(|_| member.session_epoch -= 1).ok()
    });
    assert_eq!(runs(&client.receive::<ShareFetchRequest>(waiting)), [(100, 149, 1)]);
}

#[test]
fn sessions_are_limited_and_one_that_closes_makes_room() {
    let broker = broker(Backend::Epoll, &[("group.share.max.share.sessions", "1")]);
    let mut client = broker.client();
    let (topic, group) = (client.create_topic(1, &[]), group(&mut client, &[]));
    let [mut first, mut second] = ["first", "second"].map(|id| Member::new(&group, id, &topic));
    first.glance(&mut client);
    let opening = second.fetch_request(&[]);
    assert_eq!(outcome(client.call(&opening).error_code, ()), Err(ShareSessionLimitReached));
    client.call(&first.ack_request(&[]).with_share_session_epoch(-1));
    assert_eq!(client.call(&opening).error_code, 0);
}

#[test]
fn accepted_records_and_delivery_counts_outlive_a_restart() {
    let broker = broker(Backend::Epoll, &[]);
    let mut admin = broker.client();
    let (topic, group) = (admin.create_topic(1, &[]), group(&mut admin, &[]));
    admin.produce(&topic, 0, batch(&["a", "b", "c", "d"])).unwrap();
    let (mut member, mut client) = Member::join(&broker, &group, "member", &topic);
    member.take(&mut client);
    member.ack(&mut client, &[(1, 1, &[ACCEPT]), (3, 3, &[REJECT])]).unwrap();

    let broker = broker.restart_with(Backend::Epoll, &SETTINGS);
    let mut client = broker.client();
    member.await_partitions(&mut client, 1);
    member.session_epoch = 0;
    assert_eq!(member.take(&mut client), [(0, 0, 2), (2, 2, 2)]);
}
