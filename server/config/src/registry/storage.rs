//! Storage settings that this version checks but does not act on, or refuses.

use super::group::Group;
use super::rules;
use crate::setting::{Status, boolean, double, int, list, long};

#[rustfmt::skip]
pub(super) const GROUPS: &[Group] = &[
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
            double("log.cleaner.io.buffer.load.factor", "0.9").cluster_wide(),
            int("log.cleaner.io.buffer.size", "524288").min(0).cluster_wide(),
            double("log.cleaner.io.max.bytes.per.second", "1.7976931348623157E308").cluster_wide(),
            int("log.cleaner.threads", "1").min(1).cluster_wide(),
        ],
    },
    Group {
        title: "Turning the cleaner off",
        status: Status::Refused("the cleaner always runs; to keep every record of a topic, change its cleanup.policy"),
        settings: &[boolean("log.cleaner.enable", "true")],
    },
    Group {
        title: "Cordoned directories",
        status: Status::Refused("every directory takes new replicas"),
        settings: &[list("cordoned.log.dirs", "").per_broker()],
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
        status: Status::NoEffect("this version neither moves partitions between directories nor stops when one fails"),
        settings: &[
            int("alter.log.dirs.replication.quota.window.num", "11").min(1),
            int("alter.log.dirs.replication.quota.window.size.seconds", "1").min(1),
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
