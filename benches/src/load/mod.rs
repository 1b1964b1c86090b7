//! The clients that scenarios are made of: producers that send prebuilt requests, and consumers
//! that check every record against what the producers had acknowledged, and replayers that read
//! old data as cheaply as they can.
//!
//! Nothing is retried once a topic is ready. An error code or a lost connection ends the run.

mod admin;
mod check;
mod cluster;
mod consumer;
mod idle;
mod link;
mod pacer;
mod payload;
mod prebuilt;
mod producer;
mod replay;
mod stream;
mod tls;
mod traffic;
mod walk;

pub use admin::Observer;
pub use check::Acknowledged;
pub use cluster::{Cluster, TOPIC_PREFIX, Topic, TopicSpec};
pub use consumer::{Scanners, Tail, TailSpec};
pub use idle::{on_idle_thread, reconnect};
pub use link::{Address, CLIENT_ID};
pub use payload::{Form, Payload, STAMP_BYTES};
pub use producer::{Plan, ProducerSpec, Producers};
pub use replay::{Part, Received, Replay, Source};
pub use stream::{
    BATCH_BYTES, LEAD_IN, LiveStream, RECORDS_PER_BATCH, StreamSpec, Timings, Written,
    write_history,
};
pub use tls::{Identity, TLS_TERMS};
pub use traffic::{Timing, Traffic, now_ns, quantile_ms};
