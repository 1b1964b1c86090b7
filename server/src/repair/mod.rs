//! Notices the replicas that are damaged, or whose disk hangs or is full, and gets them well again.
//!
//! | Part | Does |
//! |---|---|
//! | `watch` | Looks at every directory and shard, several times a second |
//! | `tell` | Tells the controller, which has others lead, and learns from it what time the others have |
//! | `mend` | Repairs a shard's damaged logs |
//! | `sources`, `wish` | Gets the records for that |

mod mend;
mod sources;
mod tell;
mod watch;
mod wish;

pub use mend::Repairs;
pub use watch::watch_replicas;
pub use wish::RepairFetch;
