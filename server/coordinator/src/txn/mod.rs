//! Transactions.
//!
//! `transaction` is the rules for one transactional id, and `book` is all the ids of one partition of
//! `__transaction_state`. Both are plain state machines. A `runner` feeds a book, writes its records,
//! and only then lets answers and `markers` out. The [`Coordinator`] keeps a runner for each partition
//! that this broker leads, and asks those of other brokers through `peers`.

mod book;
mod coordinator;
mod host;
mod markers;
mod record;
mod runner;
#[cfg(test)]
mod tests;
mod transaction;

pub use coordinator::{Coordinator, TOPIC as STATE_TOPIC};
pub use host::{Ending, TxnHost};
pub use markers::RAISES_EPOCH_TAG;
pub use runner::WRITE_TIMEOUT;
pub use transaction::{Partition, Producer, State, Transaction};
