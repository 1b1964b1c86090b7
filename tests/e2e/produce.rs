//! Produce: offsets, acknowledgements, pipelining and what is stored.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{FetchRequest, MetadataRequest, ProduceRequest};
use tailrace_engine::{BatchBuilder, Compression};
use tailrace_kit::batches::*;
use tailrace_kit::requests::*;
use tailrace_kit::{Backend, Client, TestBroker, eventually, on_both_backends, outcome};

on_both_backends!(
    every_version_appends_at_the_next_offset,
    batch_is_stored_as_sent_but_for_offset_and_epoch,
    wrong_max_timestamp_is_corrected,
    log_append_time_replaces_the_producers_timestamps,
    producer_cannot_pass_its_time_off_as_the_brokers,
    acks_0_gets_no_answer,
    error_with_acks_0_closes_the_connection,
    other_acks_values_are_refused,
    acks_all_needs_no_more_replicas_than_the_topic_has,
    unknown_topic_or_partition_is_refused,
    each_partition_in_a_request_has_its_own_outcome,
    pipelined_requests_are_stored_and_answered_in_order,
    answers_wait_behind_a_waiting_fetch,
    concurrent_producers_get_distinct_offsets,
);

fn every_version_appends_at_the_next_offset(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut sent = Vec::new();
    for version in client.versions::<ProduceRequest>() {
        for acks in [1, -1] {
            let value = format!("v{version} acks {acks}");
            let request = produce(&topic, [(0, batch(&[&value, &value]))]).with_acks(acks);
            let answer = client.call_version(&request, version).responses.remove(0);
            assert_eq!(answer.name == topic.name, version < 13);
            assert_eq!(answer.topic_id == topic.id, version >= 13);
            let [stored] = &answer.partition_responses[..] else { panic!("{answer:?}") };
            assert_eq!(outcome(stored.error_code, stored.base_offset), Ok(sent.len() as i64));
            assert_eq!((stored.index, stored.log_append_time_ms), (0, -1));
            assert_eq!(stored.log_start_offset, if version >= 5 { 0 } else { -1 });
            assert_eq!((&stored.error_message, stored.record_errors.len()), (&None, 0));
            sent.extend([value.clone(), value]);
        }
    }
    assert_eq!(client.read_all(&topic, 0), sent);
}

fn batch_is_stored_as_sent_but_for_offset_and_epoch(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let every_byte: Vec<u8> = (0..=255).collect();
    for (codec, offset) in CODECS.into_iter().zip((0_i64..).step_by(3)) {
        let mut builder = BatchBuilder::new().compression(codec);
        builder.push(now_ms(), None, None);
        builder.push(now_ms() - 5, Some(b""), Some(b""));
        let headers = [("a", Some(&every_byte[..])), ("a", None)];
        builder.push_with_headers(now_ms(), Some(&every_byte), Some(&every_byte), &headers);
        let sent = damaged(&builder.build().unwrap(), at::LEADER_EPOCH, &77_i32.to_be_bytes());
        assert_eq!(client.produce(&topic, 0, sent.clone()), Ok(offset));

        let expected = damaged(&sent, at::BASE_OFFSET, &offset.to_be_bytes());
        let expected = damaged(&expected, at::LEADER_EPOCH, &0_i32.to_be_bytes());
        assert_eq!(client.fetch(&topic, 0, offset).unwrap().records, Some(expected), "{codec:?}");
    }
}

fn wrong_max_timestamp_is_corrected(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let now = now_ms();
    for codec in [Compression::None, Compression::Lz4] {
        for wrong in [-1, now - 9, now + 9] {
            let sent = timed(codec, &[now - 2, now, now - 1]);
            let sent = edited(&sent, at::MAX_TIMESTAMP, &wrong.to_be_bytes());
            let offset = client.produce(&topic, 0, sent).unwrap();
            let read = client.fetch(&topic, 0, offset).unwrap();
            assert_eq!(whole(&read)[0].header().max_timestamp(), now, "{codec:?}");
        }
    }
}

