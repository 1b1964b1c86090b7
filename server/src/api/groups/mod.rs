//! The requests of consumer groups. All run on the control runtime.

mod admin;
mod confirm;
pub(super) mod consumer;
pub(super) mod fields;
mod find;
pub(super) mod listing;
mod membership;
mod offset_fetch;
mod offsets;
mod staging;
mod topics;
