//! The quorum's intervals, each a share of `controller.quorum.fetch.timeout.ms`.

use std::time::Duration;

use openraft::{Config, SnapshotPolicy};

/// Bounds a write, and every other wait that has no bound of its own.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the log, and so the entries that a start replays.
pub const ENTRIES_PER_SNAPSHOT: u64 = 256;
pub const ENTRIES_KEPT_BEHIND_SNAPSHOT: u64 = 32;
/// Patience with a silent leader is no reason to be slow in finding one that runs.
const MAX_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Timing(pub Duration);

impl Timing {
    /// Between attempts to reach a leader.
    pub fn retry(self) -> Duration {
        (self.0 / 40).min(MAX_RETRY)
    }

    /// A write to the store that has taken this long is stalled.
    pub fn stall(self) -> Duration {
        self.0 / 4
    }

    /// How long a client's question waits for the voters to show that they are alive.
    pub fn roll_call(self) -> Duration {
        self.0 / 20
    }

    pub fn heartbeat(self) -> Duration {
        self.0 / 10
    }

    /// The least silence after which a voter campaigns, and so after which a peer counts as gone.
    pub fn silence(self) -> Duration {
        self.0 * 7 / 10
    }

    /// For a new connection, which may take TLS and a hashed password.
    pub fn dial(self) -> Duration {
        self.0.max(Duration::from_secs(2))
    }

    /// A follower waits out the leader's lease, which is the maximum, and then a random timeout.
    pub fn raft_config(self) -> Config {
        let percent = |share: u64| self.0.as_millis() as u64 * share / 100;
        Config {
            cluster_name: "metadata".to_owned(),
            heartbeat_interval: percent(10),
            election_timeout_min: percent(25),
            election_timeout_max: percent(45),
            enable_pre_vote: Some(true),
            // A leader that is heard but hears nothing falls silent, so that another is elected.
            quorum_loss_probe_interval: Some(percent(100)),
            backoff: Some(format!("{0}ms {0}ms {0}ms", percent(10))),
            // Turned on once there are peers. A lone voter has nobody to time out on.
            enable_tick: false,
            enable_elect: false,
            // Every start is a new term, whose first entry commits whatever the last one left.
            enable_leader_restore: Some(false),
            // Or else a voter that was restored from a copy would stop the leader.
            allow_log_reversion: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
            max_in_snapshot_log_to_keep: ENTRIES_KEPT_BEHIND_SNAPSHOT,
            ..Config::default()
        }
    }
}
