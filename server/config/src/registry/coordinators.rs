//! Settings of share groups and the consumer protocol, and those of the coordinators that are checked but not acted on.

use super::key::{Key, settings};
use crate::setting::{boolean, class, int, list, long, short, string};

settings! {
    "Share groups", Honoured => {
        pub GROUP_SHARE_DELIVERY_COUNT_LIMIT: Key<u64> =
            int("group.share.delivery.count.limit", "5").range(2, 10)
            .help("A record that is not accepted in this many deliveries is archived.");
        pub GROUP_SHARE_HEARTBEAT_INTERVAL_MS: Key<u64> =
            int("group.share.heartbeat.interval.ms", "5000").min(1)
            .help("How often members are told to send a heartbeat.");
        pub GROUP_SHARE_MAX_DELIVERY_COUNT_LIMIT: Key<u64> =
            int("group.share.max.delivery.count.limit", "10").range(5, 25)
            .help("The highest `share.delivery.count.limit` that a group may have.");
        pub GROUP_SHARE_MAX_HEARTBEAT_INTERVAL_MS: Key<u64> =
            int("group.share.max.heartbeat.interval.ms", "15000").min(1)
            .help("The longest `share.heartbeat.interval.ms` that a group may have.");
        pub GROUP_SHARE_MAX_PARTITION_MAX_RECORD_LOCKS: Key<u64> =
            int("group.share.max.partition.max.record.locks", "4000").range(2000, 10000)
            .help("The highest `share.partition.max.record.locks` that a group may have.");
        pub GROUP_SHARE_MAX_RECORD_LOCK_DURATION_MS: Key<u64> =
            int("group.share.max.record.lock.duration.ms", "60000").range(30000, 3600000)
            .help("The longest `share.record.lock.duration.ms` that a group may have.");
        pub GROUP_SHARE_MAX_SESSION_TIMEOUT_MS: Key<u64> =
            int("group.share.max.session.timeout.ms", "60000").min(1)
            .help("The longest `share.session.timeout.ms` that a group may have.");
        pub GROUP_SHARE_MAX_SHARE_SESSIONS: Key<usize> =
            int("group.share.max.share.sessions", "2000").min(1)
            .help("The most share sessions on one broker.");
        pub GROUP_SHARE_MAX_SIZE: Key<usize> =
            int("group.share.max.size", "200").range(1, 1000)
            .help("The most members of one share group.");
        pub GROUP_SHARE_MIN_DELIVERY_COUNT_LIMIT: Key<u64> =
            int("group.share.min.delivery.count.limit", "2").range(2, 5)
            .help("The lowest `share.delivery.count.limit` that a group may have.");
        pub GROUP_SHARE_MIN_HEARTBEAT_INTERVAL_MS: Key<u64> =
            int("group.share.min.heartbeat.interval.ms", "5000").min(1)
            .help("The shortest `share.heartbeat.interval.ms` that a group may have.");
        pub GROUP_SHARE_MIN_PARTITION_MAX_RECORD_LOCKS: Key<u64> =
            int("group.share.min.partition.max.record.locks", "100").range(100, 2000)
            .help("The lowest `share.partition.max.record.locks` that a group may have.");
        pub GROUP_SHARE_MIN_RECORD_LOCK_DURATION_MS: Key<u64> =
            int("group.share.min.record.lock.duration.ms", "15000").range(1000, 30000)
            .help("The shortest `share.record.lock.duration.ms` that a group may have.");
        pub GROUP_SHARE_MIN_SESSION_TIMEOUT_MS: Key<u64> =
            int("group.share.min.session.timeout.ms", "45000").min(1)
            .help("The shortest `share.session.timeout.ms` that a group may have.");
        pub GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS: Key<u64> =
            int("group.share.partition.max.record.locks", "2000").range(100, 10000)
            .help("How many offsets of one partition a group may have in flight.");
        pub GROUP_SHARE_RECORD_LOCK_DURATION_MS: Key<u64> =
            int("group.share.record.lock.duration.ms", "30000").range(1000, 3600000)
            .help("How long a member has to acknowledge a record.");
        pub GROUP_SHARE_SESSION_TIMEOUT_MS: Key<u64> =
            int("group.share.session.timeout.ms", "45000").min(1)
            .help("A member that sends no heartbeat for this long is removed.");
        pub SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: Key<usize> =
            short("share.coordinator.state.topic.min.isr", "2").min(1)
            .help("`min.insync.replicas` of `__share_group_state`, when it is created.");
        pub SHARE_COORDINATOR_STATE_TOPIC_NUM_PARTITIONS: Key<i32> =
            int("share.coordinator.state.topic.num.partitions", "50").min(1)
            .help("Partitions of `__share_group_state`, when it is created.");
        pub SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: Key<i16> =
            short("share.coordinator.state.topic.replication.factor", "3").min(1)
            .help("Replicas of `__share_group_state`, when it is created. A lone broker gives 1.");
        pub SHARE_COORDINATOR_STATE_TOPIC_SEGMENT_BYTES: Key<u64> =
            int("share.coordinator.state.topic.segment.bytes", "104857600").min(1)
            .help("`segment.bytes` of `__share_group_state`, when it is created. It gets 1 MiB at least.");
        pub SHARE_COORDINATOR_WRITE_TIMEOUT_MS: Key<u64> =
            int("share.coordinator.write.timeout.ms", "5000").min(1)
            .help("How long a request waits for the state of a share partition to be stored.");
    }

    "Dead-letter topics",
    NoEffect("a share group archives the records that it gives up, and copies them nowhere") => {
        boolean("errors.deadletterqueue.auto.create.topics.enable", "false").cluster_wide();
        boolean("errors.deadletterqueue.group.enable", "false").topic_only();
        string("errors.deadletterqueue.topic.name.prefix", "dlq.").cluster_wide();
        string("group.share.dlq.manager.class.name", "org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager");
    }

    "Background work of share groups",
    NoEffect("the coordinator assigns as it answers, with the simple assignor, and chooses its own pauses") => {
        int("group.share.assignment.interval.ms", "1000").min(0).cluster_wide();
        boolean("group.share.assignor.offload.enable", "true").cluster_wide();
        list("group.share.assignors", "simple");
        int("group.share.initialize.retry.interval.ms", "30000").min(1);
        int("group.share.max.assignment.interval.ms", "15000").min(0);
        int("group.share.min.assignment.interval.ms", "0").min(0);
    }

    "Share coordinator threads and buffers",
    NoEffect("the coordinator chooses its own threads and buffers, and writes only snapshots, which compaction prunes") => {
        string("group.share.persister.class.name", "org.apache.kafka.server.share.persister.DefaultStatePersister");
        int("share.coordinator.append.linger.ms", "-1").min(-1);
        int("share.coordinator.cached.buffer.max.bytes", "1048588").min(524288).cluster_wide();
        int("share.coordinator.cold.partition.snapshot.interval.ms", "300000").min(1);
        int("share.coordinator.load.buffer.size", "5242880").min(1);
        int("share.coordinator.snapshot.update.records.per.snapshot", "500").range(0, 500);
        int("share.coordinator.state.topic.compression.codec", "0");
        int("share.coordinator.state.topic.prune.interval.ms", "300000").min(1);
        int("share.coordinator.threads", "1").min(1);
    }

    "Streams groups", NoEffect("this version has no streams groups") => {
        long("group.streams.acceptable.recovery.lag", "10000").min(0);
        int("group.streams.assignment.interval.ms", "1000").min(0).cluster_wide();
        boolean("group.streams.assignor.offload.enable", "true").cluster_wide();
        list("group.streams.assignors", "sticky");
        int("group.streams.heartbeat.interval.ms", "5000").min(1);
        int("group.streams.initial.rebalance.delay.ms", "3000").min(0);
        int("group.streams.max.assignment.interval.ms", "15000").min(0);
        int("group.streams.max.heartbeat.interval.ms", "15000").min(1);
        int("group.streams.max.session.timeout.ms", "60000").min(1);
        int("group.streams.max.size", "2147483647").min(1);
        int("group.streams.max.standby.replicas", "2").min(0);
        int("group.streams.max.warmup.replicas", "20").min(0);
        int("group.streams.min.assignment.interval.ms", "0").min(0);
        int("group.streams.min.heartbeat.interval.ms", "5000").min(1);
        int("group.streams.min.session.timeout.ms", "45000").min(1);
        int("group.streams.min.task.offset.interval.ms", "15000").min(1);
        int("group.streams.num.standby.replicas", "0").min(0);
        int("group.streams.num.warmup.replicas", "2").min(0);
        list("group.streams.rack.aware.assignment.tags", "");
        int("group.streams.session.timeout.ms", "45000").min(1);
        int("group.streams.task.offset.interval.ms", "60000").min(1);
        class("group.streams.topology.description.plugin.class", "");
    }

    "The consumer group protocol", Honoured => {
        pub GROUP_CONSUMER_ASSIGNMENT_INTERVAL_MS: Key<u64> =
            int("group.consumer.assignment.interval.ms", "1000").min(0).live()
            .help("The least time between two assignments of a group, so that a crowd of changes makes one.");
        pub GROUP_CONSUMER_ASSIGNORS: Key<String> =
            list("group.consumer.assignors", "uniform,range").never_blank().of(&[
                "uniform",
                "range",
                "org.apache.kafka.coordinator.group.assignor.UniformAssignor",
                "org.apache.kafka.coordinator.group.assignor.RangeAssignor",
            ])
            .help("The assignors that members may ask for. The first is the default.");
        pub GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS: Key<u64> =
            int("group.consumer.heartbeat.interval.ms", "5000").min(1)
            .help("How often members are told to send a heartbeat.");
        pub GROUP_CONSUMER_MAX_ASSIGNMENT_INTERVAL_MS: Key<u64> =
            int("group.consumer.max.assignment.interval.ms", "15000").min(0)
            .help("The longest `consumer.assignment.interval.ms` that a group may have.");
        pub GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS: Key<u64> =
            int("group.consumer.max.heartbeat.interval.ms", "15000").min(1)
            .help("The longest `consumer.heartbeat.interval.ms` that a group may have.");
        pub GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS: Key<u64> =
            int("group.consumer.max.session.timeout.ms", "60000").min(1)
            .help("The longest `consumer.session.timeout.ms` that a group may have.");
        pub GROUP_CONSUMER_MAX_SIZE: Key<usize> = int("group.consumer.max.size", "2147483647").min(1)
            .help("The most members of one consumer group.");
        pub GROUP_CONSUMER_MIGRATION_POLICY: Key<String> =
            string("group.consumer.migration.policy", "bidirectional")
            .of(&["disabled", "downgrade", "upgrade", "bidirectional"]).any_case()
            .help("Which ways a group that has members may move: `upgrade` is from classic to consumer.");
        pub GROUP_CONSUMER_MIN_ASSIGNMENT_INTERVAL_MS: Key<u64> =
            int("group.consumer.min.assignment.interval.ms", "0").min(0)
            .help("The shortest `consumer.assignment.interval.ms` that a group may have.");
        pub GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS: Key<u64> =
            int("group.consumer.min.heartbeat.interval.ms", "5000").min(1)
            .help("The shortest `consumer.heartbeat.interval.ms` that a group may have.");
        pub GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS: Key<u64> =
            int("group.consumer.min.session.timeout.ms", "45000").min(1)
            .help("The shortest `consumer.session.timeout.ms` that a group may have.");
        pub GROUP_CONSUMER_SESSION_TIMEOUT_MS: Key<u64> =
            int("group.consumer.session.timeout.ms", "45000").min(1)
            .help("A member that sends no heartbeat for this long is removed.");
        pub GROUP_COORDINATOR_REBALANCE_PROTOCOLS: Key<String> =
            list("group.coordinator.rebalance.protocols", "classic,consumer,streams")
            .of(&["classic", "consumer", "share", "streams"])
            .help("Without `consumer`, that protocol is refused. The other items change nothing.");
    }

    "Background work of consumer groups",
    NoEffect("the coordinator assigns as it answers, and matches regular expressions again whenever the metadata changes") => {
        boolean("group.consumer.assignor.offload.enable", "true").cluster_wide();
        int("group.consumer.regex.refresh.interval.ms", "600000").min(10000);
    }

    "Group coordinator threads and buffers",
    NoEffect("the coordinator chooses its own threads and buffers, and does not compress its records") => {
        int("group.coordinator.append.linger.ms", "-1").min(-1);
        int("group.coordinator.background.threads", "2").min(1);
        int("group.coordinator.cached.buffer.max.bytes", "1048588").min(524288).cluster_wide();
        int("group.coordinator.threads", "4").min(1);
        int("offsets.load.buffer.size", "5242880").min(1);
        int("offsets.topic.compression.codec", "0");
    }

    "Transaction coordinator timers and buffers",
    NoEffect("the coordinator acts on each deadline as it comes, and chooses its own waits and buffers") => {
        int("add.partitions.to.txn.retry.backoff.max.ms", "100").min(0);
        int("add.partitions.to.txn.retry.backoff.ms", "20").min(1);
        int("transaction.abort.timed.out.transaction.cleanup.interval.ms", "10000").min(1);
        int("transaction.remove.expired.transaction.cleanup.interval.ms", "3600000").min(1);
        int("transaction.state.log.load.buffer.size", "5242880").min(1);
    }

    "Transaction options",
    NoEffect("every transactional write is verified, and there is no two-phase commit") => {
        boolean("transaction.partition.verification.enable", "true").cluster_wide();
        boolean("transaction.two.phase.commit.enable", "false");
    }
}
