//! Incremental fetch sessions.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tailrace_kit::batches::{batch, values};
use tailrace_kit::requests::{FOREVER_MS, fetch};
use tailrace_kit::{Backend, Client, TestBroker, Topic, on_both_backends, outcome};

on_both_backends!(
    every_version_reports_only_partitions_that_changed,
    partitions_can_be_added_and_forgotten,
    forgetting_the_last_partition_ends_the_session,
    fetch_naming_no_partition_waits_on_the_sessions,
    new_high_watermark_is_reported_even_without_records,
    quiet_partitions_never_hide_an_acknowledged_record,
    quiet_partition_wakes_a_fetch_and_counts_towards_min_bytes,
    partition_error_is_repeated_until_it_is_mended,
    wrong_epoch_is_refused_and_the_session_survives,
    unknown_session_is_refused,
    full_fetch_closes_the_session_that_it_names,
    session_on_another_connection_is_resumed_or_unknown,
    session_cannot_switch_between_names_and_ids,
    deleted_topic_is_reported_in_its_session,
    full_cache_falls_back_to_sessionless_fetches,
);

struct Session {
    topic: Topic,
    id: i32,
    epoch: i32,
}

impl Session {
    /// Opens a session at offset 0 of each partition.
    fn open(client: &mut Client, topic: &Topic, partitions: &[i32], version: i16) -> Session {
        let request = fetch(topic, partitions.iter().map(|&p| (p, 0))).with_session_epoch(0);
        let response = client.call_version(&request, version);
        assert_eq!(summary(&response).unwrap().len(), partitions.len());
        assert_ne!(response.session_id, 0);
        Session { topic: topic.clone(), id: response.session_id, epoch: 0 }
    }

    /// The next request, which moves or adds these partitions.
    fn next(&mut self, positions: &[(i32, i64)]) -> FetchRequest {
        self.epoch += 1;
        let mut request = fetch(&self.topic, positions.iter().copied());
        request.topics.retain(|topic| !topic.partitions.is_empty());
        request.with_session_id(self.id).with_session_epoch(self.epoch)
    }

    fn forget(&mut self, partition: i32) -> FetchRequest {
        let forgotten = ForgottenTopic::default()
            .with_topic(self.topic.name.clone())
            .with_topic_id(self.topic.id)
            .with_partitions(vec![partition]);
        self.next(&[]).with_forgotten_topics_data(vec![forgotten])
    }
}

/// Each partition in a response, as `INDEX:VALUES` or `INDEX:ERROR`, sorted.
fn summary(response: &FetchResponse) -> Result<Vec<String>, ResponseError> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    let mut lines: Vec<_> = partitions
        .map(|data| match outcome(data.error_code, values(data)) {
            Ok(values) => format!("{}:{}", data.partition_index, values.concat()),
            Err(error) => format!("{}:{error:?}", data.partition_index),
        })
        .collect();
    lines.sort();
    outcome(response.error_code, lines)
}

#[track_caller]
fn assert_reports(response: FetchResponse, expected: &[&str]) {
    assert_eq!(summary(&response).unwrap(), expected);
}

fn every_version_reports_only_partitions_that_changed(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    for version in client.versions::<FetchRequest>().filter(|&version| version >= 7) {
        let topic = client.create_topic(3, &[]);
        let mut session = Session::open(&mut client, &topic, &[0, 1, 2], version);
        let quiet = client.call_version(&session.next(&[]), version);
        assert_eq!((quiet.error_code, quiet.session_id, quiet.responses), (0, session.id, vec![]));

        client.produce(&topic, 1, batch(&["a"])).unwrap();
        assert_reports(client.call_version(&session.next(&[]), version), &["1:a"]);
        // The position moves only when the client moves it.
        assert_reports(client.call_version(&session.next(&[]), version), &["1:a"]);
        assert_reports(client.call_version(&session.next(&[(1, 1)]), version), &[]);
        assert_reports(client.call_version(&session.forget(2), version), &[]);
        client.produce(&topic, 2, batch(&["forgotten"])).unwrap();
        assert_reports(client.call_version(&session.next(&[]), version), &[]);
    }
}

