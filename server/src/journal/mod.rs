//! What the coordinators share. Each keeps its state in an internal topic, and has a task for each
//! partition of that which this broker leads.

pub mod codec;
mod job;
mod posts;

pub use job::{Job, QUEUE_JOBS, read_all, refusing, submit};
#[cfg(test)]
pub use posts::partition_for;
pub use posts::{Posts, Stock, locate};

pub type Text = std::sync::Arc<str>;
