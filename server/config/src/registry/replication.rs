//! The honoured settings of replication, and of brokers' sessions with the controller.

use super::key::{Key, TopicKey, settings};
use super::rules;
use crate::setting::{boolean, int, list, long, string};

settings! {
    "Replication", Honoured => {
        pub REPLICA_LAG_TIME_MAX_MS: Key<i64> = long("replica.lag.time.max.ms", "30000")
            .help("A follower that has not caught up for this long leaves the ISR.");
        pub REPLICA_FETCH_WAIT_MAX_MS: Key<i64> = int("replica.fetch.wait.max.ms", "500")
            .help("How long a follower's fetch waits for records. At most half the lag time is used.");
        pub REPLICA_FETCH_MIN_BYTES: Key<i32> = int("replica.fetch.min.bytes", "1")
            .help("How much a follower's fetch waits for.");
        pub REPLICA_FETCH_MAX_BYTES: Key<i32> = int("replica.fetch.max.bytes", "1048576").min(0)
            .help("The most of one partition in a follower's fetch. A larger batch still comes.");
        pub REPLICA_FETCH_RESPONSE_MAX_BYTES: Key<usize> =
            int("replica.fetch.response.max.bytes", "10485760").min(0)
            .help("The most in a follower's fetch. The memory budget may allow less.");
        pub REPLICA_FETCH_BACKOFF_MS: Key<i64> = int("replica.fetch.backoff.ms", "1000").min(0)
            .help("The longest pause after a follower's error. The first is 10 ms, and each doubles.");
        pub REPLICA_SOCKET_TIMEOUT_MS: Key<i64> = int("replica.socket.timeout.ms", "30000")
            .help("How long a follower gives a leader to answer, beyond the fetch's own wait.");
        pub REPLICA_SELECTOR_CLASS: Key<String> = string("replica.selector.class", "")
            .help("With `org.apache.kafka.common.replica.RackAwareReplicaSelector`, a consumer reads from a replica in its `client.rack`.");
        pub LEADER_REPLICATION_THROTTLED_RATE: Key<u64> =
            long("leader.replication.throttled.rate", "9223372036854775807").min(0).live()
            .help("Bytes a second that a broker sends to throttled replicas that are not in sync.");
        pub FOLLOWER_REPLICATION_THROTTLED_RATE: Key<u64> =
            long("follower.replication.throttled.rate", "9223372036854775807").min(0).live()
            .help("Bytes a second that a broker fetches for throttled replicas that are not in sync.");
        pub LEADER_REPLICATION_THROTTLED_REPLICAS: TopicKey<String> =
            list("leader.replication.throttled.replicas", "").rule(rules::replicas).topic_only()
            .help("The leaders that the rate applies to: `PARTITION:BROKER`, or `*`.");
        pub FOLLOWER_REPLICATION_THROTTLED_REPLICAS: TopicKey<String> =
            list("follower.replication.throttled.replicas", "").rule(rules::replicas).topic_only()
            .help("The followers that the rate applies to: `PARTITION:BROKER`, or `*`.");
    }

    "Leadership", Honoured => {
        pub BROKER_HEARTBEAT_INTERVAL_MS: Key<i64> =
            int("broker.heartbeat.interval.ms", "2000").ours("500")
            .help("How often a broker tells the controller that it is alive.");
        pub BROKER_SESSION_TIMEOUT_MS: Key<i64> =
            int("broker.session.timeout.ms", "9000").ours("3000")
            .help("Read by the controller. A broker that is silent for this long loses what it leads.");
        pub CONTROLLED_SHUTDOWN_ENABLE: Key<bool> = boolean("controlled.shutdown.enable", "true")
            .help("Whether a broker hands over what it leads before it stops.");
        pub AUTO_LEADER_REBALANCE_ENABLE: Key<bool> =
            boolean("auto.leader.rebalance.enable", "true")
            .help("Whether leadership returns to each partition's first replica.");
        pub LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS: Key<i64> =
            long("leader.imbalance.check.interval.seconds", "300").min(1)
            .help("How often it does.");
        pub UNCLEAN_LEADER_ELECTION_ENABLE: TopicKey<bool> =
            boolean("unclean.leader.election.enable", "false")
            .topic("unclean.leader.election.enable")
            .help("Whether a replica that may lack committed records leads when no other can.");
    }
}
