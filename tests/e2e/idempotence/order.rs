//! No passing refusal lets a producer's later batch overtake an earlier one.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ProduceRequest;
use tailrace_engine::{BatchBuilder, Compression};
use tailrace_kit::batches::{batch, now_ms, sequenced};
use tailrace_kit::requests::produce;
use tailrace_kit::{Backend, Client, TestBroker, TestCluster, Topic, eventually, outcome};

#[test]
fn batches_wait_for_the_memory_to_be_recompressed_in() {
    // The batches of one request take more than the whole pool.
    let broker = TestBroker::embedded(Backend::Epoll, &[("tailrace.memory.bytes", "33554432")]);
    let topic = broker.client().create_topic(6, &[("compression.type", "uncompressed")]);
    let mut builder = BatchBuilder::new().compression(Compression::Lz4);
    builder.push(now_ms(), None, Some(&vec![0; 400_000]));
    let pipelines = [(); 3].map(|()| {
        let mut client = broker.client();
        let producer = client.new_producer();
        let sent = [0, 1].map(|sequence| {
            let batch = builder.clone().producer(producer, 0, sequence).build().unwrap();
            // A partition that is refused shows that each answer stays in its place.
            client.send(&produce(&topic, [0, 1, 2, 9, 3, 4, 5].map(|it| (it, batch.clone()))))
        });
        (client, sent)
    });
    for (mut client, sent) in pipelines {
        let [first, second] = sent.map(|id| {
            let answers = client.receive::<ProduceRequest>(id).responses.remove(0);
            let mut answers = answers.partition_responses;
            assert_eq!(answers.remove(3).error_code, UnknownTopicOrPartition.code());
            Vec::from_iter(answers.iter().map(|it| outcome(it.error_code, it.base_offset).unwrap()))
        });
        assert!(first.iter().zip(&second).all(|(first, second)| first < second));
    }
}

/// Has a new producer's first batch refused with `code`, and sends its second after `mend`.
fn assert_second_waits(
    client: &mut Client,
    (topic, producer): (&Topic, i64),
    code: ResponseError,
    mend: impl FnOnce() -> Topic,
) {
    let nth = |sequence: i32| sequenced(producer, 0, sequence, &[&sequence.to_string()]);
    let answer = client.call_version(&produce(topic, [(0, nth(0))]), 12);
    assert_eq!(outcome(answer.responses[0].partition_responses[0].error_code, ()), Err(code));
    let topic = mend();
    let start = eventually("it takes writes", || client.produce(&topic, 0, batch(&["a"])).ok()) + 1;
    let [early, retried @ ..] = [1, 0, 1].map(|it| client.produce(&topic, 0, nth(it)));
    assert!(matches!(early, Err(OutOfOrderSequenceNumber | NotEnoughReplicas)), "{early:?}");
    assert_eq!(retried, [Ok(start), Ok(start + 1)]);
}

#[test]
fn batches_pipelined_behind_a_refused_one_are_told_only_to_try_again() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[]);
    let topic = cluster.create_topic(&[1, 2], &[("min.insync.replicas", "2")]);
    let mut client = cluster.client(1);
    let producer = client.new_producer();
    let mut send = |sequence| client.produce(&topic, 0, sequenced(producer, 0, sequence, &["a"]));
    assert_eq!(send(0), Ok(0));
    cluster.stop(2);
    cluster.await_state(&topic, 1, &[1]);
    assert_eq!(send(1), Err(NotEnoughReplicas));
    cluster.start_nodes(&[2]);
    cluster.await_state(&topic, 1, &[1, 2]);
    assert_eq!([2, 3, 4, 5].map(&mut send), [Err(NotEnoughReplicas); 4]);
    assert_eq!([6, 1, 2].map(send), [Err(OutOfOrderSequenceNumber), Ok(1), Ok(2)]);
}

#[test]
fn second_batch_waits_for_one_that_came_before_its_topic() {
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let (mut client, topic) = (broker.client(), Topic::unknown());
    let producer = client.new_producer();
    assert_second_waits(&mut client, (&topic, producer), UnknownTopicOrPartition, || {
        broker.client().create_named(&topic.name, 1, &[])
    });
}

#[test]
fn second_batch_waits_for_one_that_came_before_the_election_or_enough_replicas() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[]);
    let followed = cluster.create_topic(&[2, 1], &[("min.insync.replicas", "1")]);
    let strict = cluster.create_topic(&[1, 2], &[("min.insync.replicas", "2")]);
    let mut client = cluster.client(1);
    let producer = client.new_producer();
    assert_second_waits(&mut client, (&followed, producer), NotLeaderOrFollower, || {
        cluster.stop(2);
        followed.clone()
    });
    cluster.await_state(&strict, 1, &[1]);
    assert_second_waits(&mut client, (&strict, producer), NotEnoughReplicas, || {
        cluster.start_nodes(&[2]);
        strict.clone()
    });
}
