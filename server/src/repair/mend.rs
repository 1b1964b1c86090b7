//! Repairs one shard's damaged logs, one at a time, in whatever role each is.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tailrace_engine::local::LogContext;
use tailrace_engine::{Offset, Result};
use tailrace_metadata::{Ailment, NodeId, PartitionKey};
use tailrace_report::sickness::{Damaged, Repair};
use tailrace_runtime::Backoff;
use tailrace_tiering::Remote;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::sources::{Found, Sources};
use crate::catalog::CurrentCatalog;
use crate::replica::{Replica, Replicas};
use crate::replication::Replication;

/// The least and the most between two attempts that get nowhere.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));

/// A hole whose records were copied in vain, since other damage hides how their transactions ended, is
/// left alone for this long or until the holes change.
const REST: Duration = Duration::from_secs(60);

pub struct Repairs {
    node: NodeId,
    logs: Rc<LogContext>,
    replicas: Rc<Replicas>,
    catalog: CurrentCatalog,
    sources: Sources,
    /// [`LogContext::damage_news`], and [`Replicas::changes`], at the last look.
    seen: Cell<(u64, u64)>,
    running: RefCell<BTreeMap<PartitionKey, Rc<Case>>>,
    turn: Mutex<()>,
}

struct Case {
    key: PartitionKey,
    topic: String,
    replica: Rc<Replica>,
    repair: RefCell<Repair>,
    /// By the end of each hole that rests: since when, and all the holes as they then were.
    resting: RefCell<BTreeMap<Offset, (Instant, Holes)>>,
}

type Holes = Vec<Range<Offset>>;

impl Repairs {
    pub fn new(
        (logs, replicas): (Rc<LogContext>, Rc<Replicas>),
        catalog: CurrentCatalog,
        replication: Arc<Replication>,
        remote: Arc<Remote>,
    ) -> Repairs {
        let (seen, running, turn) = Default::default();
        let (node, sources) = (replication.node, Sources::new(replication, remote));
        Repairs { node, logs, replicas, catalog, sources, seen, running, turn }
    }

    /// Starts the repairs that are due, and says how each is going.
    pub async fn review(self: &Rc<Self>) -> Vec<Damaged> {
        // A log finds its damage as it opens, and is among the replicas only a moment later.
        let now = (self.logs.damage_news(), self.replicas.changes());
        if self.seen.replace(now) != now && now.0 > 0 {
            let visit = self.replicas.visit(|topic, place, replica| {
                if !replica.log.holes().is_empty() && replica.log.check().is_ok() {
                    self.start(place.key, &topic.meta.name, replica);
                }
            });
            visit.await;
        }
        let report = |case: &Rc<Case>| {
            let holes = case.replica.log.holes().into_iter().map(|it| it.start.0..it.end.0);
            Damaged::new(&case.topic, case.key.index, holes.collect(), case.repair.borrow().clone())
        };
        self.running.borrow().values().map(report).collect()
    }

    fn start(self: &Rc<Self>, key: PartitionKey, topic: &str, replica: Rc<Replica>) {
        let mut running = self.running.borrow_mut();
        if running.get(&key).is_some_and(|it| Rc::ptr_eq(&it.replica, &replica)) {
            return;
        }
        let case = Rc::new(Case {
            key,
            topic: topic.to_owned(),
            replica,
            repair: Repair::Queued.into(),
            resting: RefCell::default(),
        });
        running.insert(key, case.clone());
        let repairs = self.clone();
        tokio::task::spawn_local(async move {
            repairs.mend(&case).await;
            repairs.running.borrow_mut().retain(|_, other| !Rc::ptr_eq(other, &case));
        });
    }

    /// Returns once the log is whole, or closed.
    async fn mend(&self, case: &Case) {
        let (Replica { log, name, .. }, mut backoff) =
            (&*case.replica, Backoff::new(PAUSES.0, PAUSES.1));
        let mut logged = None;
        while log.check().is_ok() {
            let (turn, mut setback) = (self.turn.lock().await, None);
            for hole in log.holes() {
                let filled = self.fill(case, &hole).await;
                setback =
                    setback.or(filled.unwrap_or_else(|it| Some(Repair::Failed(it.to_string()))));
            }
            drop(turn);
            if log.holes().is_empty() {
                return tracing::info!("{name} is whole again");
            }
            if let Some(setback) = setback {
                case.repair.replace(setback.clone());
                if logged.replace(setback.clone()).as_ref() != Some(&setback) {
                    let holes = log.holes().into_iter().map(|it| it.start.0..it.end.0);
                    tracing::error!(
                        "{}",
                        Damaged::new(&case.topic, case.key.index, holes.collect(), setback)
                    );
                }
            }
            let _ = log.after_failed_repair().await;
            sleep(backoff.fail()).await;
        }
    }

    /// Returns why some of the hole is left, if it is.
    async fn fill(&self, case: &Case, hole: &Range<Offset>) -> Result<Option<Repair>> {
        let Replica { log, name, .. } = &*case.replica;
        let holes = log.holes();
        case.resting.borrow_mut().retain(|_, it| it.0.elapsed() < REST && it.1 == holes);
        if case.resting.borrow().contains_key(&hole.end) && !self.is_given_up(case.key) {
            return Ok(Some(Repair::NoCopy));
        }
        let (mut patch, mut setback, mut copied) = (log.patch(hole)?, None, 0);
        while !patch.wanted().is_empty() {
            let wanted = patch.wanted();
            let (catalog, replica) = (self.catalog.get(), &*case.replica);
            match self.sources.find(&catalog, (case.key, replica), wanted.clone()).await {
                Found::Batches(batches) => {
                    patch.add(&batches).await?;
                    copied += patch.wanted().start.0.abs_diff(wanted.start.0);
                    case.repair.replace(Repair::Copying(copied));
                }
                Found::NoneBefore(offset) => {
                    patch.skip_to(offset);
                    setback.get_or_insert(Repair::NoCopy);
                }
                Found::Silent(offset, who) => {
                    patch.skip_to(offset);
                    setback = Some(Repair::Waiting(who));
                }
            }
        }
        let (first, last) = (hole.start, hole.end.0 - 1);
        if patch.finish().await? {
            tracing::info!("{name}: repaired {copied} of the offsets from {first} to {last}");
        } else if self.is_given_up(case.key) {
            log.patch(hole)?.give_up().await?;
            tracing::warn!(
                "{name}: gave up the records at offsets {first} to {last}, as the operator asked"
            );
            return Ok(None);
        } else if copied > 0 {
            case.resting.borrow_mut().insert(hole.end, (Instant::now(), holes));
            setback.get_or_insert(Repair::NoCopy);
        }
        Ok(setback)
    }

    fn is_given_up(&self, key: PartitionKey) -> bool {
        self.catalog.get().image.partition(key).and_then(|it| it.ailment(self.node))
            == Some(Ailment::GivenUp)
    }
}
