//! One shard's state, and the calls between shards.
//!
//! Each replica has one shard as its *owner*. A request is checked on the shard that read it, and only
//! the calls to a log cross to the owner.

mod calls;
mod retries;

use std::rc::Rc;
use std::sync::Arc;

pub use calls::{Answers, Gathering, ask_each, on_every_shard, scatter, share_out};
pub use retries::{Retries, Turn};
use tailrace_engine::local::LogContext;
use tailrace_runtime::{Io, Router, ShardParts};
use tailrace_tiering::Remote;

use crate::budget::Budget;
use crate::catalog::{Catalog, CurrentCatalog};
use crate::log_dirs::{Journals, LogDirs, ShardJournal};
use crate::reconcile::Overdue;
use crate::repair::Repairs;
use crate::replica::{Replicas, Tiers};
use crate::replication::{Replication, Roles};

/// The parts of one shard. Each keeps its own state, and none knows of this whole.
pub struct Shard {
    pub io: Io,
    pub dirs: LogDirs,
    pub budget: Budget,
    pub router: Rc<Router<Shard>>,
    pub catalog: CurrentCatalog,
    /// What the engine's logs on this shard share.
    pub logs: Rc<LogContext>,
    /// One for each directory that was online at the start.
    pub journals: Vec<ShardJournal>,
    pub replicas: Rc<Replicas>,
    pub tiers: Tiers,
    pub roles: Roles,
    pub repairs: Rc<Repairs>,
    pub overdue: Overdue,
    pub retries: Rc<Retries>,
    pub replication: Arc<Replication>,
}

impl Shard {
    pub fn new(
        parts: ShardParts<Shard>,
        budget: Budget,
        dirs: LogDirs,
        journals: &Journals,
        catalog: Catalog,
        replication: Arc<Replication>,
        remote: Arc<Remote>,
    ) -> Shard {
        let catalog = CurrentCatalog::new(catalog);
        let replicas = Rc::new(Replicas::new(parts.router.id(), catalog.clone()));
        let logs = LogContext::new(parts.io.clone(), &budget.logs, parts.max_open_files);
        Shard {
            journals: journals.add_to(&logs, &budget.logs),
            repairs: Rc::new(Repairs::new(
                (logs.clone(), replicas.clone()),
                catalog.clone(),
                replication.clone(),
                remote.clone(),
            )),
            overdue: Overdue::default(),
            logs,
            tiers: Tiers::new(replicas.clone(), remote.clone()),
            roles: Roles::new(
                replication.clone(),
                catalog.clone(),
                remote,
                budget.replication_bytes,
            ),
            retries: Rc::new(Retries::new()),
            io: parts.io,
            router: parts.router,
            dirs,
            budget,
            catalog,
            replicas,
            replication,
        }
    }

    /// This shard's number.
    pub fn id(&self) -> usize {
        self.router.id()
    }

    pub fn catalog(&self) -> Rc<Catalog> {
        self.catalog.get()
    }

    /// Tells its logs, and the broker's coordinators, what time other brokers have.
    pub fn agree_on_time(&self, now_ms: Option<i64>) {
        self.logs.agree_on_time(now_ms);
        self.replication.time.agree(now_ms);
    }
}
