//! The primitives behind the mailbox and the memory pools. `tests/loom.rs` compiles those same
//! source files against loom's versions of these.

pub use std::sync::Arc;
pub use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};

pub use atomic_waker::AtomicWaker;
pub use crossbeam::queue::ArrayQueue;
