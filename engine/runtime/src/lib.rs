//! Shards, disks and sockets on io_uring. It knows nothing of Kafka, and holds all `unsafe`.
//!
//! | Module | Owns |
//! |---|---|
//! | `shard` | A thread and event loop for each core, and the calls between them |
//! | `io` | Files, sockets, the ring and the blocking pools: every system call |
//! | `device` | The scheduler that shares a device between the live stream and cold work |
//! | `memory` | Pools that bound what is held |
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

mod alarm;
mod backoff;
mod boxed;
mod clock;
mod counters;
mod device;
mod error;
mod histogram;
mod io;
mod log_limit;
mod loop_stats;
mod memory;
mod shard;
mod sync;

pub use alarm::Alarm;
pub use backoff::Backoff;
pub use boxed::boxed;
pub use clock::{Belief, Reading, Time, now_ms};
pub use counters::{Counter, Counters, Gauge};
pub use device::{
    Class, Device, DeviceLoad, FairSemaphore, IoOwner, PIECE_BYTES, Permit, STUCK_AFTER,
};
pub use error::{Error, Result};
pub use histogram::{FineHistogram, Histogram};
pub use io::{
    ALIGN_BYTES, Backend, BlockingPool, Buffer, Buffers, Devices, DirEntry, Disk, File, FileRange,
    Filesystem, Flush, Gather, Io, OpenMode, Pool, Port, Promise, RWF_DONTCACHE, RawDir, RawFile,
    Residency, Socket, Space, WeakFile, aligned, allow_huge_pages, available_memory_bytes,
    choose_cores, default_reserve_bytes, host_name, is_cached, listen, lower_thread_priority,
    open_file_limit, raise_open_file_limit, try_rings, unstuck,
};
pub use log_limit::LogLimit;
pub use memory::{Charge, MIN_SHARD_BYTES, MemoryPool, charged};
pub use shard::{Reply, Router, ShardHandle, ShardOptions, ShardParts, Shards, block_on};
