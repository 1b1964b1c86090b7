//! DescribeConfigs, AlterConfigs, IncrementalAlterConfigs and ListConfigResources.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Entry;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, FindCoordinatorRequest,
    IncrementalAlterConfigsRequest, ListConfigResourcesRequest, alter_configs_request,
};
use tailrace_kit::batches::of_size;
use tailrace_kit::requests::{create_topics, new_topic, unique_name};
use tailrace_kit::{Backend, Client, TestBroker, Topic, eventually, on_both_backends, outcome};

on_both_backends!(
    every_version_describes_each_key_with_type_source_and_synonyms,
    broker_description_hides_secrets,
    resources_without_settings_are_described_and_bad_ones_refused,
    every_version_edits_single_keys,
    every_version_replaces_all_keys,
    refused_edit_leaves_its_resource_alone_and_spares_the_others,
    broker_key_that_cannot_take_effect_is_refused,
    key_without_effect_says_so,
    offsets_topic_stays_compacted,
    tiering_is_refused_without_a_store_and_stops_only_with_consent,
    size_limit_changes_at_once_at_every_level_and_survives_a_restart,
    racing_appends_are_all_kept,
    every_version_lists_resources,
);

/// A type and a name.
type Resource<'a> = (i8, &'a str);

const TOPIC: i8 = 2;
const BROKER: Resource = (4, "1");
const CLUSTER: Resource = (4, "");

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const FROM_TOPIC: i8 = 1;
const FROM_DEFAULT: i8 = 5;

fn of(topic: &Topic) -> Resource<'_> {
    (TOPIC, topic.name.as_str())
}

fn describing((kind, name): Resource, keys: &[&str]) -> DescribeConfigsRequest {
    let keys = (!keys.is_empty()).then(|| keys.iter().map(|key| key.to_string().into()).collect());
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_configuration_keys(keys);
    DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true)
}

fn describe(
    client: &mut Client,
    resource: Resource,
    keys: &[&str],
) -> Result<Vec<Entry>, ResponseError> {
    let request = describing(resource, keys).with_include_documentation(true);
    let result = client.call(&request).results.remove(0);
    outcome(result.error_code, result.configs)
}

/// A key's value and source.
fn value(client: &mut Client, resource: Resource, key: &str) -> (String, i8) {
    let entry = describe(client, resource, &[key]).unwrap().remove(0);
    (entry.value.unwrap().to_string(), entry.config_source)
}

/// Kafka's controller may answer before its broker has heard.
fn await_value(client: &mut Client, resource: Resource, key: &str, expected: (&str, i8)) {
    eventually(&format!("{key} is {expected:?}"), || {
        (value(client, resource, key) == (expected.0.to_owned(), expected.1)).then_some(())
    });
}

fn edits((kind, name): Resource, edits: &[(i8, &str, &str)]) -> AlterConfigsResource {
    let config = |&(operation, key, value): &(i8, &str, &str)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(key.to_owned().into())
            .with_value((operation != DELETE).then(|| value.to_owned().into()))
    };
    AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_configs(edits.iter().map(config).collect())
}

fn altering(resources: impl Into<Vec<AlterConfigsResource>>) -> IncrementalAlterConfigsRequest {
    IncrementalAlterConfigsRequest::default().with_resources(resources.into())
}

/// The outcome and the message.
fn edit(
    client: &mut Client,
    resource: Resource,
    edit: (i8, &str, &str),
) -> (Result<(), ResponseError>, String) {
    let result = client.call(&altering([edits(resource, &[edit])])).responses.remove(0);
    (outcome(result.error_code, ()), result.error_message.unwrap_or_default().to_string())
}

