//! Keys that real files hold though Kafka 4.4 does not declare them. Their values are not read.

/// Each reason with its keys. A trailing `*` matches any ending.
#[rustfmt::skip]
pub(in crate::config) const FOREIGN: &[(&str, &[&str])] = &[
    ("there is no ZooKeeper; the broker keeps its own metadata", &[
        "zookeeper.*", "broker.id.generation.enable", "reserved.broker.max.id",
        "control.plane.listener.name", "controlled.shutdown.max.retries",
        "controlled.shutdown.retry.backoff.ms", "inter.broker.protocol.version",
        "leader.imbalance.per.broker.percentage", "password.encoder.*",
    ]),
    ("Kafka removed it; use listeners", &["port", "host.name"]),
    ("Kafka removed it; use advertised.listeners", &["advertised.port", "advertised.host.name"]),
    ("Kafka removed it; use the keys that end in timestamp.before.max.ms and timestamp.after.max.ms", &[
        "log.message.timestamp.difference.max.ms", "message.timestamp.difference.max.ms",
    ]),
    ("Kafka removed it along with the old message formats", &[
        "log.message.format.version", "message.format.version",
        "log.message.downconversion.enable", "message.downconversion.enable",
    ]),
    ("Kafka removed it", &[
        "auto.include.jmx.reporter", "delegation.token.master.key", "group.coordinator.new.enable",
        "group.share.enable", "group.share.max.groups", "offsets.commit.required.acks",
        "quota.consumer.default", "quota.producer.default", "replica.lag.max.messages",
    ]),
    ("it is for a Java plug-in, and none is loaded", &[
        "config.providers.*", "rsm.config.*", "rlmm.config.*", "remote.log.metadata.topic.*",
        "remote.log.metadata.common.client.*", "metrics.jmx.*", "metrics.context.*",
        "kafka.csv.metrics.*", "cruise.control.*",
    ]),
    ("it is for Confluent's broker", &["confluent.*"]),
];
