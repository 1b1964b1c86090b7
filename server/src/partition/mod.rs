//! The partitions that this broker leads: which shard owns each, and what can be asked of them.
//!
//! [`Partitions`] is one shard's view. A request is checked on the shard that read it, and only the
//! calls to a log cross to the owner. The [`Reconciler`] keeps the shards in step with the metadata.

mod admin;
mod append;
mod catalog;
mod cold;
mod deletion;
mod directories;
mod fetch;
mod host;
mod hot;
mod internal;
mod lifecycle;
mod log_dirs;
mod lookup;
mod placement;
mod reconcile;
mod refusal;
mod survey;

pub use append::{Acked, Appends, BatchRefusal};
pub use catalog::TopicEntry;
pub use catalog::{Catalog, TopicRef};
pub use cold::{ColdReader, ColdReads, Pace};
pub use host::{Gathering, Partitions};
pub use hot::{FetchLimits, Fetched, Wanted};
pub use internal::*;
pub use log_dirs::{LogDir, LogDirs};
pub use lookup::{Listed, OffsetQuery};
pub use reconcile::Reconciler;
pub use survey::{LogEnds, log_ends};
