//! Logs as the shard that owns them sees them. The broker is built on this, and so is [`Log`](crate::Log).
//!
//! A [`ShardLog`] never leaves its shard, so a call on it takes no lock and crosses no thread.
//! [`Log::on_shard`](crate::Log::on_shard) and [`Engine::on_shard`](crate::Engine::on_shard) run your
//! code there. It shares a thread with the shard's other logs, and so must never block. It is
//! a local task of tokio, whose timers and `spawn_local` it may use.
//!
//! | To | Call |
//! |---|---|
//! | Open a log | [`ShardLog::open`], with a [`LogContext`] and an [`Engine::disk`](crate::Engine::disk) |
//! | Give a shard a journal | [`JournalDir::recover`], [`LogContext::add_journal`], [`LogContext::close_journals`] |
//! | Append | [`ShardLog::append`], with a batch that [`BatchRules`](crate::batch::BatchRules) has checked |
//! | Read with no copy | [`ShardLog::read_hot`], or else [`ShardLog::read_cold`], and then [`ShardLog::send`] |
//! | Choose a read's class, and so its share of the disk | [`IoOwner`] |
//! | Wait for records | [`ShardLog::watch`] |
//! | Replicate | [`ShardLog::append_as_follower`], [`ShardLog::commit_through`], [`ShardLog::truncate_to`] |
//! | Delete | [`ShardLog::delete_before`], [`ShardLog::discard`] |
//! | Repair | [`ShardLog::holes`], [`ShardLog::patch`] |
//! | Measure | [`ShardLog::bounds`], [`ShardLog::footprint`], [`LogContext::counters`] |
//! | Look after every log of a shard | [`LogContext::start_upkeep`], [`LogContext::start_scrubber`] |
//!
//! ```
//! use tailrace_engine::local::{IoOwner, ReadRequest};
//! use tailrace_engine::{BatchBuilder, Engine, LogConfig, Offset};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let engine = Engine::builder().start()?;
//! futures_executor::block_on(async {
//!     let log = engine.open_log(dir.path(), LogConfig::default()).await?;
//!     let mut batch = BatchBuilder::new();
//!     batch.push(1_700_000_000_000, None, Some(b"value"));
//!     log.append(batch.build()?).await?;
//!
//!     log.on_shard(async |log| {
//!         let plan = log.read_cold(ReadRequest::new(Offset(0), 1 << 20), IoOwner::BACKGROUND).await?;
//!         assert_eq!(plan.source.size_bytes() as u64, log.size_bytes());
//!         log.truncate_to(Offset(0)).await
//!     })
//!     .await?
//! })?;
//! # Ok(())
//! # }
//! ```
//!
//! The types that come from `tailrace-runtime` are public API only as far as these signatures need them.

mod context;
mod shard_log;

pub use context::{LogContext, Upkeep};
pub use shard_log::ShardLog;
pub use tailrace_runtime::{
    Counter, Counters, Disk, FairSemaphore, File, FileRange, Gauge, Histogram, Io, IoOwner,
    MemoryPool, Socket,
};

pub use crate::error::Untimely;
pub use crate::journal::{JournalConfig, JournalDir, JournalStats};
pub use crate::log::append::{Appending, Receipt, Tally};
pub use crate::log::export::{Backlog, Export};
pub use crate::log::heal::Patch;
pub use crate::log::read::{ReadPlan, ReadRequest, Source, Staged};
pub use crate::log::state::{Bounds, Commit, ProducerState, Tiered, Visibility, Watcher};
pub use crate::log::stats::{Extent, Footprint};
pub use crate::resources::{Beat, Budget};
