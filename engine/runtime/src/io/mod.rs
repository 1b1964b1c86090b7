//! The I/O seam: the only home of system calls and `unsafe`.
//!
//! A [`Disk`] is a [`Filesystem`], real or a test's, with threads for the calls that block. [`Io`] is
//! what a shard uses in their place: it puts an operation on the ring if there is one and the file
//! is real, and on those threads otherwise.

#![allow(unsafe_code)]

mod buffers;
mod cold;
mod copy;
mod cpu_share;
mod devices;
mod disk;
mod driver;
mod durable;
mod file;
mod filesystem;
mod gather;
mod host;
mod os;
mod pool;
mod reread;
mod reserve;
mod ring;
mod shard_io;
mod shed;
mod socket;
mod sys;
mod wake;

pub use buffers::{ALIGN_BYTES, Buffer, Buffers};
pub use cold::{aligned, unstuck};
pub use devices::Devices;
pub use disk::{BlockingPool, Disk};
pub use driver::{Backend, Driver, try_rings};
pub use durable::Flush;
pub use file::{File, FileRange, Residency, WeakFile};
pub use filesystem::{DirEntry, Filesystem, OpenMode, RawDir, RawFile, Space};
pub use gather::Gather;
pub use host::{
    allow_huge_pages, available_memory_bytes, choose_cores, open_file_limit, raise_open_file_limit,
};
pub use pool::Pool;
pub use reserve::{Promise, default_reserve_bytes};
pub use shard_io::Io;
pub use socket::{Port, Socket, listen};
pub use sys::{RWF_DONTCACHE, enter_shard_thread, host_name, is_cached, lower_thread_priority};
pub use wake::WakeFd;
