//! Between the shards and the metadata. The reconciler makes the shards match it, and the review tells
//! the controller what only they know.

mod lifecycle;
mod overdue;
mod reconciler;
mod review;

pub use overdue::Overdue;
pub use reconciler::Reconciler;
pub use review::review_replicas;