fn partitions_can_be_added_and_forgotten(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 3);
    let mut session = Session::open(&mut client, &topic, &[0], 18);
    assert_reports(client.call(&session.next(&[(1, 0)])), &["1:"]);
    for partition in 0..3 {
        client.produce(&topic, partition, batch(&["a"])).unwrap();
    }
    assert_reports(client.call(&session.forget(0)), &["1:a"]);
    assert_reports(client.call(&session.forget(2)), &["1:a"]);
    assert_reports(client.call(&session.next(&[(0, 0)])), &["0:a", "1:a"]);
}

fn forgetting_the_last_partition_ends_the_session(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut session = Session::open(&mut client, &topic, &[0], 18);
    let last = client.call(&session.forget(0).with_max_wait_ms(FOREVER_MS));
    assert_eq!((last.error_code, last.session_id), (0, 0));
    assert_eq!(summary(&client.call(&session.next(&[]))), Err(FetchSessionIdNotFound));
}

fn fetch_naming_no_partition_waits_on_the_sessions(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 3);
    let mut consumer = broker.client();
    let mut session = Session::open(&mut consumer, &topic, &[0, 1], 18);
    let waiting = consumer.send(&session.next(&[]).with_max_wait_ms(FOREVER_MS));
    client.produce(&topic, 2, batch(&["not in the session"])).unwrap();
    assert!(consumer.stays_silent());
    client.produce(&topic, 1, batch(&["a"])).unwrap();
    assert_reports(consumer.receive::<FetchRequest>(waiting), &["1:a"]);

    // A partition added by a fetch that waits is still new when the response is sent.
    let waiting = consumer.send(&session.next(&[(1, 1), (2, 1)]).with_max_wait_ms(FOREVER_MS));
    assert!(consumer.stays_silent());
    client.produce(&topic, 0, batch(&["b"])).unwrap();
    assert_reports(consumer.receive::<FetchRequest>(waiting), &["0:b", "2:"]);
}

fn new_high_watermark_is_reported_even_without_records(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let mut session = Session::open(&mut client, &topic, &[0, 1], 18);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    client.produce(&topic, 1, batch(&["b"])).unwrap();
    assert_reports(client.call(&session.next(&[]).with_max_bytes(1)), &["0:a", "1:"]);
    assert_reports(client.call(&session.next(&[]).with_max_bytes(1)), &["1:b"]);
}

fn quiet_partitions_never_hide_an_acknowledged_record(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 6);
    let (mut consumer, mut rng) = (broker.client(), fastrand::Rng::with_seed(1));
    let mut session = Session::open(&mut consumer, &topic, &[0, 1, 2, 3, 4, 5], 18);
    let (mut ends, mut moves) = ([0; 6], Vec::new());
    for round in 0..300 {
        let written = Vec::from_iter((0..6).filter(|_| rng.u8(..6) == 0));
        for &partition in &written {
            client.produce(&topic, partition, batch(&[&round.to_string()])).unwrap();
            ends[partition as usize] += 1;
        }
        let expected = Vec::from_iter(written.iter().map(|it| format!("{it}:{round}")));
        assert_eq!(summary(&consumer.call(&session.next(&moves))), Ok(expected));
        moves = written.iter().map(|&it| (it, ends[it as usize])).collect();
    }
}

fn quiet_partition_wakes_a_fetch_and_counts_towards_min_bytes(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 4);
    let mut consumer = broker.client();
    let mut session = Session::open(&mut consumer, &topic, &[0, 1, 2, 3], 18);
    for partition in 0..4 {
        assert_reports(consumer.call(&session.next(&[])), &[]);
        let waiting = consumer.send(&session.next(&[]).with_max_wait_ms(FOREVER_MS));
        assert!(consumer.stays_silent());
        client.produce(&topic, partition, batch(&["a"])).unwrap();
        assert_reports(consumer.receive::<FetchRequest>(waiting), &[&format!("{partition}:a")]);
        assert_reports(consumer.call(&session.next(&[(partition, 1)])), &[]);
    }
    let two_batches = 2 * batch(&["b"]).len() as i32;
    let request = session.next(&[]).with_max_wait_ms(FOREVER_MS).with_min_bytes(two_batches);
    let waiting = consumer.send(&request);
    client.produce(&topic, 0, batch(&["b"])).unwrap();
    assert!(consumer.stays_silent());
    client.produce(&topic, 3, batch(&["b"])).unwrap();
    assert_reports(consumer.receive::<FetchRequest>(waiting), &["0:b", "3:b"]);

    // A consumer that goes back finds its records there again.
    assert_reports(consumer.call(&session.next(&[(0, 2), (3, 2)])), &[]);
    assert_reports(consumer.call(&session.next(&[(1, 0)])), &["1:a"]);
}

