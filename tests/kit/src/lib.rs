//! What the end-to-end tests share: brokers to talk to, a blocking client, and requests and
//! batches to send. Everything here panics on a surprise, which fails the test.
//!
//! The exceptions are [`process`] and [`launch`], which return errors. The benchmarks start their
//! brokers with those, and share [`tls`] and [`seccomp`] too.

mod backend;
pub mod batches;
#[cfg(feature = "embedded")]
mod broker;
mod client;
#[cfg(feature = "embedded")]
mod cluster;
mod freezable;
pub mod http;
pub mod launch;
pub mod process;
pub mod requests;
pub mod seccomp;
mod server;
pub mod tls;
mod tmpfs;
mod wait;

pub use backend::Backend;
#[cfg(feature = "embedded")]
pub use broker::TestBroker;
pub use client::{Client, outcome};
#[cfg(feature = "embedded")]
pub use cluster::TestCluster;
pub use freezable::Freezable;
pub use requests::Topic;
pub use server::{Server, serve, tailrace};
pub use tmpfs::Tmpfs;
pub use wait::{PATIENCE, eventually};
