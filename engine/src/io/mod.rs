//! The I/O seam.

mod backend;

pub use backend::Backend;
