//! What the end-to-end tests share: brokers to talk to, a blocking client, and requests and
//! batches to send. Everything here panics on a surprise, which fails the test.

mod backend;
pub mod batches;
mod broker;
mod client;
mod cluster;
pub mod http;
mod process;
pub mod requests;
pub mod tls;
mod tmpfs;
mod wait;

pub use backend::Backend;
pub use broker::TestBroker;
pub use client::{Client, outcome};
pub use cluster::TestCluster;
pub use process::{Server, serve, tailrace};
pub use requests::Topic;
pub use tmpfs::Tmpfs;
pub use wait::{PATIENCE, eventually};
