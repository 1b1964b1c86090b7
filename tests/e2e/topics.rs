//! CreateTopics and DeleteTopics.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, FetchRequest};
use tailrace_kit::batches::{batch, sequenced};
use tailrace_kit::requests::*;
use tailrace_kit::{Backend, Client, TestBroker, eventually, on_both_backends, outcome};

on_both_backends!(
    every_version_creates_a_topic,
    minus_one_means_the_default,
    response_lists_settings_with_their_sources,
    validate_only_checks_and_creates_nothing,
    bad_topic_is_refused_and_not_created,
    illegal_name_is_refused_and_touches_no_file,
    longest_legal_name_can_be_used_and_deleted,
    names_that_differ_only_in_dot_and_underscore_collide,
    each_topic_in_a_request_has_its_own_outcome,
    replicas_can_be_assigned_by_hand,
    every_version_deletes_a_topic,
    topic_is_deleted_by_id,
    ambiguous_deletion_is_refused,
    deletion_removes_the_files,
    deletion_ends_a_waiting_fetch,
    recreated_topic_is_empty_and_has_a_new_id,
);

fn create(client: &mut Client, topic: CreatableTopic) -> Result<(), ResponseError> {
    let result = client.call(&create_topics([topic])).topics.remove(0);
    let explained = result.error_message.is_some_and(|message| !message.is_empty());
    assert_eq!(explained, result.error_code != 0);
    outcome(result.error_code, ())
}

fn every_version_creates_a_topic(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    for version in client.versions::<CreateTopicsRequest>() {
        let name = unique_name();
        let request = create_topics([new_topic(&name, 3, &[])]);
        let created = client.call_version(&request, version).topics.remove(0);
        assert_eq!((created.error_code, &created.name), (0, &name), "v{version}");
        let found = eventually("the topic exists", || client.describe(&name).ok());
        assert_eq!(found.partitions.len(), 3);
        if version >= 5 {
            assert_eq!((created.num_partitions, created.replication_factor), (3, 1));
        }
        assert_eq!(created.topic_id == found.topic_id, version >= 7);

        let again = client.call_version(&request, version).topics.remove(0);
        assert_eq!(outcome(again.error_code, ()), Err(TopicAlreadyExists), "v{version}");
    }
}

fn minus_one_means_the_default(backend: Backend) {
    let broker = TestBroker::any(backend);
    let topic = new_topic(&unique_name(), -1, &[]).with_replication_factor(-1);
    let created = broker.client().call(&create_topics([topic])).topics.remove(0);
    assert_eq!((created.error_code, created.num_partitions, created.replication_factor), (0, 1, 1));
}

fn response_lists_settings_with_their_sources(backend: Backend) {
    const FROM_TOPIC: i8 = 1;
    const FROM_DEFAULT: i8 = 5;
    let broker = TestBroker::any(backend);
    let topic = new_topic(&unique_name(), 1, &[("max.message.bytes", "5000")]);
    let configs = broker.client().call(&create_topics([topic])).topics.remove(0).configs.unwrap();
    for (key, value, source) in [
        ("max.message.bytes", "5000", FROM_TOPIC),
        ("cleanup.policy", "delete", FROM_DEFAULT),
        ("compression.type", "producer", FROM_DEFAULT),
        ("flush.messages", "9223372036854775807", FROM_DEFAULT),
        ("index.interval.bytes", "4096", FROM_DEFAULT),
        ("message.timestamp.type", "CreateTime", FROM_DEFAULT),
        ("retention.ms", "604800000", FROM_DEFAULT),
        ("segment.bytes", "1073741824", FROM_DEFAULT),
    ] {
        let config = configs.iter().find(|config| config.name.as_str() == key).expect(key);
        assert_eq!((config.value.as_deref(), config.config_source), (Some(value), source), "{key}");
        assert!(!config.read_only && !config.is_sensitive, "{key}");
    }
}

fn validate_only_checks_and_creates_nothing(backend: Backend) {
    let (_broker, mut client, existing) = TestBroker::with_topic(backend, 1);
    let name = unique_name();
    for (topic, expected) in [
        (new_topic(&name, 4, &[]), Ok(4)),
        (new_topic(&name, 0, &[]), Err(InvalidPartitions)),
        (new_topic(&existing.name, 1, &[]), Err(TopicAlreadyExists)),
    ] {
        let result = client.call(&create_topics([topic]).with_validate_only(true)).topics.remove(0);
        assert_eq!(outcome(result.error_code, result.num_partitions), expected);
    }
    client.create_named(&name, 1, &[]);
}

