//! Moves a large future off a hot path's own, without copying it.

use std::pin::Pin;

/// As `Box::pin(make())`. That builds the future on the stack and copies all of it, though only its
/// arguments are set yet. With the allocation made first, it is built in place.
#[inline(always)]
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}
