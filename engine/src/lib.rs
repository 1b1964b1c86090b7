//! A log storage engine on io_uring that keeps Kafka's file format.
//!
//! An [`Engine`] runs one shard per core, and each [`Log`] lives on one of them. A log is a
//! directory of segments that Kafka's own tools can read. It stores [record batches](Batch), gives
//! their records consecutive [offsets](Offset), and stores an idempotent producer's retry only once.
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
//! The engine installs no signal handler, logger or allocator. It reports through `tracing`.

mod alarm;
mod batch;
mod boxed;
mod counters;
mod device;
mod engine;
mod error;
mod histogram;
mod io;
mod log;
mod memory;
mod read;
mod shard;
mod sync;
mod tier;
mod turns;
mod types;

pub use batch::{
    Batch, BatchBuilder, BatchError, BatchHeader, Batches, Compression, Record, Records,
};
pub use bytes::Bytes;
pub use engine::{Engine, EngineBuilder, Log};
pub use error::{Error, Result};
pub use io::Backend;
pub use log::{Appended, CompactionConfig, LogConfig, TimedOffset};
pub use types::{LeaderEpoch, Offset};

/// What the Tailrace server builds on. It is not public API, and changes between releases.
#[doc(hidden)]
pub mod internal {
    pub use crate::alarm::Alarm;
    pub use crate::batch::{
        BadRecord, BadRecords, BatchRules, Check, Decompressor, Fault, HEADER_BYTES,
        MAX_DECOMPRESSED_BYTES, MAX_LISTED_RECORDS, Marker, ValidBatch, sequence_precedes,
    };
    pub use crate::boxed::boxed;
    pub use crate::counters::{Counter, Counters};
    pub use crate::device::{Class, Device, DeviceLoad, Gate, Reader};
    pub use crate::error::Untimely;
    pub use crate::histogram::{FineHistogram, Histogram};
    pub use crate::io::{
        Devices, Disk, Faults, FaultyDisk, File, FileRange, Io, Lane, OpenMode, Pool, Socket,
        Space, allow_huge_pages, available_memory_bytes, choose_cores, host_name, listen,
        lower_thread_priority, open_file_limit, raise_open_file_limit,
    };
    pub use crate::io::{Port, RWF_DONTCACHE, default_reserve_bytes, is_cached, try_rings};
    pub use crate::log::{
        Appending, Backlog, Commit, Epochs, Export, Extent, Footprint, LogContext, ProducerState,
        Receipt, Scanner, ShardLog, Tally, Upkeep, Verified, Watcher, verify,
    };
    pub use crate::memory::{Budget, Charge, MIN_SHARD_BYTES, MemoryPool, charged};
    pub use crate::read::{Bounds, ReadPlan, ReadRequest, Source, Staged, Visibility};
    pub use crate::shard::{
        Reply, Router, ShardHandle, ShardOptions, ShardParts, Shards, block_on,
    };
    pub use crate::tier::{
        CHUNK_BYTES, Chunk, ChunkIndex, Downloaded, Flaw, History, Layout, Object, Section, Tiered,
    };
    pub use crate::types::{Abort, now_ms};
}
