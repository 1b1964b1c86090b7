//! Starts the brokers under comparison, on given CPUs and with like settings, and removes every
//! trace of them afterwards.

mod kafka;
mod launch;
mod process;
mod running;
mod tailrace;

pub use kafka::Kafka;
pub use launch::Launch;
pub use running::Broker;
pub use tailrace::Tailrace;
