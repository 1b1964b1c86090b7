//! The nodes that fetch from this one, as it last saw them.

use std::collections::BTreeMap;
use std::sync::{Mutex, Weak};
use std::time::Duration;

use tailrace_metadata::FeatureLevel;
use tokio::time::Instant;

use super::lock;
use super::types::RaftId;

const MAX_OBSERVERS: usize = 4096;
const REMEMBERED_FOR: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Observer {
    pub id: RaftId,
    pub incarnation: u64,
    pub supported_level: FeatureLevel,
    pub matched: Option<u64>,
    pub wants_to_vote: bool,
    pub seen_at: Instant,
    /// Dangles once the connection of its last fetch has closed.
    pub connection: Weak<()>,
}

impl Observer {
    pub fn is_live(&self, silence: Duration) -> bool {
        self.connection.strong_count() > 0 && self.seen_at.elapsed() < silence
    }
}

/// By `node.id`.
#[derive(Default)]
pub struct Observers(Mutex<BTreeMap<i32, Observer>>);

impl Observers {
    pub fn note(&self, observer: Observer) {
        let mut all = lock(&self.0);
        all.insert(observer.id.node.0, observer);
        if all.len() > MAX_OBSERVERS {
            let oldest = all.iter().min_by_key(|(_, it)| it.seen_at).map(|(&node, _)| node);
            all.retain(|node, _| Some(*node) != oldest);
        }
    }

    /// The last process to fetch with the same `node.id`.
    pub fn namesake(&self, id: RaftId) -> Option<Observer> {
        lock(&self.0).get(&id.node.0).cloned()
    }

    /// In order of id.
    pub fn recent(&self) -> Vec<Observer> {
        let mut all = lock(&self.0);
        all.retain(|_, it| it.seen_at.elapsed() < REMEMBERED_FOR);
        all.values().cloned().collect()
    }
}