fn every_version_describes_each_key_with_type_source_and_synonyms(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[("max.message.bytes", "5000")]);
    for version in client.versions::<DescribeConfigsRequest>() {
        let request = describing(of(&topic), &[]).with_include_documentation(version >= 3);
        let entries = client.call_version(&request, version).results.remove(0).configs;
        let kafkas = entries.iter().filter(|it| it.name.as_str() != "tailrace.durability");
        assert_eq!(kafkas.count(), 37);
        for entry in entries.iter().filter(|_| version >= 3) {
            assert!(entry.config_type > 0 && !entry.documentation.as_ref().unwrap().is_empty());
        }
        let entry = entries.iter().find(|it| it.name.as_str() == "max.message.bytes").unwrap();
        assert_eq!((entry.value.as_deref(), entry.config_source), (Some("5000"), FROM_TOPIC));
        assert_eq!(entry.config_type, if version >= 3 { 3 } else { 0 });
        let synonyms =
            entry.synonyms.iter().map(|it| (it.name.as_str(), it.value.as_deref(), it.source));
        let expected = [
            ("max.message.bytes", Some("5000"), FROM_TOPIC),
            ("message.max.bytes", Some("1048588"), FROM_DEFAULT),
        ];
        assert_eq!(synonyms.collect::<Vec<_>>(), expected);
    }
    let request = describing(of(&topic), &["flush.messages", "no.such.key"]);
    let bare = client.call(&request.with_include_synonyms(false)).results.remove(0).configs;
    assert_eq!((bare.len(), bare[0].synonyms.len(), &bare[0].documentation), (1, 0, &None));
}

fn broker_description_hides_secrets(backend: Backend) {
    let settings = [("ssl.key.password", "hunter2"), ("num.partitions", "3")];
    let broker = TestBroker::embedded(backend, &settings);
    let entries = describe(&mut broker.client(), BROKER, &[]).unwrap();
    assert!(entries.len() > 300 && !format!("{entries:?}").contains("hunter2"));
    let facts = |key| {
        let it = entries.iter().find(|it| it.name.as_str() == key).unwrap();
        (it.value.as_deref(), it.config_source, it.read_only, it.is_sensitive)
    };
    assert_eq!(facts("ssl.key.password"), (None, 4, true, true));
    assert_eq!(facts("num.partitions"), (Some("3"), 4, true, false));
    assert_eq!(facts("log.dirs").0, broker.data_dir().to_str());
}

fn resources_without_settings_are_described_and_bad_ones_refused(backend: Backend) {
    let broker = TestBroker::any(backend);
    for (resource, expected) in [
        ((8, "1"), Ok(())),
        ((16, "subscription"), Ok(())),
        ((32, "group"), Ok(())),
        ((32, ""), Err(InvalidRequest)),
        ((4, "7"), Err(InvalidRequest)),
        ((4, "one"), Err(InvalidRequest)),
        ((99, "x"), Err(InvalidRequest)),
        ((TOPIC, "no-such-topic"), Err(UnknownTopicOrPartition)),
        ((TOPIC, "a b"), Err(InvalidTopicException)),
    ] {
        assert_eq!(
            describe(&mut broker.client(), resource, &[]).map(drop),
            expected,
            "{resource:?}"
        );
    }
}

fn every_version_edits_single_keys(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    for version in client.versions::<IncrementalAlterConfigsRequest>() {
        let topic = client.create_topic(1, &[("flush.messages", "9")]);
        for (operation, given, expected) in [
            (APPEND, "compact", ("delete,compact", FROM_TOPIC)),
            (SUBTRACT, "delete", ("compact", FROM_TOPIC)),
            (SET, "compact,delete", ("compact,delete", FROM_TOPIC)),
            (DELETE, "", ("delete", FROM_DEFAULT)),
        ] {
            let request = altering([edits(of(&topic), &[(operation, "cleanup.policy", given)])]);
            let before = value(&mut client, of(&topic), "cleanup.policy");
            let trial = client.call_version(&request.clone().with_validate_only(true), version);
            assert_eq!(trial.responses[0].error_code, 0);
            assert_eq!(value(&mut client, of(&topic), "cleanup.policy"), before);
            assert_eq!(client.call_version(&request, version).responses[0].error_code, 0);
            await_value(&mut client, of(&topic), "cleanup.policy", expected);
        }
        assert_eq!(value(&mut client, of(&topic), "flush.messages").0, "9");
    }
}

