//! The honoured settings of replication, and of brokers' sessions with the controller.

use super::group::Group;
use super::rules;
use crate::setting::{Setting, Status, boolean, int, list, long};

pub(super) const GROUPS: &[Group] = &[
    Group { title: "Replication", status: Status::Honoured, settings: REPLICATION },
    Group { title: "Leadership", status: Status::Honoured, settings: LEADERSHIP },
];

const REPLICATION: &[Setting] = &[
    long("replica.lag.time.max.ms", "30000")
        .help("A follower that has not caught up for this long leaves the ISR."),
    int("replica.fetch.wait.max.ms", "500")
        .help("How long a follower's fetch waits for records. At most half the lag time is used."),
    int("replica.fetch.min.bytes", "1").help("How much a follower's fetch waits for."),
    int("replica.fetch.max.bytes", "1048576")
        .min(0)
        .help("The most of one partition in a follower's fetch. A larger batch still comes."),
    int("replica.fetch.response.max.bytes", "10485760")
        .min(0)
        .help("The most in a follower's fetch. The memory budget may allow less."),
    int("replica.fetch.backoff.ms", "1000")
        .min(0)
        .help("The longest pause after a follower's error. The first is 10 ms, and each doubles."),
    int("replica.socket.timeout.ms", "30000")
        .help("How long a follower gives a leader to answer, beyond the fetch's own wait."),
    long("leader.replication.throttled.rate", "9223372036854775807")
        .min(0)
        .live()
        .help("Bytes a second that a broker sends to throttled replicas that are not in sync."),
    long("follower.replication.throttled.rate", "9223372036854775807")
        .min(0)
        .live()
        .help("Bytes a second that a broker fetches for throttled replicas that are not in sync."),
    list("leader.replication.throttled.replicas", "")
        .rule(rules::replicas)
        .topic_only()
        .help("The leaders that the rate applies to: `PARTITION:BROKER`, or `*`."),
    list("follower.replication.throttled.replicas", "")
        .rule(rules::replicas)
        .topic_only()
        .help("The followers that the rate applies to: `PARTITION:BROKER`, or `*`."),
];

const LEADERSHIP: &[Setting] = &[
    int("broker.heartbeat.interval.ms", "2000")
        .ours("500")
        .help("How often a broker tells the controller that it is alive."),
    int("broker.session.timeout.ms", "9000")
        .ours("3000")
        .help("Read by the controller. A broker that is silent for this long loses what it leads."),
    boolean("controlled.shutdown.enable", "true")
        .help("Whether a broker hands over what it leads before it stops."),
    boolean("auto.leader.rebalance.enable", "true")
        .help("Whether leadership returns to each partition's first replica."),
    long("leader.imbalance.check.interval.seconds", "300").min(1).help("How often it does."),
    boolean("unclean.leader.election.enable", "false")
        .topic("unclean.leader.election.enable")
        .help("Whether a replica that may lack committed records leads when no other can."),
];
