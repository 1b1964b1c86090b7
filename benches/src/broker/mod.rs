//! Starts the brokers under comparison, on given CPUs and with like settings, and stops
//! them afterwards.

mod kafka;
mod launch;
mod process;
mod running;
mod tailrace;

pub use kafka::Kafka;
pub use launch::{Launch, Member, Site, free_address};
pub use process::{Process, output_of};
pub use running::{Broker, SETTLED_JIT_SHARE, temporary_dir};
pub use tailrace::Tailrace;
