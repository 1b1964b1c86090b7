//! Repairs damaged replicas from other copies.

mod wish;

pub use wish::Wish;
