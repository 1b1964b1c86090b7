//! What the request path counts, in atomics that a scrape can read while a shard is stuck.

mod clients;
mod timings;

use std::sync::Arc;

pub use clients::{ClientMeter, ClientMeters, ClientTotals, ThrottleKind};
pub use timings::{RequestKind, Stages, Timings};

/// One broker's recorders.
pub struct Meters {
    pub clients: ClientMeters,
    timings: Box<[Arc<Timings>]>,
    /// Each open connection holds a clone.
    connections: Arc<()>,
}

/// Counts as one open connection until it is dropped.
pub struct OpenConnection {
    _count: Arc<()>,
}

impl Meters {
    pub fn new(shard_count: usize) -> Meters {
        let timings = (0..shard_count).map(|_| Arc::default()).collect();
        Meters { clients: ClientMeters::default(), timings, connections: Arc::default() }
    }

    /// The recorder of one shard.
    pub fn timings(&self, shard: usize) -> &Arc<Timings> {
        &self.timings[shard]
    }

    pub fn all_timings(&self) -> impl Iterator<Item = &Timings> {
        self.timings.iter().map(|it| &**it)
    }

    pub fn open_connection(&self) -> OpenConnection {
        OpenConnection { _count: self.connections.clone() }
    }

    pub fn connection_count(&self) -> usize {
        Arc::strong_count(&self.connections) - 1
    }
}
