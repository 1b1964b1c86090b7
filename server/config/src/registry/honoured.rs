//! The honoured settings of the node, its network, its quotas, its topics and their segments.

use super::group::Group;
use super::rules;
use crate::setting::{Setting, Status, boolean, int, list, long, string};

const LONG_MAX: &str = "9223372036854775807";

pub(super) const GROUPS: &[Group] = &[
    Group { title: "Node", status: Status::Honoured, settings: NODE },
    Group { title: "Network", status: Status::Honoured, settings: NETWORK },
    Group { title: "Client quotas", status: Status::Honoured, settings: QUOTAS },
    Group { title: "Topics and records", status: Status::Honoured, settings: TOPICS },
    Group { title: "Segments and durability", status: Status::Honoured, settings: LOG },
];

const NODE: &[Setting] = &[
    int("node.id", "").ours("1").min(0).or(&["broker.id"]).help("This broker's id."),
    int("broker.id", "-1").min(-1).help("The older name of `node.id`. -1 leaves it unset."),
    string("broker.rack", "").help("The rack that clients are told this broker is in."),
    list("log.dirs", "")
        .never_blank()
        .or(&["log.dir"])
        .help("The data directories. A new broker keeps its metadata in the first."),
    list("log.dir", "/tmp/kafka-logs").ours("./tailrace-data").help("Stands in for `log.dirs`."),
    list("process.roles", "")
        .never_blank()
        .of(&["broker", "controller"])
        .help("A `broker` holds partitions, and a `controller` votes. Unset: a broker, which votes if it is listed as a voter."),
    list("controller.quorum.voters", "")
        .rule(rules::voters)
        .help("`ID@HOST:PORT` of each voter's controller listener. Unset: the broker runs alone."),
    list("controller.quorum.bootstrap.servers", "")
        .help("`HOST:PORT` of some voters. It stands in for the list of voters where `process.roles` is `broker`. A node that runs alone may name only itself."),
    int("controller.quorum.fetch.timeout.ms", "2000")
        .min(0)
        .help("A new leader is elected within this time of the last one falling silent. Less than 200 counts as 200."),
    int("initial.broker.registration.timeout.ms", "60000")
        .help("How long a starting node of a cluster waits for the quorum."),
    string("tailrace.cores", "")
        .rule(rules::cpus)
        .help("The CPUs that each run a shard, such as `0-3,8`. Unset: those the process may use."),
    string("tailrace.io.backend", "auto")
        .of(&["auto", "io_uring", "epoll"])
        .any_case()
        .help("`auto` uses io_uring, or epoll with a warning where io_uring is denied."),
    long("tailrace.memory.bytes", "")
        .min(16 << 20)
        .help("The one memory budget. Unset: derived from the cgroup limit or the RAM."),
];

const NETWORK: &[Setting] = &[
    list("listeners", "PLAINTEXT://:9092")
        .never_blank()
        .ours("PLAINTEXT://127.0.0.1:9092")
        .per_broker()
        .help("`NAME://HOST:PORT` to bind. An empty host is every interface; port 0 is any port."),
    list("advertised.listeners", "")
        .never_blank()
        .help("The address that clients are given for each listener. Unset: the bound one."),
    string(
        "listener.security.protocol.map",
        "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT",
    )
    .rule(rules::protocol_map)
    .per_broker()
    .help("`NAME:PROTOCOL` for each listener. "),
    list("controller.listener.names", "")
        .never_blank()
        .help("The listeners that are not for clients. The first carries the quorum's traffic, and a voter binds it."),
    int("socket.request.max.bytes", "104857600")
        .min(1)
        .help("A larger request closes its connection."),
    int("fetch.max.bytes", "57671680")
        .min(1024)
        .help("Caps a fetch response. A first batch that is larger is still sent whole."),
    int("socket.send.buffer.bytes", "102400")
        .ours("-1")
        .min(-1)
        .rule(rules::not_zero)
        .help("`SO_SNDBUF`. -1 lets the kernel tune it."),
    int("socket.receive.buffer.bytes", "102400")
        .ours("-1")
        .min(-1)
        .rule(rules::not_zero)
        .help("`SO_RCVBUF`. -1 lets the kernel tune it."),
    int("socket.listen.backlog.size", "50")
        .ours("1024")
        .min(1)
        .help("How many connections may wait to be accepted."),
    int("max.connections", "2147483647")
        .min(0)
        .cluster_wide()
        .help("How many client connections may be open at once."),
    int("max.connections.per.ip", "2147483647")
        .min(0)
        .cluster_wide()
        .help("How many of them may come from one address. One more is closed at once."),
    string("max.connections.per.ip.overrides", "")
        .cluster_wide()
        .help("A list of `HOST:COUNT` that replaces that limit for single hosts. Names are looked up at start-up."),
    long("connections.max.idle.ms", "600000")
        .min(-1)
        .rule(rules::not_zero)
        .help("A connection that is idle for this long is closed. -1 is never."),
    long("tailrace.socket.stall.timeout.ms", "30000")
        .min(1)
        .help("A connection is closed if a request or response in progress moves less than 64 KiB in this time."),
    long("tailrace.handshake.timeout.ms", "10000")
        .min(1)
        .help("A new connection has this long for its TLS handshake, and as long again to authenticate with SASL."),
    int("tailrace.handshake.max.connections", "1024")
        .range(1, 16384)
        .help("How many connections may be in their TLS handshake or first SASL exchange. Never more than half of `max.connections`, or a quarter of the open-file limit."),
    int("max.incremental.fetch.session.cache.slots", "1000")
        .min(0)
        .help("How many fetch sessions are remembered."),
    int("max.request.partition.size.limit", "2000")
        .min(1)
        .help("The most partitions in one DescribeTopicPartitions response."),
];

