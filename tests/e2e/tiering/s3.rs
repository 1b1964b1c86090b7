//! What S3 may answer: echoes, refusals, silence, nonsense, and delete markers.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::KafkaStorageError;
use tailrace_kit::requests::{list_offsets, name};
use tailrace_kit::{Server, batches};

use super::mock_s3::{Call, Fault, MockS3, answer, error};
use super::*;
use crate::storage::delete_records::delete;

/// Whatever waits for one of these outlasts the test.
const LONG_PAUSES: [(&str, &str); 2] = [
    ("remote.log.manager.task.retry.backoff.ms", "3600000"),
    ("remote.log.manager.task.retry.backoff.max.ms", "3600000"),
];

#[track_caller]
pub fn await_line(broker: &Server, text: &str) {
    eventually(&format!("the log says `{text}`"), || broker.stderr().contains(text).then_some(()));
}

/// No fetch may fail.
#[track_caller]
fn assert_fetches(client: &mut Client, topic: &Topic, offset: i64) {
    let first = eventually("a fetch has records", || {
        batches::values(&client.fetch(topic, 0, offset).unwrap()).into_iter().next()
    });
    assert!(first == value(offset));
}

#[test]
fn names_that_read_like_errors_are_tiered() {
    for (url, topics) in [
        ("s3://bucket", &["InternalError", "app.SlowDown.events", "NoSuchBucket"][..]),
        ("s3://SlowDown/InternalError/<Error><Code>status code: 416 &+é", &["plain"]),
    ] {
        let s3 = MockS3::start();
        s3.state().is_versioned = true;
        let mut broker = Server::spawn(&mut s3.broker(&[("tailrace.remote.url", url)]));
        let mut client = broker.client();
        for text in topics {
            let topic = named(&mut client, text);
            write(&mut client, &topic, 0..4);
            await_marks(&mut client, &topic, [0, 3, 2]);
            assert_fetches(&mut client, &topic, 0);
            client.delete_topic(&topic);
        }
        eventually("the bucket is empty", || s3.state().versions.is_empty().then_some(()));
    }
}

#[test]
fn longest_name_is_whole_in_its_keys_unless_the_store_refuses_that() {
    let longest = "n".repeat(249);
    for is_refused in [false, true] {
        let s3 = MockS3::start();
        s3.set_rule(move |request| {
            let is_long = request.path.split('/').any(|part| part.len() > 255);
            (is_refused && is_long).then(|| error(400, "XMinioInvalidObjectName"))
        });
        let mut broker = Server::spawn(&mut s3.broker(&[]));
        let mut client = broker.client();
        let topic = named(&mut client, &longest);
        write(&mut client, &topic, 0..4);
        await_marks(&mut client, &topic, [0, 3, 2]);
        assert_fetches(&mut client, &topic, 0);
        assert!(s3.state().versions.keys().all(|it| it.0.contains(&longest) != is_refused));
        client.delete_topic(&topic);
        eventually("the bucket is empty", || s3.state().versions.is_empty().then_some(()));
    }
}

#[test]
fn error_in_an_answer_of_200_does_not_complete_an_upload() {
    let s3 = MockS3::start();
    let unfinished = Fault::Answer(answer(200, &[], "  \n"));
    s3.spoil(Call::Complete, [error(200, "InternalError"), unfinished, error(200, "InvalidPart")]);
    let mut broker = Server::spawn(&mut s3.broker(&[]));
    let mut client = broker.client();
    let topic = tiered_topic(&mut client);
    assert_fetches(&mut client, &topic, 0);
    await_line(&broker, "(InvalidPart)");
    assert_eq!(s3.count(Call::Open), 4);
}

#[test]
fn topic_that_the_store_refuses_holds_back_no_other() {
    let s3 = MockS3::start();
    s3.set_rule(|request| request.path.contains("/refused-").then(|| error(403, "AccessDenied")));
    let mut broker = Server::spawn(&mut s3.broker(&LONG_PAUSES));
    let mut client = broker.client();
    let refused = named(&mut client, "refused");
    write(&mut client, &refused, 0..4);
    await_line(&broker, "cannot upload refused-0: the store answers 403");
    await_line(&broker, "cannot delete from the remote store: the store answers 403");

    let topic = tiered_topic(&mut client);
    client.delete_topic(&topic);
    eventually("the bucket is empty", || s3.state().versions.is_empty().then_some(()));
    assert_eq!(marks(&mut client, &refused), [0, 0, -1]);
}

