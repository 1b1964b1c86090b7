//! Keys that real files hold though Kafka 4.4 does not declare them.

/// Those that ask for a protection, and so stop the start unless they are blank or `false`.
pub(crate) const PROTECTIONS: &[&str] =
    &["rsm.config.encryption.enabled", "confluent.log.placement.constraints"];

/// Each reason with its keys. A trailing `*` matches any ending. The first match counts.
#[rustfmt::skip]
pub(crate) const FOREIGN: &[(&str, &[&str])] = &[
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
    ("tiered storage is turned on by remote.log.storage.system.enable, and for a topic by remote.storage.enable", &[
        "log.remote.storage.enable", "log.remote.storage.system.enable", "remote.log.storage.enable",
        "remote.storage.system.enable", "tiered.storage.enable",
    ]),
    ("name the S3 service in tailrace.remote.endpoint", &[
        "s3.endpoint*", "aws.s3.endpoint*", "remote.log.storage.s3.endpoint*", "rsm.config.s3.endpoint*",
    ]),
    ("the store's credentials and region come from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION", &[
        "s3.access.*", "s3.secret.*", "s3.region", "aws.access.*", "aws.secret.*", "aws.region",
    ]),
    ("tiered storage is built in; name the store in tailrace.remote.url, as s3://BUCKET/PREFIX", &[
        "log.remote.storage.*", "remote.log.storage.s3.*", "remote.log.storage.manager.s3.*",
        "remote.storage.manager.*", "s3.*", "aws.s3.*", "rsm.config.s3.*",
        "rsm.config.storage.backend.class",
    ]),
    ("the store is S3 or a directory, named in tailrace.remote.url", &[
        "rsm.config.storage.gcs.*", "rsm.config.storage.azure.*",
    ]),
    ("the broker does not encrypt what it uploads; turn on the bucket's own encryption", &[
        "rsm.config.encryption.*",
    ]),
    ("the broker does not compress what it uploads; set compression.type on the topic", &[
        "rsm.config.compression.*",
    ]),
    ("tiered storage is built in, and reads only those of a plug-in's keys that name and open the store", &[
        "rsm.config.*",
    ]),
    ("it counts only at start-up, for a provider that config.providers names", &["config.providers.*"]),
    ("it is for a Java plug-in, and none is loaded", &[
        "rlmm.config.*", "remote.log.metadata.topic.*",
        "remote.log.metadata.common.client.*", "metrics.jmx.*", "metrics.context.*",
        "kafka.csv.metrics.*", "cruise.control.*",
    ]),
    ("it is for Confluent's broker", &["confluent.*"]),
];