fn bad_topic_is_refused_and_not_created(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (mut client, name) = (broker.client(), unique_name());
    let replicas = |count| new_topic(&name, 1, &[]).with_replication_factor(count);
    let setting = |key, value| new_topic(&name, 1, &[(key, value)]);
    let mut null_value = setting("retention.ms", "");
    null_value.configs[0].value = None;
    for (topic, error) in [
        (new_topic(&name, 0, &[]), InvalidPartitions),
        (new_topic(&name, -2, &[]), InvalidPartitions),
        (replicas(0), InvalidReplicationFactor),
        (replicas(-2), InvalidReplicationFactor),
        (replicas(2), InvalidReplicationFactor),
        (setting("no.such.key", "1"), InvalidConfig),
        (setting("retention.ms", "soon"), InvalidConfig),
        (setting("segment.bytes", "1000"), InvalidConfig),
        (setting("compression.type", "brotli"), InvalidConfig),
        (null_value, InvalidConfig),
    ] {
        assert_eq!(create(&mut client, topic.clone()), Err(error), "{topic:?}");
    }
    let huge = create(&mut client, new_topic(&name, i32::MAX, &[]));
    assert!(matches!(huge, Err(PolicyViolation | InvalidPartitions)), "{huge:?}");
    client.create_named(&name, 1, &[]);
}

fn illegal_name_is_refused_and_touches_no_file(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let files = || std::fs::read_dir(broker.data_dir()).unwrap().count();
    let before = files();
    for illegal in ["../x", "a/b", "", ".", "..", "a b", "nul\0", "größe", &"n".repeat(250)] {
        let refused = create(&mut client, new_topic(&name(illegal), 1, &[]));
        assert_eq!(refused, Err(InvalidTopicException), "{illegal:?}");
    }
    assert_eq!(files(), before);
    assert!(!broker.data_dir().join("../x-0").exists());
}

fn longest_legal_name_can_be_used_and_deleted(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let longest = name(&format!("{:n<249}", unique_name().as_str()));
    for _ in 0..2 {
        let topic = client.create_named(&longest, 1, &[]);
        assert_eq!(client.produce(&topic, 0, batch(&["a"])), Ok(0));
        client.delete_topic(&topic);
    }
}

fn names_that_differ_only_in_dot_and_underscore_collide(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (mut client, stem) = (broker.client(), unique_name());
    let topic = |joint| new_topic(&name(&format!("{}{joint}x", stem.as_str())), 1, &[]);
    assert_eq!(create(&mut client, topic('.')), Ok(()));
    assert_eq!(create(&mut client, topic('_')), Err(InvalidTopicException));
}

fn each_topic_in_a_request_has_its_own_outcome(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let (good, bad, twice) = (unique_name(), unique_name(), unique_name());
    let topics = [(&twice, 1), (&bad, 0), (&good, 1), (&twice, 1)];
    let request = create_topics(topics.map(|(name, partitions)| new_topic(name, partitions, &[])));
    let results = client.call(&request).topics;
    let of = |name| outcome(results.iter().find(|r| r.name == name).unwrap().error_code, ());
    assert_eq!(results.len(), 3);
    assert_eq!(
        [of(good), of(bad), of(twice)],
        [Ok(()), Err(InvalidPartitions), Err(InvalidRequest)]
    );
}

fn replicas_can_be_assigned_by_hand(backend: Backend) {
    let broker = TestBroker::any(backend);
    let (mut client, name) = (broker.client(), unique_name());
    let node = client.call(&metadata(&[])).brokers[0].node_id.0;
    let assigned = |partitions: &[(i32, &[i32])]| {
        let assignment = |&(index, nodes): &(i32, &[i32])| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(nodes.iter().map(|&node| node.into()).collect())
        };
        new_topic(&name, -1, &[])
            .with_replication_factor(-1)
            .with_assignments(partitions.iter().map(assignment).collect())
    };
    for (topic, error) in [
        (assigned(&[(0, &[node + 1])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[node, node])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[node]), (2, &[node])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[node])]).with_num_partitions(1), InvalidRequest),
        (assigned(&[(0, &[node])]).with_replication_factor(1), InvalidRequest),
    ] {
        assert_eq!(create(&mut client, topic.clone()), Err(error), "{topic:?}");
    }
    assert_eq!(create(&mut client, assigned(&[(1, &[node]), (0, &[node])])), Ok(()));
    assert_eq!(eventually("the topic exists", || client.describe(&name).ok()).partitions.len(), 2);
}

