//! The requests that read and change settings.

mod alter;
mod describe;
mod resource;

pub use alter::{alter, alter_incrementally};
pub use describe::{describe, list_resources};
