//! The honoured settings that decide how long records, groups and their offsets are kept.

use super::key::{Key, TopicKey, settings};
use crate::setting::{double, int, list, long, short};

settings! {
    "Retention", Honoured => {
        pub CLEANUP_POLICY: TopicKey<String> =
            list("log.cleanup.policy", "delete").of(&["compact", "delete"]).topic("cleanup.policy")
            .help("`delete` applies retention. `compact` keeps each key's last record, and refuses records without a key. Empty keeps everything.");
        pub RETENTION_MS: TopicKey<i64> = long("log.retention.ms", "")
            .min(-1).or(&[LOG_RETENTION_MINUTES.setting, LOG_RETENTION_HOURS.setting])
            .topic("retention.ms")
            .help("A segment is deleted once its newest record is older than this. -1 is never.");
        pub LOG_RETENTION_MINUTES: Key<Option<i64>> = int("log.retention.minutes", "").minutes()
            .help("Stands in for `log.retention.ms`.");
        pub LOG_RETENTION_HOURS: Key<i64> = int("log.retention.hours", "168").hours()
            .help("Stands in for `log.retention.minutes`.");
        pub RETENTION_BYTES: TopicKey<i64> =
            long("log.retention.bytes", "-1").topic("retention.bytes")
            .help("A partition's oldest segment is deleted while the rest hold this much. -1 is no limit.");
        pub LOG_RETENTION_CHECK_INTERVAL_MS: Key<u64> =
            long("log.retention.check.interval.ms", "300000").min(1)
            .help("How often segments are checked against retention and the roll time.");
        pub DISK_RESERVE_BYTES: Key<Option<u64>> = long("tailrace.disk.reserve.bytes", "").min(0)
            .help("The space in each data directory that producers may not fill. Unset: derived from the volume's size.");
    }

    "Compaction", Honoured => {
        pub DELETE_RETENTION_MS: TopicKey<u64> =
            long("log.cleaner.delete.retention.ms", "86400000").min(0).topic("delete.retention.ms")
            .help("How long a tombstone stays after it is first compacted.");
        pub MIN_COMPACTION_LAG_MS: TopicKey<u64> =
            long("log.cleaner.min.compaction.lag.ms", "0").min(0).topic("min.compaction.lag.ms")
            .help("A record that is younger than this is not compacted.");
        pub MAX_COMPACTION_LAG_MS: TopicKey<u64> =
            long("log.cleaner.max.compaction.lag.ms", "9223372036854775807").min(1)
            .topic("max.compaction.lag.ms")
            .help("A record that is older than this makes its log due for compaction, whatever the ratio.");
        pub MIN_CLEANABLE_DIRTY_RATIO: TopicKey<f64> =
            double("log.cleaner.min.cleanable.ratio", "0.5").range(0, 1)
            .topic("min.cleanable.dirty.ratio")
            .help("The share of a log's bytes that must be uncompacted for it to be due.");
        pub LOG_CLEANER_BACKOFF_MS: Key<u64> =
            long("log.cleaner.backoff.ms", "15000").min(0).live()
            .help("How long the cleaner rests when no log is due.");
        pub LOG_CLEANER_DEDUPE_BUFFER_SIZE: Key<usize> =
            long("log.cleaner.dedupe.buffer.size", "134217728").min(1024).live()
            .help("The most memory for the cleaner's map of keys. With less, a log takes more passes.");
    }

    "Consumer groups", Honoured => {
        pub GROUP_MIN_SESSION_TIMEOUT_MS: Key<u64> =
            int("group.min.session.timeout.ms", "6000").min(0)
            .help("The shortest session timeout that a member may ask for.");
        pub GROUP_MAX_SESSION_TIMEOUT_MS: Key<u64> =
            int("group.max.session.timeout.ms", "1800000").min(1)
            .help("The longest session timeout that a member may ask for.");
        pub GROUP_INITIAL_REBALANCE_DELAY_MS: Key<u64> =
            int("group.initial.rebalance.delay.ms", "3000").min(0)
            .help("How long an empty group waits for more members before its first assignment.");
        pub GROUP_MAX_SIZE: Key<usize> = int("group.max.size", "2147483647").min(1)
            .help("The most members of one group.");
        pub OFFSET_METADATA_MAX_BYTES: Key<usize> = int("offset.metadata.max.bytes", "4096").min(0)
            .help("The longest metadata of a committed offset.");
        pub OFFSETS_COMMIT_TIMEOUT_MS: Key<u64> = int("offsets.commit.timeout.ms", "5000").min(1)
            .help("How long a commit waits for its record to be written.");
        pub OFFSETS_RETENTION_MINUTES: Key<u64> = int("offsets.retention.minutes", "10080").min(1)
            .help("How long offsets are kept once their group is empty or has stopped reading the topic.");
        pub OFFSETS_RETENTION_CHECK_INTERVAL_MS: Key<u64> =
            long("offsets.retention.check.interval.ms", "600000").min(1)
            .help("How often expired offsets are removed.");
        pub OFFSETS_TOPIC_NUM_PARTITIONS: Key<i32> =
            int("offsets.topic.num.partitions", "50").min(1)
            .help("Partitions of `__consumer_offsets`, when it is created.");
        pub OFFSETS_TOPIC_REPLICATION_FACTOR: Key<i16> =
            short("offsets.topic.replication.factor", "3").min(1)
            .help("Replicas of `__consumer_offsets`, when it is created. A lone broker gives 1.");
        pub OFFSETS_TOPIC_SEGMENT_BYTES: Key<u64> =
            int("offsets.topic.segment.bytes", "104857600").min(1 << 20)
            .help("`segment.bytes` of `__consumer_offsets`, when it is created.");
        pub TRANSACTION_MAX_TIMEOUT_MS: Key<i32> =
            int("transaction.max.timeout.ms", "900000").min(1)
            .help("The longest `transaction.timeout.ms` that a producer may ask for.");
        pub TRANSACTIONAL_ID_EXPIRATION_MS: Key<i64> =
            int("transactional.id.expiration.ms", "604800000").min(1)
            .help("How long a transactional id is kept after its last transaction.");
        pub TRANSACTION_STATE_LOG_NUM_PARTITIONS: Key<i32> =
            int("transaction.state.log.num.partitions", "50").min(1)
            .help("Partitions of `__transaction_state`, when it is created.");
        pub TRANSACTION_STATE_LOG_REPLICATION_FACTOR: Key<i16> =
            short("transaction.state.log.replication.factor", "3").min(1)
            .help("Replicas of `__transaction_state`, when it is created. A lone broker gives 1.");
        pub TRANSACTION_STATE_LOG_MIN_ISR: Key<usize> =
            int("transaction.state.log.min.isr", "2").min(1)
            .help("`min.insync.replicas` of `__transaction_state`, when it is created.");
        pub TRANSACTION_STATE_LOG_SEGMENT_BYTES: Key<u64> =
            int("transaction.state.log.segment.bytes", "104857600").min(1)
            .help("`segment.bytes` of `__transaction_state`, when it is created. It gets 1 MiB at least.");
    }
}
