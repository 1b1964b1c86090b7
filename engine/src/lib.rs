//! A log storage engine on io_uring that keeps Kafka's file format.
//!
//! An [`Engine`] runs one shard per core, and each [`Log`] lives on one of them. A log is a
//! directory of segments that Kafka's own tools can read. It stores [record batches](Batch), gives
//! their records consecutive [offsets](Offset), and stores an idempotent producer's retry only once.
//! An append that has returned is [on stable storage](Durability).
//!
//! ```
//! use tailrace_engine::{BatchBuilder, Batches, Engine, LogConfig, Offset};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let engine = Engine::builder().start()?;
//! futures_executor::block_on(async {
//!     let log = engine.open_log(dir.path().join("events-0"), LogConfig::default()).await?;
//!
//!     let mut batch = BatchBuilder::new();
//!     batch.push(1_700_000_000_000, Some(b"key"), Some(b"value"));
//!     assert_eq!(log.append(batch.build()?).await?.base_offset, Offset(0));
//!
//!     for batch in Batches::new(&log.read(Offset(0), 1 << 20).await?) {
//!         for record in batch?.records()?.iter() {
//!             assert_eq!(record?.value, Some(&b"value"[..]));
//!         }
//!     }
//!     Ok::<_, tailrace_engine::Error>(())
//! })?;
//! engine.shutdown()?;
//! # Ok(())
//! # }
//! ```
//!
//! | Module | For |
//! |---|---|
//! | [`local`] | Calls on a log's own shard: zero-copy reads, read classes, truncation, statistics, the scrubber |
//! | [`batch`] | Building, checking and reading record batches |
//! | [`format`](mod@format) | Reading and verifying the files of a log that is not open |
//!
//! The engine installs no signal handler, logger or allocator. It reports through `tracing`.

pub mod batch;
mod engine;
mod error;
pub mod format;
mod journal;
pub mod local;
mod log;
mod resources;
mod types;

pub use batch::{
    Batch, BatchBuilder, BatchError, BatchHeader, Batches, Compression, Record, Records,
};
pub use bytes::Bytes;
pub use engine::{Engine, EngineBuilder, Log};
pub use error::{Error, Result};
pub use log::append::Appended;
pub use log::config::{CompactionConfig, Durability, LogConfig};
pub use log::read::timed::TimedOffset;
pub use tailrace_runtime::Backend;
pub use types::{LeaderEpoch, Offset};