fn partition_error_is_repeated_until_it_is_mended(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let mut session = Session::open(&mut client, &topic, &[0, 1], 18);
    assert_reports(client.call(&session.next(&[(1, 9)])), &["1:OffsetOutOfRange"]);
    assert_reports(client.call(&session.next(&[])), &["1:OffsetOutOfRange"]);
    assert_reports(client.call(&session.next(&[(1, 0)])), &["1:"]);
    assert_reports(client.call(&session.next(&[])), &[]);
}

fn wrong_epoch_is_refused_and_the_session_survives(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut session = Session::open(&mut client, &topic, &[0], 18);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    client.call(&session.next(&[]));
    let (right, moving) = (session.next(&[]), session.next(&[(0, 1)]));
    for epoch in [1, 3, -2] {
        let refused = client.call(&moving.clone().with_session_epoch(epoch));
        assert_eq!(summary(&refused), Err(InvalidFetchSessionEpoch), "epoch {epoch}");
        assert_eq!((refused.session_id, refused.responses.len()), (0, 0));
    }
    assert_reports(client.call(&right), &["0:a"]);
}

fn unknown_session_is_refused(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for id in [0, 123_456_789] {
        let request = fetch(&topic, [(0, 0)]).with_session_id(id).with_session_epoch(1);
        let refused = client.call(&request.with_max_wait_ms(FOREVER_MS));
        assert_eq!(summary(&refused), Err(FetchSessionIdNotFound));
        assert_eq!((refused.session_id, refused.responses.len()), (0, 0));
    }
}

fn full_fetch_closes_the_session_that_it_names(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for (epoch, opens_another) in [(-1, false), (0, true)] {
        let mut session = Session::open(&mut client, &topic, &[0], 18);
        let full = fetch(&topic, [(0, 0)]).with_session_id(session.id).with_session_epoch(epoch);
        let response = client.call(&full);
        assert_eq!(response.session_id != 0, opens_another);
        assert_reports(response, &["0:"]);
        assert_eq!(summary(&client.call(&session.next(&[]))), Err(FetchSessionIdNotFound));
    }
}

fn session_on_another_connection_is_resumed_or_unknown(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut session = Session::open(&mut broker.client(), &topic, &[0], 18);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    // Kafka resumes it. A client that is told otherwise opens a new one.
    let resumed = summary(&broker.client().call(&session.next(&[])));
    assert!(resumed == Ok(vec!["0:a".into()]) || resumed == Err(FetchSessionIdNotFound));
}

fn session_cannot_switch_between_names_and_ids(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for (opened, continued) in [(12, 13), (13, 12)] {
        let mut session = Session::open(&mut client, &topic, &[0], opened);
        let response = client.call_version(&session.next(&[]), continued);
        assert_eq!(summary(&response), Err(FetchSessionTopicIdError));
    }
}

fn deleted_topic_is_reported_in_its_session(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut session = Session::open(&mut client, &topic, &[0], 18);
    assert_reports(client.call(&session.next(&[])), &[]);
    client.delete_topic(&topic);
    let namesake = client.create_named(&topic.name, 1, &[]);
    client.produce(&namesake, 0, batch(&["another topic's"])).unwrap();
    let report = summary(&client.call(&session.next(&[]))).unwrap().concat();
    assert!(["0:InconsistentTopicId", "0:UnknownTopicId"].contains(&&*report), "{report}");
}

fn full_cache_falls_back_to_sessionless_fetches(backend: Backend) {
    let broker =
        TestBroker::embedded(backend, &[("max.incremental.fetch.session.cache.slots", "0")]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    let response = client.call(&fetch(&topic, [(0, 0)]).with_session_epoch(0));
    assert_eq!(response.session_id, 0);
    assert_reports(response, &["0:a"]);
}
