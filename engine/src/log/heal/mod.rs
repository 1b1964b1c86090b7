//! Finds a log's damage, and makes it good.
//!
//! | Damage | Is found by | Is made good by |
//! |---|---|---|
//! | To batches | A read's check, recovery or the scrubber. `scrub` then finds how far it reaches. | `patch`, from another copy or by giving the records up |
//! | To an index | The same | `inspect`, which has recovery rebuild it |

mod fillers;
mod inspect;
mod markers;
mod owed;
mod patch;
pub mod scrub;
mod strays;

pub use inspect::Inspector;
pub use patch::Patch;
