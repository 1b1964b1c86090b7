//! The requests of consumer groups. All run on the control runtime.

mod admin;
mod confirm;
mod consumer;
mod fields;
mod find;
mod listing;
mod membership;
mod offsets;
mod staging;
