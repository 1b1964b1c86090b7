//! The clients that scenarios are made of: producers that send prebuilt requests, and consumers
//! that check every record against what the producers had acknowledged.
//!
//! Nothing is retried once a topic is ready. An error code or a lost connection ends the run.

mod check;
mod cluster;
mod consumer;
mod pacer;
mod payload;
mod prebuilt;
mod producer;
mod traffic;

pub use cluster::{Cluster, TOPIC_PREFIX, Topic, TopicSpec};
pub use consumer::{Scanners, Tail};
pub use payload::{Payload, STAMP_BYTES};
pub use producer::{Plan, ProducerSpec, Producers};
pub use traffic::Traffic;
