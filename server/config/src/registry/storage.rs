//! Storage settings that this version checks but does not act on, or refuses.

use super::key::settings;
use super::rules;
use crate::setting::{boolean, double, int, list, long};

settings! {
    "Delays around deletion",
    NoEffect("a deletion is recorded and carried out at once, and a fetch in progress keeps its file") => {
        int("log.flush.start.offset.checkpoint.interval.ms", "60000").min(0);
        long("log.segment.delete.delay.ms", "60000").min(0).topic("file.delete.delay.ms");
    }

    "First retention check",
    NoEffect("retention is checked by log.retention.check.interval.ms alone") => {
        long("log.initial.task.delay.ms", "30000").min(0);
    }

    "Cleaner threads and buffers",
    NoEffect("the cleaner always runs, with threads and buffers of its own choosing and no rate limit") => {
        double("log.cleaner.io.buffer.load.factor", "0.9").cluster_wide();
        int("log.cleaner.io.buffer.size", "524288").min(0).cluster_wide();
        double("log.cleaner.io.max.bytes.per.second", "1.7976931348623157E308").cluster_wide();
        int("log.cleaner.threads", "1").min(1).cluster_wide();
    }

    "Turning the cleaner off",
    Refused("the cleaner always runs; to keep every record of a topic, change its cleanup.policy") => {
        boolean("log.cleaner.enable", "true");
    }

    "Cordoned directories", Refused("every directory takes new replicas") => {
        list("cordoned.log.dirs", "").per_broker();
    }

    "Compression",
    NoEffect("codec levels and the limit on decompressed size are fixed in this version") => {
        int("compression.gzip.level", "-1").range(-1, 9).rule(rules::not_zero).topic("compression.gzip.level");
        int("compression.lz4.level", "9").range(1, 17).topic("compression.lz4.level");
        int("compression.zstd.level", "3").range(-131072, 22).topic("compression.zstd.level");
        int("max.decompressed.message.bytes", "2147483639").range(1, 2147483639).topic("max.decompressed.message.bytes");
    }

    "Moves between data directories",
    NoEffect("this version neither moves partitions between directories nor stops when one fails") => {
        int("alter.log.dirs.replication.quota.window.num", "11").min(1);
        int("alter.log.dirs.replication.quota.window.size.seconds", "1").min(1);
        long("log.dir.failure.timeout.ms", "30000").min(1);
        int("num.replica.alter.log.dirs.threads", "");
        long("replica.alter.log.dirs.io.max.bytes.per.second", "9223372036854775807").min(0).cluster_wide();
    }

    "Preallocation", NoEffect("segments grow as they are written") => {
        boolean("log.preallocate", "false").topic("preallocate");
    }
}
