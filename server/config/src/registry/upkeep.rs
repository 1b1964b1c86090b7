//! The honoured settings that decide how long records, groups and their offsets are kept.

use super::group::Group;
use crate::setting::{Setting, Status, double, int, list, long, short};

pub(super) const GROUPS: &[Group] = &[
    Group { title: "Retention", status: Status::Honoured, settings: RETENTION },
    Group { title: "Compaction", status: Status::Honoured, settings: COMPACTION },
    Group { title: "Consumer groups", status: Status::Honoured, settings: CONSUMER_GROUPS },
];

const RETENTION: &[Setting] = &[
    list("log.cleanup.policy", "delete")
        .of(&["compact", "delete"])
        .topic("cleanup.policy")
        .help("`delete` applies retention. `compact` keeps each key's last record, and refuses records without a key. Empty keeps everything."),
    long("log.retention.ms", "")
        .min(-1)
        .or(&["log.retention.minutes", "log.retention.hours"])
        .topic("retention.ms")
        .help("A segment is deleted once its newest record is older than this. -1 is never."),
    int("log.retention.minutes", "").minutes().help("Stands in for `log.retention.ms`."),
    int("log.retention.hours", "168").hours().help("Stands in for `log.retention.minutes`."),
    long("log.retention.bytes", "-1")
        .topic("retention.bytes")
        .help("A partition's oldest segment is deleted while the rest hold this much. -1 is no limit."),
    long("log.retention.check.interval.ms", "300000")
        .min(1)
        .help("How often segments are checked against retention and the roll time."),
    long("tailrace.disk.reserve.bytes", "")
        .min(0)
        .help("The space in each data directory that producers may not fill. Unset: derived from the volume's size."),
];

const COMPACTION: &[Setting] = &[
    long("log.cleaner.delete.retention.ms", "86400000")
        .min(0)
        .topic("delete.retention.ms")
        .help("How long a tombstone stays after it is first compacted."),
    long("log.cleaner.min.compaction.lag.ms", "0")
        .min(0)
        .topic("min.compaction.lag.ms")
        .help("A record that is younger than this is not compacted."),
    long("log.cleaner.max.compaction.lag.ms", "9223372036854775807")
        .min(1)
        .topic("max.compaction.lag.ms")
        .help("A record that is older than this makes its log due for compaction, whatever the ratio."),
    double("log.cleaner.min.cleanable.ratio", "0.5")
        .range(0, 1)
        .topic("min.cleanable.dirty.ratio")
        .help("The share of a log's bytes that must be uncompacted for it to be due."),
    long("log.cleaner.backoff.ms", "15000")
        .min(0)
        .cluster_wide()
        .help("How long the cleaner rests when no log is due."),
    long("log.cleaner.dedupe.buffer.size", "134217728")
        .min(1024)
        .cluster_wide()
        .help("The most memory for the cleaner's map of keys. With less, a log takes more passes."),
];

const CONSUMER_GROUPS: &[Setting] = &[
    int("group.min.session.timeout.ms", "6000")
        .min(0)
        .help("The shortest session timeout that a member may ask for."),
    int("group.max.session.timeout.ms", "1800000")
        .min(1)
        .help("The longest session timeout that a member may ask for."),
    int("group.initial.rebalance.delay.ms", "3000")
        .min(0)
        .help("How long an empty group waits for more members before its first assignment."),
    int("group.max.size", "2147483647").min(1).help("The most members of one group."),
    int("offset.metadata.max.bytes", "4096")
        .min(0)
        .help("The longest metadata of a committed offset."),
    int("offsets.commit.timeout.ms", "5000")
        .min(1)
        .help("How long a commit waits for its record to be written."),
    int("offsets.retention.minutes", "10080").min(1).help(
        "How long offsets are kept once their group is empty or has stopped reading the topic.",
    ),
    long("offsets.retention.check.interval.ms", "600000")
        .min(1)
        .help("How often expired offsets are removed."),
    int("offsets.topic.num.partitions", "50")
        .min(1)
        .help("Partitions of `__consumer_offsets`, when it is created."),
    short("offsets.topic.replication.factor", "3")
        .min(1)
        .help("Replicas of `__consumer_offsets`, when it is created. A lone broker gives 1."),
    int("offsets.topic.segment.bytes", "104857600")
        .min(1 << 20)
        .help("`segment.bytes` of `__consumer_offsets`, when it is created."),
    int("transaction.max.timeout.ms", "900000")
        .min(1)
        .help("The longest `transaction.timeout.ms` that a producer may ask for."),
    int("transactional.id.expiration.ms", "604800000")
        .min(1)
        .help("How long a transactional id is kept after its last transaction."),
    int("transaction.state.log.num.partitions", "50")
        .min(1)
        .help("Partitions of `__transaction_state`, when it is created."),
    short("transaction.state.log.replication.factor", "3")
        .min(1)
        .help("Replicas of `__transaction_state`, when it is created. A lone broker gives 1."),
    int("transaction.state.log.min.isr", "2")
        .min(1)
        .help("`min.insync.replicas` of `__transaction_state`, when it is created."),
    int("transaction.state.log.segment.bytes", "104857600").min(1).help(
        "`segment.bytes` of `__transaction_state`, when it is created. It gets 1 MiB at least.",
    ),
];
