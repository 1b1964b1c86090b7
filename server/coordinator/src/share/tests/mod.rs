//! The window and the table on virtual time, and the two together through failovers.

mod random;
mod table;
mod window;

use tailrace_config::{DeliveryRules, OffsetReset};
use tailrace_metadata::{PartitionKey, TopicId};
use uuid::Uuid;

use super::table::StateTable;
use super::{ShareKey, record};
use crate::machine::Context;

const RULES: DeliveryRules = DeliveryRules {
    lock_duration_ms: 1000,
    delivery_limit: 4,
    max_locks: 100,
    allows_renewal: true,
    reads_committed: false,
    offset_reset: OffsetReset::Earliest,
};

fn roomy() -> Context {
    Context { now_ms: 0, wall_ms: 0, doubt_ms: 0, max_write_bytes: 1 << 20, room_bytes: usize::MAX }
}

fn key() -> ShareKey {
    let partition = PartitionKey { topic: TopicId(Uuid::from_u128(1)), index: 2 };
    ShareKey { group: "a:b".into(), partition }
}

type Log = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// What is left of `log` when only the last record of each key is kept.
fn load_compacted(log: &Log) -> StateTable {
    let is_last =
        |&(at, (key, _)): &(usize, &(Vec<u8>, _))| log[at + 1..].iter().all(|it| it.0 != *key);
    load(&log.iter().enumerate().filter(is_last).map(|(_, it)| it.clone()).collect())
}

fn load(log: &Log) -> StateTable {
    let mut table = StateTable::default();
    for (key, value) in log {
        let (kind, key, value) = record::decode(key, value.as_deref()).unwrap();
        table.replay(kind, key, value);
    }
    table
}
