//! A replica's rules, as one state machine that the broker and the simulation both run.
//!
//! An event is a method of the [`Machine`], or of the [`Leader`] that it holds while it leads. What
//! takes no time is an [`Action`], which the [`Driver`] carries out at once. What takes a disk or the
//! remote store is returned, and another event says when it is done.
//!
//! | Event | Method | Returns | When that is done |
//! |---|---|---|---|
//! | The metadata has changed | [`Machine::assign`] | A [`Step`] towards the new role | [`Machine::resume`] |
//! | A batch has come | [`Leader::admit`] | Whether to write it | [`Acks::must_wait`], [`Leader::await_commit`] |
//! | A follower fetches | [`Leader::on_fetch`] | A [`Mismatch`], unless it is to be served | |
//! | The leader has answered | [`Machine::on_answer`] | A [`Reaction`] | [`Machine::on_changed`] |
//! | The log has changed | [`Machine::on_changed`] | A new start for it | [`Machine::on_trimmed`] |
//! | Time has passed | [`Machine::review`] | A [`Finding`] for the controller | |
//!
//! Times count from any fixed start.

mod acks;
mod divergence;
mod driver;
mod follower;
mod followers;
mod leader;
mod machine;
pub mod repair;
#[cfg(test)]
mod tests;
mod tombstones;

pub use acks::Acks;
pub use divergence::{EpochEnd, Mismatch, check_reader, cut_at};
pub use driver::{Action, Assignment, Departure, Driver, Log, News, Waiter};
pub use follower::{Answer, Cut, OutOfOrder, Position, Reaction, Sequence};
pub use followers::{FollowerLag, Followers, Progress};
pub use leader::Leader;
pub use machine::{FetchClass, Finding, Machine, Origin, Step, offline_news};
pub use tombstones::{Compacted, Floor};
