//! Settings of the coordinators that this version checks but does not act on.

use super::key::settings;
use crate::setting::{boolean, class, int, list, long, short, string};

settings! {
    "Share groups", NoEffect("this version has no share groups") => {
        boolean("errors.deadletterqueue.auto.create.topics.enable", "false").cluster_wide();
        boolean("errors.deadletterqueue.group.enable", "false").topic_only();
        string("errors.deadletterqueue.topic.name.prefix", "dlq.").cluster_wide();
        int("group.share.assignment.interval.ms", "1000").min(0).cluster_wide();
        boolean("group.share.assignor.offload.enable", "true").cluster_wide();
        list("group.share.assignors", "simple");
        int("group.share.delivery.count.limit", "5").range(2, 10);
        string("group.share.dlq.manager.class.name", "org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager");
        int("group.share.heartbeat.interval.ms", "5000").min(1);
        int("group.share.initialize.retry.interval.ms", "30000").min(1);
        int("group.share.max.assignment.interval.ms", "15000").min(0);
        int("group.share.max.delivery.count.limit", "10").range(5, 25);
        int("group.share.max.heartbeat.interval.ms", "15000").min(1);
        int("group.share.max.partition.max.record.locks", "4000").range(2000, 10000);
        int("group.share.max.record.lock.duration.ms", "60000").range(30000, 3600000);
        int("group.share.max.session.timeout.ms", "60000").min(1);
        int("group.share.max.share.sessions", "2000").min(1);
        int("group.share.max.size", "200").range(1, 1000);
        int("group.share.min.assignment.interval.ms", "0").min(0);
        int("group.share.min.delivery.count.limit", "2").range(2, 5);
        int("group.share.min.heartbeat.interval.ms", "5000").min(1);
        int("group.share.min.partition.max.record.locks", "100").range(100, 2000);
        int("group.share.min.record.lock.duration.ms", "15000").range(1000, 30000);
        int("group.share.min.session.timeout.ms", "45000").min(1);
        int("group.share.partition.max.record.locks", "2000").range(100, 10000);
        string("group.share.persister.class.name", "org.apache.kafka.server.share.persister.DefaultStatePersister");
        int("group.share.record.lock.duration.ms", "30000").range(1000, 3600000);
        int("group.share.session.timeout.ms", "45000").min(1);
        int("share.coordinator.append.linger.ms", "-1").min(-1);
        int("share.coordinator.cached.buffer.max.bytes", "1048588").min(524288).cluster_wide();
        int("share.coordinator.cold.partition.snapshot.interval.ms", "300000").min(1);
        int("share.coordinator.load.buffer.size", "5242880").min(1);
        int("share.coordinator.snapshot.update.records.per.snapshot", "500").range(0, 500);
        int("share.coordinator.state.topic.compression.codec", "0");
        short("share.coordinator.state.topic.min.isr", "2").min(1);
        int("share.coordinator.state.topic.num.partitions", "50").min(1);
        int("share.coordinator.state.topic.prune.interval.ms", "300000").min(1);
        short("share.coordinator.state.topic.replication.factor", "3").min(1);
        int("share.coordinator.state.topic.segment.bytes", "104857600").min(1);
        int("share.coordinator.threads", "1").min(1);
        int("share.coordinator.write.timeout.ms", "5000").min(1);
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

    "The consumer group protocol", NoEffect("groups use the classic protocol only") => {
        int("group.consumer.assignment.interval.ms", "1000").min(0).cluster_wide();
        boolean("group.consumer.assignor.offload.enable", "true").cluster_wide();
        list("group.consumer.assignors", "uniform,range");
        int("group.consumer.heartbeat.interval.ms", "5000").min(1);
        int("group.consumer.max.assignment.interval.ms", "15000").min(0);
        int("group.consumer.max.heartbeat.interval.ms", "15000").min(1);
        int("group.consumer.max.session.timeout.ms", "60000").min(1);
        int("group.consumer.max.size", "2147483647").min(1);
        string("group.consumer.migration.policy", "bidirectional").of(&["disabled", "downgrade", "upgrade", "bidirectional"]).any_case();
        int("group.consumer.min.assignment.interval.ms", "0").min(0);
        int("group.consumer.min.heartbeat.interval.ms", "5000").min(1);
        int("group.consumer.min.session.timeout.ms", "45000").min(1);
        int("group.consumer.regex.refresh.interval.ms", "600000").min(10000);
        int("group.consumer.session.timeout.ms", "45000").min(1);
        list("group.coordinator.rebalance.protocols", "classic,consumer,streams").of(&["classic", "consumer", "share", "streams"]);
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
