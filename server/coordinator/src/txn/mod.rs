//! Transactions.
//!
//! `transaction` is the rules for one transactional id, and `table` is all the ids of one partition of
//! `__transaction_state`. `machine` puts a table on the runner, and has `markers` sent once a decision
//! is committed. The [`Coordinator`] takes requests there, or to the coordinator on another broker.

mod coordinator;
mod host;
mod machine;
mod markers;
mod record;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

pub use coordinator::{Coordinator, WRITE_TIMEOUT};
pub use host::{Ending, TxnHost};
pub use machine::TOPIC as STATE_TOPIC;
pub use markers::RAISES_EPOCH_TAG;
pub use transaction::{Partition, Producer, State, Transaction};
