//! The requests of consumer groups. All run on the control runtime.

mod admin;
mod dispatch;
mod fields;
mod find;
mod membership;
mod offsets;

pub use dispatch::answer;
