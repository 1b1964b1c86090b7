//! Storage settings that this version checks but does not act on.

use super::group::Group;
use super::rules;
use crate::config::setting::{Status, boolean, double, int, list, long, string};

#[rustfmt::skip]
pub(super) const GROUPS: &[Group] = &[
    Group {
        title: "Tiered topics",
        status: Status::Refused("this version has no tiered storage"),
        settings: &[
            boolean("remote.storage.enable", "false").topic_only(),
        ],
    },
    Group {
        title: "Tiered storage",
        status: Status::NoEffect("this version has no tiered storage"),
        settings: &[
            boolean("follower.fetch.last.tiered.offset.enable", "false").cluster_wide(),
            long("log.local.retention.bytes", "-2").min(-2).topic("local.retention.bytes"),
            long("log.local.retention.ms", "-2").min(-2).topic("local.retention.ms"),
            long("log.remote.copy.lag.bytes", "-1").min(-1).topic("remote.copy.lag.bytes"),
            long("log.remote.copy.lag.ms", "0").min(-1).topic("remote.copy.lag.ms"),
            int("remote.fetch.max.wait.ms", "500").min(1).cluster_wide(),
            long("remote.list.offsets.request.timeout.ms", "30000").min(1).cluster_wide(),
            boolean("remote.log.copy.disable", "false").topic_only(),
            boolean("remote.log.delete.on.disable", "false").topic_only(),
            long("remote.log.index.file.cache.total.size.bytes", "1073741824").min(1).cluster_wide(),
            long("remote.log.index.file.cache.ttl.ms", "900000").min(-1),
            int("remote.log.manager.copier.thread.pool.size", "10").min(1).cluster_wide(),
            long("remote.log.manager.copy.max.bytes.per.second", "9223372036854775807").min(1).cluster_wide(),
            int("remote.log.manager.copy.quota.window.num", "11").min(1),
            int("remote.log.manager.copy.quota.window.size.seconds", "1").min(1),
            int("remote.log.manager.expiration.thread.pool.size", "10").min(1).cluster_wide(),
            long("remote.log.manager.fetch.max.bytes.per.second", "9223372036854775807").min(1).cluster_wide(),
            int("remote.log.manager.fetch.quota.window.num", "11").min(1),
            int("remote.log.manager.fetch.quota.window.size.seconds", "1").min(1),
            int("remote.log.manager.follower.thread.pool.size", "2").min(1).cluster_wide(),
            long("remote.log.manager.task.interval.ms", "30000").min(1),
            long("remote.log.manager.task.retry.backoff.max.ms", "30000").min(1),
            long("remote.log.manager.task.retry.backoff.ms", "500").min(1),
            double("remote.log.manager.task.retry.jitter", "0.2").range(0, 1),
            int("remote.log.manager.thread.pool.size", "2").min(1),
            int("remote.log.metadata.custom.metadata.max.bytes", "128").min(0),
            string("remote.log.metadata.manager.class.name", "org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager"),
            string("remote.log.metadata.manager.class.path", ""),
            string("remote.log.metadata.manager.impl.prefix", "rlmm.config."),
            string("remote.log.metadata.manager.listener.name", ""),
            int("remote.log.reader.max.pending.tasks", "100").min(1),
            int("remote.log.reader.threads", "10").min(1).cluster_wide(),
            string("remote.log.storage.manager.class.name", ""),
            string("remote.log.storage.manager.class.path", ""),
            string("remote.log.storage.manager.impl.prefix", "rsm.config."),
            boolean("remote.log.storage.system.enable", "false"),
            string("tailrace.remote.endpoint", "").rule(rules::http_url),
            string("tailrace.remote.url", "").rule(rules::store_url),
        ],
    },
    Group {
        title: "Delays around deletion",
        status: Status::NoEffect("a deletion is recorded and carried out at once, and a fetch in progress keeps its file"),
        settings: &[
            int("log.flush.start.offset.checkpoint.interval.ms", "60000").min(0),
            long("log.segment.delete.delay.ms", "60000").min(0).topic("file.delete.delay.ms"),
        ],
    },
    Group {
        title: "First retention check",
        status: Status::NoEffect("retention is checked by log.retention.check.interval.ms alone"),
        settings: &[
            long("log.initial.task.delay.ms", "30000").min(0),
        ],
    },
    Group {
        title: "Cleaner threads and buffers",
        status: Status::NoEffect("the cleaner always runs, with threads and buffers of its own choosing and no rate limit"),
        settings: &[
            boolean("log.cleaner.enable", "true"),
            double("log.cleaner.io.buffer.load.factor", "0.9").cluster_wide(),
            int("log.cleaner.io.buffer.size", "524288").min(0).cluster_wide(),
            double("log.cleaner.io.max.bytes.per.second", "1.7976931348623157E308").cluster_wide(),
            int("log.cleaner.threads", "1").min(0).cluster_wide(),
        ],
    },
    Group {
        title: "Compression",
        status: Status::NoEffect("codec levels and the limit on decompressed size are fixed in this version"),
        settings: &[
            int("compression.gzip.level", "-1").range(-1, 9).rule(rules::not_zero).topic("compression.gzip.level"),
            int("compression.lz4.level", "9").range(1, 17).topic("compression.lz4.level"),
            int("compression.zstd.level", "3").range(-131072, 22).topic("compression.zstd.level"),
            int("max.decompressed.message.bytes", "2147483639").range(1, 2147483639).topic("max.decompressed.message.bytes"),
        ],
    },
    Group {
        title: "Moves between data directories",
        status: Status::NoEffect("this version neither moves partitions between directories, cordons one, nor stops when one fails"),
        settings: &[
            int("alter.log.dirs.replication.quota.window.num", "11").min(1),
            int("alter.log.dirs.replication.quota.window.size.seconds", "1").min(1),
            list("cordoned.log.dirs", "").per_broker(),
            long("log.dir.failure.timeout.ms", "30000").min(1),
            int("num.replica.alter.log.dirs.threads", ""),
            long("replica.alter.log.dirs.io.max.bytes.per.second", "9223372036854775807").min(0).cluster_wide(),
        ],
    },
    Group {
        title: "Preallocation",
        status: Status::NoEffect("segments grow as they are written"),
        settings: &[
            boolean("log.preallocate", "false").topic("preallocate"),
        ],
    },
];