fn every_version_deletes_a_topic(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    for version in client.versions::<DeleteTopicsRequest>() {
        let topic = client.create_topic(2, &[]);
        let request = delete_topic(&topic.name, version);
        let deleted = client.call_version(&request, version).responses.remove(0);
        assert_eq!((deleted.error_code, deleted.name.as_ref()), (0, Some(&topic.name)));
        assert_eq!(deleted.topic_id == topic.id, version >= 6);
        let gone = eventually("the topic is gone", || client.describe(&topic.name).err());
        assert_eq!(gone, UnknownTopicOrPartition);

        let again = client.call_version(&request, version).responses.remove(0);
        assert_eq!(outcome(again.error_code, ()), Err(UnknownTopicOrPartition), "v{version}");
    }
}

fn deletion(topics: Vec<DeleteTopicState>) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default().with_timeout_ms(30_000).with_topics(topics)
}

fn topic_is_deleted_by_id(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let request = deletion(vec![DeleteTopicState::default().with_topic_id(topic.id)]);
    let deleted = client.call(&request).responses.remove(0);
    assert_eq!((deleted.error_code, deleted.topic_id), (0, topic.id));
    assert_eq!(deleted.name, Some(topic.name));
    assert_eq!(outcome(client.call(&request).responses[0].error_code, ()), Err(UnknownTopicId));
}

fn ambiguous_deletion_is_refused(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let neither = DeleteTopicState::default();
    let named = neither.clone().with_name(Some(topic.name.clone()));
    let both = named.clone().with_topic_id(topic.id);
    for topics in [vec![neither], vec![both], vec![named.clone(), named]] {
        let results = client.call(&deletion(topics.clone())).responses;
        let results: Vec<_> = results.iter().map(|r| outcome(r.error_code, ())).collect();
        assert_eq!(results, [Err(InvalidRequest)], "{topics:?}");
    }
    client.delete_topic(&topic);
}

fn deletion_removes_the_files(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let (doomed, kept) = (client.create_topic(1, &[]), client.create_topic(1, &[]));
    for topic in [&doomed, &kept] {
        client.produce(topic, 0, batch(&["a"])).unwrap();
        assert!(broker.partition_dir(topic, 0).exists());
    }
    client.delete_topic(&doomed);
    let directory = broker.partition_dir(&doomed, 0);
    eventually("the directory is gone", || (!directory.exists()).then_some(()));
    assert_eq!(client.read_all(&kept, 0), ["a"]);
}

fn deletion_ends_a_waiting_fetch(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut consumer = broker.client();
    let waiting = consumer.send(&fetch(&topic, [(0, 0)]).with_max_wait_ms(FOREVER_MS));
    assert!(consumer.stays_silent());
    client.delete_topic(&topic);
    let response = consumer.receive::<FetchRequest>(waiting);
    let error = outcome(response.responses[0].partitions[0].error_code, ()).unwrap_err();
    assert!(matches!(error, UnknownTopicOrPartition | UnknownTopicId | NotLeaderOrFollower));
}

fn recreated_topic_is_empty_and_has_a_new_id(backend: Backend) {
    let (_broker, mut client, old) = TestBroker::with_topic(backend, 2);
    let producer = client.new_producer();
    client.produce(&old, 0, batch(&["old"])).unwrap();
    client.produce(&old, 0, sequenced(producer, 0, 0, &["old"])).unwrap();
    client.delete_topic(&old);

    let new = client.create_named(&old.name, 1, &[]);
    assert_ne!(new.id, old.id);
    assert_eq!(client.produce(&old, 0, batch(&["stale"])), Err(UnknownTopicId));
    assert_eq!(client.fetch(&old, 0, 0), Err(UnknownTopicId));
    assert_eq!(client.produce(&new, 1, batch(&["stale"])), Err(UnknownTopicOrPartition));
    assert_eq!(client.produce(&new, 0, sequenced(producer, 0, 0, &["new"])), Ok(0));
    assert_eq!(client.read_all(&new, 0), ["new"]);
}
