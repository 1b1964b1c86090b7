//! The requests of consumer groups. All run on the control runtime.

mod admin;
mod dispatch;
mod fields;
mod find;
mod listing;
mod membership;
mod offsets;
mod staging;

pub use dispatch::answer;
pub use staging::refuse as refuse_staging;