fn every_version_replaces_all_keys(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    for version in client.versions::<AlterConfigsRequest>() {
        let topic = client.create_topic(1, &[("flush.messages", "9")]);
        let config = alter_configs_request::AlterableConfig::default()
            .with_name("retention.ms".into())
            .with_value(Some("60000".into()));
        let resource = alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(topic.name.0.clone())
            .with_configs(vec![config]);
        let request = AlterConfigsRequest::default().with_resources(vec![resource]);
        assert_eq!(client.call_version(&request, version).responses[0].error_code, 0);
        await_value(&mut client, of(&topic), "retention.ms", ("60000", FROM_TOPIC));
        assert_eq!(value(&mut client, of(&topic), "flush.messages").1, FROM_DEFAULT);
    }
}

fn refused_edit_leaves_its_resource_alone_and_spares_the_others(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let other = client.create_topic(1, &[]);
    let good = (SET, "flush.messages", "9");
    for (bad, code) in [
        ((SET, "log.segment.ms", "1"), InvalidConfig),
        ((SET, "retention.ms", "soon"), InvalidConfig),
        ((APPEND, "retention.ms", "1"), InvalidConfig),
        (good, InvalidRequest),
    ] {
        let request = altering([edits(of(&topic), &[good, bad]), edits(of(&other), &[good])]);
        let results = client.call(&request).responses;
        assert_eq!([results[0].error_code, results[1].error_code], [code.code(), 0], "{bad:?}");
    }
    let twice = altering([edits(of(&topic), &[good]), edits(of(&topic), &[good])]);
    assert_eq!(client.call(&twice).responses[0].error_code, InvalidRequest.code());
    assert_eq!(edit(&mut client, (TOPIC, "no-such-topic"), good).0, Err(UnknownTopicOrPartition));
    await_value(&mut client, of(&other), "flush.messages", ("9", FROM_TOPIC));
    assert_eq!(value(&mut client, of(&topic), "flush.messages").1, FROM_DEFAULT);
}

fn broker_key_that_cannot_take_effect_is_refused(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    for (key, code, why) in [
        ("log.segment.ms", InvalidConfig, "log.roll.ms"),
        ("log.retention.hours", InvalidRequest, "log.retention.ms"),
        ("max.connections", InvalidRequest, "shut out"),
        ("producer.id.expiration.ms", InvalidRequest, "start-up"),
        ("ssl.key.password", InvalidRequest, "start-up"),
    ] {
        let (outcome, message) = edit(&mut client, BROKER, (SET, key, "5"));
        assert!(outcome == Err(code) && message.contains(why), "{key}: {outcome:?} {message}");
    }
    assert_eq!(edit(&mut client, (8, "1"), (SET, "root", "WARN")).0, Err(InvalidRequest));
}

fn key_without_effect_says_so(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let (outcome, message) = edit(&mut client, CLUSTER, (SET, "num.io.threads", "16"));
    assert!(outcome.is_ok() && message.contains("num.io.threads has no effect"), "{message}");
    let entries = describe(&mut client, CLUSTER, &[]).unwrap();
    assert_eq!((entries.len(), entries[0].value.as_deref()), (1, Some("16")));
    assert!(entries[0].documentation.as_ref().unwrap().starts_with("No effect"));

    let request = create_topics([new_topic(&unique_name(), 1, &[("preallocate", "true")])]);
    let created = client.call(&request).topics.remove(0);
    assert_eq!(created.error_code, 0);
    assert!(created.error_message.unwrap().contains("preallocate has no effect"));

    let topic = client.create_topic(1, &[("cleanup.policy", "compact")]);
    let (outcome, message) = edit(&mut client, of(&topic), (SET, "retention.ms", "1000"));
    assert!(outcome.is_ok() && message.contains("cleanup.policy lacks delete"), "{message}");
}

fn offsets_topic_stays_compacted(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("offsets.topic.num.partitions", "1")]);
    let mut client = broker.client();
    client.call(&FindCoordinatorRequest::default().with_coordinator_keys(vec!["any".into()]));
    let mut change = |change| edit(&mut client, (TOPIC, "__consumer_offsets"), change).0;
    assert_eq!(change((DELETE, "cleanup.policy", "")), Err(InvalidConfig));
    assert_eq!(change((APPEND, "cleanup.policy", "delete")), Err(InvalidConfig));
    assert_eq!(change((SET, "segment.bytes", "2000000")), Ok(()));
}

