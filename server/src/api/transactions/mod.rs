//! The requests of transactions. TxnOffsetCommit is with those of groups.

mod admin;
mod course;
mod dispatch;
mod verify;

pub use admin::describe_producers;
pub use course::refuse_add;
pub use dispatch::answer;
pub use verify::verify;