#[test]
fn seconds_of_503_fail_no_upload_and_no_fetch() {
    let s3 = MockS3::start();
    let mut outages = [(Call::Open, 300), (Call::Part, 2000), (Call::Read, 2000)]
        .map(|(call, length_ms)| (call, Duration::from_millis(length_ms), None));
    s3.set_rule(move |request| {
        let (_, length, start) = outages.iter_mut().find(|outage| outage.0 == request.call)?;
        (start.get_or_insert_with(Instant::now).elapsed() < *length).then(|| error(503, "SlowDown"))
    });
    let mut broker = Server::spawn(&mut s3.broker(&[]));
    let mut client = broker.client();
    let topic = tiered_topic(&mut client);
    assert_fetches(&mut client, &topic, 0);
    assert!(!broker.stderr().contains("the store answers"));
}

#[test]
fn read_that_stalls_or_breaks_off_goes_on_without_waiting_for_the_timeout() {
    let s3 = MockS3::start();
    let mut broker = Server::spawn(&mut s3.broker(&[("tailrace.remote.timeout.ms", "3600000")]));
    let mut client = broker.client();
    let topic = tiered_topic(&mut client);
    // The first that is answered is the index's.
    let mut faults = [Some(Fault::Silence), None, Some(Fault::Stall), Some(Fault::Cut)].into_iter();
    s3.set_rule(move |_| faults.next()?);
    assert_fetches(&mut client, &topic, 0);
    assert!(s3.count(Call::Read) >= 5);
}

#[test]
fn versioned_bucket_keeps_nothing_of_deleted_records() {
    let s3 = MockS3::start();
    s3.state().is_versioned = true;
    let mut broker = Server::spawn(&mut s3.broker(&[]));
    let mut client = broker.client();
    let topic = tiered_topic(&mut client);
    delete(&mut client, &topic, 0, 6).unwrap();
    eventually("one version is left", || (s3.state().versions.len() == 1).then_some(()));
    assert_fetches(&mut client, &topic, 6);
    client.delete_topic(&topic);
    eventually("the bucket is empty", || s3.state().versions.is_empty().then_some(()));
}

#[test]
fn versions_that_may_not_be_deleted_are_reported_and_are_no_garbage() {
    for (call, permission) in [
        (Call::ListVersions, "s3:ListBucketVersions"),
        (Call::DeleteVersion, "s3:DeleteObjectVersion"),
    ] {
        let s3 = MockS3::start();
        s3.state().is_versioned = true;
        s3.set_rule(move |request| (request.call == call).then(|| error(403, "AccessDenied")));
        let mut broker = Server::spawn(&mut s3.broker(&[http::LISTENER]));
        let mut client = broker.client();
        let topic = tiered_topic(&mut client);
        client.delete_topic(&topic);
        await_line(&broker, permission);
        let address = broker.http_address();
        eventually("they count as collected", || {
            let metrics = http::Metrics::scrape(address);
            let figure = |name| metrics.sum(name, &[]);
            (figure("tailrace_remote_kept_objects_total") >= 3.0
                && figure("tailrace_remote_garbage_objects") == 0.0)
                .then_some(())
        });
        assert_eq!(marked(&s3), 3);
    }
}

#[test]
fn object_gets_its_marker_though_the_store_will_not_say_whether_it_is_there() {
    for refusal in [error(503, "SlowDown"), error(403, "AccessDenied")] {
        let s3 = MockS3::start();
        s3.state().is_versioned = true;
        s3.set_rule(move |request| match request.call {
            Call::Head => Some(refusal.clone()),
            Call::ListVersions => Some(error(403, "AccessDenied")),
            _ => None,
        });
        let mut broker = Server::spawn(&mut s3.broker(&[]));
        let mut client = broker.client();
        let topic = tiered_topic(&mut client);
        // The first deletion shows that the bucket is versioned.
        delete(&mut client, &topic, 0, 3).unwrap();
        await_line(&broker, "s3:ListBucketVersions");
        client.delete_topic(&topic);
        eventually("each has a marker", || (marked(&s3) == 3).then_some(()));
    }
}

