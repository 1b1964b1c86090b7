//! Settings that matter only with several nodes.

use super::key::{Key, settings};
use crate::setting::{boolean, int, long, string};

settings! {
    "Replication threads and timers",
    NoEffect("each shard fetches for its own partitions, on timers and buffers of its own") => {
        int("num.replica.fetchers", "1").min(1).cluster_wide();
        long("replica.high.watermark.checkpoint.interval.ms", "5000");
        int("replica.socket.receive.buffer.bytes", "65536");
        int("replication.quota.window.num", "11").min(1);
        int("replication.quota.window.size.seconds", "1").min(1);
        int("request.timeout.ms", "30000");
        long("socket.connection.setup.timeout.max.ms", "30000");
        long("socket.connection.setup.timeout.ms", "10000");
        long("unclean.leader.election.interval.ms", "300000").min(1);
    }

    "Controller quorum",
    NoEffect("the quorum's timing follows controller.quorum.fetch.timeout.ms") => {
        long("controller.performance.always.log.threshold.ms", "2000").min(0);
        long("controller.performance.sample.period.ms", "60000").min(100);
        int("controller.quorum.append.linger.ms", "25").min(0);
        boolean("controller.quorum.auto.join.enable", "false");
        int("controller.quorum.election.backoff.max.ms", "1000").min(0);
        int("controller.quorum.election.timeout.ms", "1000").min(0);
        int("controller.quorum.fetch.max.bytes", "1048576").min(1);
        int("controller.quorum.fetch.snapshot.max.bytes", "1048576").min(1);
        int("controller.quorum.request.timeout.ms", "2000").min(0);
        int("controller.quorum.retry.backoff.ms", "20").min(0);
        int("controller.socket.timeout.ms", "30000");
    }

    "Metadata log",
    NoEffect("metadata is kept in the first of log.dirs, and not in Kafka's log format") => {
        pub METADATA_LOG_DIR: Key<String> = string("metadata.log.dir", "");
        long("metadata.log.max.record.bytes.between.snapshots", "20971520").min(1);
        long("metadata.log.max.snapshot.interval.ms", "3600000").min(0);
        int("metadata.log.segment.bytes", "1073741824").min(8388608);
        long("metadata.log.segment.ms", "604800000");
        int("metadata.max.idle.interval.ms", "500").min(0);
        long("metadata.max.retention.bytes", "104857600");
        long("metadata.max.retention.ms", "604800000");
    }
}
