//! A broker that speaks the Kafka protocol, as a library.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! # let dir = dir.path();
//! let broker = tailrace_server::Broker::builder().data_dir(dir).listen("127.0.0.1:0").start()?;
//! let bootstrap = broker.bootstrap_servers();
//! // Point any Kafka client at `bootstrap`.
//! # std::net::TcpStream::connect(bootstrap)?;
//! broker.shutdown()?;
//! # Ok(())
//! # }
//! ```
//!
//! A [`Broker`] works from plain threads and from inside a tokio program, and a process can run
//! several. It installs no signal handler, logger or allocator, and never exits the process. It
//! reports through `tracing`.
//!
//! The default feature `http` brings the status page, `/metrics`, `/healthz` and `/readyz`. An
//! embedded broker serves them only if `tailrace.http.listener` is set. The default feature
//! `tiering` brings the S3 client.

// Without `http`, nothing reads what is measured.
#![cfg_attr(not(feature = "http"), allow(dead_code, unused_imports))]

mod api;
mod broker;
mod budget;
mod catalog;
mod coordinators;
mod fetch;
mod link;
mod log_dirs;
mod net;
mod observe;
mod partition;
mod peers;
mod produce;
mod quota;
mod reconcile;
mod repair;
mod replica;
mod replication;
mod security;
mod shard;
mod share;
mod tiering;

pub use broker::{Broker, BrokerBuilder, Counters, Error};
