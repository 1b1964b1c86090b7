//! The honoured settings of the node, its network, its quotas, its topics and their segments.

use super::key::{Key, TopicKey, settings};
use super::rules;
use crate::setting::{boolean, int, list, long, string};

const LONG_MAX: &str = "9223372036854775807";

settings! {
    "Node", Honoured => {
        pub NODE_ID: Key<i32> = int("node.id", "").ours("1").min(0).or(&[BROKER_ID.setting])
            .help("This broker's id.");
        pub BROKER_ID: Key<i32> = int("broker.id", "-1").min(-1)
            .help("The older name of `node.id`. -1 leaves it unset.");
        pub BROKER_RACK: Key<Option<String>> = string("broker.rack", "")
            .help("The rack that clients are told this broker is in.");
        pub LOG_DIRS: Key<String> = list("log.dirs", "").never_blank().or(&[LOG_DIR.setting])
            .help("The data directories. A new broker keeps its metadata in the first.");
        pub LOG_DIR: Key<String> = list("log.dir", "/tmp/kafka-logs").ours("./tailrace-data")
            .help("Stands in for `log.dirs`.");
        pub PROCESS_ROLES: Key<String> =
            list("process.roles", "").never_blank().of(&["broker", "controller"])
            .help("A `broker` holds partitions, and a `controller` votes. Unset: a broker, which votes if it is listed as a voter.");
        pub CONTROLLER_QUORUM_VOTERS: Key<String> =
            list("controller.quorum.voters", "").rule(rules::voters)
            .help("`ID@HOST:PORT` of each voter's controller listener. Unset: the broker runs alone.");
        pub CONTROLLER_QUORUM_BOOTSTRAP_SERVERS: Key<String> =
            list("controller.quorum.bootstrap.servers", "")
            .help("`HOST:PORT` of some voters. It stands in for the list of voters where `process.roles` is `broker`. A node that runs alone may name only itself.");
        pub CONTROLLER_QUORUM_FETCH_TIMEOUT_MS: Key<u64> =
            int("controller.quorum.fetch.timeout.ms", "2000").min(0)
            .help("A new leader is elected within this time of the last one falling silent. Less than 200 counts as 200.");
        pub INITIAL_BROKER_REGISTRATION_TIMEOUT_MS: Key<Option<u64>> =
            int("initial.broker.registration.timeout.ms", "60000")
            .help("How long a starting node of a cluster waits for the quorum.");
        pub CORES: Key<String> = string("tailrace.cores", "").rule(rules::cpus)
            .help("The CPUs that each run a shard, such as `0-3,8`. Unset: those the process may use.");
        pub IO_BACKEND: Key<String> =
            string("tailrace.io.backend", "auto").of(&["auto", "io_uring", "epoll"]).any_case()
            .help("`auto` uses io_uring, or epoll with a warning where io_uring is denied.");
        pub MEMORY_BYTES: Key<Option<u64>> = long("tailrace.memory.bytes", "").min(16 << 20)
            .help("The one memory budget. Unset: derived from the cgroup limit or the RAM.");
    }

    "Network", Honoured => {
        pub LISTENERS: Key<String> = list("listeners", "PLAINTEXT://:9092")
            .never_blank().ours("PLAINTEXT://127.0.0.1:9092").per_broker()
            .help("`NAME://HOST:PORT` to bind. An empty host is every interface; port 0 is any port.");
        pub ADVERTISED_LISTENERS: Key<String> = list("advertised.listeners", "").never_blank()
            .help("The address that clients are given for each listener. Unset: the bound one.");
        pub LISTENER_SECURITY_PROTOCOL_MAP: Key<String> =
            string("listener.security.protocol.map", "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT")
            .rule(rules::protocol_map).per_broker().help("`NAME:PROTOCOL` for each listener. ");
        pub CONTROLLER_LISTENER_NAMES: Key<String> =
            list("controller.listener.names", "").never_blank()
            .help("The listeners that are not for clients. The first carries the quorum's traffic, and a voter binds it.");
        pub SOCKET_REQUEST_MAX_BYTES: Key<usize> =
            int("socket.request.max.bytes", "104857600").min(1)
            .help("A larger request closes its connection.");
        pub FETCH_MAX_BYTES: Key<usize> = int("fetch.max.bytes", "57671680").min(1024)
            .help("Caps a fetch response. A first batch that is larger is still sent whole.");
        pub SOCKET_SEND_BUFFER_BYTES: Key<Option<usize>> =
            int("socket.send.buffer.bytes", "102400").ours("-1").min(-1).rule(rules::not_zero)
            .help("`SO_SNDBUF`. -1 lets the kernel tune it.");
        pub SOCKET_RECEIVE_BUFFER_BYTES: Key<Option<usize>> =
            int("socket.receive.buffer.bytes", "102400").ours("-1").min(-1).rule(rules::not_zero)
            .help("`SO_RCVBUF`. -1 lets the kernel tune it.");
        pub SOCKET_LISTEN_BACKLOG_SIZE: Key<i32> =
            int("socket.listen.backlog.size", "50").ours("1024").min(1)
            .help("How many connections may wait to be accepted.");
        pub MAX_CONNECTIONS: Key<usize> = int("max.connections", "2147483647").min(0).live()
            .help("How many client connections may be open at once. A dynamic value is at least 100, and closes none that is open.");
        pub MAX_CONNECTIONS_PER_IP: Key<usize> =
            int("max.connections.per.ip", "2147483647").min(0).live()
            .help("How many of them may come from one address. One more is closed at once. A dynamic value is at least 1.");
        pub MAX_CONNECTIONS_PER_IP_OVERRIDES: Key<String> =
            string("max.connections.per.ip.overrides", "").rule(rules::host_counts).live()
            .help("A list of `HOST:COUNT` that replaces that limit for single hosts. Names are looked up at start-up, and when a limit changes.");
        pub CONNECTIONS_MAX_IDLE_MS: Key<Option<u64>> =
            long("connections.max.idle.ms", "600000").min(-1).rule(rules::not_zero)
            .help("A connection that is idle for this long is closed. -1 is never.");
        pub SOCKET_STALL_TIMEOUT_MS: Key<u64> =
            long("tailrace.socket.stall.timeout.ms", "30000").min(1)
            .help("A connection is closed if a request or response in progress moves less than 64 KiB in this time.");
        pub HANDSHAKE_TIMEOUT_MS: Key<u64> = long("tailrace.handshake.timeout.ms", "10000").min(1)
            .help("A new connection has this long for its TLS handshake, and as long again to authenticate with SASL.");
        pub HANDSHAKE_MAX_CONNECTIONS: Key<usize> =
            int("tailrace.handshake.max.connections", "1024").range(1, 16384)
            .help("How many connections may be in their TLS handshake or first SASL exchange. Never more than half of `max.connections`, or a quarter of the open-file limit.");
        pub MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS: Key<usize> =
            int("max.incremental.fetch.session.cache.slots", "1000").min(0)
            .help("How many fetch sessions are remembered.");
        pub MAX_REQUEST_PARTITION_SIZE_LIMIT: Key<usize> =
            int("max.request.partition.size.limit", "2000").min(1)
            .help("The most partitions in one DescribeTopicPartitions response.");
    }

    "Client quotas", Honoured => {
        pub QUOTA_WINDOW_SIZE_SECONDS: Key<u64> = int("quota.window.size.seconds", "1").min(1)
            .help("How many seconds of its quota an idle client may use at once. Also the longest throttle by `request_percentage`.");
        pub COLD_BYTE_RATE: Key<Option<u64>> = long("tailrace.cold.byte.rate", "").min(1).live()
            .help("The `cold_byte_rate` of each user's client id that has none. Unset: no limit.");
    }

    "Topics and records", Honoured => {
        pub AUTO_CREATE_TOPICS_ENABLE: Key<bool> = boolean("auto.create.topics.enable", "true")
            .help("Whether a metadata request may create the topic that it asks about.");
        pub DELETE_TOPIC_ENABLE: Key<bool> = boolean("delete.topic.enable", "true")
            .help("Whether topics may be deleted.");
        pub NUM_PARTITIONS: Key<i32> = int("num.partitions", "1").min(1)
            .help("Partitions of a topic that is created without a count.");
        pub DEFAULT_REPLICATION_FACTOR: Key<Option<i16>> =
            int("default.replication.factor", "1").ours("").range(1, i16::MAX as i64)
            .help("Replicas of a topic that is created without a factor. Unset: 3, or the number of brokers if that is less.");
        pub MIN_INSYNC_REPLICAS: TopicKey<Option<usize>> =
            int("min.insync.replicas", "1").ours("").min(1).topic("min.insync.replicas")
            .help("How many replicas must be in sync for a write with `acks=all`. Unset: 2 for a partition with three or more replicas, and otherwise 1.");
        pub MAX_MESSAGE_BYTES: TopicKey<usize> =
            int("message.max.bytes", "1048588").min(0).topic("max.message.bytes")
            .help("The largest record batch, after compression.");
        pub COMPRESSION_TYPE: TopicKey<String> = string("compression.type", "producer")
            .of(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])
            .topic("compression.type")
            .help("The codec of stored batches. `producer` keeps each batch as it was sent.");
        pub MESSAGE_TIMESTAMP_TYPE: TopicKey<String> =
            string("log.message.timestamp.type", "CreateTime").of(&["CreateTime", "LogAppendTime"])
            .topic("message.timestamp.type")
            .help("Whether records carry the producer's time or the broker's.");
        pub MESSAGE_TIMESTAMP_BEFORE_MAX_MS: TopicKey<i64> =
            long("log.message.timestamp.before.max.ms", LONG_MAX).min(0)
            .topic("message.timestamp.before.max.ms")
            .help("How far a producer's timestamp may be behind the broker's clock.");
        pub MESSAGE_TIMESTAMP_AFTER_MAX_MS: TopicKey<i64> =
            long("log.message.timestamp.after.max.ms", "3600000").min(0)
            .topic("message.timestamp.after.max.ms")
            .help("How far a producer's timestamp may be ahead of the broker's clock.");
        pub PRODUCER_ID_EXPIRATION_MS: Key<u64> =
            int("producer.id.expiration.ms", "86400000").min(1).cluster_wide()
            .help("How long a partition remembers an idempotent producer that has stopped writing.");
    }

    "Segments and durability", Honoured => {
        pub SEGMENT_BYTES: TopicKey<u64> =
            int("log.segment.bytes", "1073741824").min(1 << 20).topic("segment.bytes")
            .help("The size at which a new segment starts.");
        pub SEGMENT_MS: TopicKey<Option<u64>> =
            long("log.roll.ms", "").min(1).or(&[LOG_ROLL_HOURS.setting]).topic("segment.ms")
            .help("The age at which a new segment starts. Unset: a fourteenth of the retention time, from one second to 7 days.");
        pub LOG_ROLL_HOURS: Key<Option<i64>> = int("log.roll.hours", "168").ours("").min(1).hours()
            .help("Stands in for `log.roll.ms`.");
        pub SEGMENT_JITTER_MS: TopicKey<u64> = long("log.roll.jitter.ms", "")
            .min(0).or(&[LOG_ROLL_JITTER_HOURS.setting]).topic("segment.jitter.ms")
            .help("Up to this much is taken off each segment's roll time, at random.");
        pub LOG_ROLL_JITTER_HOURS: Key<i64> = int("log.roll.jitter.hours", "0").min(0).hours()
            .help("Stands in for `log.roll.jitter.ms`.");
        pub SEGMENT_INDEX_BYTES: TopicKey<u64> =
            int("log.index.size.max.bytes", "10485760").min(4).topic("segment.index.bytes")
            .help("The index size at which a new segment starts.");
        pub INDEX_INTERVAL_BYTES: TopicKey<u32> =
            int("log.index.interval.bytes", "4096").min(0).topic("index.interval.bytes")
            .help("The bytes of log between index entries.");
        pub DURABILITY: TopicKey<String> =
            string("tailrace.durability", "synced").of(&["synced", "buffered"])
            .topic("tailrace.durability")
            .help("With `synced`, a record is on stable storage before it is acknowledged or read. With `buffered` it is in the page cache, as in Kafka, and the `flush.` keys say when it is synced.");
        pub JOURNAL_BYTES: Key<Option<u64>> = long("tailrace.journal.bytes", "").min(1 << 20)
            .help("The most that the journals of one data directory take, shared evenly by the shards. Unset: 512 MiB for each shard, and at most a 32nd of the volume. A shard gets 1 MiB at least.");
        pub FLUSH_MESSAGES: TopicKey<u64> =
            long("log.flush.interval.messages", LONG_MAX).min(1).topic("flush.messages")
            .help("On a `buffered` topic, sync after this many records.");
        pub FLUSH_MS: TopicKey<u64> = long("log.flush.interval.ms", "")
            .min(0).or(&[LOG_FLUSH_SCHEDULER_INTERVAL_MS.setting]).topic("flush.ms")
            .help("On a `buffered` topic, the longest that a record stays unsynced.");
        pub LOG_FLUSH_SCHEDULER_INTERVAL_MS: Key<u64> =
            long("log.flush.scheduler.interval.ms", LONG_MAX).min(0)
            .help("Stands in for `log.flush.interval.ms`.");
        pub LOG_FLUSH_OFFSET_CHECKPOINT_INTERVAL_MS: Key<u64> =
            int("log.flush.offset.checkpoint.interval.ms", "60000").min(1)
            .help("How often the recovery point is saved. Recovery scans only what lies past it.");
    }
}
