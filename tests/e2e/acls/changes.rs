//! When a change of ACLs takes effect, and how long it lasts.

use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use tailrace_kit::batches::{batch, values};
use tailrace_kit::{Backend, Client, TestBroker, Topic, on_both_backends, requests};

use super::rig::*;
use super::table::Answer;

on_both_backends!(
    revocation_reaches_an_open_fetch_session,
    revocation_reaches_a_fetch_that_is_waiting,
    pipelined_produces_are_judged_by_their_own_connections_user,
);

/// Leaves alice only the right to describe it.
fn revoke_reading(root: &mut Client, topic: &Topic) {
    create(root, &[allow(DESCRIBE, TOPIC, &topic.name)]);
    assert_eq!(
        root.call(&deletion(every_acl().with_operation(READ))).filter_results[0]
            .matching_acls
            .len(),
        1
    );
}

fn revocation_reaches_an_open_fetch_session(backend: Backend) {
    let Rig { root, alice, .. } = &mut Rig::start(backend);
    let topic = root.create_topic(1, &[]);
    create(root, &[allow(READ, TOPIC, &topic.name)]);
    let session = alice.call(&requests::fetch(&topic, [(0, 0)]).with_session_epoch(0)).session_id;
    let next = |epoch| FetchRequest::default().with_session_id(session).with_session_epoch(epoch);
    assert_eq!(alice.fetch_partitions(&next(1)), []);

    // The partition is quiet, and is reported all the same.
    revoke_reading(root, &topic);
    assert_eq!(alice.fetch_partitions(&next(2))[0].error_code, TopicAuthorizationFailed.code());
    root.produce(&topic, 0, batch(&["secret"])).unwrap();
    let denied = alice.fetch_partitions(&next(3)).remove(0);
    assert_eq!((denied.error_code, denied.high_watermark), (TopicAuthorizationFailed.code(), -1));
    assert!(values(&denied).is_empty());

    create(root, &[allow(READ, TOPIC, &topic.name)]);
    assert_eq!(values(&alice.fetch_partitions(&next(4))[0]), ["secret"]);
}

fn revocation_reaches_a_fetch_that_is_waiting(backend: Backend) {
    let Rig { root, alice, .. } = &mut Rig::start(backend);
    let topic = root.create_topic(1, &[]);
    create(root, &[allow(READ, TOPIC, &topic.name)]);
    let id = alice.send(&requests::fetch(&topic, [(0, 0)]).with_max_wait_ms(requests::FOREVER_MS));
    assert!(alice.stays_silent());
    revoke_reading(root, &topic);
    root.produce(&topic, 0, batch(&["secret"])).unwrap();
    let denied = &alice.receive::<FetchRequest>(id).responses[0].partitions[0];
    assert_eq!(denied.error_code, TopicAuthorizationFailed.code());
    assert!(values(denied).is_empty());
}

fn pipelined_produces_are_judged_by_their_own_connections_user(backend: Backend) {
    let Rig { broker, root, alice } = &mut Rig::start(backend);
    let topic = root.create_topic(1, &[]);
    let describe = allow(DESCRIBE, TOPIC, &topic.name).with_principal("User:*".into());
    create(root, &[allow(WRITE, TOPIC, &topic.name), describe]);
    // Enough that one shares alice's shard.
    let shards = std::thread::available_parallelism().unwrap().get();
    let mut bobs: Vec<_> =
        (0..2 * shards).map(|_| log_in(&broker.listener("SASL_PLAINTEXT"), "bob")).collect();
    let send = |client: &mut Client, value| {
        [(); 3].map(|()| client.send(&requests::produce(&topic, [(0, batch(&[value]))])))
    };
    let denied: Vec<_> = bobs.iter_mut().map(|bob| send(bob, "bob")).collect();
    for id in send(alice, "alice") {
        assert!(alice.receive::<ProduceRequest>(id).codes().is_empty());
    }
    for (bob, ids) in bobs.iter_mut().zip(denied) {
        for id in ids {
            assert_eq!(
                bob.receive::<ProduceRequest>(id).codes(),
                [TopicAuthorizationFailed.code()].into()
            );
        }
    }
    create(root, &[allow(WRITE, TOPIC, "*").with_permission_type(DENY)]);
    assert_eq!(alice.produce(&topic, 0, batch(&["late"])), Err(TopicAuthorizationFailed));
    assert_eq!(root.read_all(&topic, 0), ["alice"; 3]);
}

#[test]
fn acls_outlast_a_restart_and_a_time_without_the_authorizer() {
    let Rig { broker, mut root, .. } = Rig::start(Backend::Epoll);
    let [open, shut] =
        ["logs-a", "logs-b"].map(|it| root.create_named(&requests::name(it), 1, &[]));
    let prefix = allow(READ, TOPIC, "logs-").with_resource_pattern_type(PREFIXED);
    create(
        &mut root,
        &[prefix, allow(ALL, TOPIC, "logs-b").with_permission_type(DENY), on_cluster(ALL)],
    );
    root.call(&deletion(every_acl().with_resource_type_filter(CLUSTER)));

    let broker = broker
        .restart_with(Backend::Epoll, &[("tailrace.acls.run.open", "true")])
        .restart_with(Backend::Epoll, &SETTINGS);
    let Rig { root, alice, .. } = &mut Rig::on(broker);
    assert_eq!(count(root), 2);
    assert!(alice.describe(&open.name).is_ok());
    assert_eq!(alice.describe(&shut.name), Err(TopicAuthorizationFailed));
}

#[test]
fn uncovered_topic_can_be_open_to_everyone_until_an_acl_covers_it() {
    let settings = [&SETTINGS[..], &[("allow.everyone.if.no.acl.found", "true")]].concat();
    let Rig { root, alice, .. } = &mut Rig::on(TestBroker::embedded(Backend::Epoll, &settings));
    let topic = alice.create_topic(1, &[]);
    create(root, &[allow(READ, TOPIC, &topic.name).with_host("192.0.2.1".into())]);
    assert_eq!(alice.describe(&topic.name), Err(TopicAuthorizationFailed));
    create(root, &[allow(READ, TOPIC, &topic.name).with_host("127.0.0.1".into())]);
    assert!(alice.describe(&topic.name).is_ok());
}
