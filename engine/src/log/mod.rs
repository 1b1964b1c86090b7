//! One partition's log, as parts that each own their fields. A part uses only those above it.
//!
//! | Part | Owns |
//! |---|---|
//! | `segments` | The list of segments, the log's two ends, and the way to the segments' bytes |
//! | `recover` | Nothing: it finds what a directory holds after a stop or a crash, and cuts it |
//! | `state` | What the records add up to: the high watermark, producers and epochs |
//! | `read` | Nothing: it makes plans for reads, by offset or by time |
//! | `flush` | What is durable: the journal or the sync, the checkpoint, and when each is due |
//! | `append` | The queue of batches, their offsets, and rolls |
//! | `clean` | Retention and compaction |
//! | `export`, `stats` | Nothing: they read for tiering and for reports |
//! | `lifecycle` | The parts, and what stops them all: truncating and closing |
//! | `heal` | The segments that are to be looked at for damage. It repairs them too. |
//!
//! Locks are taken in this order: the compactor's, the appender's, the checkpoint's, and then
//! retention's or the durable mark's, and last that of the unwritten bytes. Reads take only that one.

pub mod append;
pub mod clean;
pub mod config;
pub mod export;
pub mod flush;
pub mod heal;
pub mod lifecycle;
mod phase;
pub mod read;
mod recover;
mod segments;
pub mod state;
pub mod stats;