const QUOTAS: &[Setting] = &[
    int("quota.window.size.seconds", "1")
        .min(1)
        .help("How many seconds of its quota an idle client may use at once. Also the longest throttle by `request_percentage`."),
    long("tailrace.cold.byte.rate", "")
        .min(1)
        .live()
        .help("The `cold_byte_rate` of each user's client id that has none. Unset: no limit."),
];

const TOPICS: &[Setting] = &[
    boolean("auto.create.topics.enable", "true")
        .help("Whether a metadata request may create the topic that it asks about."),
    boolean("delete.topic.enable", "true").help("Whether topics may be deleted."),
    int("num.partitions", "1")
        .min(1)
        .help("Partitions of a topic that is created without a count."),
    int("default.replication.factor", "1")
        .ours("")
        .range(1, i16::MAX as i64)
        .help("Replicas of a topic that is created without a factor. Unset: 3, or the number of brokers if that is less."),
    int("min.insync.replicas", "1")
        .ours("")
        .min(1)
        .topic("min.insync.replicas")
        .help("How many replicas must be in sync for a write with `acks=all`. Unset: 2 for a partition with three or more replicas, and otherwise 1."),
    int("message.max.bytes", "1048588")
        .min(0)
        .topic("max.message.bytes")
        .help("The largest record batch, after compression."),
    string("compression.type", "producer")
        .of(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])
        .topic("compression.type")
        .help("The codec of stored batches. `producer` keeps each batch as it was sent."),
    string("log.message.timestamp.type", "CreateTime")
        .of(&["CreateTime", "LogAppendTime"])
        .topic("message.timestamp.type")
        .help("Whether records carry the producer's time or the broker's."),
    long("log.message.timestamp.before.max.ms", LONG_MAX)
        .min(0)
        .topic("message.timestamp.before.max.ms")
        .help("How far a producer's timestamp may be behind the broker's clock."),
    long("log.message.timestamp.after.max.ms", "3600000")
        .min(0)
        .topic("message.timestamp.after.max.ms")
        .help("How far a producer's timestamp may be ahead of the broker's clock."),
    int("producer.id.expiration.ms", "86400000")
        .min(1)
        .cluster_wide()
        .help("How long a partition remembers an idempotent producer that has stopped writing."),
];

const LOG: &[Setting] = &[
    int("log.segment.bytes", "1073741824")
        .min(1 << 20)
        .topic("segment.bytes")
        .help("The size at which a new segment starts."),
    long("log.roll.ms", "")
        .min(1)
        .or(&["log.roll.hours"])
        .topic("segment.ms")
        .help("The age at which a new segment starts. Unset: a fourteenth of the retention time, from one second to 7 days."),
    int("log.roll.hours", "168").ours("").min(1).hours().help("Stands in for `log.roll.ms`."),
    long("log.roll.jitter.ms", "")
        .min(0)
        .or(&["log.roll.jitter.hours"])
        .topic("segment.jitter.ms")
        .help("Up to this much is taken off each segment's roll time, at random."),
    int("log.roll.jitter.hours", "0").min(0).hours().help("Stands in for `log.roll.jitter.ms`."),
    int("log.index.size.max.bytes", "10485760")
        .min(4)
        .topic("segment.index.bytes")
        .help("The index size at which a new segment starts."),
    int("log.index.interval.bytes", "4096")
        .min(0)
        .topic("index.interval.bytes")
        .help("The bytes of log between index entries."),
    long("log.flush.interval.messages", LONG_MAX)
        .min(1)
        .topic("flush.messages")
        .help("Sync after this many records. With 1, an acknowledged record survives power loss."),
    long("log.flush.interval.ms", "")
        .min(0)
        .or(&["log.flush.scheduler.interval.ms"])
        .topic("flush.ms")
        .help("The longest that a record stays unsynced."),
    long("log.flush.scheduler.interval.ms", LONG_MAX)
        .min(0)
        .help("Stands in for `log.flush.interval.ms`."),
    int("log.flush.offset.checkpoint.interval.ms", "60000")
        .min(1)
        .help("How often the recovery point is saved. Recovery scans only what lies past it."),
];