fn log_append_time_replaces_the_producers_timestamps(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("message.timestamp.type", "LogAppendTime")]);
    for codec in CODECS {
        let before = now_ms();
        // The second would be refused as a create time.
        let answer = client.produce_in_full(&topic, 0, timed(codec, &[5, before + 86_400_000]));
        let appended_ms = answer.log_append_time_ms;
        assert!((before..=now_ms()).contains(&appended_ms), "{answer:?}");

        let read = client.fetch(&topic, 0, answer.base_offset).unwrap();
        assert!(whole(&read)[0].header().is_log_append_time());
        let timestamps: Vec<_> = records(&read).iter().map(|record| record.timestamp).collect();
        assert_eq!(timestamps, [appended_ms; 2]);
    }
}

fn producer_cannot_pass_its_time_off_as_the_brokers(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let flagged = edited(&batch(&["a"]), at::ATTRIBUTES, &[0, 0x08]);
    assert_eq!(client.produce(&topic, 0, flagged), Ok(0));
    assert!(!whole(&client.fetch(&topic, 0, 0).unwrap())[0].header().is_log_append_time());
}

fn acks_0_gets_no_answer(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for value in ["a", "b"] {
        client.send(&produce(&topic, [(0, batch(&[value]))]).with_acks(0));
    }
    assert_eq!(client.produce(&topic, 0, batch(&["c"])), Ok(2));
    assert_eq!(client.read_all(&topic, 0), ["a", "b", "c"]);

    client.send(&produce(&topic, [(0, batch(&["sent just before hanging up"]))]).with_acks(0));
    drop(client);
    let mut client = broker.client();
    eventually("the last record is stored", || (client.end_offset(&topic, 0) == 4).then_some(()));
}

fn error_with_acks_0_closes_the_connection(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let producer = client.new_producer();
    client.produce(&topic, 0, sequenced(producer, 0, 0, &["a"])).unwrap();
    for (fault, partition, sent) in [
        ("unknown partition", 9, batch(&["x"])),
        ("bad CRC", 0, damaged(&batch(&["x"]), at::CRC, &[0; 4])),
        ("sequence gap", 0, sequenced(producer, 0, 5, &["x"])),
    ] {
        let mut careless = broker.client();
        careless.send(&produce(&topic, [(partition, sent)]).with_acks(0));
        assert!(careless.is_closed(), "{fault}");
    }
    assert_eq!(client.read_all(&topic, 0), ["a"]);
}

fn other_acks_values_are_refused(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    for acks in [2, -2] {
        let response = client.call(&produce(&topic, [(0, batch(&["x"]))]).with_acks(acks));
        let error_code = response.responses[0].partition_responses[0].error_code;
        assert_eq!(outcome(error_code, ()), Err(InvalidRequiredAcks));
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

fn acks_all_needs_no_more_replicas_than_the_topic_has(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("min.insync.replicas", "2")]);
    assert_eq!(client.produce(&topic, 0, batch(&["a"])), Ok(0));
}

fn unknown_topic_or_partition_is_refused(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let unknown = Topic::unknown();
    let illegal = Topic { name: name("../x"), ..Topic::unknown() };
    for (topic, partition, version, error) in [
        (&topic, 1, 13, UnknownTopicOrPartition),
        (&topic, -1, 12, UnknownTopicOrPartition),
        (&unknown, 0, 12, UnknownTopicOrPartition),
        (&illegal, 0, 12, UnknownTopicOrPartition),
        (&unknown, 0, 13, UnknownTopicId),
    ] {
        let response = client.call_version(&produce(topic, [(partition, batch(&["x"]))]), version);
        let refused = &response.responses[0].partition_responses[0];
        assert_eq!(outcome(refused.error_code, ()), Err(error), "{topic:?} {partition}");
        assert_eq!((refused.index, refused.base_offset), (partition, -1));
    }
    assert_eq!(client.describe(&unknown.name), Err(UnknownTopicOrPartition));
}

