//! The machine's limit: a process that does only what no broker can avoid, on the brokers' CPUs.
//!
//! For produce it receives blocks, writes each to one of the files, and answers with a byte. For
//! fetch it answers a byte with `sendfile`. It parses nothing, checks nothing and keeps no index.

mod client;
mod server;

pub use client::run;
pub use server::{ServerArgs, serve};

/// What one `sendfile` sends, as one fetch would.
const FETCH_BYTES: usize = 1 << 20;
