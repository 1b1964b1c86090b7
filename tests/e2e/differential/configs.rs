//! Scripts for describing, changing and listing settings.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest, alter_configs_request as whole,
    incremental_alter_configs_request as incremental,
};
use tailrace_kit::requests::{create_topics, new_topic};

use super::side::{Side, text};

/// A resource's type and name.
type Resource<'a> = (i8, &'a str);

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// No keys means all.
fn describe((kind, name): Resource, keys: &[&str]) -> DescribeConfigsRequest {
    let keys = (!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect());
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(keys);
    DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true)
}

fn replace((kind, name): Resource, settings: &[(&str, &str)]) -> AlterConfigsRequest {
    let config = |&(key, value): &(&str, &str)| {
        whole::AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    let resource = whole::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(settings.iter().map(config).collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

fn change((kind, name): Resource, changes: &[(i8, &str, &str)]) -> IncrementalAlterConfigsRequest {
    let config = |&(operation, key, value): &(i8, &str, &str)| {
        incremental::AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(key))
            .with_value((value != "null").then(|| text(value)))
    };
    let resource = incremental::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(changes.iter().map(config).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

pub fn topic_settings(side: &mut Side) {
    let (name, missing) = (side.name("tuned"), side.name("missing"));
    let (topic, missing) = ((TOPIC, name.as_str()), (TOPIC, missing.as_str()));
    let settings = [("max.message.bytes", "5000")];
    side.ask("create", &create_topics([new_topic(&name, 1, &settings)]));
    side.settle();
    let keys = ["max.message.bytes", "retention.bytes", "cleanup.policy", "no.such.key"];
    side.ask("all", &describe(topic, &[]));
    side.sweep("some", 0, &describe(topic, &keys));
    side.sweep("no synonyms", 0, &describe(topic, &keys).with_include_synonyms(false));
    side.sweep("documented", 3, &describe(topic, &keys).with_include_documentation(true));
    side.sweep("describe missing", 0, &describe(missing, &[]));
    side.sweep("describe illegal", 0, &describe((TOPIC, "a/b"), &[]));
    side.ask("describe bad type", &describe((99, "x"), &[]));

    let refusals: [(_, &[_]); 8] = [
        ("unknown key", &[(SET, "log.segment.ms", "1")]),
        ("bad value", &[(SET, "retention.bytes", "much")]),
        ("out of range", &[(SET, "segment.bytes", "1")]),
        ("bad choice", &[(APPEND, "cleanup.policy", "shred")]),
        ("null", &[(SET, "retention.bytes", "null")]),
        ("key twice", &[(SET, "retention.bytes", "1"), (SET, "retention.bytes", "2")]),
        ("append to a number", &[(APPEND, "retention.bytes", "1")]),
        ("lags cross", &[(SET, "min.compaction.lag.ms", "9"), (SET, "max.compaction.lag.ms", "5")]),
    ];
    for (label, changes) in refusals {
        side.sweep(label, 0, &change(topic, changes));
    }
    let limit = [(SET, "retention.bytes", "7")];
    side.sweep("change missing", 0, &change(missing, &limit));
    side.sweep("change bad type", 0, &change((99, "x"), &limit));
    side.sweep("validate", 0, &change(topic, &limit).with_validate_only(true));
    let mut twice = change(topic, &limit);
    twice.resources.push(twice.resources[0].clone());
    side.sweep("resource twice", 0, &twice);
    side.sweep("replace missing", 0, &replace(missing, &settings));
    side.sweep("replace unknown key", 0, &replace(topic, &[("no.such.key", "1")]));
    side.sweep("replace key twice", 0, &replace(topic, &[settings[0], settings[0]]));
    side.sweep("replace validate", 0, &replace(topic, &[]).with_validate_only(true));
    side.settle();
    side.ask("after refusals", &describe(topic, &keys));

    let changes: [(_, &[_]); 3] = [
        ("append", &[(APPEND, "cleanup.policy", "compact"), limit[0]]),
        ("subtract", &[(SUBTRACT, "cleanup.policy", "delete")]),
        ("delete", &[(DELETE, "max.message.bytes", "null"), (DELETE, "flush.ms", "null")]),
    ];
    for (label, changes) in changes {
        side.sweep(label, 0, &change(topic, changes));
        side.settle();
        side.ask(&format!("after {label}"), &describe(topic, &keys));
    }
    side.sweep("replace", 0, &replace(topic, &settings));
    side.settle();
    side.ask("after replace", &describe(topic, &keys));
    side.ask("no effect", &change(topic, &[(SET, "preallocate", "true")]));
    side.ask("tiering", &change(topic, &[(SET, "remote.storage.enable", "true")]));

    let lists: [(_, &[_]); 4] =
        [("default", &[]), ("topics", &[TOPIC]), ("brokers", &[BROKER]), ("bad type", &[99])];
    side.ask_in("list", 0, &ListConfigResourcesRequest::default());
    for (label, kinds) in lists {
        let request = ListConfigResourcesRequest::default().with_resource_types(kinds.to_vec());
        side.ask_tidied(&format!("list {label}"), 1, &request, |side, response| {
            let resources = &mut response.config_resources;
            resources.retain(|each| {
                ![TOPIC, GROUP].contains(&each.resource_type) || side.owns(&each.resource_name)
            });
            resources.sort_by_key(|each| each.resource_type);
        });
    }
}

pub fn broker_settings(side: &mut Side) {
    const KEY: &str = "log.cleaner.delete.retention.ms";
    let (broker, default) = ((BROKER, "1"), (BROKER, ""));
    let name = side.topic("heir", 1, &[]).name;
    let keys = [KEY, "offsets.topic.num.partitions", "log.retention.hours", "ssl.key.password"];
    side.sweep("some", 0, &describe(broker, &keys));
    side.ask_tidied("keys", 4, &describe(broker, &[]), |_, response| {
        // The values depend on how each broker was started.
        for config in &mut response.results[0].configs {
            (config.value, config.config_source, config.synonyms) = (None, 0, Vec::new());
        }
    });
    side.ask("describe another", &describe((BROKER, "7"), &keys));
    side.ask("describe no number", &describe((BROKER, "one"), &keys));
    side.ask("describe logger", &describe((LOGGER, "1"), &["no.such.logger"]));
    side.ask("describe metrics", &describe((CLIENT_METRICS, "x"), &["no.such.key"]));
    side.ask("describe group", &describe((GROUP, "x"), &["no.such.key"]));

    let checks = [
        ("read-only", broker, "log.dirs", "/nowhere"),
        ("bad value", default, KEY, "soon"),
        ("another broker", (BROKER, "7"), KEY, "1"),
        ("no number", (BROKER, "one"), KEY, "1"),
        ("unknown key", default, "log.segment.ms", "1"),
        ("no effect", default, "num.io.threads", "9"),
    ];
    for (label, resource, key, value) in checks {
        side.ask(label, &change(resource, &[(SET, key, value)]).with_validate_only(true));
    }

    let steps = [
        ("set default", change(default, &[(SET, KEY, "2000")])),
        ("set broker", change(broker, &[(SET, KEY, "1000")])),
        ("delete default", change(default, &[(DELETE, KEY, "null")])),
    ];
    for (label, request) in steps {
        side.sweep(label, 0, &request);
        side.settle();
        side.ask(&format!("broker after {label}"), &describe(broker, &[KEY]));
        side.ask(&format!("default after {label}"), &describe(default, &[KEY]));
        side.ask(
            &format!("topic after {label}"),
            &describe((TOPIC, &name), &["delete.retention.ms"]),
        );
    }
    side.sweep("replace", 0, &replace(broker, &[]));
    side.settle();
    side.ask("after replace", &describe(broker, &[KEY]));
}

pub fn group_settings(side: &mut Side) {
    const SESSION: &str = "consumer.session.timeout.ms";
    const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
    let id = side.group("tuned");
    let group = (GROUP, id.as_str());
    let keys = [SESSION, HEARTBEAT, "consumer.assignment.interval.ms"];
    side.ask("all", &describe(group, &[]));
    for (key, values) in [
        ("share.auto.offset.reset", ["by_duration:PT1H", "by_duration:1h"]),
        ("share.isolation.level", ["read_committed", "committed"]),
        ("share.renew.acknowledge.enable", ["false", "never"]),
        ("share.delivery.count.limit", ["10", "11"]),
        ("share.partition.max.record.locks", ["100", "99"]),
        ("share.record.lock.duration.ms", ["15000", "14999"]),
    ] {
        let id = side.group(key);
        for value in values {
            side.ask(
                &format!("{key}={value}"),
                &change((GROUP, id.as_str()), &[(SET, key, value)]),
            );
        }
        side.settle();
        side.ask(&format!("after {key}"), &describe((GROUP, id.as_str()), &[key]));
    }
    side.ask("describe nameless", &describe((GROUP, ""), &keys));
    let refusals: [(_, &[_]); 5] = [
        ("unknown key", &[(SET, "group.consumer.session.timeout.ms", "50000")]),
        ("bad value", &[(SET, SESSION, "soon")]),
        ("too short", &[(SET, SESSION, "44999")]),
        ("too long", &[(SET, HEARTBEAT, "15001")]),
        ("append to a number", &[(APPEND, SESSION, "1")]),
    ];
    for (label, changes) in refusals {
        side.sweep(label, 0, &change(group, changes));
    }
    let other_kind = change(group, &[(SET, "streams.num.standby.replicas", "1")]);
    side.ask("other kind", &other_kind.with_validate_only(true));
    side.ask("change nameless", &change((GROUP, ""), &[(SET, SESSION, "50000")]));

    let inspect = |side: &mut Side, label: &str| {
        side.settle();
        side.sweep(&format!("after {label}"), 0, &describe(group, &keys));
        let list = ListConfigResourcesRequest::default().with_resource_types(vec![GROUP]);
        side.ask_tidied(&format!("list after {label}"), 1, &list, |side, response| {
            response.config_resources.retain(|each| side.owns(&each.resource_name));
        });
    };
    side.sweep("set", 0, &change(group, &[(SET, SESSION, "50000"), (SET, HEARTBEAT, "6000")]));
    inspect(side, "set");
    side.sweep("replace", 0, &replace(group, &[(HEARTBEAT, "7000")]));
    inspect(side, "replace");
    side.sweep("delete", 0, &change(group, &[(DELETE, HEARTBEAT, "null")]));
    inspect(side, "delete");
}
