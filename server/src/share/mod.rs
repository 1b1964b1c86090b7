//! The share partitions that this broker leads, and the sessions of those who read them.
//!
//! A request on any shard finds its `session`, and each `partition` in the `table`. It changes the
//! partition's window under a short lock, and waits until the partition's `driver`, a task on the
//! control runtime, has stored that through `states`. The rules are in the coordinator crate.

mod driver;
mod partition;
mod reset;
mod session;
mod states;
mod table;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use partition::{Receipt, SharePartition};
pub use reset::reset;
pub use session::{Session, SessionOwner, Sessions};
pub use states::StateClient;
pub use table::SharePartitions;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