#[test]
fn deletion_that_keeps_failing_leaves_no_pile_of_markers() {
    let s3 = MockS3::start();
    s3.state().is_versioned = true;
    s3.set_rule(|it| (it.call == Call::DeleteVersion).then(|| error(400, "InvalidRequest")));
    let mut broker = Server::spawn(&mut s3.broker(&[]));
    let mut client = broker.client();
    let topic = tiered_topic(&mut client);
    client.delete_topic(&topic);
    eventually("each has a marker", || (marked(&s3) == 3).then_some(()));
    let count_after_more_tries = || {
        let tries = s3.count(Call::DeleteVersion) + 9;
        eventually("each is tried again", || {
            (s3.count(Call::DeleteVersion) >= tries).then_some(())
        });
        s3.state().versions.len()
    };
    let settled = count_after_more_tries();
    assert_eq!(count_after_more_tries(), settled);
    s3.set_rule(|_| None);
    eventually("the bucket is empty", || s3.state().versions.is_empty().then_some(()));
}

#[test]
fn look_up_by_time_fails_before_its_client_gives_up_and_spares_local_ones() {
    let s3 = MockS3::start();
    let mut broker = Server::spawn(&mut s3.broker(&[("tailrace.remote.timeout.ms", "3600000")]));
    let mut client = broker.client();
    let topics =
        [tiered_topic(&mut client), tiered_topic(&mut client), client.create_topic(1, &[])];
    write(&mut client, &topics[2], 0..1);
    s3.set_rule(|request| (request.call == Call::Read).then(|| error(503, "SlowDown")));
    let asked = topics.iter().flat_map(|topic| list_offsets(topic, 0, 0).topics).collect();
    let request = list_offsets(&topics[0], 0, 0).with_topics(asked).with_timeout_ms(1000);
    let answers = client.call(&request).topics;
    let codes = Vec::from_iter(answers.iter().map(|topic| topic.partitions[0].error_code));
    assert_eq!(codes, [KafkaStorageError.code(), KafkaStorageError.code(), 0]);
    await_line(&broker, "no answer before its deadline");
}

#[test]
fn nonsense_from_the_store_is_an_error_and_no_more() {
    let s3 = MockS3::start();
    let opened = |id: &str| {
        let root = "InitiateMultipartUploadResult";
        Fault::Answer(answer(200, &[], format!("<{root}><UploadId>{id}</UploadId></{root}>")))
    };
    let length = (u64::MAX - 2).to_string();
    let endless =
        Fault::Unfinished(answer(200, &[("content-length", &length)], vec![b' '; 2 << 20]));
    s3.spoil(Call::Open, [opened(&"x".repeat(70_000)), opened("a<!DOCTYPE b>c"), endless]);
    let mut broker = Server::spawn(&mut s3.broker(&[]));
    let mut client = broker.client();
    let topic = tiered_topic(&mut client);
    let range = answer(206, &[("content-range", &format!("bytes 0-{}/1", u64::MAX))], "x");
    s3.set_rule(move |it| (it.call == Call::Read).then(|| Fault::Answer(range.clone())));
    eventually("a fetch fails", || client.fetch(&topic, 0, 0).err());
    s3.set_rule(|_| None);
    assert_fetches(&mut client, &topic, 0);
    broker.stop();
}

/// How many objects have a delete marker. A request that is slow to be answered leaves two.
fn marked(s3: &MockS3) -> usize {
    let state = s3.state();
    let markers = state.versions.iter().filter(|(_, content)| content.is_none());
    BTreeSet::from_iter(markers.map(|((path, _), _)| path)).len()
}

fn named(client: &mut Client, text: &str) -> Topic {
    client.create_named(&name(text), 1, &TIERED)
}
