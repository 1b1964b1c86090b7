//! What operators do to share groups and their topics, and what they are shown.

use kafka_protocol::messages::DeleteGroupsRequest;
use tailrace_kit::batches::batch;
use tailrace_kit::http::LISTENER;
use tailrace_kit::{Backend, eventually};

use super::calls::*;

#[test]
fn leader_that_has_read_to_the_end_follows_a_reset_and_a_group_that_is_made_anew() {
    let broker = broker(Backend::Epoll, &[]);
    let mut admin = broker.client();
    let (topic, group) = (admin.create_topic(1, &[]), group(&mut admin, &[]));
    admin.produce(&topic, 0, batch(&["a", "b", "c"])).unwrap();
    let read_from = |start| {
        let (mut member, mut client) = Member::join(&broker, &group, "member", &topic);
        assert_eq!(member.take(&mut client), [(start, 2, 1)]);
        member.ack(&mut client, &[(start, 2, &[ACCEPT])]).unwrap();
        assert_eq!(client.call(&member.leave_request()).error_code, 0);
    };
    read_from(0);
    assert_eq!(admin.call(&reset_request(&group, &topic.name, &[(0, 1)])).error_code, 0);
    read_from(1);
    assert_eq!(admin.call(&forget_request(&group, &topic.name)).responses[0].error_code, 0);
    read_from(0);
    let deletion = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
    assert_eq!(admin.call(&deletion).results[0].error_code, 0);
    let summary = admin.call(&StateOf::new(&group, &topic).summary());
    assert_eq!(summary.results[0].partitions[0].start_offset, -1);
    read_from(0);
}

#[test]
fn topic_that_is_made_anew_is_read_from_its_own_start() {
    let broker = broker(Backend::Epoll, &[]);
    let mut admin = broker.client();
    let (topic, group) = (admin.create_topic(1, &[]), group(&mut admin, &[]));
    admin.produce(&topic, 0, batch(&["a", "b"])).unwrap();
    let (mut member, mut client) = Member::join(&broker, &group, "member", &topic);
    member.take(&mut client);
    member.ack(&mut client, &[(0, 1, &[ACCEPT])]).unwrap();

    admin.delete_topic(&topic);
    assert_eq!(offsets(&mut admin, &group), Ok(vec![]));
    (member.topic, member.session_epoch) = (admin.create_named(&topic.name, 2, &[]), 0);
    admin.produce(&member.topic, 0, batch(&["c"])).unwrap();
    member.await_partitions(&mut client, 2);
    assert_eq!(member.take(&mut client), [(0, 0, 1)]);
}

#[test]
fn lag_leaves_out_what_is_done_past_the_start_offset() {
    let broker = broker(Backend::Epoll, &[LISTENER]);
    let mut admin = broker.client();
    let (topic, group) = (admin.create_topic(1, &[]), group(&mut admin, &[]));
    admin.produce(&topic, 0, batch(&["a"; 10])).unwrap();
    let (mut member, mut client) = Member::join(&broker, &group, "member", &topic);
    member.take(&mut client);
    member.ack(&mut client, &[(0, 1, &[ACCEPT]), (5, 7, &[ACCEPT])]).unwrap();
    assert_eq!(offsets(&mut admin, &group), Ok(vec![(2, 5)]));
    let labels = [("group", group.as_str()), ("topic", topic.name.as_str())];
    assert_eq!(
        eventually("it is scraped", || broker
            .metrics()
            .find("tailrace_group_lag_records", &labels)),
        5.0
    );
}