fn size_limit_changes_at_once_at_every_level_and_survives_a_restart(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[]);
    let assert_limit = |client: &mut Client, limit: usize, source: i8| {
        assert_eq!(client.produce(&topic, 0, of_size(limit + 1)), Err(MessageTooLarge));
        client.produce(&topic, 0, of_size(limit)).unwrap();
        assert_eq!(value(client, of(&topic), "max.message.bytes"), (limit.to_string(), source));
    };
    let levels = [
        (CLUSTER, "message.max.bytes", 3000, 3),
        (BROKER, "message.max.bytes", 5000, 2),
        (of(&topic), "max.message.bytes", 2000, FROM_TOPIC),
    ];
    for (resource, key, limit, source) in levels {
        edit(&mut client, resource, (SET, key, &limit.to_string())).0.unwrap();
        assert_limit(&mut client, limit, source);
    }
    let broker = broker.restart(backend);
    let mut client = broker.client();
    for (resource, key, limit, source) in levels.into_iter().rev() {
        assert_limit(&mut client, limit, source);
        edit(&mut client, resource, (DELETE, key, "")).0.unwrap();
    }
    client.produce(&topic, 0, of_size(9000)).unwrap();
}

fn racing_appends_are_all_kept(backend: Backend) {
    const KEY: &str = "leader.replication.throttled.replicas";
    let broker = TestBroker::embedded(backend, &[]);
    let topic = broker.client().create_topic(1, &[]);
    let items: Vec<String> = (0..8).map(|partition| format!("{partition}:1")).collect();
    std::thread::scope(|scope| {
        for item in &items {
            let (address, topic) = (broker.address(), &topic);
            scope.spawn(move || {
                edit(&mut Client::connect(address), of(topic), (APPEND, KEY, item)).0.unwrap()
            });
        }
    });
    let list = value(&mut broker.client(), of(&topic), KEY).0;
    let mut kept: Vec<&str> = list.split(',').collect();
    kept.sort_unstable();
    assert_eq!(kept, items);
}

fn every_version_lists_resources(backend: Backend) {
    let (_broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let mut list = |kinds: &[i8], version| {
        let request = ListConfigResourcesRequest::default().with_resource_types(kinds.to_vec());
        let response = client.call_version(&request, version);
        let found = response.config_resources.iter();
        let found = found.map(|it| (it.resource_type, it.resource_name.to_string()));
        outcome(response.error_code, found.collect::<Vec<_>>())
    };
    assert_eq!(list(&[], 0), Ok(vec![]));
    assert_eq!(list(&[4], 1), Ok(vec![(4, "1".to_owned())]));
    assert_eq!(list(&[4, 99], 1), Err(UnsupportedVersion));
    let all = list(&[], 1).unwrap();
    assert!(all.contains(&(TOPIC, topic.name.to_string())) && all.contains(&(8, "1".to_owned())));
}

fn tiering_is_refused_without_a_store_and_stops_only_with_consent(backend: Backend) {
    const KEY: &str = "remote.storage.enable";
    let plain = TestBroker::embedded(backend, &[]);
    let mut client = plain.client();
    let topic = client.create_topic(1, &[]);
    let (result, message) = edit(&mut client, of(&topic), (SET, KEY, "true"));
    assert!(result == Err(InvalidConfig) && message.contains("tailrace.remote.url"), "{message}");

    let store = tempfile::tempdir().unwrap();
    let url = format!("file://{}", store.path().display());
    let settings = [("remote.log.storage.system.enable", "true"), ("tailrace.remote.url", &url)];
    let broker = TestBroker::embedded(backend, &settings);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[(KEY, "true")]);
    for change in [(APPEND, "cleanup.policy", "compact"), (SET, KEY, "false"), (DELETE, KEY, "")] {
        assert_eq!(edit(&mut client, of(&topic), change).0, Err(InvalidConfig));
    }
    for change in [(SET, "remote.log.delete.on.disable", "true"), (DELETE, KEY, "")] {
        assert_eq!(edit(&mut client, of(&topic), change).0, Ok(()));
    }
}
