//! Starts the brokers under comparison, on given CPUs and with like settings, and stops them
//! afterwards. The processes, and a cluster's settings, are the test kit's.

pub mod bare_loop;
mod kafka;
mod launch;
mod running;
mod site;

pub use kafka::fetch_kafka;
pub use launch::{BrokerKind, Launch};
pub use running::{Broker, SETTLED_JIT_SHARE};
pub use site::temporary_dir;
