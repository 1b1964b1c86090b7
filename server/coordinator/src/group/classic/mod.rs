//! One group's membership under the classic protocol: events and the time in, answers and records
//! out. It never reads an assignment, so eager and cooperative rebalancing are the same to it.

mod group;
mod join;
mod kind;
mod member;
mod rebalance;
mod session;
mod sync;

pub use group::ClassicGroup;
