//! Client quotas: how fast a client may produce, fetch, read the disk and use the broker's time.
//!
//! `budget` is the rule, `precedence` says which quota a client has and with whom it shares it, and
//! `table` hands every shard the same budget for the same sharers. A connection keeps what it was
//! handed in a [`ClientQuotas`], so a request takes no lock, and without a quota reads no clock.

mod budget;
mod client;
mod cold;
mod fetch;
mod limit;
mod precedence;
mod produce;
mod replication;
mod stopwatch;
mod table;
#[cfg(test)]
mod tests;

/// `tests/loom.rs` compiles `budget` against loom's versions of these.
mod sync {
    pub use std::sync::atomic::{AtomicU64, Ordering};
}

pub use client::ClientQuotas;
pub use cold::ColdQuota;
pub use fetch::FetchQuota;
pub use precedence::Terms;
pub use replication::ReplicationThrottle;
pub use stopwatch::{Stopwatch, timed};
pub use table::Budgets;
