//! What share groups have done with the records of each partition. Their members are in `group`.
//!
//! A *share partition* is one group's view of one partition. The partition's leader hands its records
//! out by the rules of a [`Window`], and has each change stored by a share [`Coordinator`], whose
//! `machine` puts a `table` of states on the runner. Both keep offsets as `spans`. Brokers reach that
//! coordinator by the requests in `wire`.

mod coordinator;
mod machine;
mod model;
mod record;
mod spans;
mod table;
#[cfg(test)]
mod tests;
mod window;
mod wire;

pub use coordinator::Coordinator;
pub use machine::TOPIC as STATE_TOPIC;
pub use model::{
    Initialization, Keyed, NO_EPOCH, NO_OFFSET, Progress, ShareKey, State, StateBatch, Summary,
    check_is_served,
};
pub use window::{AckType, Acknowledgement, Acquired, Demand, LogBatch, Window};
pub use wire::StateRequest;
