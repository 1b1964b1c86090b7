//! One partition's log: segments in Kafka's file format, owned by one shard.
//!
//! [`ShardLog`] is declared in `state`. Its behaviour is added, a job to a file, by `lifecycle`,
//! `append`, `durability`, `locate`, `fetch`, `cold`, `timed`, `commit`, `retention`, `compaction`,
//! `transactions`, `export`, `footprint` and `scrub`. The other files are formats and rules that know
//! nothing of it.

mod aborts;
mod append;
mod checkpoint;
mod cleaner;
mod cold;
mod commit;
mod compaction;
mod config;
mod context;
mod damage;
mod durability;
mod epochs;
mod export;
mod fetch;
mod footprint;
mod group;
mod index;
mod lifecycle;
mod locate;
mod names;
mod outcome;
mod producers;
mod recovery;
mod replay;
mod retention;
mod scan;
mod scrub;
mod segment;
mod snapshot;
mod state;
mod swap;
mod timed;
mod transactions;
mod upkeep;
mod verify;
mod warmth;
mod watchers;

pub use config::{CompactionConfig, LogConfig};
pub use context::LogContext;
pub use epochs::Epochs;
pub use export::{Backlog, Export};
pub use footprint::{Extent, Footprint};
pub use outcome::{Appending, Receipt, Tally};
pub use scan::Scanner;
pub use state::{Appended, Commit, ShardLog};
pub use timed::TimedOffset;
pub use transactions::ProducerState;
pub use upkeep::Upkeep;
pub use verify::{Verified, verify};
pub use watchers::Watcher;
