//! The partitions that this broker holds: which shard owns each, and what can be asked of them.
//!
//! [`Partitions`] is one shard's view. A request is checked on the shard that read it, and only the
//! calls to a log cross to the owner. The [`Reconciler`] keeps the shards in step with the metadata.

mod acks;
mod admin;
mod append;
mod catalog;
mod clean_stop;
mod cold;
mod deletion;
mod directories;
mod divergence;
mod fetch;
mod follow;
mod holdings;
mod host;
mod hot;
mod internal;
mod leadership;
mod lifecycle;
mod log_dirs;
mod lookout;
mod lookup;
mod placement;
mod reconcile;
mod refusal;
mod replica;
mod replication;
mod review;
mod roles;
mod survey;
mod tiered;
mod transactions;

pub use acks::{Acked, Acks};
pub use append::{Appends, BatchRefusal};
pub use catalog::{Catalog, Place, TopicEntry, TopicRef};
pub use cold::{ColdReader, ColdReads, Pace};
#[cfg(test)]
pub use divergence::EpochEnd;
#[cfg(test)]
pub use divergence::cut_at;
#[cfg(test)]
pub use divergence::detect;
pub use fetch::Asking;
pub use holdings::Holdings;
pub use host::{Gathering, Partitions};
pub use hot::{Answer, FetchLimits, Fetched, Follower, Item, Wanted};
pub use internal::*;
#[cfg(test)]
pub use leadership::Leadership;
#[cfg(test)]
pub use leadership::Progress;
pub use log_dirs::{LogDir, LogDirs};
pub use lookout::Lookout;
pub use lookup::{Listed, OffsetQuery};
pub use reconcile::Reconciler;
pub use replication::Replication;
pub use review::review_replicas;
pub use survey::{Census, FollowerLags, LogRanges, led_ranges, topic_bytes};
pub use transactions::{MARKER_PATIENCE, Probe};