fn each_partition_in_a_request_has_its_own_outcome(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 3);
    let other = client.create_topic(1, &[]);
    client.produce(&topic, 2, batch(&["earlier"])).unwrap();
    let corrupt = damaged(&batch(&["x"]), at::CRC, &[0; 4]);
    let batches = [(2, batch(&["c"])), (1, corrupt), (7, batch(&["x"])), (0, batch(&["a"]))];
    let mut request = produce(&topic, batches);
    request.topic_data.extend(produce(&other, [(0, batch(&["b"]))]).topic_data);

    let response = client.call(&request);
    let of = |topic: &Topic, index| {
        let answers = response.responses.iter().find(|answer| answer.topic_id == topic.id).unwrap();
        let answer = answers.partition_responses.iter().find(|p| p.index == index).unwrap();
        outcome(answer.error_code, answer.base_offset)
    };
    assert_eq!(
        [of(&topic, 0), of(&topic, 1), of(&topic, 2), of(&topic, 7), of(&other, 0)],
        [Ok(0), Err(CorruptMessage), Ok(1), Err(UnknownTopicOrPartition), Ok(0)]
    );
    assert_eq!(client.read_all(&topic, 2), ["earlier", "c"]);
    assert_eq!(client.read_all(&other, 0), ["b"]);
    assert_eq!(client.end_offset(&topic, 1), 0);
}

fn pipelined_requests_are_stored_and_answered_in_order(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 4);
    // Large compressed batches take longer to check, and must not be overtaken by small ones.
    let value = |i: i32| i.to_string().repeat(if i % 7 == 0 { 200_000 } else { 1 });
    let mut pending = Vec::new();
    for i in 0..200 {
        let codec = if i % 7 == 0 { Compression::Zstd } else { Compression::None };
        let write = client.send(&produce(&topic, [(i % 4, compressed(codec, &[&value(i)]))]));
        let aside = (i % 30 == 29).then(|| client.send(&metadata(&[&topic.name])));
        pending.push((i, write, aside));
    }
    for (i, write, aside) in pending {
        let response = client.receive::<ProduceRequest>(write);
        let stored = &response.responses[0].partition_responses[0];
        assert_eq!(outcome(stored.error_code, stored.base_offset), Ok(i64::from(i / 4)));
        if let Some(aside) = aside {
            client.receive::<MetadataRequest>(aside);
        }
    }
    for partition in 0..4 {
        let sent: Vec<_> = (partition..200).step_by(4).map(value).collect();
        assert!(client.read_all(&topic, partition) == sent, "partition {partition}");
    }
}

fn answers_wait_behind_a_waiting_fetch(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let read = client.send(&fetch(&topic, [(0, 0)]).with_max_wait_ms(FOREVER_MS));
    let write = client.send(&produce(&topic, [(1, batch(&["behind"]))]));
    let read_back = client.send(&fetch(&topic, [(1, 0)]));
    assert!(client.stays_silent());

    broker.client().produce(&topic, 0, batch(&["wake"])).unwrap();
    assert_eq!(values(&client.receive::<FetchRequest>(read).responses[0].partitions[0]), ["wake"]);
    client.receive::<ProduceRequest>(write);
    let response = client.receive::<FetchRequest>(read_back);
    assert_eq!(values(&response.responses[0].partitions[0]), ["behind"]);
}

fn concurrent_producers_get_distinct_offsets(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let (address, topic) = (broker.address(), &topic);
    let write = |producer| {
        let mut client = Client::connect(address);
        let values = (0..50).map(|i| format!("{producer}-{i}"));
        values.map(|value| (client.produce(topic, 0, batch(&[&value])).unwrap(), value)).collect()
    };
    let acknowledged: [Vec<(i64, String)>; 6] = std::thread::scope(|scope| {
        let threads = std::array::from_fn(|producer| scope.spawn(move || write(producer)));
        threads.map(|thread| thread.join().unwrap())
    });
    let stored = client.read_all(topic, 0);
    assert_eq!(stored.len(), 300);
    for (offset, value) in acknowledged.concat() {
        assert_eq!(stored[offset as usize], value);
    }
}
